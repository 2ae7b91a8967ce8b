"""All the I/O of one reconcile: reads that are tracked, writes that are fenced, and the Secrets to redact.

A reconcile reaches the cluster and the author's slow code only through its session. So a dry run, or a test that
injects faults, swaps the session and changes nothing else.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from ctrlfwk._client.api import APPLY, MERGE
from ctrlfwk._client.endpoint import Endpoint, segment
from ctrlfwk._client.errors import UnknownKind
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._runtime import threads
from ctrlfwk._runtime.cache import Cache
from ctrlfwk._runtime.log import LogScope, log, log_scope
from ctrlfwk._runtime.related import UNNOTICED, Reader, RelatedInformer
from ctrlfwk._runtime.store import key_of, shared

Interest = tuple[RelatedInformer, ObjectKey | str]
"""In an object, or in a tag."""

# Many objects that wait for one CRD share a discovery answer that is at most this many seconds old.
_DISCOVERY_AGE = 0.5


class Session:
    dry_run = False
    """What `ctx.dry_run` tells the author."""
    waits_for_rollouts = True
    """Whether a child that was just written holds up the later steps until it is ready."""

    def __init__(self, cache: Cache, reader: Reader | None = None) -> None:
        """With no `reader`, nothing is watched and every read goes to the server."""
        self.scope = log_scope.get() or LogScope(step="")
        self.redactor = self.scope.redactor
        self.discovery = cache.discovery
        self.api = cache.api
        self.interests: set[Interest] = set()
        self._cache = cache
        self._reader = reader

    async def locate(self, gvk: GVK, key: ObjectKey, *, watch: bool = False) -> tuple[Endpoint, ObjectKey]:
        """Where an object would be. Raises `UnknownKind`; with `watch`, the kind's arrival wakes the reader."""
        segment(key.name)
        if key.namespace:
            segment(key.namespace)
        try:
            endpoint = await self.discovery.find(gvk, max_age=_DISCOVERY_AGE)
        except UnknownKind as error:
            if watch and self._reader and not (informer := self._track(gvk, key, self._reader)).is_synced:
                informer.fail(error, unsynced=True)
            raise
        return endpoint, endpoint.key(key.name, key.namespace)

    async def read(self, endpoint: Endpoint, key: ObjectKey, *, watch: bool = False) -> Json | None:
        """From the server, or with `watch` from the cache. The watch comes first, so no change falls in between."""
        if watch and self._reader:
            return self._learn(await self._track(endpoint.gvk, key, self._reader).read(endpoint, key))
        return self._learn(await self._cache.get(endpoint, key))

    async def refresh(self, endpoint: Endpoint, wire: Json) -> Json | None:
        """What the server has now under the name of the reconciled object."""
        return self._learn(await self._cache.get(endpoint, key_of(wire)))

    def peek(self, endpoint: Endpoint, key: ObjectKey) -> Json | None:
        """The whole object, if the cache happens to hold it."""
        return self._cache.peek(endpoint, key)

    async def search(
        self, endpoint: Endpoint, namespace: str, selector: Mapping[str, str], *, whole: bool
    ) -> list[Json]:
        """List from the server. The namespace `""` stands for all."""
        found = await endpoint.items(namespace, selector, whole=whole)
        for wire in found:
            self._learn(wire)
        return found

    def tagged(self, gvk: GVK, namespace: str, tag: str) -> list[ObjectKey] | None:
        """The objects that carry a tag, or `None` if this reconcile has no watch that could tell."""
        for informer in {informer for informer, _ in self.interests}:
            if informer.watcher.gvk == gvk and informer.watcher.namespace in ("", namespace) and informer.is_synced:
                assert self._reader, "only a reader has interests"
                informer.track(tag := shared(tag), self._reader)
                self.interests.add((informer, tag))
                return [key for key in informer.store.tagged(tag) if key.namespace == namespace]
        return None

    async def patch(
        self,
        endpoint: Endpoint,
        key: ObjectKey,
        body: Json,
        content_type: str,
        params: Mapping[str, str],
        *,
        part: str = "",
        wakes: Literal["all", "others", "none"] = "others",
    ) -> Json:
        """Write, and give the reply. `wakes` says which of the object's readers the change is news to."""
        self._learn(body if "kind" in body else {**body, "kind": endpoint.gvk.kind})
        author = self._reader if wakes == "others" else UNNOTICED if wakes == "none" else None
        wire = await self._cache.patch(endpoint, key, body, content_type, params, part=part, author=author)
        self._learn(wire)
        return wire

    async def patch_primary(self, endpoint: Endpoint, wire: Json, patch: Json, manager: str, part: str) -> Json:
        """Write our bookkeeping or the status to the reconciled object."""
        return await self.patch(endpoint, key_of(wire), patch, MERGE, {"fieldManager": manager}, part=part)

    async def create(self, endpoint: Endpoint, key: ObjectKey, body: Json, manager: str) -> Json:
        """Apply, or raise a 409 if the object exists."""
        # No object has version 1, so this apply cannot touch an object that we have not seen.
        guarded = {**body, "metadata": body["metadata"] | {"resourceVersion": "1"}}
        return await self.patch(endpoint, key, guarded, APPLY, {"fieldManager": manager})

    async def delete(self, endpoint: Endpoint, key: ObjectKey, options: Json) -> None:
        """`options` must name a UID as a precondition."""
        await self._cache.delete(endpoint, key, options, author=self._reader)

    async def delete_child(self, endpoint: Endpoint, key: ObjectKey, options: Json) -> None:
        await self.delete(endpoint, key, options)
        self.log_change("Deleted", endpoint.gvk, key)

    def log_change(self, verb: str, gvk: GVK, key: ObjectKey) -> None:
        log.info("{} {} {}", verb, gvk.kind, key)

    async def call(self, function: Callable[..., Any], *args: object, has_effects: bool) -> Any:
        """Run a step, a hook or a cleanup. `has_effects` marks what a dry run has no way to try out."""
        return await threads.call(function, *args)

    def _learn(self, wire: Json | None) -> Json | None:
        self.redactor.learn(wire)
        return wire

    def _track(self, gvk: GVK, key: ObjectKey, reader: Reader) -> RelatedInformer:
        informer = self._cache.related(gvk, key.namespace)
        informer.track(key, reader)
        self.interests.add((informer, key))
        return informer


