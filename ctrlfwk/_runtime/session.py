"""All the I/O of one reconcile: reads that are tracked, writes that are fenced, and the Secrets to redact.

A reconcile reaches the cluster only through its session. So a dry run, or a test that injects faults,
swaps the session and changes nothing else.
"""

import copy
from collections.abc import Awaitable, Callable, Hashable, Mapping
from typing import Any, Literal, Self

from ctrlfwk._client.api import APPLY, JSON, MERGE
from ctrlfwk._client.endpoint import Endpoint, segment
from ctrlfwk._client.errors import UnknownKind
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.patches.field_set import predict_apply
from ctrlfwk._model.patches.merge import difference
from ctrlfwk._model.selectors.selector import Selector, local_part
from ctrlfwk._model.wire import Json, key_of, shared
from ctrlfwk._runtime.cache.cache import Cache
from ctrlfwk._runtime.cache.prefetch import Scope
from ctrlfwk._runtime.cache.related import UNNOTICED, Reader, RelatedInformer
from ctrlfwk._runtime.cache.selector_informer import Query
from ctrlfwk._runtime.clock import Clock
from ctrlfwk._runtime.logs.log import LogScope, log, log_scope

Interest = tuple[RelatedInformer, Hashable]
"""In an object, a tag or a query."""

# Many objects that wait for one CRD share a discovery answer that is at most this many seconds old.
_DISCOVERY_AGE = 0.5


