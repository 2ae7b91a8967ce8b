"""Brings one child to what its mutator wants, with no write if it is there already."""

import asyncio
from functools import partial

import orjson
from cachetools import LRUCache

from ctrlfwk._client.api import APPLY, MERGE
from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.outcome.blocker import Blocker, shorten
from ctrlfwk._engine.outcome.results import Action
from ctrlfwk._engine.primary.metadata_keys import DEPENDS_ON, DIGEST
from ctrlfwk._engine.primary.ownership import field_manager, last_written
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.children.apply import drift, field_managers
from ctrlfwk._features.children.apply.collisions import find_collisions
from ctrlfwk._features.children.apply.field_applier import FieldApplier
from ctrlfwk._features.children.apply.owed import owing
from ctrlfwk._features.children.apply.replicas import with_kept_replicas
from ctrlfwk._features.children.apply.write_loops import ChildId, Inputs, Write, WriteLoops
from ctrlfwk._features.children.child import Child, edges_of, encode_edges
from ctrlfwk._features.children.live_argument import looks
from ctrlfwk._features.children.removal import holds_of
from ctrlfwk._model.patches import field_set
from ctrlfwk._model.patches.merge import difference
from ctrlfwk._model.wire import Json, entries_of

# After a CRD is applied, the server checks its instances against the old schema for a moment more.
_SCHEMA_LAG_SECONDS = 10


