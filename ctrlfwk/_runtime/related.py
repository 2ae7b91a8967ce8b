"""The informer of a kind that reconciles read. It watches metadata, and holds whole only what someone tracks."""

import asyncio
import contextlib
from collections.abc import Callable, Hashable, Mapping
from typing import Protocol, TypeAlias

import orjson

from ctrlfwk._client.api import parse
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._runtime.informer import Change, Informer
from ctrlfwk._runtime.primary import Subscriber
from ctrlfwk._runtime.store import Entry, key_of, version_of
from ctrlfwk._runtime.watcher import Watcher

UNNOTICED = object()
"""The author of a write that is bookkeeping, and wakes no reader."""

# A kind that nothing has tracked for this long is watched no more.
_IDLE_SECONDS = 300
_LARGE_BYTES = 4096


class Wakeable(Protocol):
    def wake(self, key: ObjectKey, cause: str) -> None: ...


Reader: TypeAlias = tuple[Wakeable, ObjectKey]
"""A controller and one of its objects."""


class RelatedInformer(Informer):
    def __init__(self, watcher: Watcher, tags_of: Callable[[Json], tuple[str, ...]] = lambda _: ()) -> None:
        super().__init__(watcher)
        self.subscribers: list[Subscriber] = []
        """Told of every change, whoever tracks the object."""
        self._tags_of = tags_of
        self._readers: dict[ObjectKey, set[Reader]] = {}
        self._collectors: dict[Hashable, Reader] = {}
        """Who has looked for the objects of each tag. A tag stands for one owner, so there is only one."""
        self._fetches: dict[ObjectKey, asyncio.Event] = {}
        self._split: dict[ObjectKey, tuple[bytes, bytes, dict[str, str]]] = {}
        self._was_read_unsynced = False
        self._needed_at = asyncio.get_running_loop().time()

    def track(self, key: Hashable, reader: Reader) -> None:
        """Wake the reader when this object changes or, given a tag, when any object gains it."""
        if isinstance(key, ObjectKey):
            self._readers.setdefault(key, set()).add(reader)
        else:
            self._collectors[key] = reader

    def untrack(self, key: Hashable, reader: Reader) -> None:
        if not isinstance(key, ObjectKey):
            self._collectors.pop(key, None)
            return
        readers = self._readers[key]
        readers.discard(reader)
        if not readers:
            del self._readers[key]
            self.store.drop_body(key)
            self._split.pop(key, None)

    async def fetch_all(self, endpoint: Endpoint, namespace: str, selector: Mapping[str, str]) -> None:
        """Fill in the tracked objects that a list shows, for far less than a request each."""
        async for page in endpoint.pages(namespace, selector, whole=True):
            for wire in page["items"]:
                if key_of(wire) in self._readers:
                    with contextlib.suppress(orjson.JSONEncodeError):  # One nested too deeply is fetched by itself.
                        self.learn(wire, bytes(memoryview(orjson.dumps(wire))))

    def is_held(self, key: ObjectKey) -> bool:
        return bool((entry := self.store.get(key)) and entry.body)

    async def read(self, endpoint: Endpoint, key: ObjectKey) -> Json | None:
        """The whole object, fetched once for each change however many ask."""
        await self.wait_until_synced()
        while entry := self.store.get(key):
            if entry.body is not None:
                return self._parse(key, entry.body)
            if pending := self._fetches.get(key):
                await pending.wait()
                continue
            if writes := self._writes.get(key):
                writes.done = writes.done or asyncio.Event()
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

    def _parse(self, key: ObjectKey, body: bytes) -> Json:
        """Each reader gets a copy of its own. The annotations of a much-used object are most of it, and are shared."""
        if len(body) < _LARGE_BYTES or len(self._readers.get(key, ())) < 2:
            return parse(body)
        known, rest, annotations = self._split.get(key) or (None, b"", {})
        if known is not body:
            whole = parse(body)
            annotations = whole["metadata"].pop("annotations", {})
            try:
                rest = orjson.dumps(whole)
            except orjson.JSONEncodeError:  # It is nested too deeply to be written again.
                return parse(body)
            self._split[key] = body, rest, annotations
        wire = parse(rest)
        wire["metadata"]["annotations"] = dict(annotations)
        return wire

    def summarize(self, wire: Json) -> Entry:
        metadata = wire["metadata"]
        return Entry(version_of(wire), metadata.get("uid", ""), self._tags_of(metadata))

    def learn(self, wire: Json, body: bytes) -> None:
        key, entry = key_of(wire), self.summarize(wire)
        if key in self._readers and wire.get("apiVersion") == self.watcher.gvk.api_version:
            entry.body = body
        self.store.learn(key, entry)

    def announce(self, change: Change, author: object) -> None:
        for subscriber in self.subscribers:
            subscriber.on_change(change, author, synced=self.is_synced)
        readers = self._readers.get(change.key)
        if change.new and change.new.tags and not (change.old and change.old.tags == change.new.tags):
            # A child whose creation we never heard of can show up after the pass that should have pruned it.
            collectors = {self._collectors[tag] for tag in change.new.tags if tag in self._collectors}
            readers = collectors.union(readers or ())
        # Until the first list is whole, every reader is still waiting to read.
        if readers and self.is_synced and author is not UNNOTICED:
            verb = "deleted" if change.new is None else "changed" if change.old else "created"
            cause = ""
            for reader in readers:
                if reader != author:
                    cause = cause or f"{self.watcher.gvk.kind} {change.key} {verb}"
                    reader[0].wake(reader[1], cause)

    def fail(self, error: Exception, *, unsynced: bool) -> None:
        self._was_read_unsynced = self._was_read_unsynced or unsynced
        super().fail(error, unsynced=unsynced)

    def announce_state(self) -> None:
        if self._was_read_unsynced:
            cause = f"the watch of {self.watcher.gvk.kind} {'began' if self.is_synced else 'failed'}"
            for controller, key in self._all_readers():
                controller.wake(key, cause)
        for subscriber in self.subscribers if self.is_synced else ():
            subscriber.on_synced(self.watcher.namespace)

    def is_needed(self) -> bool:
        if self._has_readers():
            self.keep_alive()
        return asyncio.get_running_loop().time() - self._needed_at < _IDLE_SECONDS

    def keep_alive(self) -> None:
        self._needed_at = asyncio.get_running_loop().time()

    def _all_readers(self) -> set[Reader]:
        return set().union(*self._readers.values())

    def _has_readers(self) -> bool:
        return bool(self._readers or self.subscribers)
