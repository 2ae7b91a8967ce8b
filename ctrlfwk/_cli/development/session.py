"""The loop of `ctrlfwk dev`: one cluster, and one operator process after another. It imports no author's code."""

import os
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from ctrlfwk._cli.development.changes import watch_sources
from ctrlfwk._cli.development.child import CANNOT_IMPORT, Child
from ctrlfwk._cli.development.cluster import DevCluster, embedded_cluster, named_cluster
from ctrlfwk._cli.targets import locate
from ctrlfwk._client.errors import ApiError
from ctrlfwk._manager.settings import load_settings
from ctrlfwk._model.errors import UsageError

_DEFAULTS = {"CTRLFWK_LOG_FORMAT": "text", "CTRLFWK_GRACEFUL_SHUTDOWN_TIMEOUT": "2s", "PYTHONUNBUFFERED": "1"}
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def develop(targets: Sequence[str], kubeconfig: Path | None, context: str | None, flags: Mapping[str, str]) -> int:
    """Run until a signal comes, and give the exit status."""
    with suppress(KeyboardInterrupt), _interruptible(), ExitStack() as stack:
        sources = [locate(target) for target in targets]
        settings = load_settings(shard_scope=None, **flags)  # A scope is the author's code, which the child loads.
        changes = stack.enter_context(closing(watch_sources(sources)))
        next(changes)  # It watches from here on, so that no edit is lost while the cluster starts.

        if context is None:
            _say("Starting the embedded cluster...")
        cluster = named_cluster(kubeconfig, context) if context else stack.enter_context(embedded_cluster())

        variables = {f"CTRLFWK_{name.upper()}": value for name, value in flags.items()}
        environment = _DEFAULTS | dict(os.environ) | variables | cluster.variables
        drain = settings.graceful_shutdown_timeout if "graceful_shutdown_timeout" in settings.model_fields_set else 2
        is_first = True
        while True:
            with Child(targets, environment, drain) as child:
                changed = _supervise(child, cluster, changes, is_first=is_first)
                if not changed:
                    return 2
                more = f" and {len(changed) - 1} more" if len(changed) > 1 else ""
                _say(f"{os.path.relpath(changed[0])}{more} changed. Restarting the operator...")
            is_first = False
    _say("Stopped.")
    return 0


def _supervise(child: Child, cluster: DevCluster, changes: Iterator[list[Path]], *, is_first: bool) -> list[Path]:
    """See one process through, and give the files whose change ends its turn; or none, to end the session."""
    has_loaded = is_over = False
    while not (changed := next(changes)):
        if is_over:
            continue
        if not has_loaded and (crds := child.poll_crds()) is not None:
            has_loaded = True
            try:
                for name in cluster.install(crds):
                    _say(f"Installed the CRD {name}.")
            except (UsageError, ApiError) as error:
                print(f"Error: Cannot install the CRDs: {error}", file=sys.stderr)
                if is_first:
                    return []
                _say("The operator is not running. It starts again when a source file changes.")
                is_over = True
            else:
                child.release()
                child.wait_until_serving()
                _introduce(cluster)
                _say("The operator is running, and restarts when a source file changes. Ctrl-C ends all.")
        elif (status := child.poll_exit()) is not None:
            # A target that has no reconciler is more likely the wrong target than work in progress.
            if is_first and not has_loaded and status != CANNOT_IMPORT:
                return []
            _introduce(cluster)
            _say(f"The operator is not running (status {status}). It starts again when a source file changes.")
            is_over = True
    return changed


def _introduce(cluster: DevCluster) -> None:
    """Only once the CRDs are in, so that the first `kubectl apply` works."""
    if not cluster.is_introduced:
        cluster.is_introduced = True
        _say(f"To reach {cluster.title}, paste this into another terminal:\n\n  {cluster.shell_line}\n")


@contextmanager
def _interruptible() -> Iterator[None]:
    """The first signal unwinds the session. Later ones must not cut the cleanup short."""
    was_signalled = False

    def interrupt(*_: object) -> None:
        nonlocal was_signalled
        if not was_signalled:
            was_signalled = True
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
