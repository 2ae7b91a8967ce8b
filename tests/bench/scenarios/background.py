"""The cost of a timer and a task for each of many objects, over that of the same objects with neither."""

import asyncio
import dataclasses

from tests.bench.rig.failure import BenchError
from tests.bench.rig.process import Process
from tests.bench.rig.server import fresh_server, total
from tests.bench.rig.trial import Trial
from tests.bench.rig.workload import WIDGETS, Workload

_REST_SECONDS = 20

ROWS = (
    ("A timer and a task for each of many objects: CPU at rest", "background_rest", "%", 1),
    ("A timer and a task: RSS for each object", "background_kib", "KiB", 5),
    ("A timer and a task: writes on a restart", "background_restart_writes", "", 0),
)


async def background(trial: Trial) -> None:
    """A cold start, in which each timer runs. Then a restart with timers and tasks, and one without."""
    size, resting = trial.sizes.large, {}
    contender = dataclasses.replace(trial.contender, target="tests.bench.operators.widget_background")

    def operator(label: str, **variables: str):
        flags = ("--metrics-bind-address", "127.0.0.1:0")
        return dataclasses.replace(trial, contender=contender).operator(
            server, f"background-{label}", *flags, **variables
        )

    async with fresh_server() as server:
        workload = Workload(server, trial.progress, size, shared=True)
        await workload.install(trial.crd)
        await workload.seed()
        async with server.watch(WIDGETS) as widgets, operator("cold") as process:
            await workload.all_ready(widgets)
            await widgets.aclose()
            await _expect(process, ctrlfwk_timer_runs_total=size, ctrlfwk_tasks_running=size)
        trial.progress.say("restart")
        before = await server.requests()
        async with operator("restart") as process:
            await _expect(process, ctrlfwk_timer_runs_total=0, ctrlfwk_tasks_running=size)
            cpu = process.cpu()
            await asyncio.sleep(_REST_SECONDS)
            trial.figures["background_rest"] = 100 * (process.cpu() - cpu) / _REST_SECONDS
            resting["with"] = process.rss()
        trial.figures["background_restart_writes"] = total(await server.requests() - before)
        async with operator("bare", BARE="1") as process:
            await _expect(process, ctrlfwk_tasks_running=0)
            resting["without"] = process.rss()
    trial.figures["background_kib"] = (resting["with"] - resting["without"]) * 1024 / size
    trial.details["background_rss"] = resting


async def _expect(process: Process, **expected: int) -> None:
    """Wait until it has come to rest. Its metrics must then show that it has done the work."""
    await process.rest()
    metrics = await process.metrics()
    found = {name: metrics[name] for name in expected}
    if found != expected:
        raise BenchError(f"The operator came to rest with {found}, where {expected} was due. See {process.log}.")
