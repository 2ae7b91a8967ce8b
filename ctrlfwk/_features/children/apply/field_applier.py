"""Owns some fields of an object that is someone else's, and gives them up again. It never creates or deletes one."""

from functools import partial

from ctrlfwk._client.api import APPLY
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.primary.shared_metadata import patch_metadata
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._model.patches import field_set
from ctrlfwk._model.wire import Json, entries_of, key_of
from ctrlfwk._runtime.session import Session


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
        after = await apply_fields(endpoint, live, nothing, manager, session, force=False)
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


def has_applied(body: Json, live: Json, manager: str) -> bool:
    """Someone else's object gets no digest annotation, so only managedFields can tell that an apply is a no-op."""
    wanted = {name: part for name, part in body.items() if name not in ("apiVersion", "kind", "metadata")}
    if metadata := {name: part for name, part in body["metadata"].items() if name not in ("name", "namespace")}:
        wanted["metadata"] = metadata
    owned = owned_fields(live, manager)
    return field_set.describes(owned, wanted, live) if owned else not wanted


async def apply_fields(endpoint: Endpoint, live: Json, body: Json, manager: str, session: Session, force: bool) -> Json:
    # With a UID, an apply never creates. With no version, which a busy object would outrun, its reply may show
    # someone else's change, and that must wake us too.
    guarded = {**body, "metadata": body["metadata"] | {"uid": live["metadata"]["uid"]}}
    params = {"fieldManager": manager} | ({"force": "true"} if force else {})
    return await session.patch(endpoint, key_of(live), guarded, APPLY, params, wakes="all")
