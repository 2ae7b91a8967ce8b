"""What is known of one kind's objects: the watch's view, with our own newer reads and writes laid over it."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass

from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._runtime.cache.multimap import MultiMap
from ctrlfwk._runtime.cache.packing import Body


@dataclass(slots=True)
class Entry:
    version: int
    """Negative for an object that we saw deleted. That has no version, so this is `~` the last one known."""
    uid: str
    tags: tuple[Hashable, ...] = ()
    """What `Store.tagged` finds it by."""
    body: Body | None = None
    """The whole object. As bytes it is small, hidden from the garbage collector, and safe from its readers."""
    generation: int = 0
    shape: int = 0
    """A hash of the metadata that can matter to a reconcile."""


class Store:
    def __init__(self) -> None:
        self.version = 0
        """The watch has shown everything up to this version."""
        self._watched: dict[ObjectKey, Entry] = {}
        self._ahead: dict[ObjectKey, Entry] = {}
        self._tagged: MultiMap[Hashable, ObjectKey] = MultiMap()

    def __len__(self) -> int:
        return len(self._watched)

    def get(self, key: ObjectKey) -> Entry | None:
        entry = self._ahead.get(key) or self._watched.get(key)
        return None if entry is None or entry.version < 0 else entry

    def tagged(self, tag: Hashable) -> Collection[ObjectKey]:
        return self._tagged.get(tag, ())

    def tags(self) -> Iterable[Hashable]:
        return self._tagged.keys()

    def watched(self) -> Iterable[tuple[ObjectKey, Entry]]:
        return self._watched.items()

    def watched_versions(self) -> dict[ObjectKey, int]:
        return {key: entry.version for key, entry in self._watched.items()}

    def has_watched_past(self, key: ObjectKey, version: int) -> bool:
        entry = self._watched.get(key)
        return entry is not None and entry.version > version > self.version

    def observe(self, key: ObjectKey, entry: Entry | None, version: int) -> Entry | None:
        """Take what a watch or a list shows, `None` for a deletion, and give what it showed before."""
        before = self.get(key)
        old = self._watched.pop(key, None) if entry is None else self._watched.get(key)
        ahead = self._ahead.get(key)
        if entry is not None:
            self._watched[key] = entry
            for earlier in (ahead, old):
                if earlier and entry.body is None and earlier.version == entry.version != 0:
                    entry.body = earlier.body
        if ahead is not None and self._has_passed(key, ahead, version):
            del self._ahead[key]
        self._retag(key, before)
        return old

    def learn(self, key: ObjectKey, entry: Entry) -> None:
        """Take the reply to a read or a write, unless something newer is known."""
        before = self.get(key)
        ahead = self._ahead.get(key)
        if not entry.version:
            return
        if ahead and ahead.version < 0 and (ahead.uid == entry.uid or entry.version <= ~ahead.version):
            return
        if before and before.version == entry.version:
            before.body = entry.body or before.body
        elif entry.version > max(self.version, before.version if before else 0):
            self._ahead[key] = entry
            self._retag(key, before)

    def learn_gone(self, key: ObjectKey, uid: str) -> None:
        """The object with this UID exists no more."""
        before = self.get(key)
        if before and before.uid == uid:
            self._ahead[key] = Entry(~before.version, uid)
            self._retag(key, before)

    def drop_body(self, key: ObjectKey) -> None:
        for entry in (self._ahead.get(key), self._watched.get(key)):
            if entry:
                entry.body = None

    def overlay(self) -> list[tuple[ObjectKey, Entry]]:
        return list(self._ahead.items())

    def catch_up(self, version: int, listed_after: Iterable[tuple[ObjectKey, Entry]] = ()) -> None:
        """The watch has reached `version`. A list also settles all that was learnt before it began."""
        self.version = version
        passed = [(key, entry) for key, entry in self._ahead.items() if self._has_passed(key, entry, version)]
        for key, entry in (*listed_after, *passed):
            self.unlearn(key, entry)

    def unlearn(self, key: ObjectKey, entry: Entry) -> None:
        """A later list outranks a reply, even one with a higher version, which a restore may have undone."""
        if self._ahead.get(key) is entry:
            before = self.get(key)
            del self._ahead[key]
            self._retag(key, before)

    def _has_passed(self, key: ObjectKey, ahead: Entry, version: int) -> bool:
        if ahead.version >= 0:
            return ahead.version <= version
        # The watch may never show the deleted object: it can fall between two lists, or outside the selector.
        watched = self._watched.get(key)
        return ~ahead.version <= version and (watched is None or watched.uid != ahead.uid)

    def _retag(self, key: ObjectKey, before: Entry | None) -> None:
        after = self.get(key)
        old, new = before.tags if before else (), after.tags if after else ()
        if old == new:
            return
        for tag in old:
            self._tagged.discard(tag, key)
        for tag in new:
            self._tagged.add(tag, key)
