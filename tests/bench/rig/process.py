"""Runs a contender, and reads its CPU and memory from outside."""

import asyncio
import os
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import psutil

from tests.bench.rig.environment import FOLDER, ROOT
from tests.bench.rig.failure import BenchError

_MIB = 2**20
_WINDOW = 0.6
_TICK = 0.011


def bare_variables() -> dict[str, str]:
    """None of the user's settings, proxies or Python switches may reach a contender."""
    return {"PATH": os.environ["PATH"], "HOME": str(FOLDER)}


class Process:
    def __init__(self, pid: int, started: float, log: Path) -> None:
        self._process = psutil.Process(pid)
        self._largest = 0.0
        self.started = started
        self.log = log
        self.phases: list[tuple[float, str]] = []
        """When each but the first began, for a profile."""

    def begin(self, phase: str) -> None:
        self.phases.append((time.monotonic(), phase))

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    async def metrics(self) -> Counter[str]:
        """Each summed over its labels, for one that was given `--metrics-bind-address`."""
        port, sums = re.search(r"on port (\d+)", self.output())[1], Counter()
        async with aiohttp.request("GET", f"http://127.0.0.1:{port}/metrics") as reply:
            for name, value in re.findall(r"^(\w+)\{.*\} (\S+)$", await reply.text(), re.MULTILINE):
                sums[name] += float(value)
        return sums

    def cpu(self) -> float:
        """Seconds in all its threads and ended children, user and system."""
        return sum(self._process.cpu_times()[:4])

    def rss(self) -> float:
        """In MiB."""
        size = self._process.memory_info().rss / _MIB
        self._largest = max(self._largest, size)
        return size

    def peak_rss(self) -> float:
        """In MiB: Linux's high-water mark, and elsewhere the largest sample."""
        with suppress(FileNotFoundError):
            if mark := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self._process.pid}/status").read_text()):
                return int(mark[1]) / 1024
        return max(self.rss(), self._largest)

    async def rest(self) -> None:
        """Wait until it uses no more than a clock tick of CPU in a whole window."""
        for _ in range(int(300 / _WINDOW)):
            before = self.cpu()
            await asyncio.sleep(_WINDOW)
            if self.cpu() - before <= _TICK:
                return
        raise BenchError(f"The operator is still busy after 300 s. See {self.log}.")


@asynccontextmanager
async def running(command: Sequence[str | Path], variables: Mapping[str, str], log: Path) -> AsyncIterator[Process]:
    """The block is cut short if the process exits."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") as file:
        started = time.monotonic()
        child = await asyncio.create_subprocess_exec(
            *command, cwd=ROOT, env=bare_variables() | variables, stdout=file, stderr=file
        )

    async def supervise() -> None:
        while child.returncode is None:
            with suppress(psutil.NoSuchProcess):
                process.rss()
            await asyncio.sleep(0.1)
        raise BenchError(f"The operator exited with status {child.returncode}. {log} ends:\n{process.output()[-1500:]}")

    try:
        process = Process(child.pid, started, log)
        async with asyncio.TaskGroup() as tasks:
            supervisor = tasks.create_task(supervise())
            yield process
            supervisor.cancel()
        child.terminate()  # A profile is written only on a clean exit.
        with suppress(TimeoutError):
            await asyncio.wait_for(child.wait(), 20)
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()
