"""The loop of `ctrlfwk dev`: one cluster, and one operator process after another. It imports no author's code."""

import itertools
import os
import signal
import sys
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from ctrlfwk._cli.development.child import CANNOT_START, Child
from ctrlfwk._cli.development.cluster import DevCluster, embedded_cluster, named_cluster
from ctrlfwk._cli.targets import locate
from ctrlfwk._manager.settings import Settings
from ctrlfwk._model.errors import UsageError

_DEFAULTS = {"CTRLFWK_LOG_FORMAT": "text", "CTRLFWK_GRACEFUL_SHUTDOWN_TIMEOUT": "2s", "PYTHONUNBUFFERED": "1"}
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_DATA_SUFFIXES = (".yaml", ".yml", ".json")
_NOT_SOURCE = {"__pycache__", "site-packages", "node_modules"}


def develop(targets: Sequence[str], kubeconfig: Path | None, context: str | None, flags: Mapping[str, Any]) -> int:
    """Run until a signal comes, and give the exit status."""
    with suppress(KeyboardInterrupt), _interruptible(), ExitStack() as stack:
        sources = [locate(target) for target in targets]
        settings = Settings(shard_scope=None, **flags)  # A scope is the author's code, which the child loads.
        changes = stack.enter_context(closing(_watch_sources(sources)))
        next(changes)  # It watches from here on, so that no edit is lost while the cluster starts.

        if context is None:
            _say("Starting the embedded cluster...")
        cluster = named_cluster(kubeconfig, context) if context else stack.enter_context(embedded_cluster())

        variables = {f"CTRLFWK_{name.upper()}": value for name, value in flags.items()}
        environment = _DEFAULTS | dict(os.environ) | variables | cluster.variables
        drain = settings.graceful_shutdown_timeout if "graceful_shutdown_timeout" in settings.model_fields_set else 2
        for turn in itertools.count():
            with closing(Child(targets, environment, drain)) as child:
                changed = _supervise(child, cluster, changes, is_first=not turn)
                if not changed:
                    return 2
                more = f" and {len(changed) - 1} more" if len(changed) > 1 else ""
                _say(f"{os.path.relpath(changed[0])}{more} changed. Restarting the operator...")
    _say("Stopped.")
    return 0


def _supervise(child: Child, cluster: DevCluster, changes: Iterator[list[Path]], *, is_first: bool) -> list[Path]:
    """See one process through, and give the files whose change ends its turn; or none, to end the session."""
    for changed in changes:
        if changed:
            return changed
        if (crds := child.poll_crds()) is not None:
            for name in cluster.note_installed(crds):
                _say(f"Installed the CRD {name}.")
            _introduce(cluster)
            _say("The operator is running, and restarts when a source file changes. Ctrl-C ends all.")
        elif (status := child.process.poll()) is not None:
            # A target that has no reconciler is more likely the wrong target than work in progress.
            if is_first and status == CANNOT_START:
                return []
            _introduce(cluster)
            _say(f"The operator is not running (status {status}). It starts again when a source file changes.")
            break
    return next(filter(None, changes))


def _introduce(cluster: DevCluster) -> None:
    """Only once the CRDs are in, so that the first `kubectl apply` works."""
    if not cluster.is_introduced:
        cluster.is_introduced = True
        _say(f"To reach {cluster.title}, paste this into another terminal:\n\n  {cluster.shell_line}\n")


def _watch_sources(sources: Sequence[Path]) -> Generator[list[Path], None, None]:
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


@contextmanager
def _interruptible() -> Iterator[None]:
    """The first signal unwinds the session. Later ones must not cut the cleanup short."""

    def interrupt(*_: object) -> None:
        for number in numbers:
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    numbers = [each for each in _STOP_SIGNALS if each != signal.SIGHUP or signal.getsignal(each) != signal.SIG_IGN]
    previous = {number: signal.signal(number, interrupt) for number in numbers}  # `nohup` keeps its meaning.
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _say(text: str) -> None:
    with suppress(OSError):  # The terminal may be gone.
        print(f"\x1b[1m{text}\x1b[0m" if sys.stdout.isatty() and not os.environ.get("NO_COLOR") else text, flush=True)
