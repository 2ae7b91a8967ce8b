"""Notices when an operator's source files change."""

from collections.abc import Generator, Sequence
from pathlib import Path

from ctrlfwk._model.errors import UsageError

_DATA_SUFFIXES = (".yaml", ".yml", ".json")
_NOT_SOURCE = {"__pycache__", "site-packages", "node_modules"}


def watch_sources(sources: Sequence[Path]) -> Generator[list[Path], None, None]:
    """Yield the files that changed, or an empty list after a short while. `sources` are modules and top packages."""
    try:
        import watchfiles
    except ModuleNotFoundError:
        raise UsageError(
            "ctrlfwk dev needs the extra `dev`. In your project, or in ctrlfwk's checkout: pip install -e '.[dev]'"
        ) from None
    # What lies beside a target is importable by it, but all of site-packages would be too much.
    roots = {source if source.parent.name in _NOT_SOURCE else source.parent for source in sources}
    try:
        for changes in watchfiles.watch(
            *roots,
            watch_filter=lambda _, path: is_source(Path(path), roots, sources),
            rust_timeout=50,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            yield sorted({Path(path) for _, path in changes})
    except OSError as error:
        raise UsageError(
            f"Cannot watch {', '.join(map(str, roots))}: {error}. "
            "Give the operator a folder of its own, or set WATCHFILES_FORCE_POLLING=1."
        ) from None


def is_source(path: Path, roots: set[Path], sources: Sequence[Path]) -> bool:
    """Python files count anywhere, and manifests inside a target's package, where a bundle keeps them."""
    if path.suffix != ".py" and not (path.suffix in _DATA_SUFFIXES and any(map(path.is_relative_to, sources))):
        return False
    return any(
        not any(part.startswith(".") or part in _NOT_SOURCE for part in path.relative_to(root).parts)
        for root in roots
        if path.is_relative_to(root)
    )
