"""The informer of a kind that reconciles read. It holds whole only what someone tracks.

It lists and watches metadata, and a tracked object reaches it whole in one of four ways: as the reply to our own write,
in a list that fetches many at once, in an event while most of the kind is in use, or else by a request of its own.
"""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Protocol, TypeAlias

import orjson

from ctrlfwk._client.api import parse
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.wire import Json, key_of, version_of
from ctrlfwk._runtime.cache.informer import Change, Informer
from ctrlfwk._runtime.cache.multimap import MultiMap
from ctrlfwk._runtime.cache.packing import Packer, unpack
from ctrlfwk._runtime.cache.prefetch import Prefetcher
from ctrlfwk._runtime.cache.store import Entry
from ctrlfwk._runtime.cache.watcher import Watcher

UNNOTICED = object()
"""The author of a write that is bookkeeping, and wakes no reader."""

# An urgent reader waits for the first list only until it has taken this long.
_LIST_PATIENCE_SECONDS = 0.5
# An event that would be of use whole scores a point, and any other loses four. Whole events begin at the first of these
# scores and end at 0, and the score stops at the second.
_SCORE_FOR_WHOLE, _TOP_SCORE, _PENALTY = 16, 32, 4


class Wakeable(Protocol):
    def wake(self, key: ObjectKey, cause: str) -> None: ...


Reader: TypeAlias = tuple[Wakeable, ObjectKey]
"""A controller and one of its objects."""

Foresight: TypeAlias = Callable[["RelatedInformer", ObjectKey, Json], bool]
"""Is shown each object's metadata in a list, may track it for those about to read it, and says if it is in use."""


