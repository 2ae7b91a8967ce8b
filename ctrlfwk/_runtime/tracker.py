"""The reads of one reconcile. Interest in an object is recorded before it is read, so no change falls in between."""

from ctrlfwk._client.endpoint import Endpoint, segment
from ctrlfwk._client.errors import ApiError, UnknownKind
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._runtime.cache import Cache
from ctrlfwk._runtime.related import Reader, RelatedInformer
from ctrlfwk._runtime.store import shared

Interest = tuple[RelatedInformer, ObjectKey | str]
"""In an object, or in a tag."""

# Many objects that wait for one CRD share an answer that is this fresh.
_DISCOVERY_AGE = 0.5


class Tracker:
    def __init__(self, cache: Cache, reader: Reader | None) -> None:
        """With no `reader`, nothing is watched and every read goes to the server."""
        self.cache = cache
        self.reader = reader
        self.interests: set[Interest] = set()

    async def locate(self, gvk: GVK, key: ObjectKey, *, watch: bool = False) -> tuple[Endpoint, ObjectKey]:
        """Where an object would be. Raises `UnknownKind`; with `watch`, the kind's arrival wakes the reader."""
        segment(key.name)
        if key.namespace:
            segment(key.namespace)
        try:
            endpoint = await self.cache.discovery.find(gvk, max_age=_DISCOVERY_AGE)
        except UnknownKind as error:
            if watch and self.reader and not (informer := self._track(gvk, key, self.reader)).is_synced:
                informer.fail(error, unsynced=True)
            raise
        return endpoint, endpoint.key(key.name, key.namespace)

    async def read(self, endpoint: Endpoint, key: ObjectKey, *, watch: bool) -> Json | None:
        try:
            if watch and self.reader:
                return await self._track(endpoint.gvk, key, self.reader).read(endpoint, key)
            return await self.cache.get(endpoint, key)
        except ApiError as error:
            if error.code != 404:
                raise
            self.cache.discovery.forget(endpoint.gvk)
            raise UnknownKind(endpoint.gvk.api_version, endpoint.gvk.kind) from None

    def tagged(self, gvk: GVK, namespace: str, tag: str) -> list[ObjectKey] | None:
        """The objects that carry a tag, or `None` if this reconcile has no watch that could tell."""
        for informer in {informer for informer, _ in self.interests}:
            if informer.watcher.gvk == gvk and informer.watcher.namespace in ("", namespace) and informer.is_synced:
                assert self.reader, "only a reader has interests"
                informer.track(tag := shared(tag), self.reader)
                self.interests.add((informer, tag))
                return [key for key in informer.store.tagged(tag) if key.namespace == namespace]
        return None

    def _track(self, gvk: GVK, key: ObjectKey, reader: Reader) -> RelatedInformer:
        informer = self.cache.related(gvk, key.namespace)
        informer.track(key, reader)
        self.interests.add((informer, key))
        return informer
