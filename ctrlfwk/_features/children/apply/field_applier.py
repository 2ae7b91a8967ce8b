"""Owns some fields of an object that is someone else's, and gives them up again. It never creates or deletes one."""

from functools import partial

import orjson
from cachetools import LRUCache

from ctrlfwk._client.api import APPLY
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError, conflicts_only_with
from ctrlfwk._engine.outcome.blocker import Blocker, Severity, shorten
from ctrlfwk._engine.primary.shared_metadata import patch_metadata
from ctrlfwk._engine.primary.tags import fields_manager
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.children.apply.drift import has_changed
from ctrlfwk._features.children.apply.owed import owing
from ctrlfwk._features.children.child import Child
from ctrlfwk._features.children.live_argument import looks
from ctrlfwk._model.patches import field_set
from ctrlfwk._model.wire import Json, entries_of, key_of
from ctrlfwk._runtime.session import Session


class FieldApplier:
    def __init__(self) -> None:
        self._settled: LRUCache[tuple[str, str], int] = LRUCache(4096)
        """By UID and manager: applies that change nothing though they look new, as when `0.5` is stored as `500m`."""

    def is_due(self, live: Json, body: Json, state: ReconcileState) -> bool:
        manager, uid = state.primary.ownership.fields_manager, live["metadata"]["uid"]
        if _is_applied(body, live, manager):
            return False
        return self._settled.get((uid, manager)) != _digest(body, live, manager)

    async def apply(self, child: Child, live: Json, body: Json, state: ReconcileState) -> Blocker | None:
        manager, uid = state.primary.ownership.fields_manager, live["metadata"]["uid"]
        # What a mutator has made of the live object must not be written over a newer one.
        version = {"resourceVersion": live["metadata"]["resourceVersion"]} if looks(child.resource._mutator) else {}
        guarded = {**body, "metadata": body["metadata"] | version}
        send = partial(_apply, child.endpoint, live, guarded, manager, state.session, force=child.resource._adopt)
        former = state.profile.former_name and fields_manager(state.profile.former_name, state.primary.key)
        try:
            with owing(state, child, "update"):
                try:
                    child.live = await state.door.write(send, confirm=False)
                except ApiError as error:
                    if not (former and conflicts_only_with(error, [former])):
                        raise
                    child.live = await state.door.write(partial(send, force=True), confirm=False)
        except ApiError as error:
            if conflicts := [cause for cause in error._causes if cause.get("reason") == "FieldManagerConflict"]:
                child.action = "failed"
                fields = ", ".join(f"{cause['field'].lstrip('.')} ({cause['message']})" for cause in conflicts)
                cure = "Have the other manager give that up, or take it over with with_adopt"
                message = shorten(state.session.redactor.clean(f"{child}: {fields}"))
                return Blocker(Severity.FAILURE, "FieldConflict", f"{message}. {cure}")
            raise
        if has_changed(live, child.live):
            child.action = "update"
            state.session.log_change("Updated fields of", child.endpoint.gvk, child.key)
        if not _is_applied(body, child.live, manager):
            self._settled[uid, manager] = _digest(body, child.live, manager)
        return None


async def give_up_fields(endpoint: Endpoint, live: Json, state: ReconcileState) -> Json | None:
    """Gives the object as it then is, if the owner had any fields in it."""
    manager = state.primary.ownership.fields_manager
    if owned_fields(live, manager) is None:
        return None
    return await state.door.write(partial(remove_manager, endpoint, live, manager, state.session))


async def remove_manager(endpoint: Endpoint, live: Json, manager: str, session: Session) -> Json | None:
    """The server removes each of the manager's fields that no other manager has. Gives `None` if the object is gone."""
    key = key_of(live)
    nothing = {"apiVersion": endpoint.gvk.api_version, "kind": endpoint.gvk.kind, "metadata": {"name": key.name}}
    try:
        after = await _apply(endpoint, live, nothing, manager, session, force=False)
    except ApiError as error:
        fresh = await session.read(endpoint, key)
        if fresh is None or fresh["metadata"]["uid"] != live["metadata"]["uid"]:
            return None
        if not error._is_invalid:
            raise
        # The object cannot do without one of the fields, such as an adopted image. So they stay, with no manager.
        kept = [entry for entry in entries_of(fresh) if entry.get("manager") != manager]
        # The server ignores an empty list here, and takes one empty entry to mean none.
        after = await patch_metadata(session, endpoint, fresh, {"managedFields": kept or [{}]})
    session.log_change("Gave up its fields in", endpoint.gvk, key)
    return after


def owned_fields(live: Json, manager: str) -> Json | None:
    """What the manager has applied, or `None`."""
    entries = (each for each in entries_of(live) if field_set.is_applied_by(each, manager))
    return next((entry.get("fieldsV1") or {} for entry in entries), None)


def _is_applied(body: Json, live: Json, manager: str) -> bool:
    """Someone else's object gets no digest annotation, so only managedFields can tell that an apply is a no-op."""
    wanted = {name: part for name, part in body.items() if name not in ("apiVersion", "kind", "metadata")}
    if metadata := {name: part for name, part in body["metadata"].items() if name not in ("name", "namespace")}:
        wanted["metadata"] = metadata
    owned = owned_fields(live, manager)
    return field_set.describes(owned, wanted, live) if owned else not wanted


async def _apply(endpoint: Endpoint, live: Json, body: Json, manager: str, session: Session, *, force: bool) -> Json:
    # With a UID, an apply never creates. With no version, which a busy object would outrun, its reply may show
    # someone else's change, and that must wake us too.
    guarded = {**body, "metadata": body["metadata"] | {"uid": live["metadata"]["uid"]}}
    params = {"fieldManager": manager} | ({"force": "true"} if force else {})
    return await session.patch(endpoint, key_of(live), guarded, APPLY, params, wakes="all")


def _digest(body: Json, live: Json, manager: str) -> int:
    """Whoever changes a field's value takes it from its manager, so the same fields mean the same values."""
    return hash(orjson.dumps([body, owned_fields(live, manager)], option=orjson.OPT_SORT_KEYS))
