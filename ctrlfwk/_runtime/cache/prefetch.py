"""Fetches many objects of one kind with a paged list, where that costs less than a request for each."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.wire import Json, key_of
from ctrlfwk._runtime.cache.store import Entry, Store
from ctrlfwk._runtime.cache.watcher import Watcher
from ctrlfwk._runtime.logs.log import describe_error, log
from ctrlfwk._runtime.tasks.background import Start

WORTH_A_LIST = 8
"""From this many missing objects on, one list costs less than a request for each."""
# A reader waits this long for a list, and then asks for its own object. So a long list holds up no edit.
PATIENCE_SECONDS = 0.5
# Counting looks at every object, so it is done again only when this share of them has newly gone missing.
_RECOUNT_SHARE = 1 / 16
# A replica with some of the shards wants only a part of what all of them use. A list is worth it from this part on.
_SHARD_SHARE = 1 / 8


class Scope(NamedTuple):
    """What one list covers."""

    namespace: str
    """`""` stands for all."""
    labels: str
    """A label selector, or `""`."""

    def with_wider(self) -> set["Scope"]:
        return {Scope(namespace, labels) for namespace in (self.namespace, "") for labels in (self.labels, "")}


class Batch(NamedTuple):
    missing: list[ObjectKey]
    listed: int
    """How many objects the list brings, these among them."""


def scope_of(key: ObjectKey, entry: Entry) -> Scope:
    """The narrowest list that shows an object. A tag is a label, as `name=value`, unless it has a colon."""
    tag = entry.tags[0] if entry.tags else None
    return Scope(key.namespace, tag.partition("=")[0] if isinstance(tag, str) and ":" not in tag else "")


def plan(missing: Iterable[tuple[ObjectKey, Entry]], present: Iterable[tuple[ObjectKey, Entry]]) -> dict[Scope, Batch]:
    """The scopes in which many objects are missing."""
    narrowest: dict[Scope, list[ObjectKey]] = {}
    for key, entry in missing:
        narrowest.setdefault(scope_of(key, entry), []).append(key)
    wanted: dict[Scope, list[ObjectKey]] = {}
    for scope, keys in narrowest.items():
        for each in scope.with_wider():
            wanted.setdefault(each, []).extend(keys)
    if not (wanted := {scope: keys for scope, keys in wanted.items() if len(keys) >= WORTH_A_LIST}):
        return {}
    listed: Counter[Scope] = Counter()
    for scope, count in Counter(scope_of(*each) for each in present).items():
        listed.update(dict.fromkeys(scope.with_wider(), count))
    return {scope: Batch(keys, listed[scope]) for scope, keys in wanted.items()}


@dataclass(eq=False, repr=False)
class Prefetcher:
    _watcher: Watcher
    _store: Store
    _tracked: Collection[ObjectKey]
    _keep: Callable[[ObjectKey, Json], None]
    _foresee: Callable[[ObjectKey, Json], bool]
    start: Start = field(init=False)
    """Set by the cache."""
    may_pass_unused: bool = False
    """Whether a list may bring objects that nobody tracks, if they are the fewer. They are dropped at once."""
    in_use: int = 0
    """The objects that the last list showed to be used, by any replica."""
    gained: int = 0
    """The readers that this replica has taken over since, for which that list foresaw nothing."""
    misses: int = 0
    """The objects that may have gone missing since the last plan."""
    _is_surveying: bool = False
    _planned: dict[Scope, Batch] = field(default_factory=dict)
    _coming: set[ObjectKey] = field(default_factory=set)
    _page_arrived: asyncio.Event = field(default_factory=asyncio.Event)

    def fetch(self, endpoint: Endpoint, scope: Scope, keys: Iterable[ObjectKey], listed: int = 0) -> None:
        """Start a list for those of these objects that are missing, unless they are too few."""
        missing = [key for key, _ in self._missing(keys)]
        is_all_ours = scope.labels or (self.may_pass_unused and 2 * self.in_use > len(self._store))
        share = _SHARD_SHARE if is_all_ours else 0.5 if self.may_pass_unused else 1
        if len(missing) >= max(WORTH_A_LIST, share * listed):
            self._coming.update(missing)
            self.start(self._list(endpoint, scope, missing))

    async def wait_for(self, endpoint: Endpoint, key: ObjectKey, entry: Entry) -> None:
        """Give a list the time to bring a missing object, if one is under way or is worth starting."""
        if self._are_many(self.gained) and not self._is_surveying:
            self.gained, self._is_surveying = 0, True
            self.start(self._survey(endpoint))
        await self._wait_while(lambda: self._is_surveying)
        if key not in self._coming and not self._is_surveying:
            self._start_best_list(endpoint, key, entry)
        await self._wait_while(lambda: key in self._coming)

    async def _wait_while(self, is_pending: Callable[[], bool]) -> None:
        if is_pending():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(PATIENCE_SECONDS):
                    while is_pending():
                        await self._page_arrived.wait()

    def _are_many(self, count: int) -> bool:
        return count >= max(WORTH_A_LIST, len(self._store) * _RECOUNT_SHARE)

    async def _survey(self, endpoint: Endpoint) -> None:
        """List the metadata again, since the marks that say who reads what are not kept."""
        self.in_use = 0
        try:
            async for page in endpoint.pages(self._watcher.namespace, self._watcher.selector, whole=False):
                self.in_use += sum(self._foresee(key_of(wire), wire["metadata"]) for wire in page["items"])
        except Exception as error:
            log.debug("Cannot list {} ahead of its readers: {}", endpoint.gvk.kind, describe_error(error))
        finally:
            self._is_surveying = False
            self._announce_page()

    def _start_best_list(self, endpoint: Endpoint, key: ObjectKey, entry: Entry) -> None:
        if self._are_many(self.misses):
            self.misses = 0
            self._planned = plan(self._missing(self._tracked), self._store.watched())
        if not self._planned:
            return
        batches = {each: self._planned.pop(each) for each in scope_of(key, entry).with_wider() & self._planned.keys()}
        for scope, (keys, listed) in sorted(batches.items(), key=lambda item: (-len(item[1].missing), item[1].listed)):
            self.fetch(endpoint, scope, keys, listed)

    def _missing(self, keys: Iterable[ObjectKey]) -> Iterator[tuple[ObjectKey, Entry]]:
        """Those that exist, are tracked and can be cached, but are neither held nor on their way."""
        for key in keys:
            entry = self._store.get(key)
            if entry and entry.version and not entry.body and key in self._tracked and key not in self._coming:
                yield key, entry

    async def _list(self, endpoint: Endpoint, scope: Scope, missing: list[ObjectKey]) -> None:
        selector = dict(self._watcher.selector)
        if scope.labels:
            selector["labelSelector"] = ",".join(filter(None, [selector.get("labelSelector"), scope.labels]))
        try:
            async for page in endpoint.pages(scope.namespace or self._watcher.namespace, selector, whole=True):
                for wire in page.pop("items"):
                    self._keep(key := key_of(wire), wire)
                    self._coming.discard(key)
                self._announce_page()
        except Exception as error:  # Each reader asks for its own object instead, and reports what fails then.
            log.debug("Cannot list {} ahead of its readers: {}", endpoint.gvk.kind, describe_error(error))
        finally:
            self._coming = self._coming.difference(missing)  # A new set, since one that is emptied keeps its size.
            self._announce_page()

    def _announce_page(self) -> None:
        self._page_arrived.set()
        self._page_arrived = asyncio.Event()
