"""The informers that all controllers share, and the one door for writes, so that the cache reads its own."""

from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar, cast

from ctrlfwk._client.api import JSON, Api, parse
from ctrlfwk._client.discovery import Discovery
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.selectors.selector import Selector
from ctrlfwk._model.wire import Json, key_of, version_of
from ctrlfwk._runtime.cache.informer import Informer
from ctrlfwk._runtime.cache.packing import unpack
from ctrlfwk._runtime.cache.primary import PrimaryInformer
from ctrlfwk._runtime.cache.related import Foresight, RelatedInformer
from ctrlfwk._runtime.cache.sampler import Sampler
from ctrlfwk._runtime.cache.selector_informer import SelectorInformer
from ctrlfwk._runtime.cache.watcher import Watcher
from ctrlfwk._runtime.tasks.background import background

_T = TypeVar("_T", bound=Informer)


class Cache:
    def __init__(
        self, api: Api, *, namespaces: Sequence[str] = (), tags_of: Callable[[Json], tuple[str, ...]] = lambda _: ()
    ) -> None:
        """With `namespaces`, nothing namespaced is watched across the cluster, so a Role is enough."""
        self.api = api
        self.discovery = Discovery(api)
        self.sampler = Sampler(self.discovery)
        self.namespaces = namespaces
        self.tags_of = tags_of
        self.foresights: list[Foresight] = []
        self._partly_selected: set[tuple[str, str]] = set()
        """The kinds of which a controller selects only some. The others of those must never be fetched."""
        self._informers: dict[Hashable, Informer] = {}
        self._related: dict[tuple[GVK, str], RelatedInformer] = {}
        """Those of them that reconciles read named objects from."""
        self._by_kind: dict[tuple[str, str], list[Informer]] = {}

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Informers start on first use inside this block, and stop with it."""
        async with background() as self._start:
            yield

    def informers(self) -> Iterator[Informer]:
        return iter(self._informers.values())

    def primary(self, gvk: GVK, namespace: str, selector: Mapping[str, str]) -> PrimaryInformer:
        if selector:
            self._partly_selected.add((gvk.group, gvk.kind))
        return self._shared(PrimaryInformer, gvk, namespace, selector, whole=True)

    def metadata_primary(self, gvk: GVK, namespace: str, selector: Mapping[str, str]) -> RelatedInformer:
        """For a reconciled kind whose selector the server cannot match."""
        self._partly_selected.add((gvk.group, gvk.kind))
        return self._shared(RelatedInformer, gvk, namespace, selector, whole=False)

    def related(self, gvk: GVK, namespace: str) -> RelatedInformer:
        identity = gvk, namespace if self.namespaces else ""
        if identity not in self._related:
            informer = self._related[identity] = self._shared(RelatedInformer, *identity, {}, self.tags_of, whole=False)
            informer.foresights = self.foresights
            informer.prefetcher.may_pass_unused = (gvk.group, gvk.kind) not in self._partly_selected
        return self._related[identity]

    def note_takeover(self, readers: int) -> None:
        for informer in self._related.values():
            informer.prefetcher.gained += readers

    def related_everywhere(self, endpoint: Endpoint) -> list[RelatedInformer]:
        return [self.related(endpoint.gvk, namespace) for namespace in self.namespaces_of(endpoint)]

    def selecting(self, gvk: GVK, namespace: str, selector: Selector) -> SelectorInformer:
        """Selectors that use the same fields share one, whatever their values."""
        paths = tuple(sorted({term.path for term in selector._terms.fields}))
        where = namespace if self.namespaces else ""
        return self._shared(SelectorInformer, gvk, where, {}, paths, whole=_needs_whole(selector))

    def namespaces_of(self, endpoint: Endpoint) -> Sequence[str]:
        """The namespaces in which to look for a kind. `""` stands for all."""
        return (self.namespaces if endpoint.namespaced else ()) or ("",)

    def tagged(self, tag: str) -> list[tuple[GVK, ObjectKey]]:
        """The objects with this tag, in all kinds that are watched."""
        return [(gvk, key) for (gvk, _), informer in self._related.items() for key in informer.store.tagged(tag)]

    def tags(self) -> set[Hashable]:
        return {tag for informer in self._related.values() for tag in informer.store.tags()}

    async def search(self, endpoint: Endpoint, namespace: str, selector: Selector) -> set[ObjectKey]:
        """Ask the server which objects a selector finds, for a session that watches nothing."""
        labels = {"labelSelector": selector.labels} if selector.labels else {}
        found = await endpoint.items(namespace, labels, whole=_needs_whole(selector))
        return {key_of(wire) for wire in found if selector.matches(wire)}

    def peek(self, endpoint: Endpoint, key: ObjectKey) -> Json | None:
        """The whole object, if some informer happens to hold it."""
        entries = (informer.store.get(key) for informer in self._covering(endpoint, key))
        return next((parse(unpack(entry.body)) for entry in entries if entry and entry.body), None)

    def has_newer(self, endpoint: Endpoint, wire: Json) -> bool:
        """Whether some informer has seen a later version of an object."""
        entries = (informer.store.get(key_of(wire)) for informer in self._covering(endpoint, key_of(wire)))
        return any(entry and entry.version > version_of(wire) for entry in entries)

    async def get(self, endpoint: Endpoint, key: ObjectKey) -> Json | None:
        """Read from the server, and let the informers learn from it."""
        informers = self._covering(endpoint, key)
        known = [informer.store.get(key) for informer in informers]
        body = await endpoint.get(key)
        wire = None if body is None else parse(body)
        for informer, entry in zip(informers, known, strict=True):
            if wire and body:
                informer.learn(wire, body)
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
                    informer.learn(wire, body)
            return wire
        finally:
            for informer in informers:
                informer.end_write(key)

    async def post(self, endpoint: Endpoint, key: ObjectKey, body: Json, params: Mapping[str, str], part: str) -> Json:
        """The informers learn of a new object from their watches, since its name may not be known beforehand."""
        return parse(await endpoint.write("POST", key, body, JSON, params, part))

    async def delete(self, endpoint: Endpoint, key: ObjectKey, options: Json, *, author: object) -> Json | None:
        """Delete the object whose UID `options` names as a precondition. Gives it back if it is not yet gone."""
        uid = options["preconditions"]["uid"]
        informers = self._begin_write(endpoint, key)
        try:
            body = await endpoint.write("DELETE", key, options, JSON, {})
            wire = parse(body)
            lingers = bool(wire.get("metadata", {}).get("deletionTimestamp"))
            for informer in informers:
                informer.expect_echo(key, version_of(wire) if lingers else uid, author)
                if lingers:
                    informer.learn(wire, body)
                else:
                    informer.store.learn_gone(key, uid)
            return wire if lingers else None
        except ApiError as error:
            if error.code == 404:
                for informer in informers:
                    informer.store.learn_gone(key, uid)
            raise
        finally:
            for informer in informers:
                informer.end_write(key)

    def _begin_write(self, endpoint: Endpoint, key: ObjectKey) -> list[Informer]:
        informers = [] if self.api.is_dry_run else self._covering(endpoint, key)
        for informer in informers:
            informer.begin_write(key)
        return informers

    def _covering(self, endpoint: Endpoint, key: ObjectKey) -> list[Informer]:
        informers = self._by_kind.get((endpoint.gvk.group, endpoint.gvk.kind), ())
        return [informer for informer in informers if informer.watcher.namespace in ("", key.namespace)]

    def _shared(
        self, make: Callable[..., _T], gvk: GVK, namespace: str, selector: Mapping[str, str], *more: object, whole: bool
    ) -> _T:
        identity = make, gvk, namespace, frozenset(selector.items()), more
        if identity not in self._informers:
            watcher = Watcher(self.discovery, gvk, namespace, selector, whole=whole)
            informer = self._informers[identity] = make(watcher, *more)
            self._by_kind.setdefault((gvk.group, gvk.kind), []).append(informer)
            if isinstance(informer, RelatedInformer):
                informer.prefetcher.start = self._start
            self._start(watcher.run(informer))
        return cast(_T, self._informers[identity])


def _needs_whole(selector: Selector) -> bool:
    return not all(term.path.startswith("metadata.") for term in selector._terms.fields)
