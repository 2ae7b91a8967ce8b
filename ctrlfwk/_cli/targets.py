"""Finds the reconcilers and custom resources in the modules or files that a command is given."""

import importlib
import importlib.util
import inspect
import os
import sys
import traceback
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ctrlfwk._manager.parts import Part, sort_parts
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.objects.custom_resource import CustomResource, is_foreign
from ctrlfwk._model.objects.kube_object import KubeObject, gvk_of
from ctrlfwk._reconciler.members import listed_kinds
from ctrlfwk._reconciler.reconciler import Reconciler, is_concrete, kind_of, reconciled_gvk
from ctrlfwk._runtime.logs.log import describe_error

if TYPE_CHECKING:
    from ctrlfwk._deploy.crd.shipping import ModuleKinds
    from ctrlfwk._webhook.hooks import Hook, Hooks

_AnyReconciler = Reconciler[Any, Any]
_NO_RECONCILER = "has no reconciler. Define or import a subclass of Reconciler[MyKind] there."


class ImportFailure(UsageError):
    """The target is there, but its code fails."""


def load_parts(targets: Sequence[str]) -> list[Part]:
    """The reconcilers, webhooks and conversions."""
    found: list[Any] = []
    for target in targets:
        module = import_target(target)
        if not (members := [*_reconcilers_in(module), *_hooks_in(module)]):
            raise UsageError(f"{target} {_NO_RECONCILER}")
        found += members
    return _instances(found)


def load_reconcilers(targets: Sequence[str]) -> list[_AnyReconciler]:
    if not (reconcilers := [part for part in load_parts(targets) if isinstance(part, Reconciler)]):
        raise UsageError(f"{targets[0]} {_NO_RECONCILER}")
    return reconcilers


def load_conversions(targets: Sequence[str]) -> "Hooks | None":
    """The targets' webhooks and conversions, if there is a conversion among them."""
    _, hooks = sort_parts(_instances([each for target in targets for each in _hooks_in(import_target(target))]))
    return hooks if hooks and hooks.converters else None


def _instances(members: Sequence[Any]) -> list[Part]:
    """Each once, however many targets export it. An instance in a module stands for its class."""
    found = {id(member): member for member in members}.values()
    made = {type(member) for member in found}
    return [
        _instantiate(member) if isinstance(member, type) else member
        for member in found
        if not (isinstance(member, type) and member in made)
    ]


def load_models(targets: Sequence[str]) -> list[type[CustomResource[Any]]]:
    """The custom resources whose CRDs ship with the targets. One that is left out on a guess gets a warning."""
    from ctrlfwk._deploy.crd.shipping import choose_shipped

    shipped, doubtful = choose_shipped(list(map(_kinds_in, targets)))
    for model in doubtful:
        print(
            f"Warning: {model.__name__} gets no CRD, since its group, {gvk_of(model).group}, shares no parent domain "
            "with a kind of yours that is reconciled. Add external=True to its class if it is another project's, "
            "or external=False to ship its CRD.",
            file=sys.stderr,
        )
    return shipped


def load_kinds(targets: Sequence[str]) -> dict[GVK, bool]:
    """The kinds that the targets reconcile, and the custom resources that they define. True for a foreign one."""
    found = (kind for each in map(_kinds_in, targets) for kind in (*each.reconciled, *each.defined))
    reconcilers = (each for target in targets for each in _reconcilers_in(import_target(target)))
    untyped = {reconciled_gvk(each): True for each in reconcilers if not kind_of(each).__kind__}
    return untyped | {gvk_of(kind): is_foreign(kind) for kind in found if kind.__kind__}


def _kinds_in(target: str) -> "ModuleKinds":
    from ctrlfwk._deploy.crd.shipping import ModuleKinds, is_custom_kind

    module = import_target(target)
    reconcilers, hooks = list(_reconcilers_in(module)), list(_hooks_in(module))
    members = list(filter(is_custom_kind, _members(module)))
    defined = [
        each
        for each in members
        if hasattr(module, "__all__") or f"{each.__module__}.".startswith(f"{module.__name__}.")
    ]
    if not (reconcilers or defined or hooks):
        raise UsageError(f"{target} has no reconciler and no custom resource. Define or import one there.")
    declared = [kind for each in reconcilers for kind in listed_kinds(each) if is_custom_kind(kind)]
    served: list[type[KubeObject]] = [kind_of(each) for each in reconcilers]
    if hooks:
        from ctrlfwk._webhook.hooks import models_of

        served += [model for each in hooks for model in models_of(each)]
    return ModuleKinds(served, defined, members + declared)


def module_name(target: str) -> str:
    """The name under which a target is imported. A file's folder, or its package's, is made importable."""
    _make_importable(Path.cwd())
    path = _file_of(target)
    if path is None:
        if not all(target.split(".")):
            raise UsageError(f"{target!r} is no module name. Give one such as my.operator, or a Python file.")
        return target
    parts = [] if path.name == "__init__.py" else [path.stem]
    root = path.parent
    while (root / "__init__.py").exists():
        root, parts = root.parent, [root.name, *parts]
    _make_importable(root)
    return ".".join(parts)


def module_in_image(target: str) -> str:
    """A path of this machine means nothing in the image."""
    module = module_name(target)
    if module.partition(".")[0] in sys.stdlib_module_names:
        raise UsageError(
            f"The image would import {target} as {module}, which is the standard library's. "
            "Rename it, or move it into a package."
        )
    return module


