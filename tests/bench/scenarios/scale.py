"""A cold start, a restart and an outage at two sizes, while one edit follows another. It takes most of an hour."""

import asyncio
import itertools
import math
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import aiohttp

from tests.bench.rig.failure import BenchError
from tests.bench.rig.process import Process
from tests.bench.rig.server import Server, total
from tests.bench.rig.trial import Trial
from tests.bench.rig.workload import LEASES, WIDGETS, Workload

PHASES = {"cold": "Cold start", "restart": "Restart", "outage": "Outage"}
_FLAGS = ("--leader-elect", "--metrics-bind-address", "127.0.0.1:0")
# The API server does most of the work, and a third of that would be garbage collection.
_SERVER_VARIABLES = {"GOGC": "400", "GOMEMLIMIT": "12GiB"}
_EDIT_PAUSE = 1.0
_HEARD_WITHIN = 5.0
_ROTATED_SHARE = 10
_COMPACTION_SECONDS = 5
# A phase may take two minutes, and for each Widget some four times what a cold start needs on two cores.
_PATIENCE, _PATIENCE_EACH = 120, 0.03


async def scale(trial: Trial) -> None:
    for label, size in (("large", trial.sizes.large), ("huge", trial.sizes.huge)):
        async with trial.cluster(size, **_SERVER_VARIABLES) as (server, workload):
            await workload.seed(applied=False)
            await _Run(trial, server, workload, f"scale_{label}").go()


