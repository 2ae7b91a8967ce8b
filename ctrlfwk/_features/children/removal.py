"""Deletes a child that has been found to be ours.

A hold is a finalizer of ours on a child. It keeps the child from going until something that it is owed has been done.
"""

from collections.abc import Sequence
from functools import partial

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.context.client import load
from ctrlfwk._engine.feature import Removal
from ctrlfwk._engine.outcome.blocker import Blocker, Severity
from ctrlfwk._engine.outcome.results import UNORDERED, Action, ResourceResult, StepResult, edge_to
from ctrlfwk._engine.primary.metadata_keys import HELD
from ctrlfwk._engine.primary.shared_metadata import patch_metadata, until_stored
from ctrlfwk._engine.record.places import Place
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.children.child import ChildDeclaration, edges_of
from ctrlfwk._features.children.finder import expect_child
from ctrlfwk._model.patches.merge import merged
from ctrlfwk._model.wire import Json, finalizers_of, key_of
from ctrlfwk._runtime.session import Session

AFTER_DELETE = HELD + "after-delete"
# The kinds of children that are still going may be watched no more, so they are polled.
_POLL_SECONDS = 2.0
_WORKLOAD_GROUPS = ("apps", "batch")


def holds_of(wire: Json) -> list[str]:
    return [name for name in finalizers_of(wire) if name.startswith(HELD)]


async def set_holds(state: ReconcileState, endpoint: Endpoint, wire: Json, holds: Sequence[str]) -> Json | None:
    """Gives the child as it then is, unless it is gone."""
    if holds and not state.profile.is_foreign:  # The owner must stay to end them. A foreign one's going is noticed.
        expect_child(state, Place(endpoint.gvk, key_of(wire).namespace), True)
    if state.session.dry_run or holds_of(wire) == list(holds):
        return wire
    return await state.door.write(partial(patch_holds, state.session, endpoint, wire, holds))


async def patch_holds(session: Session, endpoint: Endpoint, wire: Json, holds: Sequence[str]) -> Json | None:
    async def edit(live: Json) -> Json | None:
        if live["metadata"]["uid"] != wire["metadata"]["uid"]:
            return None
        changes = {"finalizers": [*(name for name in finalizers_of(live) if not name.startswith(HELD)), *holds]}
        # The write that ends a deletion is answered with the object as it was before.
        return if_lingering(merged(await patch_metadata(session, endpoint, live, changes), {"metadata": changes}))

    return await until_stored(session, endpoint, wire, edit)


def if_lingering(wire: Json | None) -> Json | None:
    """`None` for a reply that shows the object as it went."""
    metadata = wire["metadata"] if wire else {}
    return None if metadata.get("deletionGracePeriodSeconds") == 0 and not metadata.get("finalizers") else wire


def removal_of(
    state: ReconcileState, endpoint: Endpoint, wire: Json, action: Action, turn: ResourceResult | None = None
) -> Removal:
    """`turn` is that of its resource, if it is still declared."""
    gvk, key, is_final = endpoint.gvk, key_of(wire), state.primary.is_deleted
    resource = turn.resource if turn and isinstance(turn.resource, ChildDeclaration) else None
    latest: Json | None = wire

    async def run(result: StepResult, is_awaited: bool) -> Blocker | None:
        nonlocal latest
        if latest and not latest["metadata"].get("deletionTimestamp"):
            if turn and not is_final:
                turn.action = action
            else:
                result.resources.append(ResourceResult(gvk, key, action, wire))
        # A workload is gone, for what it depends on, only once its pods are.
        policy = "Foreground" if is_awaited and gvk.group in _WORKLOAD_GROUPS else "Background"
        latest = latest and await delete(state, endpoint, latest, policy, resource)
        if latest and (is_final or is_awaited):
            message = f"Waiting for {gvk.kind} {key}: it is being deleted"
            return Blocker(Severity.WAIT, "CleanupPending" if is_final else "ResourceNotReady", message, _POLL_SECONDS)
        return None

    subject = f"{'pruning' if action == 'prune' else 'deleting'} {gvk.kind}"
    edges = edges_of(wire) | (turn.order if turn else UNORDERED).in_full().edges
    return Removal(subject, run, edge_to(gvk, key), edges, rbac=(gvk.kind, "owns"))


async def delete(
    state: ReconcileState, endpoint: Endpoint, wire: Json, propagation: str, resource: ChildDeclaration | None
) -> Json | None:
    """Gives it back while it is not yet gone."""
    live: Json | None = wire
    if resource and resource._after_delete and not wire["metadata"].get("deletionTimestamp"):
        live = await set_holds(state, endpoint, wire, [AFTER_DELETE])
    if live and not live["metadata"].get("deletionTimestamp"):
        live = await state.door.write(partial(_send, state.session, endpoint, live, propagation))
    return live and await end_holds(state, endpoint, live, resource)


async def end_holds(
    state: ReconcileState, endpoint: Endpoint, live: Json, resource: ChildDeclaration | None
) -> Json | None:
    """Let a child go. With no `resource`, it has no hook any more."""
    if AFTER_DELETE in holds_of(live) and live["metadata"].get("deletionTimestamp") and resource:
        effect = f"the after_delete hook of {endpoint.gvk.kind}"
        try:
            await state.call_hook(resource._after_delete, load(resource._model, live), effect=effect)
        except BaseException:
            if state.is_abandoned:
                await set_holds(state, endpoint, live, ())
            raise
    return await set_holds(state, endpoint, live, ())


async def _send(session: Session, endpoint: Endpoint, wire: Json, propagation: str) -> Json | None:
    metadata, key = wire["metadata"], key_of(wire)
    # The UID keeps a stale cache from deleting a newer object of this name, and the version from deleting one that
    # has stopped being ours. A Job's pods would be orphaned by default.
    preconditions = {"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]}
    options = {"preconditions": preconditions, "propagationPolicy": propagation}
    try:
        return if_lingering(await session.delete_child(endpoint, key, options))
    except ApiError as error:
        if error.code not in (404, 409):
            raise
        fresh = await session.read(endpoint, key) if error.code == 409 else None
        if fresh is None or fresh["metadata"]["uid"] != metadata["uid"]:
            return None
        if fresh["metadata"].get("deletionTimestamp"):
            return fresh
        if any(fresh["metadata"].get(part) != metadata.get(part) for part in ("labels", "ownerReferences")):
            raise
    # The conflict came from the child's status or spec, which a busy object changes all the time.
    del preconditions["resourceVersion"]
    return if_lingering(await session.delete_child(endpoint, key, options))
