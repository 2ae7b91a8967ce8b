"""The cost of keeping many things in one outside system, to the operator, the cluster and that system."""

import asyncio
import bisect
import dataclasses
import os
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import orjson

from ctrlfwk import Provider
from tests.bench.rig.failure import BenchError
from tests.bench.rig.process import Process
from tests.bench.rig.server import Server, fresh_server, total
from tests.bench.rig.trial import Sizes, Trial
from tests.bench.rig.workload import API, WIDGETS, Workload, is_ready

_HOME = f"/apis/{API}/namespaces/bench-0/widgets"
_SIBLINGS = (1, 100)
_SEEDING_RATE = "10000"
_PATIENCE = 900

ROWS = (
    ("CPU at rest, while polls go on", "outside_rest", "%", 3),
    ("A round of polls: writes to the cluster", "outside_poll_cluster", "", 0),
    ("A round of polls: writes to the system", "outside_poll_system", "", 0),
    ("A restart: writes to the cluster", "outside_restart_cluster", "", 0),
    ("A restart: writes to the system", "outside_restart_system", "", 0),
    ("A restart: until each thing has been read", "outside_restart_seconds", "s", None),
    ("The most calls that the system saw in one second", "outside_busiest", "", Provider.rate),
    ("The same, by when the provider was called", "outside_busiest_called", "", Provider.rate),
    *(
        row
        for size in _SIBLINGS
        for row in (
            (f"A new thing beside {size}: writes of the record", f"outside_new_{size}", "", 2),
            (f"A new thing beside {size}: those to the status", f"outside_new_{size}_status", "", None),
            (f"A new thing beside {size}: those to the annotation", f"outside_new_{size}_annotation", "", None),
        )
    ),
)


class System:
    """Holds the things, and notes each call."""

    def __init__(self) -> None:
        self.things: dict[str, dict] = {}
        self.reads: Counter[str] = Counter()
        self.writes = 0
        self.called: list[float] = []
        self.arrived: list[float] = []

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async for line in reader:
            called, verb, name, fields = orjson.loads(line)
            self.called.append(called)
            self.arrived.append(time.monotonic())
            if verb == "read":
                self.reads[name] += 1
            else:
                self.writes += 1
                self.things[name] = fields
            writer.write(orjson.dumps(self.things.get(name)) + b"\n")
        writer.close()


def busiest_second(moments: list[float]) -> int:
    """The window slides: whole seconds of the clock would cut a burst in two."""
    moments = sorted(moments)
    return max(bisect.bisect_left(moments, moment + 1) - number for number, moment in enumerate(moments))


async def outside(trial: Trial) -> None:
    systems = [await _new_things(trial), await _polls(trial)]
    trial.figures["outside_busiest"] = max(busiest_second(each.arrived) for each in systems)
    trial.figures["outside_busiest_called"] = max(busiest_second(each.called) for each in systems)


async def _new_things(trial: Trial) -> System:
    async with (
        cluster_with_system(trial) as (server, system),
        _operator(trial, server, "new", Provider.poll) as process,
    ):
        for size in _SIBLINGS:
            trial.progress.say(f"a new thing beside {size}")
            await _seed(trial, server, {f"w-{size}": size})
            await process.rest()
            before = await server.requests()
            # An edit of the spec would add a write of Ready, for its generation.
            await server.call(*widget_with_things(f"w-{size}", size + 1))
            await _until_read(trial, system, {f"w-{size}-{size}"}, times=2)
            await process.rest()
            await _check_ready(server)
            requests = await server.requests() - before - Counter({"APPLY widgets 200": 1})
            trial.details[f"outside_new_{size}"] = dict(requests)
            for copy, resource in (("status", "widgets/status"), ("annotation", "widgets")):
                to_copy = Counter({key: count for key, count in requests.items() if key.split()[1] == resource})
                trial.figures[f"outside_new_{size}_{copy}"] = total(to_copy)
            trial.figures[f"outside_new_{size}"] = total(requests)
    trial.kept |= trial.figures
    return system


