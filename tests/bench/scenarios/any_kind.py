"""What it costs to reconcile a built-in kind, and to depend on what a selector finds."""

import asyncio
import base64
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from samples.replicator import ACCEPT_COPIES, REPLICATE_TO
from tests.bench.rig.environment import FOLDER
from tests.bench.rig.failure import BenchError
from tests.bench.rig.process import Process, running
from tests.bench.rig.server import Server, fresh_server, total
from tests.bench.rig.trial import Trial

_HOME = "/api/v1/namespaces/default"
_FEW_OWNERS = 10
_SECRETS_EACH = 3
_EVENTS = 600
_SELECTED_PODS = 10
_SOURCE_READS = 2
"""To load the source, and to confirm it before the first copy is made."""

ROWS = (
    ("Replicator: writes for each copy", "replicator_writes", "", 1),
    ("Replicator: writes on a restart", "replicator_restart_writes", "", 0),
    ("Replicator: writes for one new namespace", "replicator_namespace_writes", "", 1),
    ("Replicator: Secrets fetched beside the source and its copies", "replicator_stray_reads", "", 0),
    ("Replicator: peak RSS over an idle one's", "replicator_rss", "MiB", 25),
    (f"Lists: CPU for one event with many owners, over that with {_FEW_OWNERS}", "list_event_ratio", "", 2),
    ("RSS for each Pod that is not selected", "unselected_pod_kib", "KiB", 2),
)


async def replicator(trial: Trial) -> None:
    """One source, a namespace for each Widget of the other scenarios, and the same unrelated Secrets."""
    size, figures = trial.sizes.widgets, trial.figures
    async with fresh_server() as server:
        async with _operator(trial, server, "samples.replicator") as process:
            idle = process.peak_rss()
        trial.progress.say(f"{size:,} namespaces and {trial.sizes.unrelated:,} Secrets")
        await server.send_all(map(_namespace, range(size)))
        await server.send_all(_secret(f"unrelated-{n}", size=20 * 1024) for n in range(trial.sizes.unrelated))
        await server.call(*_secret("source", annotations={REPLICATE_TO: "team=bench"}))
        before = await server.requests()
        async with _operator(trial, server, "samples.replicator") as process:
            await _copies(server, size)
            await process.rest()
            started = await server.requests()
            await server.call(*_namespace(size))
            await _copies(server, size + 1)
            await process.rest()
            grown = await server.requests()
            figures["replicator_rss"] = process.peak_rss() - idle
        async with _operator(trial, server, "samples.replicator") as process:
            restart = await server.requests() - grown
        figures["replicator_writes"] = total(started - before) / size
        figures["replicator_namespace_writes"] = total(grown - started)
        figures["replicator_restart_writes"] = total(restart)
        # In a cold start no copy exists to be read, so any read but the source's is of an unselected Secret.
        figures["replicator_stray_reads"] = (started - before)["GET secrets 200"] - _SOURCE_READS


async def lists(trial: Trial) -> None:
    """The same events, with few and with many owners that each select their own Secrets."""
    costs = []
    async with fresh_server() as server:
        made = 0
        for owners in (_FEW_OWNERS, trial.sizes.widgets):
            trial.progress.say(f"{owners:,} owners")
            await server.send_all(request for n in range(made, owners) for request in _owner(n))
            made = max(made, owners)
            async with _operator(trial, server, "tests.bench.operators.gatherer") as process:
                before, requests = process.cpu(), await server.requests()
                for number in range(_EVENTS):
                    patch = {"stringData": {"key": f"{owners}-{number}"}}
                    await server.call("PATCH", f"{_HOME}/secrets/part-{number % _FEW_OWNERS}-0", patch)
                    await asyncio.sleep(0.005)  # Events that were merged would cost less.
                await process.rest()
                if not (reads := (await server.requests() - requests)["GET secrets 200"]):
                    raise BenchError("No change to a Secret was followed.")
                costs.append((process.cpu() - before) / reads)
    trial.figures["list_event_ratio"] = costs[1] / costs[0]


async def pods(trial: Trial) -> None:
    """A few selected Pods, and then many others beside them."""
    async with fresh_server() as server:
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}
        await server.call("APPLY", f"{_HOME}/serviceaccounts/default", account)
        sizes, others = [], trial.sizes.large - _SELECTED_PODS
        for numbers in (range(_SELECTED_PODS), range(_SELECTED_PODS, trial.sizes.large)):
            trial.progress.say(f"{numbers.stop:,} Pods")
            await server.send_all(map(_pod, numbers))
            async with _operator(trial, server, "tests.bench.operators.pod_visitor") as process:
                sizes.append(process.rss())
    trial.figures["unselected_pod_kib"] = (sizes[1] - sizes[0]) * 1024 / max(others, 1)


@asynccontextmanager
async def _operator(trial: Trial, server: Server, target: str) -> AsyncIterator[Process]:
    """The block runs once it has started and come to rest."""
    command, log = [trial.environment.ours / "ctrlfwk", "run", target], FOLDER / "logs" / f"{target}.log"
    async with running(command, {"KUBECONFIG": str(server.kubeconfig)}, log) as process:
        while "Starting for" not in process.output():  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        for _ in range(3):  # A wait for a slow list looks like rest.
            await process.rest()
        yield process


async def _copies(server: Server, count: int) -> None:
    async with asyncio.timeout(300):
        while len(await server.items("/api/v1/secrets", fieldSelector="metadata.name=source")) <= count:  # noqa: ASYNC110
            await asyncio.sleep(1)


def _namespace(number: int) -> tuple[str, str, dict]:
    metadata = {"name": f"team-{number}", "labels": {"team": "bench", ACCEPT_COPIES: ""}}
    return "POST", "/api/v1/namespaces", {"metadata": metadata}


def _secret(name: str, size: int = 32, **metadata: dict) -> tuple[str, str, dict]:
    data = {"blob": base64.b64encode(random.Random(name).randbytes(size)).decode()}
    return "POST", f"{_HOME}/secrets", {"metadata": {"name": name, **metadata}, "data": data}


def _owner(number: int) -> list[tuple[str, str, dict]]:
    name = f"owner-{number}"
    parts = [_secret(f"part-{number}-{n}", labels={"app": "bench", "owner": name}) for n in range(_SECRETS_EACH)]
    return [("POST", f"{_HOME}/configmaps", {"metadata": {"name": name, "labels": {"gathers": ""}}}), *parts]


def _pod(number: int) -> tuple[str, str, dict]:
    annotations = {"bench.ctrlfwk.com/visit": ""} if number < _SELECTED_PODS else {}
    metadata = {"name": f"pod-{number}", "labels": {"app": "bench", "number": str(number)}, "annotations": annotations}
    return "POST", f"{_HOME}/pods", {"metadata": metadata, "spec": {"containers": [{"name": "app", "image": "app"}]}}
