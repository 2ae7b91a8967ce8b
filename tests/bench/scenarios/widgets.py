"""The Widget sample's scenarios. Each adds figures to its trial: times in seconds and memory in MiB, unless named."""

import asyncio
import dataclasses
import itertools
import re
import statistics
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ctrlfwk._manager.election.sharing import shard_of
from tests.bench.rig.failure import BenchError
from tests.bench.rig.process import Process, bare_variables
from tests.bench.rig.server import Server, total
from tests.bench.rig.trial import Trial
from tests.bench.rig.workload import CONFIG_MAPS, LEASES, WIDGETS, Workload

_WARM_UP = 5
_EDITS = 5
SHARDS = 8
SHARDED_NAMESPACES = 64


async def separate(trial: Trial) -> None:
    """A Secret each: the cold start, single changes, and a restart."""
    trial = dataclasses.replace(trial, contender=trial.contender.with_same_writes())
    async with trial.cluster(trial.sizes.widgets) as (server, workload):
        await workload.seed()
        async with _cold_start(trial, server, workload, "separate") as process:
            process.begin("changes")
            async with server.watch(CONFIG_MAPS) as config_maps:
                delays = []
                for name in itertools.islice(itertools.cycle(workload.names), _WARM_UP + trial.sizes.changes):
                    delays.append(await workload.rotate(name, config_maps))
                    await asyncio.sleep(0.02)  # One change's aftermath must not delay the next.
            trial.figures["change_ms"] = statistics.median(delays[_WARM_UP:]) * 1000
            await process.rest()
        trial.progress.say("restart")
        before = await server.requests()
        async with trial.operator(server, "restart") as process:
            await _catch_up(server, workload, process)
            trial.figures["restart_cpu"] = process.cpu()
            after = await server.requests()
            # The same change again shows how many of those writes were the change's own.
            await _probe(server, workload, process)
            requests = after - before - (await server.requests() - after)
        trial.figures["restart_requests"] = requests.total()
        trial.figures["restart_writes"] = total(requests)
        trial.details["restart_requests"] = dict(requests)


async def crowded(trial: Trial) -> None:
    """The cold start again, beside large Secrets that are none of the operator's business."""
    async with trial.cluster(trial.sizes.widgets) as (server, workload):
        await workload.seed()
        await workload.crowd(range(trial.sizes.unrelated))
        async with _cold_start(trial, server, workload, "crowded"):
            pass


async def shared(trial: Trial) -> None:
    """All on one Secret: the cold start, and one rotation."""
    async with trial.cluster(trial.sizes.widgets, shared=True) as (server, workload):
        await workload.seed()
        async with _cold_start(trial, server, workload, "shared") as process:
            process.begin("rotation")
            before = process.cpu()
            await _probe(server, workload, process)
            trial.figures["rotation_cpu"] = process.cpu() - before


async def growth(trial: Trial) -> None:
    """Cold starts at both sizes, and of one Widget as the baseline. What other scenarios measured is not run again."""
    sizes, figures = trial.sizes, trial.figures
    await fairness(trial)
    runs = {"idle": 1, "separate": sizes.widgets, "shared": sizes.widgets, "shared_large": sizes.large}
    for label, size in runs.items():
        if f"{label}_cpu" not in figures:
            async with trial.cluster(size, shared=label.startswith("shared")) as (server, workload):
                await workload.seed()
                async with _cold_start(trial, server, workload, label):
                    pass


