"""Writes the managed-by annotation: one write at a time for each dependency, carrying every change that waits."""

import asyncio
from dataclasses import dataclass, field

from cachetools import LRUCache

from ctrlfwk._client.api import MERGE
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.primary.metadata_keys import MANAGED_BY
from ctrlfwk._engine.record.places import Place
from ctrlfwk._features.dependencies.managed_by import Referrer, edit, room
from ctrlfwk._model.model import Json
from ctrlfwk._runtime.cache.store import key_of, version_of
from ctrlfwk._runtime.logs.log import log
from ctrlfwk._runtime.session import Session

_CONFLICTS = 10
_PARAMS = {"fieldManager": "ctrlfwk"}


@dataclass
class _Batch:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    pending: dict[Referrer, bool] = field(default_factory=dict)
    waiters: int = 0
    newest: Json | None = None


class Annotator:
    def __init__(self) -> None:
        self._batches: dict[Place, _Batch] = {}
        self._warned: LRUCache[tuple[str, str], bool] = LRUCache(4096)

    def needs_adding(self, ref: Place, wire: Json, referrer: Referrer) -> bool:
        """Decided without parsing where it can be, since thousands may share one dependency."""
        annotations = wire["metadata"].get("annotations") or {}
        text, entry = annotations.get(MANAGED_BY, ""), referrer.encode()
        if text.startswith("[{") and text.endswith("}]"):
            if entry in text:
                return False
            if len(text) + len(entry) + 1 > room(annotations):
                self._warn_full(ref, wire)
                return False
        return True

    async def set(self, session: Session, endpoint: Endpoint, wire: Json, referrer: Referrer, *, listed: bool) -> None:
        """Return once the annotation lists the referrer, or does not. `wire` is the dependency as the caller saw it."""
        ref = Place.of(endpoint.gvk, key_of(wire))
        batch = self._batches.setdefault(ref, _Batch())
        batch.waiters += 1
        batch.pending[referrer] = listed
        try:
            async with batch.lock:
                if referrer in batch.pending:  # Or else the write that held the lock carried our change too.
                    known = (wire, batch.newest, session.peek(endpoint, ref.key))
                    await self._flush(session, endpoint, ref, batch, max(filter(None, known), key=version_of))
        finally:
            batch.pending.pop(referrer, None)
            batch.waiters -= 1
            if not batch.waiters:
                del self._batches[ref]

    async def _flush(self, session: Session, endpoint: Endpoint, ref: Place, batch: _Batch, wire: Json | None) -> None:
        changes, conflicts = dict(batch.pending), 0
        while wire is not None:
            changes = dict(batch.pending)
            annotations = wire["metadata"].get("annotations") or {}
            result = edit(annotations, changes)
            if result.left_out:
                self._warn_full(ref, wire)
            if result.text == annotations.get(MANAGED_BY):
                break
            if result.was_garbage:
                self._warn(ref, wire, "was no JSON list, and is written anew")
            metadata = {
                "resourceVersion": wire["metadata"]["resourceVersion"],
                "annotations": {MANAGED_BY: result.text},
            }
            try:
                batch.newest = await session.patch(
                    endpoint, ref.key, {"metadata": metadata}, MERGE, _PARAMS, wakes="none"
                )
                break
            except ApiError as error:
                conflicts += 1
                if error.code not in (404, 409) or conflicts > _CONFLICTS:
                    raise
                wire = await session.refresh(endpoint, wire)
        for referrer, listed in changes.items():
            if batch.pending.get(referrer) == listed:
                del batch.pending[referrer]

    def _warn_full(self, ref: Place, wire: Json) -> None:
        self._warn(ref, wire, "has no room left, so it does not list all that depend on it; they still work")

    def _warn(self, ref: Place, wire: Json, trouble: str) -> None:
        if (said := (wire["metadata"]["uid"], trouble)) not in self._warned:
            self._warned[said] = True
            log.warning("The managed-by annotation of {} {} {}", ref.gvk.kind, ref.key, trouble)
