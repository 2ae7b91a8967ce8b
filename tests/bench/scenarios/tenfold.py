"""The CPU for each thing, credential or procedure, at the usual size and at ten times that.

A figure is that of a cold start and a restart, less what the two cost with only one.
"""

import dataclasses
import statistics
from collections.abc import Awaitable, Callable
from functools import partial

from tests.bench.rig.failure import BenchError
from tests.bench.rig.process import Process
from tests.bench.rig.server import Server, fresh_server, total
from tests.bench.rig.trial import Trial
from tests.bench.rig.workload import WIDGETS, Workload, is_ready
from tests.bench.scenarios.outside import cluster_with_system, widget_with_things

FACTOR = 10
ROWS = (
    ("Outside things of one owner", "things", "siblings"),
    ("Owners with a credential", "credentials", "growing"),
    ("Owners in mid-procedure", "procedures", "growing"),
)
"""The title, the scenario, and the field of `Sizes` that has its usual size."""
_METRICS = ("--metrics-bind-address", "127.0.0.1:0")
_SMALL_RUNS, _THING_RUNS = 3, 5
_MOST_WAITS = 50


async def things(trial: Trial) -> None:
    """The same number of things at both sizes: of ten owners that go one after the other, and then of one."""

    async def cpu(owners: int, each: int) -> float:
        trial.progress.say(f"{owners} with {each:,} each")
        async with cluster_with_system(trial) as (server, system):
            await server.send_all(widget_with_things(f"w-{n}", each) for n in range(owners))
            flags, variables = ("--max-concurrent-reconciles", "1"), {"POLL": "86400", "RATE": "inf"}
            seconds = await _start_twice(trial, server, "things", owners, is_ready, *flags, **variables)
        if len(system.things) != owners * each or system.writes != owners * each:
            raise BenchError(f"{system.writes} writes made {len(system.things)} things, and {owners * each} were due.")
        return seconds

    # A run takes only a second or two of CPU, so one alone is mostly noise.
    size = trial.sizes.siblings
    runs = [[await cpu(1, 1), await cpu(FACTOR, size), await cpu(1, FACTOR * size)] for _ in range(_THING_RUNS)]
    baseline, *medians = map(statistics.median, zip(*runs, strict=True))
    for label, seconds in zip(("usual", "tenfold"), medians, strict=True):
        trial.figures[f"things_{label}"] = 1000 * (seconds - baseline) / (FACTOR * size - 1)


async def credentials(trial: Trial) -> None:
    await _at_both_sizes(trial, "credentials", partial(_owners, trial, "credentials", is_ready))


async def procedures(trial: Trial) -> None:
    await _at_both_sizes(trial, "procedures", partial(_owners, trial, "procedures", _is_in_its_last_stage))


def _is_in_its_last_stage(widget: dict) -> bool:
    return any("it never ends" in each["message"] for each in widget.get("status", {}).get("conditions", ()))


async def _at_both_sizes(trial: Trial, name: str, cpu: Callable[[int], Awaitable[float]]) -> None:
    """The small run is short, and so the noisier. It gets a median."""
    size, baseline = trial.sizes.growing, await cpu(1)
    for label, count, runs in (("usual", size, _SMALL_RUNS), ("tenfold", FACTOR * size, 1)):
        seconds = statistics.median([await cpu(count) for _ in range(runs)])
        trial.figures[f"{name}_{label}"] = 1000 * (seconds - baseline) / (count - 1)


async def _owners(trial: Trial, name: str, is_done: Callable[[dict], bool], count: int) -> float:
    trial.progress.say(f"{count:,} owners")
    async with fresh_server() as server:
        workload = Workload(server, trial.progress, count, shared=True)
        await workload.install(trial.crd)
        await workload.seed()
        return await _start_twice(trial, server, name, count, is_done)


async def _start_twice(
    trial: Trial, server: Server, name: str, owners: int, is_done: Callable[[dict], bool], *flags: str, **variables: str
) -> float:
    """The seconds of CPU. With metrics, since those keep something for each owner."""
    contender = dataclasses.replace(trial.contender, target=f"tests.bench.operators.widget_{name}")
    operator = partial(dataclasses.replace(trial, contender=contender).operator, server, **variables)
    async with server.watch(WIDGETS) as widgets, operator(f"{name}-{owners}", *_METRICS, *flags) as process:
        done = set()
        while len(done) < owners:
            if is_done(widget := await anext(widgets)):
                done.add(widget["metadata"]["name"])
                trial.progress.count(len(done), owners, "done")
        await widgets.aclose()
        await process.rest()
        cold = process.cpu()
    before = await server.requests()
    async with operator(f"{name}-{owners}-restart", *_METRICS, *flags) as process:
        restart = await _cpu_to_reconcile(process, owners)
    if writes := total(await server.requests() - before):
        raise BenchError(f"The restart made {writes} writes. See {process.log}.")
    trial.progress.say(f"{cold:.2f} s of CPU, and {restart:.2f} s for the restart")
    trial.details.setdefault(name, []).append({"owners": owners, "cold": cold, "restart": restart})
    return cold + restart


async def _cpu_to_reconcile(process: Process, owners: int) -> float:
    """A restart leaves no mark, so its metrics must show that a rest was no wait for the server."""
    for _ in range(_MOST_WAITS):
        await process.rest()
        cpu = process.cpu()
        if (count := (await process.metrics())["controller_runtime_reconcile_total"]) >= owners:
            return cpu
    raise BenchError(f"The restart came to rest after {count:g} of {owners} reconciles. See {process.log}.")
