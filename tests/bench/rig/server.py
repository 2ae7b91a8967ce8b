"""The benchmark's own line to the API server: light enough not to take the contender's cores."""

import asyncio
import re
import ssl
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, asynccontextmanager

import aiohttp
import orjson
import psutil

from tests.bench.rig.failure import BenchError
from tests.support.clusters import OwnCluster

_TYPES = {"POST": "application/json", "PATCH": "application/merge-patch+json", "APPLY": "application/apply-patch+yaml"}
# The server keeps house through its own API, but once it has started, not in these.
_COUNTED = ("widgets", "secrets", "configmaps", "events")
_WRITES = ("POST", "PUT", "PATCH", "APPLY", "DELETE", "DELETECOLLECTION")
_SILENCE = 600


class Server:
    def __init__(self, http: aiohttp.ClientSession, cluster: OwnCluster) -> None:
        self._http = http
        self._cluster = cluster
        self.kubeconfig = cluster.kubeconfig

    def cpu(self) -> float:
        """Seconds in the API server and etcd."""
        return sum(sum(psutil.Process(each.pid).cpu_times()[:2]) for each in self._cluster._processes._running.values())

    def kill(self) -> None:
        self._cluster.kill_apiserver()

    async def start_again(self, *flags: str) -> None:
        self._cluster.apiserver_args = flags
        await asyncio.to_thread(self._cluster.start_apiserver)

    async def call(self, method: str, path: str, body: object = None, **params: str) -> dict:
        headers = {"Content-Type": _TYPES[method]} if body else {}
        if method == "APPLY":
            method, params = "PATCH", {"fieldManager": "bench"}
        for _ in range(10 * _SILENCE):
            data = orjson.dumps(body) if body else None
            async with self._http.request(method, path, data=data, headers=headers, params=params) as reply:
                text = await reply.read()
            if reply.ok:
                return orjson.loads(text)
            if reply.status != 429:  # The answer while a kind's cache fills.
                break
            await asyncio.sleep(0.1)
        raise BenchError(f"{method} {path} was answered with {reply.status}: {text[:300].decode(errors='replace')}")

    async def send_all(self, requests: Iterable[tuple[str, str, dict]]) -> None:
        pending = iter(requests)

        async def work() -> None:
            for request in pending:
                await self.call(*request)

        async with asyncio.TaskGroup() as tasks:
            for _ in range(16):
                tasks.create_task(work())

    async def items(self, path: str, **params: str) -> list[dict]:
        found, token = [], ""
        while True:
            page = await self.call("GET", path, limit="2000", **params, **{"continue": token})
            found += page["items"]
            if not (token := page["metadata"].get("continue")):
                return found

    @asynccontextmanager
    async def watch(self, path: str, **params: str) -> AsyncIterator[AsyncIterator[dict]]:
        """Each object that changes from now on."""
        version = (await self.call("GET", path, limit="1", **params))["metadata"]["resourceVersion"]
        async with aclosing(self._changes(path, version, params)) as changes:
            yield changes

    async def _changes(self, path: str, version: str, params: dict[str, str]) -> AsyncIterator[dict]:
        timeout = aiohttp.ClientTimeout(sock_read=_SILENCE)
        try:
            while True:  # The server ends a watch that falls behind.
                query = {"watch": "1", "resourceVersion": version, **params}
                async with self._http.get(path, params=query, timeout=timeout) as reply:
                    if reply.status == 429:
                        await asyncio.sleep(0.1)
                        continue
                    reply.raise_for_status()
                    async for line in reply.content:
                        event = orjson.loads(line)
                        if event["type"] == "ERROR":
                            raise BenchError(f"The watch of {path} failed: {event['object']['message']}")
                        version = event["object"]["metadata"]["resourceVersion"]
                        yield event["object"]
        except TimeoutError:
            raise BenchError(f"Nothing in {path} has changed for {_SILENCE} s.") from None

    async def requests(self) -> Counter[str]:
        async with self._http.get("/metrics", raise_for_status=True) as reply:
            return count_requests(await reply.text())


def count_requests(metrics: str) -> Counter[str]:
    """The requests that the server has answered, refused ones too, under keys like `PATCH widgets/status 200`."""
    counts: Counter[str] = Counter()
    for text, value in re.findall(r"^apiserver_request_total\{(.*)\} (\S+)$", metrics, re.MULTILINE):
        labels = dict(re.findall(r'(\w+)="([^"]*)"', text))
        if labels["resource"] in _COUNTED and labels["verb"] != "WATCH":
            resource = f"{labels['resource']}/{labels['subresource']}".rstrip("/")
            counts[f"{labels['verb']} {resource} {labels['code']}"] += int(float(value))
    return counts


def total(requests: Counter[str], verbs: Iterable[str] = _WRITES) -> int:
    return sum(count for key, count in requests.items() if key.split()[0] in verbs)


@asynccontextmanager
async def fresh_server(**variables: str) -> AsyncIterator[Server]:
    with OwnCluster(apiserver_env=variables) as cluster:
        async with aiohttp.ClientSession(
            cluster.server,
            connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=cluster.ca_file)),
            headers={"Authorization": f"Bearer {cluster.token}"},
            skip_auto_headers=["Accept-Encoding"],
            read_bufsize=2**20,
        ) as http:
            yield Server(http, cluster)