class DryRunSession(Session):
    """Leaves out our bookkeeping, our deletions and all code with effects.

    Other writes go on to the cache that it is given, which has the server try them and store nothing.
    """

    dry_run = True
    waits_for_rollouts = False  # No rollout starts, so waiting would hide every later step and all pruning.

    def __init__(self, cache: Cache) -> None:
        super().__init__(cache)
        self._deleted: set[tuple[GVK, ObjectKey]] = set()

    async def read(self, endpoint: Endpoint, key: ObjectKey, *, watch: bool = False) -> Json | None:
        return None if (endpoint.gvk, key) in self._deleted else await super().read(endpoint, key)

    async def refresh(self, endpoint: Endpoint, wire: Json) -> Json | None:
        return wire

    async def search(
        self, endpoint: Endpoint, namespace: str, selector: Mapping[str, str], *, whole: bool
    ) -> list[Json]:
        found = await super().search(endpoint, namespace, selector, whole=whole)
        return [wire for wire in found if (endpoint.gvk, key_of(wire)) not in self._deleted]

    async def patch_primary(self, endpoint: Endpoint, wire: Json, patch: Json, manager: str, part: str) -> Json:
        return wire

    async def create(self, endpoint: Endpoint, key: ObjectKey, body: Json, manager: str) -> Json:
        if (endpoint.gvk, key) in self._deleted:  # The server still has the old object, and would refuse a new one.
            self._learn(body)
            return body
        return await super().create(endpoint, key, body, manager)

    async def delete_child(self, endpoint: Endpoint, key: ObjectKey, options: Json) -> None:
        self._deleted.add((endpoint.gvk, key))

    def log_change(self, verb: str, gvk: GVK, key: ObjectKey) -> None:
        pass

    async def call(self, function: Callable[..., Any], *args: object, has_effects: bool) -> Any:
        return None if has_effects else await super().call(function, *args, has_effects=False)