class RelatedInformer(Informer):
    def __init__(self, watcher: Watcher, tags_of: Callable[[Json], tuple[str, ...]] = lambda _: ()) -> None:
        super().__init__(watcher)
        self.foresights: Sequence[Foresight] = ()
        self._tags_of = tags_of
        self._readers: MultiMap[ObjectKey, Reader] = MultiMap()
        self.prefetcher = Prefetcher(watcher, self.store, self._readers, self._hold, self._foresee)
        self._packer = Packer()
        self._score = 0
        self._collectors: dict[Hashable, Reader] = {}
        """Who has looked for the objects of each tag. A tag stands for one owner, so there is only one."""
        self._fetches: dict[ObjectKey, asyncio.Event] = {}
        self._was_read_unsynced = False
        self._early_readers: set[Reader] = set()
        """They have asked the server, since the list was taking long, and may miss what changes before it ends."""
        self._patient_until = asyncio.get_running_loop().time() + _LIST_PATIENCE_SECONDS

    def track(self, key: Hashable, reader: Reader) -> None:
        """Wake the reader when this object changes or, given a tag, when any object gains it."""
        if isinstance(key, ObjectKey):
            if key not in self._readers:
                self.prefetcher.misses += 1
            self._readers.add(key, reader)
        else:
            self._collectors[key] = reader

    def untrack(self, key: Hashable, reader: Reader) -> None:
        if not isinstance(key, ObjectKey):
            self._collectors.pop(key, None)
            return
        self._readers.discard(key, reader)
        if key not in self._readers:
            self.store.drop_body(key)

    async def syncs_soon(self, reader: Reader) -> bool:
        """False while the first list is taking long. The reader is then woken when that has ended, well or not."""
        if self.is_synced or self.error:
            return True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(self._patient_until):
                await self._attempted.wait()
        if self.is_synced or self.error:
            return True
        self._early_readers.add(reader)
        return False

    async def read(self, endpoint: Endpoint, key: ObjectKey) -> Json | None:
        """The whole object, fetched once for each change however many ask."""
        await self.wait_until_synced()
        if (entry := self.store.get(key)) and entry.body is None:
            await self.prefetcher.wait_for(endpoint, key, entry)
        while entry := self.store.get(key):
            if entry.body is not None:
                return parse(unpack(entry.body))
            if pending := self._fetches.get(key):
                await pending.wait()
                continue
            if writes := self._writes.get(key):
                await writes.done.wait()
                continue
            self._fetches[key] = asyncio.Event()
            try:
                body = await endpoint.get(key, not_older_than=entry.version)
            finally:
                self._fetches.pop(key).set()
            if body is None:
                self.store.learn_gone(key, entry.uid)
                return None
            wire = parse(body)
            self.learn(wire, body)
            return wire
        return None

    def summarize(self, wire: Json) -> Entry:
        metadata = wire["metadata"]
        return Entry(version_of(wire), metadata.get("uid", ""), self._tags_of(metadata))

    def learn(self, wire: Json, body: bytes) -> None:
        key, entry = key_of(wire), self.summarize(wire)
        if key in self._readers and wire.get("apiVersion") == self.watcher.gvk.api_version:
            entry.body = self._packer.pack(body, len(self._readers))
        self.store.learn(key, entry)

    def _hold(self, key: ObjectKey, wire: Json) -> None:
        """Keep a whole object from a list or an event, if it is tracked."""
        if key in self._readers:
            with contextlib.suppress(orjson.JSONEncodeError):  # One that is nested too deeply is fetched by itself.
                self.learn(wire, bytes(memoryview(orjson.dumps(wire))))

    def after_show(self, key: ObjectKey, wire: Json, *, deleted: bool) -> None:
        if self._unlisted is None:
            self._score_event(key)
        else:
            self.prefetcher.in_use += self._foresee(key, wire["metadata"])
        # The reply to a write in flight brings the object anyway.
        if key in self._readers and key not in self._writes and (entry := self.store.get(key)) and not entry.body:
            if wire.get("kind") == self.watcher.gvk.kind and not deleted:
                self._hold(key, wire)
            else:
                self.prefetcher.misses += 1

    def _foresee(self, key: ObjectKey, metadata: Json) -> bool:
        if self.is_synced and key in self._readers:
            return True
        return sum(foresee(self, key, metadata) for foresee in self.foresights) > 0

    def begin_list(self) -> None:
        self.prefetcher.in_use = self.prefetcher.gained = 0
        super().begin_list()

    def end_list(self, version: str) -> None:
        self.prefetcher.misses += len(self.store)  # After a list, any number of them may be missing.
        super().end_list(version)

    def _score_event(self, key: ObjectKey) -> None:
        if self.prefetcher.may_pass_unused and key in self._readers and 2 * len(self._readers) > len(self.store):
            self._score = min(self._score + 1, _TOP_SCORE)
        else:
            self._score = max(self._score - _PENALTY, 0)
        self.wants_whole_events = self._score >= (1 if self.wants_whole_events else _SCORE_FOR_WHOLE)

    def announce(self, change: Change, author: object) -> None:
        super().announce(change, author)
        readers: Collection[Reader] = self._readers.get(change.key, ())
        if change.new and change.new.tags and not (change.old and change.old.tags == change.new.tags):
            # A child whose creation we never heard of can show up after the pass that should have pruned it.
            collectors = {self._collectors[tag] for tag in change.new.tags if tag in self._collectors}
            readers = collectors.union(readers)
        # Until the first list is whole, every reader is still waiting to read.
        if readers and self.is_synced and author is not UNNOTICED:
            verb = "deleted" if change.new is None else "changed" if change.old else "created"
            cause = f"{self.watcher.gvk.kind} {change.key} {verb}"
            for controller, key in readers:
                if (controller, key) != author:
                    controller.wake(key, cause)

    def fail(self, error: Exception, *, unsynced: bool) -> None:
        self._was_read_unsynced = self._was_read_unsynced or unsynced
        super().fail(error, unsynced=unsynced)

    def announce_state(self) -> None:
        if self._was_read_unsynced:
            cause = f"the watch of {self.watcher.gvk.kind} {'began' if self.is_synced else 'failed'}"
            for controller, key in self._all_readers():
                controller.wake(key, cause)
        super().announce_state()

    def _end_attempt(self) -> None:
        super()._end_attempt()
        while self._early_readers:
            controller, key = self._early_readers.pop()
            controller.wake(key, f"the first list of {self.watcher.gvk.kind} ended")

    def is_needed(self) -> bool:
        """Not one that fails and has no reader left, as after a typo in a spec's namespace was corrected."""
        return bool(self.is_synced or self.on_change or self._collectors or self._all_readers())

    def _all_readers(self) -> set[Reader]:
        return set().union(*self._readers.values())
