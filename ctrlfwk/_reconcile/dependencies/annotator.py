"""Writes the managed-by annotation: one write at a time for each dependency, carrying every change that waits."""

import asyncio
from dataclasses import dataclass, field

from cachetools import LRUCache

from ctrlfwk._client.api import MERGE
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._reconcile.dependencies.managed_by import MANAGED_BY, Referrer, edit, room
from ctrlfwk._reconcile.inventory import DependencyRef
from ctrlfwk._runtime.cache import Cache
from ctrlfwk._runtime.log import log
from ctrlfwk._runtime.related import UNNOTICED
from ctrlfwk._runtime.store import version_of

_CONFLICTS = 10
_PARAMS = {"fieldManager": "ctrlfwk"}


@dataclass
class _Batch:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    pending: dict[Referrer, bool] = field(default_factory=dict)
    waiters: int = 0
    newest: Json | None = None


class Annotator:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._batches: dict[DependencyRef, _Batch] = {}
        self._warned: LRUCache[tuple[str, str], bool] = LRUCache(4096)

    def needs_adding(self, target: DependencyRef, wire: Json, referrer: Referrer) -> bool:
        """Decided without parsing where it can be, since thousands may share one dependency."""
        annotations = wire["metadata"].get("annotations") or {}
        text, entry = annotations.get(MANAGED_BY, ""), referrer.encode()
        if text.startswith("[{") and text.endswith("}]"):
            if entry in text:
                return False
            if len(text) + len(entry) + 1 > room(annotations):
                self._warn_full(target, wire)
                return False
        return True

    async def set(self, endpoint: Endpoint, key: ObjectKey, wire: Json, referrer: Referrer, *, listed: bool) -> None:
        """Return once the annotation lists the referrer, or does not. `wire` is the dependency as the caller saw it."""
        target = DependencyRef(endpoint.gvk, key)
        batch = self._batches.setdefault(target, _Batch())
        batch.waiters += 1
        batch.pending[referrer] = listed
        try:
            async with batch.lock:
                if referrer in batch.pending:  # Or else the one before us took our change along.
                    known = (wire, batch.newest, self._cache.peek(endpoint, key))
                    await self._flush(endpoint, target, batch, max(filter(None, known), key=version_of))
        finally:
            batch.pending.pop(referrer, None)
            batch.waiters -= 1
            if not batch.waiters:
                del self._batches[target]

    async def _flush(self, endpoint: Endpoint, target: DependencyRef, batch: _Batch, wire: Json | None) -> None:
        changes, conflicts = dict(batch.pending), 0
        while wire is not None:
            changes = dict(batch.pending)
            annotations = wire["metadata"].get("annotations") or {}
            result = edit(annotations, changes)
            if result.left_out:
                self._warn_full(target, wire)
            if result.text == annotations.get(MANAGED_BY):
                break
            if result.was_garbage:
                self._warn(target, wire, "was no JSON list, and is written anew")
            metadata = {
                "resourceVersion": wire["metadata"]["resourceVersion"],
                "annotations": {MANAGED_BY: result.text},
            }
            try:
                batch.newest = await self._cache.patch(
                    endpoint, target.key, {"metadata": metadata}, MERGE, _PARAMS, author=UNNOTICED
                )
                break
            except ApiError as error:
                conflicts += 1
                if error.code not in (404, 409) or conflicts > _CONFLICTS:
                    raise
                wire = await self._cache.get(endpoint, target.key)
        for referrer, listed in changes.items():
            if batch.pending.get(referrer) == listed:
                del batch.pending[referrer]

    def _warn_full(self, target: DependencyRef, wire: Json) -> None:
        self._warn(target, wire, "has no room left, so it does not list all that depend on it; they still work")

    def _warn(self, target: DependencyRef, wire: Json, trouble: str) -> None:
        if (said := (wire["metadata"]["uid"], trouble)) not in self._warned:
            self._warned[said] = True
            log.warning("The managed-by annotation of {} {} {}", target.gvk.kind, target.key, trouble)
