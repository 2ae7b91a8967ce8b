"""The finalizers on a connection. The first owners each have their own, and all further ones share one.

A shared finalizer goes with the last owner whose record names it. Replicas may let go and join at the same moment, so
whoever lets go annotates the connection, then looks at the records, then removes it from that very version. Whoever
joins stores its record, then reads the connection, and takes the annotation off. So either the look shows the
newcomer, or the removal meets a conflict.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from weakref import WeakValueDictionary

from ctrlfwk._client.api import MERGE
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.primary.metadata_keys import CONNECTION
from ctrlfwk._engine.primary.tags import copied_finalizers, finalizer_suffix
from ctrlfwk._engine.record.places import Place
from ctrlfwk._engine.record.search import search
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.outside.sharers import Sharers
from ctrlfwk._model.identity import short_digest
from ctrlfwk._model.model import Json

# Each reconcile reads them all. But the last to leave a shared one lists all owners, which a few are not worth.
MOST_OWN = 32
_MOST_CONFLICTS = 10


class Locks:
    """One for the operator, so that its reconciles do not conflict with each other."""

    def __init__(self) -> None:
        self.by_place: WeakValueDictionary[Place, asyncio.Lock] = WeakValueDictionary()


class Hold:
    """One owner's, on one connection."""

    def __init__(self, state: ReconcileState, place: Place) -> None:
        self._state = state
        self._place = place
        ownership = state.primary.ownership
        self.own = self._name(ownership.value[:-25], ownership.value)

    def choose(self, recorded: str, present: Collection[str]) -> str:
        """An owner stays with the finalizer that it has recorded, since `present` may be from before it took that."""
        home = self._state.primary.key.namespace
        shared = self._shared(home if home == self._place.namespace or self._state.session.namespaces else "")
        if recorded in (self.own, shared) or recorded in present:
            return recorded
        has_room = sum(name.startswith(CONNECTION) for name in present) < MOST_OWN
        return self.own if has_room or self.own in present else shared

    async def take(self, name: str) -> bool:
        """False if it is too late for that."""

        async def change(endpoint: Endpoint, wire: Json) -> bool:
            metadata = wire["metadata"]
            if name not in finalizers_of(wire) and metadata.get("deletionTimestamp"):
                return False
            if name not in finalizers_of(wire) or name in (metadata.get("annotations") or ()):
                await self._patch(endpoint, wire, {name: True}, {name: None})
            return True

        return await self._edit(change)

    async def let_go(self) -> bool:
        """True if a finalizer has been removed."""
        state, home = self._state, self._state.primary.key.namespace

        async def change(endpoint: Endpoint, wire: Json) -> bool:
            present, sharers = finalizers_of(wire), state.services.shared(Sharers)
            spare = [self.own] if self.own in present else []
            for scope in {home, ""}:
                if (name := self._shared(scope)) in present and not await sharers.exist(state, name, scope):
                    wire = await self._patch(endpoint, wire, {}, {name: "letting go"})
                    spare += [] if await sharers.exist(state, name, scope) else [name]
            return bool(spare and await self._patch(endpoint, wire, dict.fromkeys(spare, False), dict.fromkeys(spare)))

        return await self._edit(change)

    async def free_copy(self) -> None:
        async def change(endpoint: Endpoint, wire: Json) -> bool:
            copied = dict.fromkeys(copied_finalizers(wire["metadata"]), False)
            return bool(copied and await self._patch(endpoint, wire, copied, {}))

        await self._edit(change)

    def _shared(self, namespace: str) -> str:
        """For the owners in one namespace, or with `""` in all."""
        gvk = self._state.profile.gvk
        return self._name("shared", f"{gvk.group}/{gvk.kind}/{namespace}/{self._place.gvk.kind}")

    def _name(self, label: str, holder: str) -> str:
        digest = short_digest(f"{self._state.primary.ownership.reconciler}/{holder}")[:12]
        return CONNECTION + f"{label}-{digest}".lstrip("-") + finalizer_suffix(self._place.key)

    async def _edit(self, change: Callable[[Endpoint, Json], Awaitable[bool]]) -> bool:
        """Store the record, and only then read the connection from the server. False if it is gone."""
        await self._state.door.open()
        conflicts = 0
        async with self._state.services.shared(Locks).by_place.setdefault(self._place, asyncio.Lock()):
            while found := await search(self._state.session, self._place, {}):
                try:
                    return await change(*found[0])
                except ApiError as error:
                    if error.code not in (404, 409) or (conflicts := conflicts + 1) > _MOST_CONFLICTS:
                        raise
        return False

    async def _patch(self, endpoint: Endpoint, wire: Json, finalizers: dict[str, bool], annotations: Json) -> Json:
        session, wanted = self._state.session, dict.fromkeys(finalizers_of(wire), True) | finalizers
        if session.dry_run:
            return wire
        metadata = {
            "finalizers": [name for name in wanted if wanted[name]],
            "annotations": annotations,
            "resourceVersion": wire["metadata"]["resourceVersion"],
        }
        params = {"fieldManager": "ctrlfwk"}
        return await session.patch(endpoint, self._place.key, {"metadata": metadata}, MERGE, params, wakes="none")


def finalizers_of(wire: Json | None) -> list[str]:
    return (wire["metadata"].get("finalizers") or []) if wire else []
