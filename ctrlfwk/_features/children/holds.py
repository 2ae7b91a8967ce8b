"""Finalizers of ours on a child. One keeps it from going until something that it is owed has been done."""

from collections.abc import Sequence
from functools import partial

from ctrlfwk._client.api import MERGE
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.primary.metadata_keys import HELD
from ctrlfwk._engine.record.places import Place
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.children.finder import expect_child
from ctrlfwk._model.model import Json
from ctrlfwk._model.patches.merge import merged
from ctrlfwk._runtime.cache.store import key_of
from ctrlfwk._runtime.session import Session

_MOST_CONFLICTS = 5


def holds_of(wire: Json) -> list[str]:
    return [name for name in wire["metadata"].get("finalizers") or () if name.startswith(HELD)]


async def set_holds(state: ReconcileState, endpoint: Endpoint, wire: Json, holds: Sequence[str]) -> Json | None:
    """Gives the child as it then is, unless it is gone."""
    if holds and not state.profile.is_foreign:  # The owner must stay to end them. A foreign one's going is noticed.
        expect_child(state, Place(endpoint.gvk, key_of(wire).namespace), True)
    if state.session.dry_run or holds_of(wire) == list(holds):
        return wire
    return await state.door.write(partial(patch_holds, state.session, endpoint, wire, holds))


async def patch_holds(session: Session, endpoint: Endpoint, wire: Json, holds: Sequence[str]) -> Json | None:
    key, uid, conflicts = key_of(wire), wire["metadata"]["uid"], 0
    while True:
        others = [name for name in wire["metadata"].get("finalizers") or () if not name.startswith(HELD)]
        patch = {"metadata": {"finalizers": [*others, *holds], "resourceVersion": wire["metadata"]["resourceVersion"]}}
        try:
            reply = await session.patch(endpoint, key, patch, MERGE, {"fieldManager": "ctrlfwk"})
            # The write that ends a deletion is answered with the object as it was before.
            return if_lingering(merged(reply, {"metadata": {"finalizers": [*others, *holds]}}))
        except ApiError as error:
            if error.code not in (404, 409) or (conflicts := conflicts + 1) > _MOST_CONFLICTS:
                raise
        if not (wire := await session.read(endpoint, key) or {}) or wire["metadata"]["uid"] != uid:
            return None


def if_lingering(wire: Json | None) -> Json | None:
    """`None` for a reply that shows the object as it went."""
    metadata = wire["metadata"] if wire else {}
    return None if metadata.get("deletionGracePeriodSeconds") == 0 and not metadata.get("finalizers") else wire