class Applier:
    def __init__(self) -> None:
        self._settled: LRUCache[str, str] = LRUCache(4096)
        """The versions of objects that look drifted even right after an apply, as when a webhook rewrites them."""
        self._schema_changed_at = float("-inf")
        self._fields = FieldApplier()
        self._loops = WriteLoops()

    @property
    def schemas_may_lag(self) -> bool:
        return asyncio.get_running_loop().time() - self._schema_changed_at < _SCHEMA_LAG_SECONDS

    async def create(self, child: Child, state: ReconcileState) -> None:
        """Raises a 409 if the object exists after all. It makes none while the child rests from a write loop."""
        body = with_kept_replicas(state, child, body_of(child, None, state))
        if write := self._admit(child, body, None, state):
            send = partial(state.session.create, child.endpoint, child.key, body, state.primary.ownership.manager)
            with owing(state, child, "create"):
                child.live = await state.door.write(send)
            self._loops.note_write(write, child.live)
            self._note_change(child, "create", "Created", state)

    async def update(self, child: Child, live: Json, state: ReconcileState, *, adopting: bool, is_fresh: bool) -> None:
        """Raises a 409, or a 422 about the UID, if the object is no longer the one that was seen."""
        if adopting:  # If the owner is being deleted, the garbage collector would take the adopted object along.
            await state.primary.confirm(afresh=True)
        if child.resource._create_only:
            is_marked = last_written(live, state.primary.ownership.manager)
            await self._update_metadata(child, live if is_marked else await self._mark(child, live, state), state)
            return
        body = body_of(child, live, state)
        metadata, manager = live["metadata"], state.primary.ownership.manager
        is_settled = self._settled.get(metadata["uid"]) == metadata["resourceVersion"]
        is_applied = drift.is_same_intent(body, live) and (is_settled or drift.is_intact(body, live, manager))
        if is_applied and not field_managers.has_former(live, state.profile.former_field_managers, manager):
            self._loops.note_no_write(_identity(child, state))
        elif write := self._admit(child, body, live, state):
            # With a UID, an apply never creates. With a version, it keeps off an object that was adopted or orphaned
            # since we read it. A child of ours that was just read gets none, or a busy one would starve, unless
            # the mutator has looked at it.
            guard = {"uid": metadata["uid"]}
            if adopting or not is_fresh or looks(child.resource._mutator):
                guard["resourceVersion"] = metadata["resourceVersion"]
            send = partial(_force, child, live, {**body, "metadata": body["metadata"] | guard}, state)
            with owing(state, child, "update"):
                child.live = after = await state.door.write(send, confirm=False)
            if drift.has_changed(live, after):
                self._loops.note_write(write, after)
                self._note_change(child, "update", "Adopted" if adopting else "Updated", state)
            else:
                self._settled[metadata["uid"]] = after["metadata"]["resourceVersion"]

    async def update_fields(self, child: Child, live: Json, state: ReconcileState) -> Blocker | None:
        body = child.wanted(live)
        if not self._fields.is_due(live, body, state):
            self._loops.note_no_write(_identity(child, state))
        elif write := self._admit(child, body, live, state):
            blocker = await self._fields.apply(child, live, body, state)
            if child.live and child.action == "update":
                self._loops.note_write(write, child.live)
            return blocker
        return None

    async def withdraw(self, child: Child, live: Json, state: ReconcileState, reconciler: str) -> None:
        """Remove the fields that an earlier reconciler of the owner had applied, and that we do not want."""
        identity = {name: live["metadata"][name] for name in ("name", "uid")}
        nothing = {"apiVersion": live["apiVersion"], "kind": live["kind"], "metadata": identity}
        await _patch(child, nothing, APPLY, {"fieldManager": field_manager(reconciler)}, state)

    def _admit(self, child: Child, body: Json, live: Json | None, state: ReconcileState) -> Write | None:
        """The write, unless the child must rest from a write loop."""
        intent, now = hash(orjson.dumps(body, option=orjson.OPT_SORT_KEYS)), asyncio.get_running_loop().time()
        identity, owner = _identity(child, state), state.primary.ownership.uid
        write = Write(identity, owner, intent, _inputs(state), live, now, wakes_us=child.resource._fields_only)
        cause, rest = self._loops.judge(write)
        if cause:
            child.warning = shorten(f"{child} is in a write loop, and backs off: {state.session.redactor.clean(cause)}")
        if rest:
            state.ctx.requeue_after(rest)
            state.ctx.event("WriteLoop", child.warning, warning=True)
            return None
        return write

    def _note_change(self, child: Child, action: Action, verb: str, state: ReconcileState) -> None:
        child.action = action
        state.session.log_change(verb, child.endpoint.gvk, child.key)
        if child.endpoint.gvk.kind == "CustomResourceDefinition":
            self._schema_changed_at = asyncio.get_running_loop().time()

    async def _mark(self, child: Child, live: Json, state: ReconcileState) -> Json:
        """A create-only child that we did not make is pruned only once we are among its managers."""
        ownership, identity = state.primary.ownership, ("name", "namespace", "uid", "resourceVersion")
        marks = {name: value for name, value in live["metadata"].items() if name in identity}
        ownership.mark(marks, child.deletion_policy)
        body = {"apiVersion": live["apiVersion"], "kind": live["kind"], "metadata": marks}
        send = partial(state.session.apply, child.endpoint, live, body, ownership.manager)
        with owing(state, child, "update"):
            child.live = after = await state.door.write(send, confirm=False)
        self._note_change(child, "update", "Adopted", state)
        return after

    async def _update_metadata(self, child: Child, live: Json, state: ReconcileState) -> None:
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
            with owing(state, child, "update"):
                await _patch(child, patch, MERGE, {"fieldManager": ownership.manager}, state)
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
        try_patch = partial(session.try_patch, child.endpoint, child.key, ownership.manager)
        collisions = await find_collisions(error, live, child.body or body, entries, ownership.manager, try_patch)
    # If the first try changed managedFields, this one conflicts, and the child is read again.
    after = await apply(field_managers.taking(entries, collisions, ownership.manager, version))
    fields = ", ".join(map(field_set.describe, collisions))
    state.ctx.event("FieldRemoved", f"{child}: removed {fields}, which the server refuses beside what is declared")
    return after


def _identity(child: Child, state: ReconcileState) -> ChildId:
    ownership = state.primary.ownership
    return ownership.fields_manager if child.resource._fields_only else ownership.manager, child.endpoint.gvk, child.key


async def _patch(child: Child, body: Json, content_type: str, params: dict[str, str], state: ReconcileState) -> None:
    send = partial(state.session.patch, child.endpoint, child.key, body, content_type, params)
    child.live = await state.door.write(send, confirm=False)


def _inputs(state: ReconcileState) -> Inputs:
    versions = (wire["metadata"].get("resourceVersion") for each in state.dependencies for wire in each.found)
    return Inputs(state.primary.hash_of_edits(), hash(tuple(versions)))
