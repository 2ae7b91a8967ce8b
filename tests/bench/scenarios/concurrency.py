"""What `concurrency=` gains for one owner with many children, when the API server is far away."""

import asyncio
import json
import statistics
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from ctrlfwk._deploy.crd.definition import build_crd
from tests.bench.operators.fan import Fan
from tests.bench.rig.environment import FOLDER
from tests.bench.rig.failure import BenchError
from tests.bench.rig.process import running
from tests.bench.rig.server import Server, fresh_server
from tests.bench.rig.trial import Trial

_FANS = "/apis/bench.ctrlfwk.com/v1/namespaces/default/fans"
_CHILDREN = 200
_AT_ONCE = 16
_LATENCY = 0.02
_ROUNDS = 3

ROWS = (
    (f"{_CHILDREN} children, {_LATENCY * 1000:g} ms away: until Ready, one at a time", "fan_serial", "s", None),
    (f"The same with `concurrency={_AT_ONCE}`, over that", "fan_ratio", "", 1 / 6),
)


async def concurrency(trial: Trial) -> None:
    """New owners for a running operator, in turn with 1 and with 16."""
    times: dict[int, list[float]] = {1: [], _AT_ONCE: []}
    async with fresh_server() as server, _far_away(server.kubeconfig) as kubeconfig:
        await server.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", build_crd(Fan))
        command = [trial.environment.ours / "ctrlfwk", "run", "tests.bench.operators.fan"]
        async with running(command, {"KUBECONFIG": str(kubeconfig)}, FOLDER / "logs" / "fan.log") as process:
            while "Starting for" not in process.output():  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            await _time_until_ready(server, "warm-up", 1, 1)
            for number in range(_ROUNDS):
                for at_once, taken in times.items():
                    await process.rest()
                    taken.append(await _time_until_ready(server, f"fan-{number}-{at_once}", _CHILDREN, at_once))
    trial.figures["fan_serial"] = serial = statistics.median(times[1])
    trial.figures["fan_ratio"] = statistics.median(times[_AT_ONCE]) / serial
    trial.details["fan_seconds"] = times


async def _time_until_ready(server: Server, name: str, children: int, at_once: int) -> float:
    fan = Fan(metadata={"name": name}, spec={"children": children, "concurrency": at_once})
    async with server.watch(_FANS, fieldSelector=f"metadata.name={name}") as changes:
        started = time.monotonic()
        await server.call("POST", _FANS, fan.to_wire())
        async for wire in changes:
            if any(each["status"] == "True" for each in wire.get("status", {}).get("conditions", ())):
                break
    taken = time.monotonic() - started
    names = [each["metadata"]["name"] for each in await server.items("/api/v1/namespaces/default/configmaps")]
    if (made := sum(each.startswith(f"{name}-") for each in names)) != children:
        raise BenchError(f"{name} is Ready with {made} of its {children} children.")
    return taken


@asynccontextmanager
async def _far_away(kubeconfig: Path) -> AsyncIterator[Path]:
    """A kubeconfig that leads through a loopback proxy, which holds back all that is sent to the server."""
    config, loop = json.loads(kubeconfig.read_text()), asyncio.get_running_loop()  # noqa: ASYNC240
    cluster = config["clusters"][0]["cluster"]
    port = urlsplit(cluster["server"]).port

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float) -> None:
        with suppress(OSError):
            while data := await reader.read(2**16):
                loop.call_later(delay, writer.write, data)
        loop.call_later(delay, writer.close)

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(carry(reader, far_writer, _LATENCY), carry(far_reader, writer, 0))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as proxy:
        cluster["server"] = f"https://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        path = kubeconfig.with_name("far-away")
        path.write_text(json.dumps(config))
        yield path
