"""Asks the server whether any owner's record still counts on a connection's shared finalizer."""

from collections.abc import Mapping

from cachetools import LRUCache

from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.primary.metadata_keys import HOLDER_RECORD
from ctrlfwk._engine.record.holder import LEASE, holder_selector
from ctrlfwk._engine.record.keeper import annotated_texts
from ctrlfwk._engine.record.record import decode
from ctrlfwk._engine.record.section import Section, expect, own_finalizer
from ctrlfwk._engine.record.status_copy import status_texts
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.outside.entry import place_of
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._runtime.cache.store import key_of
from ctrlfwk._runtime.logs.log import log


def _decode(stored: object, _: str) -> Mapping[str, str]:
    return {reference: expect(str, name) for reference, name in expect(dict, stored).items() if place_of(reference)}


CONNECTIONS = Section[Mapping[str, str]]("connections", {}, _decode, is_remembered=True, finalizers=own_finalizer)
"""Each with the finalizer on it that the owner counts on, or `""` while it lets go."""


class Sharers:
    """One for the operator. Those that the last list showed are asked first, so that thousands leave on one list."""

    def __init__(self) -> None:
        self._listed: LRUCache[str, list[ObjectKey]] = LRUCache(1024)
        self._left_in_plan: set[tuple[str, str]] = set()
        """Each finalizer with an owner that has let go of it in a dry run, which no stored record shows."""

    async def exist(self, state: ReconcileState, finalizer: str, namespace: str) -> bool:
        try:
            return await self._search(state, finalizer, namespace)
        except ApiError as error:
            if error.code != 403 or namespace or not state.session.namespaces:
                raise
            log.warning("The finalizer {} stays on a connection: other namespaces may share it", finalizer)
            return True

    async def _search(self, state: ReconcileState, finalizer: str, namespace: str) -> bool:
        session, profile, owners = state.session, state.profile, state.primary.endpoint
        if session.dry_run:
            self._left_in_plan.add((finalizer, str(state.primary.key)))

        def shares(wire: Json) -> bool:
            text = (annotated_texts(wire["metadata"]) | dict(status_texts(wire))).get(profile.name)
            key = str(key_of(wire))  # A copied YAML has the original's record.
            return _sharer(text, finalizer) == key and (finalizer, key) not in self._left_in_plan

        while listed := self._listed.get(finalizer):
            if (wire := await session.read(owners, listed[-1])) and shares(wire):
                return True
            listed.pop()
        listed = self._listed[finalizer] = []
        async for page in owners.pages(namespace, {}, whole=not profile.is_foreign):
            listed += map(key_of, filter(shares, page["items"]))
        if listed or not profile.is_foreign:
            return bool(listed)
        # A foreign owner that was replaced, or is gone, has its record in the Lease alone.
        leases = await session.discovery.find(LEASE)
        holders = await leases.items(state.services.namespace, holder_selector(profile), whole=False)
        texts = ((each["metadata"].get("annotations") or {}).get(HOLDER_RECORD) for each in holders)
        others = {_sharer(text, finalizer) for text in texts} - {None, str(state.primary.key)}
        return any((finalizer, each) not in self._left_in_plan for each in others)


def _sharer(text: str | None, finalizer: str) -> str | None:
    """The owner that a record names, if it counts on this finalizer."""
    copy = decode(text, "", _only_connections)
    return str(copy.owner) if finalizer in (copy.values.get(CONNECTIONS) or {}).values() else None


def _only_connections(_: object) -> list[Section[Mapping[str, str]]]:
    """Not a lambda: `decode` caches by its arguments, and a new one for each owner would empty that cache."""
    return [CONNECTIONS]