def locate(target: str) -> Path:
    """The top package that holds a target, or else its own file, found without running any of it."""
    name = module_name(target)
    if path := _file_of(target):
        while (path.parent / "__init__.py").exists():
            path = path.parent
        return path
    top, *rest = name.split(".")
    spec = importlib.util.find_spec(top)
    if spec and spec.submodule_search_locations:
        for folder in map(Path, spec.submodule_search_locations):
            if folder.joinpath(*rest).is_dir() or folder.joinpath(*rest).with_suffix(".py").exists():
                return folder.resolve()
    elif spec and spec.has_location and spec.origin and not rest:
        return Path(spec.origin).resolve()
    raise _no_module(target)


def import_target(target: str) -> ModuleType:
    name, path = module_name(target), _file_of(target)
    try:
        return _import_file(name, path) if path else importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and not path and f"{name}.".startswith(f"{error.name}."):
            raise _no_module(target) from None
        raise ImportFailure(f"Cannot import {target}{_explain(error)}") from None


def _file_of(target: str) -> Path | None:
    """`None` for a module's name."""
    if target in sys.stdlib_module_names and os.path.isfile(f"{target}.py"):
        return Path(f"{target}.py").resolve()  # Nobody means the standard library's `operator`.
    if not (target.endswith(".py") or os.sep in target or target == "."):
        return None
    path = Path(target).resolve()
    if path.is_dir():
        path /= "__init__.py"
    if not (path.is_file() and path.suffix == ".py"):
        what = f"{target} is no Python file or package" if os.path.exists(target) else f"There is no file {target}"
        raise UsageError(f"{what}. Give a Python file, or a module such as my.operator.")
    return path


def _make_importable(folder: Path) -> None:
    """Ahead of installed packages, which may hold an older copy. Behind the standard library, which we still need."""
    if str(folder) not in sys.path:
        standard = os.path.dirname(os.__file__)
        behind = [index + 1 for index, entry in enumerate(sys.path) if entry in (standard, f"{standard}/lib-dynload")]
        sys.path.insert(max(behind, default=0), str(folder))


def _import_file(name: str, path: Path) -> ModuleType:
    """Under its own name if that leads to it, so that it is loaded once however else it is imported."""
    is_packaged = (path.parent / "__init__.py").exists()
    top = name.partition(".")[0]
    taken = importlib.util.find_spec(top)
    origin = Path(taken.origin).resolve() if taken and taken.origin else None
    if is_packaged and not (origin and path.is_relative_to(origin.parent)):
        raise UsageError(f"its package's name, {top}, is taken by another module. Rename the folder.")
    if is_packaged or (origin == path and top == name):
        return importlib.import_module(name)
    # A file called operator.py must not be taken for the standard library's module, nor replace it.
    name = f"_target_{top}_{zlib.crc32(bytes(path)):x}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _no_module(target: str) -> UsageError:
    return UsageError(f"There is no module {target}. Run from its project's folder, or give a file.")


def _explain(error: BaseException) -> str:
    """The author's line that failed, and why."""
    if isinstance(error, SyntaxError) and error.filename:
        return f" ({error.filename}, line {error.lineno}): {type(error).__name__}: {error.msg}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_authors(frame.filename)]
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    if isinstance(error, SystemExit):
        return f'{where}: it exits when imported. Put its program under `if __name__ == "__main__":`.'
    return f"{where}: {error if isinstance(error, UsageError) else describe_error(error)}"


def _is_authors(filename: str) -> bool:
    others = (str(Path(__file__).parent.parent) + os.sep, os.path.dirname(os.__file__) + os.sep)
    return not filename.startswith(("<", *others)) and "site-packages" not in filename


def _members(module: ModuleType) -> list[object]:
    names = getattr(module, "__all__", None) or [name for name in vars(module) if not name.startswith("_")]
    if missing := [name for name in names if not hasattr(module, name)]:
        raise ImportFailure(f"{module.__file__} lists {missing[0]} in __all__, but has none. Define it or remove it.")
    members = [getattr(module, name) for name in names]
    # Only `__all__` makes a list count: without it, a list may just be what the module hands to a Manager of its own.
    lists = [each for each in members if isinstance(each, list | tuple) and hasattr(module, "__all__")]
    return members + [item for each in lists for item in each if not isinstance(item, type)]


def _reconcilers_in(module: ModuleType) -> Iterator[type[_AnyReconciler] | _AnyReconciler]:
    members = _members(module)
    classes = [
        each for each in members if isinstance(each, type) and issubclass(each, Reconciler) and each is not Reconciler
    ]
    for each in classes:
        # One that is there only to be subclassed is not run beside its subclass.
        if any(other is not each and issubclass(other, each) for other in classes) and not each.name:
            continue
        if is_concrete(each):
            yield each
        elif not inspect.isabstract(each) and not vars(each).get("__parameters__"):
            kind_of(each)  # It says that the kind is missing.
    yield from (each for each in members if isinstance(each, Reconciler))


def _hooks_in(module: ModuleType) -> "Iterator[Hook | type[Hook]]":
    if "ctrlfwk._webhook" in sys.modules:  # Otherwise the module has none, and their code is left unloaded.
        from ctrlfwk._webhook.hooks import hooks_among

        yield from hooks_among(_members(module))


def _instantiate(cls: type[Part]) -> Part:
    try:
        return cls()
    except Exception as error:
        raise ImportFailure(
            f"Cannot make a {cls.__name__}{_explain(error)}. If it takes arguments, put an instance into the module. "
            "For several, name their list in `__all__`."
        ) from None