class Session:
    dry_run = False
    """What `ctx.dry_run` tells the author."""
    waits_for_rollouts = True
    """Whether a child that was just written holds up the later steps until it is ready."""
    is_urgent = False
    """Whether someone waits for this reconcile, so that it does not wait for a kind's first list."""
    is_early = False
    """Whether it has gone ahead of such a list, whose end brings another reconcile. It then reads from the server."""
    clock = Clock()

    def __init__(self, cache: Cache, reader: Reader | None = None) -> None:
        """With no `reader`, nothing is watched and every read goes to the server."""
        self.scope = log_scope.get() or LogScope(step="")
        self.redactor = self.scope.redactor
        self.discovery = cache.discovery
        self.api = cache.api
        self.sampler = cache.sampler
        self.interests: set[Interest] = set()
        self.namespaces = cache.namespaces
        self.namespaces_of = cache.namespaces_of
        # These three answer from what the watches happen to hold, and track nothing.
        self.peek = cache.peek
        self.has_newer = cache.has_newer
        self.tagged = cache.tagged
        self._cache = cache
        self._replies: dict[str, Json] | None = {}
        self.reader = reader

    def detach(self, scope: LogScope) -> Self:
        """A session for work that outlasts this one: it watches nothing, and gathers nothing as it goes."""
        other = copy.copy(self)
        other.scope, other.redactor, other.reader, other._replies = scope, scope.redactor, None, None
        del other.interests
        return other

    async def locate(self, gvk: GVK, key: ObjectKey, *, watch: bool = False) -> tuple[Endpoint, ObjectKey]:
        """Where an object would be. Raises `UnknownKind`; with `watch`, the kind's arrival wakes the reader."""
        segment(key.name)
        if key.namespace:
            segment(key.namespace)
        try:
            endpoint = await self.discovery.find(gvk, max_age=_DISCOVERY_AGE)
        except UnknownKind as error:
            if watch and self.reader and not (informer := self._track(gvk, key, self.reader)).is_synced:
                informer.fail(error, unsynced=True)
            raise
        return endpoint, endpoint.key(key.name, key.namespace)

    async def read(self, endpoint: Endpoint, key: ObjectKey, *, watch: bool = False) -> Json | None:
        """From the server, or with `watch` from the cache. The watch comes first, so no change falls in between."""
        if watch and self.reader and not self.is_early:
            informer = self._track(endpoint.gvk, key, self.reader)
            if not self.is_urgent or await informer.syncs_soon(self.reader):
                return self.learn(await informer.read(endpoint, key))
            self.is_early = True
        return self.learn(await self._cache.get(endpoint, key))

    async def refresh(self, endpoint: Endpoint, wire: Json) -> Json | None:
        """What the server has now under the name of the reconciled object."""
        return self.learn(await self._cache.get(endpoint, key_of(wire)))

    async def search(
        self, endpoint: Endpoint, namespace: str, selector: Mapping[str, str], *, whole: bool
    ) -> list[Json]:
        """List from the server. The namespace `""` stands for all."""
        found = await endpoint.items(namespace, selector, whole=whole)
        for wire in found:
            self.learn(wire)
        return found

    async def select(self, endpoint: Endpoint, namespace: str, selector: Selector) -> list[Json]:
        """What a selector finds, sorted by namespace and name. The namespace `""` stands for all that are served."""
        found: list[Json] = []
        for where in [namespace] if namespace else self.namespaces_of(endpoint):
            if self.reader:
                found += await self._select_watched(endpoint, Query(where, selector), self.reader)
            else:
                keys = await self._cache.search(endpoint, where, selector)
                found += [wire for key in keys if (wire := await self.read(endpoint, key))]
        # An object may have changed between the search and its read.
        return sorted(filter(selector.matches, found), key=lambda wire: key_of(wire)[::-1])

    async def find_tagged(self, endpoint: Endpoint, tag: str, label: Mapping[str, str]) -> list[ObjectKey]:
        """The objects of a kind that have a tag, in all that is served. `label` narrows a list, where it takes one."""
        if not self.reader:
            found = [
                wire
                for where in self.namespaces_of(endpoint)
                for wire in await self.search(endpoint, where, label, whole=False)
            ]
            return [key_of(wire) for wire in found if tag in self._cache.tags_of(wire["metadata"])]
        informers = self._cache.related_everywhere(endpoint)
        for informer in informers:
            await informer.wait_until_synced()
        return [key for informer in informers for key in informer.store.tagged(tag)]

    def watch_tag(self, gvk: GVK, namespace: str, tag: str) -> bool:
        """Be woken when an object gains a tag. False if `tagged` cannot be relied on for this kind and namespace."""
        if not self.reader:
            return False
        return self._keep(self._cache.related(gvk, namespace), shared(tag), self.reader).is_synced

    async def watch_existence(self, gvk: GVK, key: ObjectKey) -> bool:
        """Be woken when an object changes or goes, without fetching it. False if the watch does not show it."""
        if not self.reader:
            return True
        await (informer := self._track(gvk, key, self.reader)).wait_until_synced()
        return informer.store.get(key) is not None

    def last_reply(self, uid: str) -> Json | None:
        """An object as this session's latest write to it left it."""
        return self._replies.get(uid) if self._replies else None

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
        self.learn(body if "kind" in body else {**body, "kind": endpoint.gvk.kind})
        author = self.reader if wakes == "others" else UNNOTICED if wakes == "none" else None
        wire = await self._cache.patch(endpoint, key, body, content_type, params, part=part, author=author)
        self.learn(wire)
        if self._replies is not None:
            self._replies[wire["metadata"].get("uid", "")] = wire
        return wire

    async def patch_primary(self, endpoint: Endpoint, wire: Json, patch: Json, manager: str, part: str) -> Json:
        """Write our bookkeeping or the status to the reconciled object."""
        return await self.patch(endpoint, key_of(wire), patch, MERGE, {"fieldManager": manager}, part=part)

    async def create(self, endpoint: Endpoint, key: ObjectKey, body: Json, manager: str) -> Json:
        """Apply, or raise a 409 if the object exists."""
        # No object has version 1, so this apply cannot touch an object that we have not seen.
        guarded = {**body, "metadata": body["metadata"] | {"resourceVersion": "1"}}
        return await self.patch(endpoint, key, guarded, APPLY, {"fieldManager": manager})

    async def post(self, endpoint: Endpoint, key: ObjectKey, body: Json, manager: str, part: str) -> Json:
        """Create an object, which may have no name yet, or send the body of a subresource such as `/eviction`."""
        self.learn(body)
        params = {"fieldManager": manager, "fieldValidation": "Strict"}
        reply = await self._cache.post(endpoint, key, body, params, part)
        self.learn({"kind": "Secret", "stringData": {"": reply["status"]["token"]}} if part == "/token" else reply)
        return reply

    async def apply(
        self, endpoint: Endpoint, live: Json, body: Json, manager: str, *, first: Json | None = None
    ) -> Json:
        """Apply by force. `first` is a patch to the metadata that sets `managedFields`, for the apply to start from."""
        key = key_of(live)
        if first:
            patch = {"metadata": first | {"resourceVersion": live["metadata"]["resourceVersion"]}}
            live = await self.patch(endpoint, key, patch, MERGE, {"fieldManager": manager})
            body = {**body, "metadata": body["metadata"] | {"resourceVersion": live["metadata"]["resourceVersion"]}}
        return await self.patch(endpoint, key, body, APPLY, {"fieldManager": manager, "force": "true"})

    async def try_patch(self, endpoint: Endpoint, key: ObjectKey, manager: str, patch: Json) -> None:
        """Raises what the server would say to this merge patch. Nothing is stored."""
        await endpoint.write("PATCH", key, patch, MERGE, {"fieldManager": manager, "dryRun": "All"})

    async def try_create(self, endpoint: Endpoint, key: ObjectKey, manager: str, body: Json) -> None:
        self.learn(body)
        params = {"fieldManager": manager, "dryRun": "All", "fieldValidation": "Strict"}
        await endpoint.write("POST", key, body, JSON, params)

    async def delete(self, endpoint: Endpoint, key: ObjectKey, options: Json) -> Json | None:
        """`options` must name a UID as a precondition. Gives the object back if it is not yet gone."""
        return await self._cache.delete(endpoint, key, options, author=self.reader)

    async def delete_child(self, endpoint: Endpoint, key: ObjectKey, options: Json) -> Json | None:
        lingering = await self.delete(endpoint, key, options)
        self.log_change("Deleted", endpoint.gvk, key)
        return lingering

    def log_change(self, verb: str, gvk: GVK, key: ObjectKey) -> None:
        log.info("{} {} {}", verb, gvk.kind, key)

    async def note_effect(self, subject: str) -> None:
        """An effect that is no request has just ended. The safety check crashes here."""

    def call_outside(self, call: Any) -> Awaitable[Any]:
        """Make a provider's call. The safety check stands in between."""
        answer: Awaitable[Any] = call.send()
        return answer

    def start(self, function: Callable[..., Awaitable[object]], *args: object) -> Awaitable[object]:
        """Call a task's function. It is no coroutine itself, whose frame each of thousands of tasks would keep."""
        return function(*args)

    def learn(self, wire: Json | None) -> Json | None:
        """Have a Secret's values masked from now on. All that this session reads or writes passes through here."""
        self.redactor.learn(wire)
        return wire

    async def _select_watched(self, endpoint: Endpoint, query: Query, reader: Reader) -> list[Json]:
        informer = self._cache.selecting(endpoint.gvk, *query)
        await self._keep(informer, query, reader).wait_until_synced()
        keys = informer.find(query)
        for key in keys:
            self._keep(informer, key, reader)
        # A list is filtered by labels alone, and must not fetch what the other terms leave out.
        if not (query.selector.fields or local_part(query.selector)):
            informer.prefetcher.fetch(endpoint, Scope(query.namespace, query.selector.labels), keys)
        return [wire for key in keys if (wire := self.learn(await informer.read(endpoint, key)))]

    def _track(self, gvk: GVK, key: ObjectKey, reader: Reader) -> RelatedInformer:
        return self._keep(self._cache.related(gvk, key.namespace), key, reader)

    def _keep(self, informer: RelatedInformer, subject: Hashable, reader: Reader) -> RelatedInformer:
        informer.track(subject, reader)
        self.interests.add((informer, subject))
        return informer


class DryRunSession(Session):
    """Leaves out our bookkeeping and our deletions.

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
            self.learn(body)
            return body
        return await super().create(endpoint, key, body, manager)

    async def apply(
        self, endpoint: Endpoint, live: Json, body: Json, manager: str, *, first: Json | None = None
    ) -> Json:
        if not first:
            return await super().apply(endpoint, live, body, manager)
        # The server would try the apply on the stored managedFields, so it is given the apply's result to try.
        result = predict_apply(live, body, first["managedFields"], manager)
        return await self.patch(endpoint, key_of(live), difference(live, result), MERGE, {"fieldManager": manager})

    async def delete_child(self, endpoint: Endpoint, key: ObjectKey, options: Json) -> Json | None:
        self._deleted.add((endpoint.gvk, key))
        return None

    def log_change(self, verb: str, gvk: GVK, key: ObjectKey) -> None:
        pass
