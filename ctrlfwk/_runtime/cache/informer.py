"""Turns one watcher's stream into a store, and tells who caused each change."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from ctrlfwk._client.errors import UnknownKind
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.wire import Json, key_of, version_of
from ctrlfwk._runtime.cache.store import Entry, Store
from ctrlfwk._runtime.cache.watcher import Watcher

UNSEEN = object()
"""The author of a change that only a list shows. A restore is one, and can alter anything at the same generation."""

# A failed informer is made to try again for a reader at most this often.
_RETRY_FOR_READERS = 1.0


class Change(NamedTuple):
    key: ObjectKey
    old: Entry | None
    new: Entry | None
    wire: Json | None


@dataclass(slots=True)
class _Writes:
    """Our writes in flight to one object. Its changes wait for them: an echo can arrive before the reply does."""

    count: int = 0
    done: asyncio.Event = field(default_factory=asyncio.Event)
    held: list[Change] = field(default_factory=list)


class Informer(ABC):
    def __init__(self, watcher: Watcher) -> None:
        self.watcher = watcher
        self.store = Store()
        self.is_synced = False
        self.error: Exception | None = None
        self.wants_whole_events = False
        self.on_change: list[Callable[[Change, object, bool], None]] = []
        """Each is told of every change, its author, and whether the informer is synced."""
        self.on_synced: list[Callable[[str], None]] = []
        """Each is told the namespace, which is `""` for all."""
        self._failed_at = 0.0
        self._attempted = asyncio.Event()
        self._writes: dict[ObjectKey, _Writes] = {}
        self._echoes: dict[tuple[ObjectKey, int | str], object] = {}
        """Who wrote a version, or deleted a UID, that the watch has yet to show."""
        self._unlisted: set[ObjectKey] | None = None
        self._learnt_before_list: dict[ObjectKey, Entry] = {}

    @abstractmethod
    def summarize(self, wire: Json) -> Entry:
        """What to keep of an object that the watch shows."""

    @abstractmethod
    def learn(self, wire: Json, body: bytes) -> None:
        """Take a whole object from a reply."""

    def announce(self, change: Change, author: object) -> None:
        """Wake whoever cares, but not the change's own author."""
        for tell in self.on_change:
            tell(change, author, self.is_synced)

    def announce_state(self) -> None:
        """The informer has synced, or is synced no more."""
        for tell in self.on_synced if self.is_synced else ():
            tell(self.watcher.namespace)

    async def wait_until_synced(self) -> None:
        """Raises what keeps it from syncing."""
        if self.is_synced:
            return
        overdue = asyncio.get_running_loop().time() - self._failed_at > _RETRY_FOR_READERS
        if self.error is None or overdue or isinstance(self.error, UnknownKind):
            self.watcher.retry_now()
            await self._attempted.wait()
        if not self.is_synced and self.error:
            # One instance raised for ever would gather every reader's traceback. `copy.copy` would call the
            # constructor with `args`, which not every one takes.
            error = type(self.error).__new__(type(self.error), *self.error.args)
            error.args = self.error.args
            vars(error).update(vars(self.error))
            raise error

    # Our own writes.

    def begin_write(self, key: ObjectKey) -> None:
        self._writes.setdefault(key, _Writes()).count += 1

    def expect_echo(self, key: ObjectKey, mark: int | str, author: object) -> None:
        coming = self.store.get(key) is not None if isinstance(mark, str) else mark > self.store.version
        if coming or mark in map(_mark, self._writes[key].held):
            self._echoes[key, mark] = author

    def end_write(self, key: ObjectKey) -> None:
        writes = self._writes[key]
        writes.count -= 1
        if not writes.count:
            del self._writes[key]
            writes.done.set()
            for change in writes.held:
                self._announce(change)

    # The watcher's sink.

    def is_needed(self) -> bool:
        return True

    def begin_list(self) -> None:
        self._unlisted = {key for key, _ in self.store.watched()}
        self._learnt_before_list = dict(self.store.overlay())
        for writes in self._writes.values():  # Announce held changes now: the list will show newer ones.
            held, writes.held = writes.held, []
            for change in held:
                self.announce(change, None)

    def show(self, wire: Json, *, deleted: bool) -> None:
        key = key_of(wire)
        new = None if deleted else self.summarize(wire)
        version = new.version if new else version_of(wire)
        if self._unlisted is None and self.store.has_watched_past(key, version):
            return  # A list that expired went on at a later version, and has shown what came of this event.
        old = self.store.observe(key, new, version)
        if self._unlisted is None:
            self.store.version = version
            self._announce(Change(key, old, new, wire))
        else:
            self._unlisted.discard(key)
            if learnt := self._learnt_before_list.get(key):
                self.store.unlearn(key, learnt)
            # A list shows no echo: even a version that we wrote may hold others' changes, which no event has shown.
            if not ((known := learnt or old) and known.version == version != 0):
                self.announce(Change(key, old, new, wire), UNSEEN)
            elif not (old and old.version == version):
                self.announce(Change(key, old, new, wire), None)
        self.after_show(key, wire, deleted=deleted)

    def after_show(self, key: ObjectKey, wire: Json, *, deleted: bool) -> None:  # noqa: B027
        """The store has taken what a list or an event showed."""

    def end_list(self, version: str) -> None:
        self._drop_unlisted(int(version) if version.isdecimal() else 0)
        self._echoes.clear()
        was_synced, self.is_synced, self.error = self.is_synced, True, None
        if not was_synced:
            self.announce_state()
        self._end_attempt()

    def bookmark(self, version: str) -> None:
        self.store.catch_up(int(version) if version.isdecimal() else 0)
        for echo in [echo for echo in self._echoes if isinstance(echo[1], str) or echo[1] <= self.store.version]:
            if echo[0] not in self._writes:
                del self._echoes[echo]

    def fail(self, error: Exception, *, unsynced: bool) -> None:
        if isinstance(error, UnknownKind):
            self.begin_list()
            self._drop_unlisted(0)
        self._unlisted = None
        self.error, self._failed_at = error, asyncio.get_running_loop().time()
        if unsynced and self.is_synced:
            self.is_synced = False
            self.announce_state()
        self._end_attempt()

    def _drop_unlisted(self, version: int) -> None:
        changes = [Change(key, self.store.observe(key, None, version), None, None) for key in self._unlisted or ()]
        # An object that we made, and that was deleted before any watch showed it, is in neither view.
        unseen = [(key, entry) for key, entry in self.store.overlay() if self.store.get(key) is entry]
        self.store.catch_up(version, self._learnt_before_list.items())
        changes += [Change(key, entry, None, None) for key, entry in unseen if self.store.get(key) is None]
        self._unlisted, self._learnt_before_list = None, {}
        for change in changes:
            self.announce(change, None)

    def _announce(self, change: Change) -> None:
        if writes := self._writes.get(change.key):
            writes.held.append(change)
        else:
            self.announce(change, self._echoes.pop((change.key, _mark(change)), None) if self._echoes else None)

    def _end_attempt(self) -> None:
        self._attempted.set()
        self._attempted = asyncio.Event()


def _mark(change: Change) -> int | str:
    if change.new:
        return change.new.version
    return change.old.uid if change.old else ""
