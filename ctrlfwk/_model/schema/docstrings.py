"""An author's docstrings, read from the source only when a CRD is built, so that a running operator pays nothing."""

import ast
import functools
import inspect
import itertools

from ctrlfwk._model.collector import collector_paused


def is_authors(cls: type) -> bool:
    """Whether this class's docstrings were written for the users of a CRD."""
    return cls.__module__.partition(".")[0] not in ("ctrlfwk", "pydantic", "builtins", "typing", "abc")


def attribute_docstrings(cls: type) -> dict[str, str]:
    """The string under each annotated attribute, inherited ones too."""
    owners = filter(is_authors, reversed(cls.__mro__))
    return {name: text for owner in owners for name, text in _own_docstrings(owner).items()}


@functools.lru_cache(maxsize=4096)  # To find one class, `inspect` may parse its whole module.
def _own_docstrings(cls: type) -> dict[str, str]:
    found: dict[str, str] = {}
    for statement, following in itertools.pairwise(_body(cls)):
        match statement, following:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = inspect.cleandoc(text)
    return found


def _body(cls: type) -> list[ast.stmt]:
    try:
        with collector_paused():
            source = inspect.getsource(cls)
            # Dedenting would fail on a docstring with a line at the margin.
            tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
    except (OSError, TypeError, SyntaxError):  # Made at run time, or shipped without its source.
        return []
    return next((node.body for node in ast.walk(tree) if isinstance(node, ast.ClassDef)), [])
