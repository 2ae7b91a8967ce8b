"""The managed-by annotation, byte for byte as Go ctrlfwk writes it.

There is one write at a time for each dependency, and it carries every change that waits.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import orjson
from cachetools import LRUCache

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._engine.primary.metadata_keys import MANAGED_BY
from ctrlfwk._engine.primary.shared_metadata import patch_metadata, until_stored
from ctrlfwk._engine.record.places import Place
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.wire import Json, annotations_of, key_of, version_of
from ctrlfwk._runtime.logs.log import log
from ctrlfwk._runtime.session import Session

LARGEST = 32 * 1024 - 1
# All of an object's annotations share 256 KiB. The margin leaves its owner's `kubectl apply` room to grow.
_ALL_ANNOTATIONS = 256 * 1024 - 4096


class Referrer(NamedTuple):
    gvk: GVK
    key: ObjectKey

    def encode(self) -> str:
        gvk = {"Group": self.gvk.group, "Version": self.gvk.version, "Kind": self.gvk.kind}
        return orjson.dumps({"name": self.key.name, "namespace": self.key.namespace, "gvk": gvk}).decode()


def referrers(annotations: Mapping[str, str], gvk: GVK) -> list[ObjectKey]:
    """The objects of one kind that the annotation lists."""
    identities = map(_identity, _entries(annotations.get(MANAGED_BY)))
    return [ObjectKey(each[3], each[2]) for each in identities if each[:2] == (gvk.group, gvk.kind)]


def room(annotations: Mapping[str, str]) -> int:
    """The longest that the annotation may be on this object."""
    taken = sum(len(name) + len(text.encode()) for name, text in annotations.items() if name != MANAGED_BY)
    return min(LARGEST, _ALL_ANNOTATIONS - taken - len(MANAGED_BY))


def edit(annotations: Mapping[str, str], changes: Mapping[Referrer, bool]) -> str | None:
    """Add the referrers marked True, while there is room, and remove the others. Entries of any other form are kept."""
    entries = _entries(old := annotations.get(MANAGED_BY))
    # The version is no part of an entry's identity: the operator may have moved on to another.
    leaving = {_identity_of(referrer) for referrer, wanted in changes.items() if not wanted}
    kept = [entry for entry in entries if _identity(entry) not in leaving]
    present = {_identity(entry) for entry in kept}
    parts = [orjson.dumps(entry).decode() for entry in kept]
    free = room(annotations) - sum(len(part.encode()) + 1 for part in parts) - 1
    for referrer, wanted in changes.items():
        if wanted and _identity_of(referrer) not in present and len(part := referrer.encode()) < free:
            free -= len(part) + 1
            parts.append(part)
            present.add(_identity_of(referrer))
    if len(parts) == len(kept) == len(entries):
        return old
    return f"[{','.join(parts)}]" if parts else None


def _entries(text: str | None) -> list[Any]:
    """A value that is no JSON list has none."""
    try:
        entries = orjson.loads(text or "[]")
    except orjson.JSONDecodeError:
        return []
    return entries if isinstance(entries, list) else []


def _identity_of(referrer: Referrer) -> tuple[str, ...]:
    return referrer.gvk.group, referrer.gvk.kind, referrer.key.namespace, referrer.key.name


def _identity(entry: Any) -> tuple[str, ...]:
    try:
        parts = entry["gvk"].get("Group", ""), entry["gvk"]["Kind"], entry.get("namespace", ""), entry["name"]
    except (TypeError, KeyError, AttributeError):
        return ()
    return tuple(map(str, parts))


@dataclass
class _Batch:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    pending: dict[Referrer, bool] = field(default_factory=dict)
    newest: Json | None = None


class Annotator:
    def __init__(self) -> None:
        self._batches: WeakValueDictionary[Place, _Batch] = WeakValueDictionary()
        self._warned: LRUCache[str, bool] = LRUCache(4096)

    def needs_adding(self, ref: Place, wire: Json, referrer: Referrer) -> bool:
        """Decided without parsing where it can be, since thousands may share one dependency."""
        annotations = annotations_of(wire)
        text, entry = annotations.get(MANAGED_BY, ""), referrer.encode()
        is_list = text.startswith("[{") and text.endswith("}]")
        if is_list and entry in text:
            return False
        has_room = (len(text) if is_list else 1) + len(entry) < room(annotations)
        if not (has_room or wire["metadata"]["uid"] in self._warned):
            self._warned[wire["metadata"]["uid"]] = True
            trouble = "has no room left, so it does not list all that depend on it; they still work"
            log.warning("The managed-by annotation of {} {} {}", ref.gvk.kind, ref.key, trouble)
        return has_room

    async def set(self, session: Session, endpoint: Endpoint, wire: Json, referrer: Referrer, *, listed: bool) -> None:
        """Return once the annotation lists the referrer, or does not. `wire` is the dependency as the caller saw it."""
        ref = Place.of(endpoint.gvk, key_of(wire))
        batch = self._batches.setdefault(ref, _Batch())
        batch.pending[referrer] = listed
        try:
            async with batch.lock:
                if referrer in batch.pending:  # Or else the write that held the lock carried our change too.
                    known = (wire, batch.newest, session.peek(endpoint, ref.key))
                    newest, waiting = max(filter(None, known), key=version_of), dict(batch.pending)
                    flush = partial(self._flush, session, endpoint, batch)
                    # If it is gone, those who were waiting have nothing left to write either.
                    for each, wanted in (await until_stored(session, endpoint, newest, flush) or waiting).items():
                        if batch.pending.get(each) == wanted:
                            del batch.pending[each]
        finally:
            batch.pending.pop(referrer, None)

    async def _flush(self, session: Session, endpoint: Endpoint, batch: _Batch, wire: Json) -> dict[Referrer, bool]:
        """Gives the changes that are stored now."""
        changes, annotations = dict(batch.pending), annotations_of(wire)
        if (text := edit(annotations, changes)) != annotations.get(MANAGED_BY):
            batch.newest = await patch_metadata(session, endpoint, wire, {"annotations": {MANAGED_BY: text}}, "none")
        return changes
