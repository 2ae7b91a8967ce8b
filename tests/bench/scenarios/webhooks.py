"""What a webhook costs. Each is called directly, over one open TLS connection, so no API server blurs the times."""

import asyncio
import statistics
import tempfile
import threading
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path

import orjson

from ctrlfwk._webhook.tls.authority import Authority
from tests.bench.rig.environment import FOLDER, OPERATORS, prepare
from tests.bench.rig.failure import BenchError
from tests.bench.rig.process import running
from tests.bench.rig.server import Server
from tests.bench.rig.trial import Trial
from tests.bench.rig.workload import API, WIDGETS
from tests.support.webhook_port import WebhookPort, free_port, review

_ROUNDS, _CALLS = 30, 100
_PAUSE = 0.02

ROWS = (
    ("Validation: median round trip, over a bare aiohttp handler's", "validation_floor_ratio", "", 1.5),
    ("Validation: median round trip, over kopf's", "validation_kopf_ratio", "", 1),
    ("Validation in a plain `def`: median round trip, over kopf's in one", "threaded_kopf_ratio", "", 1),
    ("Validation: 99th percentile in the large cold start", "validation_p99_ms", "ms", 250),
    ("Conversion: time for each object of the large list, over that of a tenth of it", "conversion_growth", "", 1.5),
)


class _Caller:
    def __init__(self, port: WebhookPort, path: str) -> None:
        self._connection, self._path = port.connect(), path

    def send(self, body: bytes) -> tuple[float, bytes]:
        started = time.perf_counter()
        self._connection.request("POST", self._path, body, {"Content-Type": "application/json"})
        text = self._connection.getresponse().read()
        return time.perf_counter() - started, text

    def validate(self, body: bytes, *, allowed: bool = True) -> float:
        seconds, text = self.send(body)
        if not text.startswith(b"{") or orjson.loads(text)["response"]["allowed"] != allowed:
            raise BenchError(f"{self._path} gave the wrong answer: {text[:300]!r}")
        return seconds


async def webhooks(trial: Trial) -> None:
    """Ours during the large cold start, and then at rest, taking turns with the two others."""
    peers = prepare(str(trial.environment.ours / "python"), with_peers=True).peers / "python"
    async with trial.cluster(trial.sizes.large) as (server, workload), AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        authority = Authority.create(datetime.now(UTC))
        pems = *authority.issue("127.0.0.1"), authority.to_pem()[0]
        for name, pem in zip(("tls.crt", "tls.key", "ca.crt"), pems, strict=True):
            (folder / name).write_bytes(pem)
        await workload.seed()
        sample = (await server.call("GET", WIDGETS, limit="1"))["items"][0]
        good, bad = _review(sample, "allowed"), _review(sample, "forbidden")
        number = free_port()
        command = [trial.environment.ours / "ctrlfwk", "run", "tests.bench.operators.widget_validated"]
        command += [f"--webhook-url=https://127.0.0.1:{number}", f"--webhook-cert-dir={folder}"]
        async with server.watch(WIDGETS) as widgets:
            ours = await stack.enter_async_context(_serving(server, "ours", command, number, folder))
            done = threading.Event()
            probing = asyncio.create_task(asyncio.to_thread(_probe, _Caller(ours, "/validate/awaited"), good, done))
            try:
                await workload.all_ready(widgets)
            finally:
                done.set()
        delays = await probing
        trial.figures["validation_p99_ms"] = statistics.quantiles(delays, n=100)[-1] * 1000

        callers = {name: _Caller(ours, f"/validate/{name}") for name in ("awaited", "threaded")}
        for name in ("floor", "kopf"):
            command = [peers, OPERATORS / f"validator_{name}.py", str(number := free_port()), folder]
            port = await stack.enter_async_context(_serving(server, name, command, number, folder))
            callers[name] = _Caller(port, "/validate")
        callers["kopf_threaded"] = _Caller(port, "/threaded")
        await asyncio.sleep(5)  # For kopf to learn of the kind, and for all to come to rest.
        medians = await asyncio.to_thread(_take_turns, callers, good, bad)
        small, large = [await asyncio.to_thread(_convert, ours, trial.sizes.large // share) for share in (10, 1)]
    trial.figures |= {
        "validation_floor_ratio": medians["awaited"] / medians["floor"],
        "validation_kopf_ratio": medians["awaited"] / medians["kopf"],
        "threaded_kopf_ratio": medians["threaded"] / medians["kopf_threaded"],
        "conversion_growth": large / small,
    }
    trial.details["webhook_seconds"] = medians | {"conversion": large, "slowest_in_cold_start": max(delays)}
    trial.progress.say(
        ", ".join(f"{name} {seconds * 1e6:,.0f} µs" for name, seconds in trial.details["webhook_seconds"].items())
    )


@asynccontextmanager
async def _serving(server: Server, name: str, command: list, number: int, folder: Path) -> AsyncIterator[WebhookPort]:
    port = WebhookPort(number, (folder / "ca.crt").read_text())
    async with running(command, {"KUBECONFIG": str(server.kubeconfig)}, FOLDER / "logs" / f"webhooks-{name}.log"):
        async with asyncio.timeout(60):
            while True:
                try:
                    (await asyncio.to_thread(port.connect)).close()
                    break
                except ConnectionError:
                    await asyncio.sleep(0.05)
        yield port


def _review(widget: dict, secret: str) -> bytes:
    body = review(widget | {"spec": widget["spec"] | {"secretRef": {"name": secret}}})
    resource = {"group": API.partition("/")[0], "version": "v1", "resource": "widgets"}
    user = {"username": "admin", "uid": "1", "groups": ["system:authenticated"]}
    body["request"] |= {"resource": resource, "userInfo": user, "namespace": "bench-0", "dryRun": False}
    return orjson.dumps(body)


def _probe(caller: _Caller, body: bytes, done: threading.Event) -> list[float]:
    """A call that was due during a slow one counts from when it was due, or one long stall would count just once."""
    delays = []
    while not done.is_set():
        seconds = caller.validate(body)
        delays += [seconds - missed * _PAUSE for missed in range(int(seconds / _PAUSE) + 1)]
        time.sleep(_PAUSE - seconds % _PAUSE)
    return delays


def _take_turns(callers: dict[str, _Caller], good: bytes, bad: bytes) -> dict[str, float]:
    delays = {name: [] for name in callers}
    for _ in range(_ROUNDS):
        for name, caller in callers.items():
            caller.validate(bad, allowed=False)
            delays[name] += [caller.validate(good) for _ in range(_CALLS)]
    return {name: statistics.median(each) for name, each in delays.items()}


def _convert(port: WebhookPort, count: int) -> float:
    """The seconds for each object of one list, at the best of three."""
    spec = {"sourceRef": {"name": "source"}, "periodSeconds": 60, "keep": 7}
    objects = [
        {"apiVersion": API, "kind": "Backup", "metadata": {"name": f"b-{n}"}, "spec": spec} for n in range(count)
    ]
    request = {"uid": "1", "desiredAPIVersion": f"{API}alpha1", "objects": objects}
    caller = _Caller(port, "/convert/backup.samples.ctrlfwk.com")
    seconds, text = min(caller.send(orjson.dumps({"kind": "ConversionReview", "request": request})) for _ in range(3))
    if len(orjson.loads(text)["response"].get("convertedObjects", ())) != count:
        raise BenchError(f"The list was not converted: {text[:300]!r}")
    return seconds / count