async def _polls(trial: Trial) -> System:
    """A restart, which reads each thing once, and then a whole round of polls."""
    sizes, figures = trial.sizes, trial.figures
    poll = Provider.poll * sizes.things / Sizes.things  # A trial run keeps the calls a second, and takes less time.
    async with cluster_with_system(trial) as (server, system):
        async with _operator(trial, server, "seed", 86400, RATE=_SEEDING_RATE) as process:
            await _seed(trial, server, {f"w-{n}": sizes.things // sizes.owners for n in range(sizes.owners)})
            await process.rest()
        if len(system.things) != sizes.things:
            raise BenchError(f"All are Ready with {len(system.things)} things, where {sizes.things} were due.")
        for log in (system.reads, system.called, system.arrived):
            log.clear()
        before, system.writes = await server.requests(), 0
        async with _operator(trial, server, "restart", poll) as process:
            for times, phase in enumerate(("restart", "poll"), 1):
                trial.progress.say(phase)
                process.begin(phase)
                started, cpu, calls = time.monotonic(), process.cpu(), len(system.arrived)
                await _until_read(trial, system, set(system.things), times=times)
                seconds, cpu = time.monotonic() - started, process.cpu() - cpu
                requests = await server.requests() - before
                figures |= {f"outside_{phase}_cluster": total(requests), f"outside_{phase}_system": system.writes}
                figures[f"outside_{phase}_seconds"] = seconds
                calls, load = len(system.arrived) - calls, os.getloadavg()
                trial.details[f"outside_{phase}"] = {"cpu": cpu, "calls": calls, "load": load, **requests}
                before, system.writes = before + requests, 0
                trial.kept |= figures
            figures["outside_rest"] = 100 * cpu / seconds
        await _check_ready(server)
    return system


@asynccontextmanager
async def cluster_with_system(trial: Trial) -> AsyncIterator[tuple[Server, System]]:
    system = System()
    async with fresh_server() as server, await asyncio.start_server(system.serve, "127.0.0.1") as listener:
        await Workload(server, trial.progress, 1).install(trial.crd)
        secret = {"metadata": {"name": "system"}, "stringData": {"port": str(listener.sockets[0].getsockname()[1])}}
        await server.call("POST", "/api/v1/namespaces/bench-0/secrets", secret)
        yield server, system


def _operator(
    trial: Trial, server: Server, label: str, poll: float, **variables: str
) -> AbstractAsyncContextManager[Process]:
    contender = dataclasses.replace(trial.contender, target="tests.bench.operators.widget_things")
    label = f"outside-{trial.sizes.owners}-{label}"
    return dataclasses.replace(trial, contender=contender).operator(server, label, POLL=str(poll), **variables)


def widget_with_things(name: str, things: int) -> tuple[str, str, dict]:
    metadata = {"name": name, "annotations": {"things": str(things)}}
    body = {"apiVersion": API, "kind": "Widget", "metadata": metadata, "spec": {"secretRef": {"name": "system"}}}
    return "APPLY", f"{_HOME}/{name}", body


async def _seed(trial: Trial, server: Server, things_of: dict[str, int]) -> None:
    workload = Workload(server, trial.progress, 0)
    workload.names, workload.unready = list(things_of), set(things_of)
    async with server.watch(WIDGETS) as widgets:
        await server.send_all(widget_with_things(*each) for each in things_of.items())
        await workload.all_ready(widgets)


async def _until_read(trial: Trial, system: System, names: set[str], *, times: int) -> None:
    deadline = time.monotonic() + _PATIENCE
    while unread := sum(system.reads[name] < times for name in names):
        if time.monotonic() > deadline:
            raise BenchError(f"{unread:,} things have not been read in {_PATIENCE} s.")
        trial.progress.count(len(names) - unread, len(names), "things read")
        await asyncio.sleep(0.5)


async def _check_ready(server: Server) -> None:
    if unready := [each["metadata"]["name"] for each in await server.items(WIDGETS) if not is_ready(each)]:
        raise BenchError(f"{len(unready):,} Widgets are not Ready, such as {unready[0]}.")
