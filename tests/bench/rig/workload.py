"""The objects that a contender is given, and the state in which it must leave them."""

import asyncio
import base64
import random
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager

import orjson

from tests.bench.rig.contenders import Contender
from tests.bench.rig.failure import BenchError
from tests.bench.rig.progress import Progress
from tests.bench.rig.server import Server

API = "samples.ctrlfwk.com/v1"
WIDGETS = f"/apis/{API}/widgets"
CONFIG_MAPS = "/api/v1/configmaps"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
FINALIZER = "dependencies.ctrlfwk.com/cleanup-dependencies-managed-by"
MANAGED_BY = "dependencies.ctrlfwk.com/managed-by"
_FULL_ANNOTATION = 31 * 1024
_NOT_SYSTEM = "metadata.namespace!=kube-system"
_CREDENTIALS = "kubernetes.io/basic-auth"


class Workload:
    """Widget `w-N` reads the Secret `s-N`, or `shared`, and must get the ConfigMap `w-N-config`."""

    def __init__(self, server: Server, progress: Progress, size: int, *, shared: bool = False, spread: int = 1) -> None:
        self._server, self._progress = server, progress
        self.namespace_of = {f"w-{n:06}": f"bench-{n % spread}" for n in range(size)}
        self.secret_of = {name: "shared" if shared else f"s{name[1:]}" for name in self.namespace_of}
        self.names = list(self.namespace_of)
        self.unready = set(self.names)
        self._usernames = {secret: f"user-of-{secret}" for secret in self.secret_of.values()}
        self._colors = dict.fromkeys(self.names, "blue")
        self._changes = 0

    async def install(self, crd: dict) -> None:
        path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
        await self._server.call("POST", path, crd)
        spaces = sorted(set(self.namespace_of.values()))
        await self._server.send_all(("POST", "/api/v1/namespaces", {"metadata": {"name": name}}) for name in spaces)
        async with asyncio.timeout(60):
            while True:
                status = (await self._server.call("GET", f"{path}/{crd['metadata']['name']}"))["status"]
                if any(c["type"] == "Established" and c["status"] == "True" for c in status["conditions"] or ()):
                    return
                await asyncio.sleep(0.05)

    async def seed(self, *, applied: bool = True) -> None:
        homes = {secret: self.namespace_of[name] for name, secret in self.secret_of.items()}
        await self._send(
            (_post_secret(space, name, self._credentials(name)) for name, space in homes.items()),
            len(homes),
            "Secrets created",
        )
        # A POST costs the server less, but is delayed by 2 s while a CRD is under 5 s old.
        targets = (
            ("APPLY", path) if applied else ("POST", path.rpartition("/")[0]) for path in map(self._path, self.names)
        )
        requests = ((*target, self._widget(name)) for target, name in zip(targets, self.names, strict=True))
        await self._send(requests, len(self.names), "Widgets created")

    async def crowd(self, numbers: range, *, applied: bool = False) -> None:
        """Add Secrets of 20 KiB that nothing refers to. `applied` ones carry the copy that `kubectl apply` leaves."""

        def requests() -> Iterator[tuple[str, str, dict]]:
            for n in numbers:
                data = {"blob": base64.b64encode(random.Random(n).randbytes(20 * 1024)).decode()}
                method, path, body = _post_secret("bench-0", f"unrelated-{n:06}", data)
                if applied:
                    copy = orjson.dumps(body).decode()
                    body["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": copy}
                yield method, path, body

        await self._send(requests(), len(numbers), "unrelated Secrets created")

    async def all_ready(self, widgets: AsyncIterator[dict], on_ready: Callable[[], None] = lambda: None) -> float:
        """The moment at which the last Widget turned Ready."""
        async for widget in widgets:
            if (name := widget["metadata"]["name"]) in self.unready and is_ready(widget):
                self.unready.remove(name)
                if not self.unready:
                    break
                on_ready()
                self._progress.count(len(self.names) - len(self.unready), len(self.names), "Ready")
        return time.monotonic()

    async def rotate(self, name: str, config_maps: AsyncIterator[dict]) -> float:
        """Change this Widget's Secret. The seconds from sending that until all its ConfigMaps were seen to follow."""
        secret = self.secret_of[name]
        self._changes += 1
        self._usernames[secret] = f"user-{self._changes}"
        readers = [each for each in self.names if self.secret_of[each] == secret]
        path = f"/api/v1/namespaces/{self.namespace_of[name]}/secrets/{secret}"
        return await self._change(path, {"data": self._credentials(secret)}, readers, config_maps)

    async def rotate_each(self, names: list[str]) -> None:
        """Change the Secrets of these Widgets, and do not wait for their ConfigMaps."""

        def requests() -> Iterator[tuple[str, str, dict]]:
            for name in names:
                secret = self.secret_of[name]
                self._usernames[secret] = f"rotated-{secret}"
                path = f"/api/v1/namespaces/{self.namespace_of[name]}/secrets/{secret}"
                yield "PATCH", path, {"data": self._credentials(secret)}

        await self._send(requests(), len(names), "Secrets changed")

    async def edit(self, name: str) -> float:
        """Change this Widget's spec. The seconds from sending that until its ConfigMap was seen to follow."""
        self._changes += 1
        self._colors[name] = f"color-{self._changes}"
        async with self.watch_config_map(name) as config_maps:
            return await self._change(self._path(name), {"spec": self._widget(name)["spec"]}, [name], config_maps)

    def watch_config_map(self, name: str) -> AbstractAsyncContextManager[AsyncIterator[dict]]:
        # Without the namespace, the server would read every ConfigMap to find this one.
        path = f"/api/v1/namespaces/{self.namespace_of[name]}/configmaps"
        return self._server.watch(path, fieldSelector=f"metadata.name={name}-config")

    async def check(self, contender: Contender) -> None:
        widgets, config_maps = [
            {each["metadata"]["name"]: each for each in await self._server.items(path, fieldSelector=_NOT_SYSTEM)}
            for path in (WIDGETS, CONFIG_MAPS)
        ]
        faults = [
            f"{name}: {fault}"
            for name in self.names
            for fault in widget_faults(
                widgets[name], config_maps.pop(f"{name}-config", None), self._data(name), contender.annotates
            )
        ]
        faults += [f"{name}: nobody asked for this ConfigMap" for name in config_maps]
        readers: dict[str, set[tuple[str, str]]] = {}
        for name, secret in self.secret_of.items():
            readers.setdefault(secret, set()).add((self.namespace_of[name], name))
        if contender.annotates:
            secrets = await self._server.items("/api/v1/secrets", fieldSelector=f"type={_CREDENTIALS}")
            found = {each["metadata"]["name"]: each for each in secrets}
            faults += [
                f"{name}: its managed-by annotation does not list its Widgets"
                for name in readers
                if not lists_readers(found[name], readers[name])
            ]
        if faults:
            raise BenchError(f"The end state has {len(faults)} faults: {'; '.join(faults[:5])}")

    async def _change(self, path: str, patch: dict, readers: list[str], config_maps: AsyncIterator[dict]) -> float:
        awaited = {f"{name}-config": self._data(name) for name in readers}
        started = time.monotonic()
        await self._server.call("PATCH", path, patch)
        async for config_map in config_maps:
            if (name := config_map["metadata"]["name"]) in awaited and config_map.get("data") == awaited[name]:
                del awaited[name]
                if not awaited:
                    break
                self._progress.count(len(readers) - len(awaited), len(readers), "ConfigMaps changed")
        return time.monotonic() - started

    async def _send(self, requests: Iterable[tuple[str, str, dict]], count: int, what: str) -> None:
        def counted() -> Iterator[tuple[str, str, dict]]:
            for done, request in enumerate(requests):
                self._progress.count(done, count, what)
                yield request

        await self._server.send_all(counted())

    def _path(self, name: str) -> str:
        return f"/apis/{API}/namespaces/{self.namespace_of[name]}/widgets/{name}"

    def _widget(self, name: str) -> dict:
        spec = {"secretRef": {"name": self.secret_of[name]}, "config": {"data": {"color": self._colors[name]}}}
        return {"apiVersion": API, "kind": "Widget", "metadata": {"name": name}, "spec": spec}

    def _credentials(self, secret: str) -> dict[str, str]:
        values = {"username": self._usernames[secret], "password": "correct horse"}
        return {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}

    def _data(self, name: str) -> dict[str, str]:
        return {"color": self._colors[name], "username": self._usernames[self.secret_of[name]]}