async def fairness(trial: Trial) -> None:
    """The large cold start under a Lease, with edits to Widgets that still wait for their turn."""
    if "lease_gap" in trial.figures:
        return
    size, renewals, delays = trial.sizes.large, [], []
    moments: asyncio.Queue[bool] = asyncio.Queue()
    marks = {size - 1 - size * n // _EDITS for n in range(_EDITS)}

    async def note_renewals(leases: AsyncIterator[dict]) -> None:
        async for _ in leases:
            renewals.append(time.monotonic())

    async def edit() -> None:
        edited = set()
        while await moments.get():
            if name := max(workload.unready - edited, default=None):
                edited.add(name)
                delays.append(await workload.edit(name))

    def on_ready() -> None:
        if len(workload.unready) in marks:
            moments.put_nowait(True)

    async with trial.cluster(size) as (server, workload):
        await workload.seed()
        async with (
            server.watch(LEASES) as leases,
            server.watch(WIDGETS) as widgets,
            trial.operator(server, "separate_large", "--leader-elect") as process,
            asyncio.TaskGroup() as tasks,
        ):
            noting, editing = tasks.create_task(note_renewals(leases)), tasks.create_task(edit())
            ready = await workload.all_ready(widgets, on_ready)
            moments.put_nowait(False)
            await editing
            await process.rest()
            noting.cancel()
            if not (renewals and delays):
                raise BenchError("The cold start ended with no Lease taken or no edit made. Raise --large.")
            renewals.append(time.monotonic())
            _record(trial, "separate_large", process, ready)
    trial.figures["edit_delay"] = max(delays)
    trial.figures["lease_gap"] = max(later - earlier for earlier, later in itertools.pairwise(renewals))
    trial.details["edit_delays"] = delays


async def unrelated(trial: Trial) -> None:
    """Restarts beside no, some, and twice as many Secrets that carry kubectl's copy of themselves."""
    count, resting, peaks = trial.sizes.unrelated, [], []
    async with trial.cluster(10) as (server, workload):
        await workload.seed()
        async with _cold_start(trial, server, workload, "unrelated"):
            pass
        for numbers in (range(0), range(count), range(count, 2 * count)):
            await workload.crowd(numbers, applied=True)
            async with trial.operator(server, f"unrelated-{numbers.stop}") as process:
                await _catch_up(server, workload, process)
                resting.append(process.rss())
                peaks.append(process.peak_rss())
    trial.figures["unrelated_first_kib"] = (resting[1] - resting[0]) * 1024 / count
    trial.figures["unrelated_further_kib"] = (resting[2] - resting[1]) * 1024 / count
    trial.figures["unrelated_peak"] = peaks[2] - peaks[0]
    trial.details["unrelated_rss"] = {"resting": resting, "peak": peaks}


async def startup(trial: Trial) -> None:
    """`ctrlfwk --help`, and the modules of built-in kinds that a working operator has loaded."""
    times = []
    for _ in range(9):
        started = time.monotonic()
        command = await asyncio.create_subprocess_exec(
            trial.environment.ours / "ctrlfwk", "--help", env=bare_variables(), stdout=asyncio.subprocess.DEVNULL
        )
        if await command.wait():
            raise BenchError(f"`ctrlfwk --help` exited with status {command.returncode}.")
        times.append(time.monotonic() - started)
    trial.figures["help"] = statistics.median(times)
    async with trial.cluster(1) as (server, workload):
        await workload.seed()
        async with server.watch(WIDGETS) as widgets, trial.operator(server, "imports", PYTHONVERBOSE="1") as process:
            await workload.all_ready(widgets)
            await process.rest()
    modules = re.findall(r"^import 'ctrlfwk\.kinds\.(\w+)'", process.output(), re.MULTILINE)
    trial.details["kinds_modules"] = sorted(set(modules))


async def shards(trial: Trial) -> None:
    """Two replicas that have shared out the shards, and are then given Widgets in many namespaces."""
    flags = ("--shards", str(SHARDS))
    async with (
        trial.cluster(trial.sizes.widgets, spread=SHARDED_NAMESPACES) as (server, workload),
        trial.operator(server, "replica-1", *flags) as first,
        trial.operator(server, "replica-2", *flags) as second,
    ):
        deadline = time.monotonic() + 120
        while not _is_even(holders := await _shard_holders(server)):
            if time.monotonic() > deadline:
                raise BenchError(f"The replicas have not shared out the shards after 120 s: {holders}")
            await asyncio.sleep(0.5)
        await asyncio.gather(first.rest(), second.rest())
        before = first.cpu(), second.cpu()
        async with server.watch(WIDGETS) as widgets, asyncio.TaskGroup() as tasks:
            tasks.create_task(workload.seed())
            await workload.all_ready(widgets)
        await asyncio.gather(first.rest(), second.rest())
        if await _shard_holders(server) != holders:
            raise BenchError("Shards changed hands during the run, so the work cannot be told apart.")
        served = Counter(holders[shard_of(namespace, SHARDS)] for namespace in workload.namespace_of.values())
        for number, process, idle in zip((1, 2), (first, second), before, strict=True):
            log = process.output()
            trial.figures[f"replica_{number}_widgets"] = sum(n for who, n in served.items() if f" as {who}" in log)
            trial.figures[f"replica_{number}_cpu"] = process.cpu() - idle
            trial.figures[f"replica_{number}_rss"] = process.peak_rss()


@asynccontextmanager
async def _cold_start(trial: Trial, server: Server, workload: Workload, label: str) -> AsyncIterator[Process]:
    """The block runs once the operator has made every Widget Ready and has come to rest."""
    async with server.watch(WIDGETS) as widgets:
        before, server_cpu = await server.requests(), server.cpu()
        async with trial.operator(server, label) as process:
            ready = await workload.all_ready(widgets)
            trial.figures[f"{label}_server_cpu"] = server.cpu() - server_cpu
            await widgets.aclose()
            await process.rest()
            _record(trial, label, process, ready)
            requests, size = await server.requests() - before, len(workload.names)
            trial.figures[f"{label}_writes"] = total(requests) / size
            trial.figures[f"{label}_reads"] = total(requests, ["GET"]) / size
            trial.figures[f"{label}_lists"] = total(requests, ["LIST"])
            trial.details[f"{label}_requests"] = dict(requests)
            yield process


def _record(trial: Trial, label: str, process: Process, ready: float) -> None:
    seconds, cpu, rss = ready - process.started, process.cpu(), process.peak_rss()
    trial.figures |= {f"{label}_ready": seconds, f"{label}_cpu": cpu, f"{label}_rss": rss}
    trial.progress.say(f"all Ready in {seconds:.1f} s, with {cpu:.2f} s of CPU and {rss:.0f} MiB")


async def _catch_up(server: Server, workload: Workload, process: Process) -> None:
    """Rest alone could be a wait, and an answer alone could have jumped the queue. Both mean that the work is done."""
    await process.rest()
    await _probe(server, workload, process)


async def _probe(server: Server, workload: Workload, process: Process) -> None:
    async with server.watch(CONFIG_MAPS) as config_maps:
        await workload.rotate(workload.names[-1], config_maps)
    await process.rest()


async def _shard_holders(server: Server) -> dict[int, str]:
    leases = ((each["metadata"]["name"], each["spec"].get("holderIdentity")) for each in await server.items(LEASES))
    return {int(match[1]): who for name, who in leases if who and (match := re.search(r"shard-(\d+)", name))}


def _is_even(holders: dict[int, str]) -> bool:
    return list(Counter(holders.values()).values()) == [SHARDS // 2] * 2
