"""Runs programs in a private folder, and sees to it that neither outlives this process."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ctrlfwk._model.errors import UsageError

_START_TIMEOUT = 120.0
_TAIL_LINES = 20


class ProcessGroup:
    """Programs, known by their file names, in a process group that a terminal's Ctrl-C does not reach."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="ctrlfwk-cluster-")).absolute()
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("reaper.py"), str(os.getpid()), self.folder],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def start(self, program: Path, arguments: Sequence[str], environment: Mapping[str, str] | None = None) -> None:
        """Start a program, in place of an earlier run of it."""
        self.kill(program.name)
        # The user's ETCD_*, KUBERNETES_* and proxy variables would reconfigure these programs.
        kept = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
        with (self.folder / f"{program.name}.log").open("wb") as log:
            try:
                self._running[program.name] = subprocess.Popen(
                    [program, *arguments],
                    cwd=self.folder,
                    env={**kept, "HOME": str(self.folder), **(environment or {})},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    process_group=self._reaper.pid,
                )
            except OSError as error:
                raise UsageError(f"Cannot run {program}: {error.strerror}. Is it built for this machine?") from None

    def wait_until(self, name: str, is_ready: Callable[[], bool]) -> None:
        """Wait for a program to be ready. If it never is, or any program exits, fail with the end of its log."""
        deadline = time.monotonic() + _START_TIMEOUT
        while not is_ready():
            for other, process in self._running.items():
                if process.poll() is not None:
                    raise self._failure(other, f"exited with status {process.returncode}")
            if time.monotonic() > deadline:
                raise self._failure(name, f"was not ready after {_START_TIMEOUT:.0f} s")
            time.sleep(0.05)

    def is_running(self, name: str) -> bool:
        return name in self._running and self._running[name].poll() is None

    def kill(self, name: str) -> None:
        if process := self._running.pop(name, None):
            process.kill()
            process.wait()

    def close(self) -> None:
        """Kill every program and remove the folder. The data is thrown away, so a graceful stop would gain nothing."""
        for name in reversed(list(self._running)):
            self.kill(name)
        shutil.rmtree(self.folder, ignore_errors=True)
        with self._reaper:
            self._reaper.kill()

    def _failure(self, name: str, what: str) -> UsageError:
        lines = (self.folder / f"{name}.log").read_text(errors="replace").strip().splitlines()
        tail = "\n".join(f"  {line[:500]}" for line in lines[-_TAIL_LINES:])
        return UsageError(f"The embedded cluster's {name} {what}. Its log ends:\n{tail}")