def widget_faults(widget: dict, config_map: dict | None, data: dict[str, str], annotates: bool) -> Iterator[str]:
    if not is_ready(widget):
        yield "it is not Ready"
    if (FINALIZER in widget["metadata"].get("finalizers", ())) != annotates:
        yield "it lacks the finalizer" if annotates else "it has the finalizer"
    if config_map is None:
        yield "it has no ConfigMap"
        return
    if config_map.get("data") != data:
        yield "its ConfigMap has the wrong data"
    owners = [ref["uid"] for ref in config_map["metadata"].get("ownerReferences", ()) if ref.get("controller")]
    if owners != [widget["metadata"]["uid"]]:
        yield "it does not control its ConfigMap"


def lists_readers(secret: dict, readers: set[tuple[str, str]]) -> bool:
    """Whether the annotation names each of these once and no other, as far as it has room."""
    text = secret["metadata"].get("annotations", {}).get(MANAGED_BY, "[]")
    listed = [(entry["namespace"], entry["name"]) for entry in orjson.loads(text)]
    is_complete = len(listed) == len(readers) or len(text) > _FULL_ANNOTATION
    return is_complete and len(set(listed)) == len(listed) and readers.issuperset(listed)


def is_ready(widget: dict) -> bool:
    ready = {"type": "Ready", "status": "True", "observedGeneration": widget["metadata"]["generation"]}
    return any(ready.items() <= each.items() for each in widget.get("status", {}).get("conditions", ()))


def _post_secret(namespace: str, name: str, data: dict[str, str]) -> tuple[str, str, dict]:
    kind = _CREDENTIALS if "username" in data else "Opaque"
    body = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "type": kind, "data": data}
    return "POST", f"/api/v1/namespaces/{namespace}/secrets", body
