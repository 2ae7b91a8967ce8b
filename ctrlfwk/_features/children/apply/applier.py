"""Brings one child to what its mutator wants, with no write if it is there already."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

from cachetools import LRUCache

from ctrlfwk._client.api import APPLY, MERGE
from ctrlfwk._client.errors import ApiError, conflicts_only_with
from ctrlfwk._engine.outcome.blocker import Blocker, Severity, not_ready, shorten
from ctrlfwk._engine.primary.metadata_keys import DEPENDS_ON, DIGEST
from ctrlfwk._engine.primary.ownership import field_manager, last_written
from ctrlfwk._engine.primary.tags import fields_manager
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.children.apply import drift, field_managers
from ctrlfwk._features.children.apply.collisions import find_collisions
from ctrlfwk._features.children.apply.field_applier import apply_fields, has_applied, owned_fields
from ctrlfwk._features.children.apply.owed import write_child
from ctrlfwk._features.children.apply.replicas import hand_over_replicas, with_kept_replicas
from ctrlfwk._features.children.apply.write_loops import ChildId, Write, WriteLoops
from ctrlfwk._features.children.child import Child, edges_of, empty_body, encode_edges, looks
from ctrlfwk._features.children.removal import holds_of
from ctrlfwk._model.patches import field_set
from ctrlfwk._model.patches.merge import difference
from ctrlfwk._model.wire import Json, canonical, entries_of

_SCHEMA_LAG_SECONDS = 10


class Applier:
    def __init__(self) -> None:
        self._settled: LRUCache[str, str] = LRUCache(4096)
        """The versions of objects that look drifted even right after an apply, as when a webhook rewrites them."""
        self._settled_fields: LRUCache[tuple[str, str], int] = LRUCache(4096)
        """By UID and manager: applies that change nothing though they look new, as when `0.5` is stored as `500m`."""
        self._loops = WriteLoops(lambda: asyncio.get_running_loop().time())
        self.schemas_lag_until = float("-inf")
        """After a CRD is applied, the server checks its objects against the old schema for a moment more."""

    async def create(self, child: Child, state: ReconcileState) -> Blocker | None:
        """Raises a 409 if the object exists after all. It makes none while the child rests from a write loop."""
        body = with_kept_replicas(state, child, body_of(child, None, state))
        if not (write := self._admit(child, body, state)):
            child.action = "waiting"
            return not_ready(child.warning)
        send = partial(state.session.create, child.endpoint, child.key, body, state.primary.ownership.manager)
        await hand_over_replicas(state, child, await self._write(child, write, send, "Created", state))
        return None

    async def update(self, child: Child, live: Json, state: ReconcileState, *, adopting: bool, is_fresh: bool) -> None:
        """Raises a 409, or a 422 about the UID, if the object is no longer the one that was seen."""
        if adopting:  # If the owner is being deleted, the garbage collector would take the adopted object along.
            await state.primary.confirm(afresh=True)
        if child.resource._create_only:
            is_marked = last_written(live, state.primary.ownership.manager)
            await _update_metadata(child, live if is_marked else await _mark(child, live, state), state)
            return
        body = body_of(child, live, state)
        metadata, manager = live["metadata"], state.primary.ownership.manager
        is_settled = self._settled.get(metadata["uid"]) == metadata["resourceVersion"]
        is_applied = drift.is_same_intent(body, live) and (is_settled or drift.is_intact(body, live, manager))
        if is_applied and not field_managers.has_former(live, state.profile.former_field_managers, manager):
            self._loops.note_no_write(_identity(child, state))
        elif write := self._admit(child, body, state):
            # With a UID, an apply never creates. With a version, it keeps off an object that was adopted or orphaned
            # since we read it. A child of ours that was just read gets none, or a busy one would starve, unless
            # the mutator has looked at it.
            guard = {"uid": metadata["uid"]}
            if adopting or not is_fresh or looks(child.resource._mutator):
                guard["resourceVersion"] = metadata["resourceVersion"]
            send = partial(_force, child, live, {**body, "metadata": body["metadata"] | guard}, state)
            after = await self._write(child, write, send, "Adopted" if adopting else "Updated", state)
            if not drift.has_changed(live, after):
                self._settled[metadata["uid"]] = after["metadata"]["resourceVersion"]

    async def update_fields(self, child: Child, live: Json, state: ReconcileState) -> Blocker | None:
        body, manager, uid = child.wanted(live), state.primary.ownership.fields_manager, live["metadata"]["uid"]
        if has_applied(body, live, manager) or self._settled_fields.get((uid, manager)) == _digest(body, live, manager):
            self._loops.note_no_write(_identity(child, state))
        elif write := self._admit(child, body, state):
            send = partial(_send_fields, child, live, body, state)
            try:
                after = await self._write(child, write, send, "Updated fields of", state)
            except ApiError as error:
                if not (conflicts := [each for each in error._causes if each.get("reason") == "FieldManagerConflict"]):
                    raise
                child.action = "failed"
                fields = ", ".join(f"{cause['field'].lstrip('.')} ({cause['message']})" for cause in conflicts)
                cure = "Have the other manager give that up, or take it over with with_adopt"
                message = shorten(state.session.redactor.clean(f"{child}: {fields}"))
                return Blocker(Severity.FAILURE, "FieldConflict", f"{message}. {cure}")
            if not has_applied(body, after, manager):
                self._settled_fields[uid, manager] = _digest(body, after, manager)
        return None

    def _admit(self, child: Child, body: Json, state: ReconcileState) -> Write | None:
        """The write, unless the child must rest from a write loop."""
        versions = (wire["metadata"].get("resourceVersion") for each in state.dependencies for wire in each.found)
        inputs = state.primary.hash_of_edits(), hash(tuple(versions))
        intent = hash(canonical(body))
        write = Write(_identity(child, state), intent, inputs, child.live, wakes_us=child.resource._fields_only)
        cause, rest = self._loops.judge(write)
        if cause:
            child.warning = shorten(f"{child} is in a write loop, and backs off: {state.session.redactor.clean(cause)}")
        if rest:
            state.ctx.requeue_after(rest)
            state.ctx.event("WriteLoop", child.warning, warning=True)
            return None
        return write

    async def _write(
        self, child: Child, write: Write, send: Callable[[], Awaitable[Json]], verb: str, state: ReconcileState
    ) -> Json:
        after = await write_child(state, child, send)
        if write.live is None or drift.has_changed(write.live, after):
            self._loops.note_write(write, after)
            child.action = "update" if write.live else "create"
            state.session.log_change(verb, child.endpoint.gvk, child.key)
            if child.endpoint.gvk.kind == "CustomResourceDefinition":
                self.schemas_lag_until = time.monotonic() + _SCHEMA_LAG_SECONDS
        return after


async def withdraw(child: Child, live: Json, state: ReconcileState, reconciler: str) -> None:
    """Remove the fields that an earlier reconciler of the owner had applied, and that we do not want."""
    nothing, params = empty_body(live, "uid"), {"fieldManager": field_manager(reconciler)}
    send = partial(state.session.patch, child.endpoint, child.key, nothing, APPLY, params)
    child.live = await state.door.write(send, confirm=False)


async def _mark(child: Child, live: Json, state: ReconcileState) -> Json:
    """A create-only child that we did not make is pruned only once we are among its managers."""
    ownership, body = state.primary.ownership, empty_body(live, "namespace", "uid", "resourceVersion")
    ownership.mark(body["metadata"], child.deletion_policy)
    after = await write_child(state, child, partial(state.session.apply, child.endpoint, live, body, ownership.manager))
    child.action = "update"
    state.session.log_change("Adopted", child.endpoint.gvk, child.key)
    return after


async def _update_metadata(child: Child, live: Json, state: ReconcileState) -> None:
    """A create-only child is never applied again, but it can be adopted, become retained, or get other edges."""
    ownership, metadata = state.primary.ownership, live["metadata"]
    old: Json = {"labels": metadata.get("labels") or {}, "ownerReferences": metadata.get("ownerReferences") or []}
    others = [other for other in old["ownerReferences"] if other["uid"] != ownership.uid]
    new: Json = {"namespace": child.key.namespace, "labels": old["labels"], "ownerReferences": others}
    ownership.mark(new, child.deletion_policy)
    del new["namespace"]
    if not ownership.is_from_earlier_owner(metadata):
        new.pop("annotations", None)
    if {ref["uid"] for ref in new["ownerReferences"]} == {ref["uid"] for ref in old["ownerReferences"]}:
        new["ownerReferences"] = old["ownerReferences"]
    if child.order.edges != edges_of(live):
        new.setdefault("annotations", {})[DEPENDS_ON] = encode_edges(child.order.edges)
    if changes := difference(old, new):
        patch = {"metadata": changes | {"resourceVersion": metadata["resourceVersion"]}}
        params = {"fieldManager": ownership.manager}
        await write_child(state, child, partial(state.session.patch, child.endpoint, child.key, patch, MERGE, params))
        child.action = "update"


def body_of(child: Child, live: Json | None, state: ReconcileState) -> Json:
    child.body = body = child.wanted(live)
    state.primary.ownership.mark(body["metadata"], child.deletion_policy)
    if child.order.edges:
        body["metadata"].setdefault("annotations", {})[DEPENDS_ON] = encode_edges(child.order.edges)
    drift.stamp(body)
    # After the stamp, so that the end of a hold is no new intent. An apply that left one out would remove it.
    if holds := holds_of(live) if live else [child.hold] * bool(child.hold):
        body["metadata"]["finalizers"] = [*body["metadata"].get("finalizers", ()), *holds]
    return body


async def _force(child: Child, live: Json, body: Json, state: ReconcileState) -> Json:
    """Apply. What a former manager wrote becomes ours first, and so does whatever makes the body invalid."""
    session, ownership, version = state.session, state.primary.ownership, body["apiVersion"]
    entries = field_managers.after_restore(live, ownership)
    entries = field_managers.taking_over(entries, state.profile.former_field_managers, ownership.manager, version)

    async def apply(entries: list[Json]) -> Json:
        # With its digest gone, the child is applied again after a crash between the two writes.
        first = {"managedFields": entries, "annotations": {DIGEST: None}}
        is_changed = entries != entries_of(live)
        return await session.apply(child.endpoint, live, body, ownership.manager, first=first if is_changed else None)

    try:
        return await apply(entries)
    except ApiError as error:
        collisions = await find_collisions(error, child, entries, state)
    # If the first try changed managedFields, this one conflicts, and the child is read again.
    after = await apply(field_managers.taking(entries, collisions, ownership.manager, version))
    fields = ", ".join(map(field_set.describe, collisions))
    state.ctx.event("FieldRemoved", f"{child}: removed {fields}, which the server refuses beside what is declared")
    return after


async def _send_fields(child: Child, live: Json, body: Json, state: ReconcileState) -> Json:
    if looks(child.resource._mutator):  # What it has made of the live object must not be written over a newer one.
        body = {**body, "metadata": body["metadata"] | {"resourceVersion": live["metadata"]["resourceVersion"]}}
    send = partial(apply_fields, child.endpoint, live, body, state.primary.ownership.fields_manager, state.session)
    try:
        return await send(force=child.resource._adopt)
    except ApiError as error:
        former = state.profile.former_name
        if not (former and conflicts_only_with(error, [fields_manager(former, state.primary.key)])):
            raise
    return await send(force=True)


def _identity(child: Child, state: ReconcileState) -> ChildId:
    ownership = state.primary.ownership
    manager = ownership.fields_manager if child.resource._fields_only else ownership.manager
    return manager, ownership.uid, child.endpoint.gvk, child.key


def _digest(body: Json, live: Json, manager: str) -> int:
    """Whoever changes a field's value takes it from its manager, so the same fields mean the same values."""
    return hash(canonical([body, owned_fields(live, manager)]))
