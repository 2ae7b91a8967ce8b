"""Finds children by their label, and deletes those that nothing declares."""

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError, UnknownKind
from ctrlfwk._model.errors import TerminalError
from ctrlfwk._model.model import Json
from ctrlfwk._reconcile.blocker import Blocker
from ctrlfwk._reconcile.inventory import ChildScope
from ctrlfwk._reconcile.resources.removal import remove
from ctrlfwk._reconcile.state import ReconcileState
from ctrlfwk._runtime.store import key_of


async def prune(run: ReconcileState) -> list[Blocker]:
    """After a full pass: delete what it did not declare, and strike from the inventory the places left empty."""
    record, troubles = run.owner.inventory, []
    for place in sorted(record.children):
        try:
            await _prune(run, place)
        except ApiError as error:
            troubles.append(run.explain(error, place.gvk.kind, "owns").about(f"pruning {place.gvk.kind}"))
        else:
            if place in run.places:
                record.children[place] = run.places[place]
            else:
                del record.children[place]
    record.has_finalize_hooks = run.has_finalize_hooks
    return troubles


async def _prune(run: ReconcileState, place: ChildScope) -> None:
    ownership, gvk = run.owner.ownership, place.gvk
    keys = (
        run.tracker.tagged(gvk, place.namespace, f"{ownership.label}={ownership.value}")
        if place in run.places
        else None
    )
    if keys is None:
        endpoint, found = await list_children(run, place)
    else:
        endpoint = await run.tracker.cache.discovery.find(gvk)
        undeclared = [key for key in sorted(keys) if (gvk.group, gvk.kind, key) not in run.children]
        found = [wire for key in undeclared if (wire := await run.tracker.read(endpoint, key, watch=True))]
    for wire in found:
        key = key_of(wire)
        is_stale = (gvk.group, gvk.kind, key) not in run.children and ownership.may_remove(wire["metadata"])
        if endpoint and is_stale and await remove(run, endpoint, wire):
            run.find("resource", gvk, key, "prune", wire)


async def list_children(run: ReconcileState, place: ChildScope) -> tuple[Endpoint | None, list[Json]]:
    """The metadata of all that carry our label, from the server. This needs no right but `list`."""
    ownership = run.owner.ownership
    discovery = run.tracker.cache.discovery
    try:
        endpoint = await discovery.find_any_version(place.gvk)
        pages = endpoint.pages(place.namespace, {"labelSelector": f"{ownership.label}={ownership.value}"}, whole=False)
        return endpoint, [item async for page in pages for item in page["items"] if key_of(item)[1] == place.namespace]
    except (UnknownKind, TerminalError):
        return None, []  # The kind is gone, or the inventory was edited to name something that cannot exist.
    except ApiError as error:
        if error.code == 404:  # The retry asks anew whether the kind is served.
            discovery.forget(place.gvk)
        raise
