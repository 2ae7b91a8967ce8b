"""The operator's process under `ctrlfwk dev`, from both sides.

The two share a socket. The child imports the targets, installs their CRDs, and sends those as one line once its
webhooks are served. When the socket closes, the parent is dead, and the child ends too.
"""

import asyncio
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
from ctrlfwk._client.api import connect
from ctrlfwk._client.auth.login import Login
from ctrlfwk._client.errors import ApiError
from ctrlfwk._deploy.crd.definition import build_crds
from ctrlfwk._deploy.crd.installation import install_crds
from ctrlfwk._manager.manager import Manager
from ctrlfwk._manager.parts import local_conversions
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.wire import Json
from ctrlfwk._runtime.cache.cache import Cache

CANNOT_START = 3
"""The exit status if the targets import, and yet hold nothing that can run in this cluster."""
_EXIT_SECONDS = 3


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
        """The CRDs that it has installed, once it serves."""
        if not select.select([self._socket], [], [], 0)[0]:
            return None
        with self._socket.makefile("rb") as stream:
            line = stream.readline()
        return json.loads(line) if line.endswith(b"\n") else None


async def install(login: Login, crds: Sequence[Json]) -> list[Json]:
    """Gives those that were installed. Another project's gets a warning instead."""
    try:
        async with connect(login) as api:
            warnings = await install_crds(Cache(api), crds)
    except (UsageError, ApiError) as error:
        raise UsageError(f"Cannot install the CRDs: {error}") from None
    for warning in warnings.values():
        print(f"Warning: {warning}", file=sys.stderr)
    return [crd for crd in crds if crd["metadata"]["name"] not in warnings]


def _serve(parent: socket.socket, targets: Sequence[str]) -> None:
    def follow_parent() -> None:
        with suppress(OSError):
            parent.recv(1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=follow_parent, daemon=True).start()
    # Before the author's code can change the variables.
    login = Login(os.environ["CTRLFWK_KUBECONFIG"] or None, os.environ["CTRLFWK_CONTEXT"] or None)
    try:
        manager, models = Manager(*load_parts(targets)), load_models(targets)
        crds = asyncio.run(install(login, build_crds(models, local_conversions(manager._hooks, models))))
    except UsageError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ImportFailure) else CANNOT_START)
    manager._tell_dev = lambda: parent.sendall(json.dumps(crds).encode() + b"\n")
    manager.run()


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2:])
