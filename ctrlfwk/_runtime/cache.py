"""The informers that all controllers share, and the one door for writes, so that the cache reads its own."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Hashable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager

from ctrlfwk._client.api import JSON, Api, parse
from ctrlfwk._client.discovery import Discovery
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._runtime.informer import Informer
from ctrlfwk._runtime.primary import PrimaryInformer
from ctrlfwk._runtime.related import RelatedInformer
from ctrlfwk._runtime.store import version_of
from ctrlfwk._runtime.watcher import Watcher


class Cache:
    def __init__(self, api: Api, *, namespaces: Sequence[str] = (), tag_prefix: str) -> None:
        """With `namespaces`, nothing namespaced is watched across the cluster, so a Role is enough."""
        self.api = api
        self.discovery = Discovery(api)
        self.namespaces = namespaces
        self._tag_prefix = tag_prefix
        self._primary: dict[Hashable, PrimaryInformer] = {}
        self._related: dict[tuple[GVK, str], RelatedInformer] = {}
        self._by_kind: dict[tuple[str, str], list[Informer]] = {}
        self._group: asyncio.TaskGroup | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Informers start on first use inside this block, and stop with it."""
        async with asyncio.TaskGroup() as self._group:
            try:
                yield
            finally:
                self._group = None
                for task in self._tasks:
                    task.cancel()

    def informers(self) -> Iterator[Informer]:
        for informers in self._by_kind.values():
            yield from informers

    def primary(self, gvk: GVK, namespace: str, selector: Mapping[str, str]) -> PrimaryInformer:
        identity = gvk, namespace, *sorted(selector.items())
        if identity not in self._primary:
            self._primary[identity] = PrimaryInformer(Watcher(self.discovery, gvk, namespace, selector, whole=True))
            self._start(self._primary[identity])
        return self._primary[identity]

    def related(self, gvk: GVK, namespace: str) -> RelatedInformer:
        identity = gvk, namespace if self.namespaces else ""
        if identity not in self._related:
            watcher = Watcher(self.discovery, *identity, {}, whole=False)
            self._related[identity] = RelatedInformer(watcher, self._tag_prefix)
            self._start(self._related[identity])
        return self._related[identity]

    def peek(self, endpoint: Endpoint, key: ObjectKey) -> Json | None:
        """The whole object, if some informer happens to hold it."""
        entries = (informer.store.get(key) for informer in self._covering(endpoint, key))
        return next((parse(entry.body) for entry in entries if entry and entry.body), None)

    async def get(self, endpoint: Endpoint, key: ObjectKey) -> Json | None:
        """Read from the server, and let the informers learn from it."""
        informers = self._covering(endpoint, key)
        known = [informer.store.get(key) for informer in informers]
        body = await endpoint.get(key)
        wire = None if body is None else parse(body)
        for informer, entry in zip(informers, known, strict=True):
            if wire and body:
                _teach(informer, wire, body)
            elif entry:
                informer.store.learn_gone(key, entry.uid)
        return wire

    async def patch(
        self,
        endpoint: Endpoint,
        key: ObjectKey,
        patch: Json,
        content_type: str,
        params: Mapping[str, str],
        *,
        part: str = "",
        author: object,
    ) -> Json:
        """Write, and give the reply. Its echo on the watch does not wake `author`."""
        informers = self._begin_write(endpoint, key)
        try:
            body = await endpoint.write("PATCH", key, patch, content_type, params, part)
            wire = parse(body)
            if wire.get("kind") == endpoint.gvk.kind:
                # A write that changed nothing has no echo. The version in its reply is someone else's change.
                expected = (patch.get("metadata") or {}).get("resourceVersion")
                for informer in informers:
                    if author is not None and wire["metadata"].get("resourceVersion") != expected:
                        informer.expect_echo(key, version_of(wire), author)
                    _teach(informer, wire, body)
            return wire
        finally:
            for informer in informers:
                informer.end_write(key)

    async def delete(self, endpoint: Endpoint, key: ObjectKey, options: Json, *, author: object) -> Json | None:
        """Delete the object whose UID `options` names as a precondition. Gives it back if it is not yet gone."""
        uid = options["preconditions"]["uid"]
        informers = self._begin_write(endpoint, key)
        try:
            try:
                body = await endpoint.write("DELETE", key, options, JSON, {})
            except ApiError as error:
                if error.code == 404:
                    for informer in informers:
                        informer.store.learn_gone(key, uid)
                raise
            wire = parse(body)
            lingers = bool(wire.get("metadata", {}).get("deletionTimestamp"))
            for informer in informers:
                informer.expect_echo(key, version_of(wire) if lingers else uid, author)
                if lingers:
                    _teach(informer, wire, body)
                else:
                    informer.store.learn_gone(key, uid)
            return wire if lingers else None
        finally:
            for informer in informers:
                informer.end_write(key)

    def _begin_write(self, endpoint: Endpoint, key: ObjectKey) -> list[Informer]:
        informers = self._covering(endpoint, key)
        for informer in informers:
            informer.begin_write(key)
        return informers

    def _covering(self, endpoint: Endpoint, key: ObjectKey) -> list[Informer]:
        informers = self._by_kind.get((endpoint.gvk.group, endpoint.gvk.kind), ())
        return [informer for informer in informers if informer.watcher.namespace in ("", key.namespace)]

    def _start(self, informer: Informer) -> None:
        assert self._group, "an informer was asked for outside Cache.watching()"
        gvk = informer.watcher.gvk
        self._by_kind.setdefault((gvk.group, gvk.kind), []).append(informer)
        # A fresh context: the informer outlives the reconcile that first needed it.
        task = self._group.create_task(self._run(informer), name=f"watch {gvk.kind}", context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _run(self, informer: Informer) -> None:
        watcher = informer.watcher
        await watcher.run(informer)
        self._by_kind[watcher.gvk.group, watcher.gvk.kind].remove(informer)
        del self._related[watcher.gvk, watcher.namespace]


def _teach(informer: Informer, wire: Json, body: bytes) -> None:
    if isinstance(informer, RelatedInformer) or wire["apiVersion"] == informer.watcher.gvk.api_version:
        informer.learn(wire, body)