class _Run:
    def __init__(self, trial: Trial, server: Server, workload: Workload, label: str) -> None:
        self._trial, self._server, self._workload, self._label = trial, server, workload, label
        self._rotated = workload.names[::_ROTATED_SHARE]
        # From the end of the queue, where an edit would wait longest if it did not go first. A rotation of the same
        # Widget's Secret would change the ConfigMap that the edit waits for.
        self._to_edit = itertools.cycle(sorted({*workload.names} - {*self._rotated}, reverse=True))
        self._size = len(workload.names)
        self._patience = _PATIENCE + _PATIENCE_EACH * self._size

    async def go(self) -> None:
        trial, server, workload = self._trial, self._server, self._workload
        async with (
            server.watch(WIDGETS) as widgets,
            trial.operator(server, f"{self._label}-cold", *_FLAGS) as process,
            self._phase("cold", process, process.started, 0),
        ):
            await workload.all_ready(widgets)
            await widgets.aclose()
        before = await server.requests()
        async with trial.operator(server, f"{self._label}-restart", *_FLAGS) as process:
            async with self._phase("restart", process, process.started, 0):
                await self._until_reconciled(process, self._size)
            self._record("restart", reads=total(await server.requests() - before, ["GET", "LIST"]))
            await self._outage(process)
        await self._compaction()

    async def _outage(self, process: Process) -> None:
        """The server is killed when half of a rotation has been sent. The other half follows once it is back."""
        rotated, cpu = self._rotated, process.cpu()
        await self._workload.rotate_each(rotated[::2])
        self._server.kill()
        self._trial.progress.say("the API server is down")
        await asyncio.sleep(self._trial.sizes.outage)
        await self._server.start_again()
        async with self._phase("outage", process, time.monotonic(), cpu):
            await self._workload.rotate_each(rotated[1::2])
            # An empty queue may only mean that the watch of Secrets is not yet back. It shows this change last.
            async with self._workload.watch_config_map(name := rotated[0]) as config_maps:
                await self._workload.rotate(name, config_maps)
        self._record("outage", reads=total(await self._server.requests(), ["GET", "LIST"]))

    async def _compaction(self) -> None:
        """A start against a server that forgets a list's version within seconds, and has no cache to hide that."""
        self._server.kill()
        await self._server.start_again(f"--etcd-compaction-interval={_COMPACTION_SECONDS}s", "--watch-cache=false")
        async with self._trial.operator(self._server, f"{self._label}-compaction", *_FLAGS) as process:
            # Every Widget is Ready already, so only an operator with all its lists in can end a reconcile well.
            await self._until_reconciled(process, 1)
            expired = await _metric(process, 'rest_client_requests_total{code="410"')
            self._record("compaction", seconds=time.monotonic() - process.started, expired=expired)
            self._record("compaction", rss=process.peak_rss())
        self._server.kill()  # The check of the end state needs lists that last.
        await self._server.start_again("--watch-cache=false")

    @asynccontextmanager
    async def _phase(self, name: str, process: Process, started: float, cpu_before: float) -> AsyncIterator[None]:
        """Edits and Lease renewals are timed until the block has ended and the operator's queue is empty."""
        renewals, delays, is_over, is_leading = [], [], False, asyncio.Event()

        async def note_renewals(leases: AsyncIterator[dict]) -> None:
            async for lease in leases:
                if lease["spec"].get("holderIdentity"):
                    renewals.append(datetime.fromisoformat(lease["spec"]["renewTime"]))
                    is_leading.set()

        async def edit() -> None:
            await is_leading.wait()
            await _until_watching(process)
            await asyncio.sleep(_EDIT_PAUSE)
            self._record(name, edits_begin=time.monotonic() - started)
            while not (is_over and delays):
                delays.append(await self._workload.edit(next(self._to_edit)))
                await asyncio.sleep(_EDIT_PAUSE)

        async def edit_at_once() -> None:
            await self._workload.edit(next(self._to_edit))
            self._record(name, first_edit=time.monotonic() - started)

        async with asyncio.timeout(self._patience), self._server.watch(LEASES) as leases, asyncio.TaskGroup() as tasks:
            noting, editing = tasks.create_task(note_renewals(leases)), tasks.create_task(edit())
            first = tasks.create_task(edit_at_once())
            yield
            await first  # Before that, an empty queue may only mean that the operator has yet to begin.
            while not delays or await _metric(process, "workqueue_depth"):  # noqa: ASYNC110
                await asyncio.sleep(0.5)
            is_over, ended = True, time.monotonic()
            await editing
            await process.rest()
            noting.cancel()
        if not renewals:
            raise BenchError(f"No Lease was renewed. See {process.log}.")
        gaps = [
            (later - earlier).total_seconds() for earlier, later in itertools.pairwise([*renewals, datetime.now(UTC)])
        ]
        cpu = 1000 * (process.cpu() - cpu_before) / self._size
        self._record(name, seconds=ended - started, cpu=cpu, rss=process.peak_rss(), edit=max(delays), gap=max(gaps))
        self._trial.details[f"{self._label}_{name}_edits"] = [round(each, 3) for each in delays]

    async def _until_reconciled(self, process: Process, count: int) -> None:
        deadline = time.monotonic() + self._patience
        while (
            done := await _metric(process, 'controller_runtime_reconcile_total{controller="widget",result="success"')
        ) < count:
            if time.monotonic() > deadline:
                raise BenchError(f"Only {done:.0f} reconciles ended well in {self._patience:.0f} s. See {process.log}.")
            self._trial.progress.count(int(done), count, "reconciled")
            await asyncio.sleep(0.5)

    def _record(self, phase: str, **figures: float) -> None:
        self._trial.kept |= {f"{self._label}_{phase}_{name}": value for name, value in figures.items()}
        self._trial.figures |= self._trial.kept
        self._trial.progress.say(f"{phase}: {', '.join(f'{name} {value:.2f}' for name, value in figures.items())}")


async def _until_watching(process: Process) -> None:
    """A server that has just started refuses watches until its cache is full, and asks for pauses of up to 30 s."""
    age = 'ctrlfwk_watch_age_seconds{group="samples.ctrlfwk.com"'
    while not 0 < await _metric(process, age) < _HEARD_WITHIN:  # noqa: ASYNC110
        await asyncio.sleep(0.2)


async def _metric(process: Process, prefix: str) -> float:
    """The sum of the series that start so. 0 while the operator does not yet serve its metrics."""
    with process.log.open() as log:
        port = re.search(r"on port (\d+)", log.read(4096))
    if not port:
        return 0
    async with aiohttp.request("GET", f"http://127.0.0.1:{port[1]}/metrics") as reply:
        return math.fsum(
            float(line.split()[-1]) for line in (await reply.text()).splitlines() if line.startswith(prefix)
        )
