"""The operator's process under `ctrlfwk dev`, from both sides.

The two share a socket. The child imports the targets and sends their CRDs as one line. The parent installs those and
answers with a byte, upon which the child runs, and sends a byte back once its webhooks are served. When the socket
closes, the parent is dead, and the child ends too.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

from ctrlfwk._cli.targets import ImportFailure, load_models, load_parts
from ctrlfwk._deploy.crd.definition import build_crds
from ctrlfwk._manager.manager import Manager
from ctrlfwk._manager.parts import local_conversions
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.model import Json

CANNOT_IMPORT = 3
_EXIT_SECONDS = 3
_SERVING_SECONDS = 10


class Child:
    def __init__(self, targets: Sequence[str], environment: Mapping[str, str], drain_seconds: float) -> None:
        self._patience = drain_seconds + _EXIT_SECONDS
        self._socket, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                # -B: cached bytecode would hide a second edit of the same size within one second.
                # -P: a file such as operator.py in the current folder must not replace the standard module.
                [sys.executable, "-B", "-P", "-m", __name__, str(theirs.fileno()), *targets],
                env=environment,
                pass_fds=[theirs.fileno()],
                # Ctrl-C reaches the parent alone, and yet breakpoint() can read the terminal.
                start_new_session=True,
            )

    def close(self) -> None:
        try:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(self._patience)
        finally:
            with suppress(ProcessLookupError, PermissionError):  # With whatever the operator has started.
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self._socket.close()

    def poll_crds(self) -> list[Json] | None:
        """The targets' CRDs, once they have loaded."""
        if not select.select([self._socket], [], [], 0)[0]:
            return None
        with self._socket.makefile("rb") as stream:
            line = stream.readline()
        return json.loads(line) if line.endswith(b"\n") else None

    def release(self) -> None:
        """Returns once it serves or ends. The first `kubectl apply` must find the webhooks in place."""
        with suppress(OSError):  # If it has died, its exit status tells.
            self._socket.sendall(b"\n")
        select.select([self._socket], [], [], _SERVING_SECONDS)


def _serve(parent: socket.socket, targets: Sequence[str]) -> None:
    released = threading.Event()

    def follow_parent() -> None:
        with suppress(OSError):
            while parent.recv(1):
                released.set()
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=follow_parent, daemon=True).start()
    try:
        manager, models = Manager(*load_parts(targets)), load_models(targets)
        crds = build_crds(models, local_conversions(manager._hooks, models))
    except UsageError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(CANNOT_IMPORT if isinstance(error, ImportFailure) else 2)
    parent.sendall(json.dumps(crds).encode() + b"\n")
    released.wait()
    manager._tell_dev = lambda: parent.sendall(b"\n")
    manager.run()


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2:])
