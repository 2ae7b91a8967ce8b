"""Finds what an owner has made or patched, with no declaration to go by."""

from collections.abc import Iterable, Mapping

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError, UnknownKind
from ctrlfwk._engine.primary.metadata_keys import DELETE
from ctrlfwk._engine.primary.ownership import deletion_policy_of
from ctrlfwk._engine.record.record import ChildScope, DependencyRef
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._model.errors import TerminalError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._runtime.cache.store import key_of

# A kind whose CRD is missing is asked after this often at most, however many objects own it.
_DISCOVERY_AGE = 30.0


async def list_children(state: ReconcileState, scope: ChildScope) -> tuple[Endpoint | None, list[Json]]:
    """The metadata of all that carry our label, from the server. This needs no right but `list`."""
    session, selector = state.session, {"labelSelector": state.primary.ownership.tag}
    try:
        endpoint = await session.discovery.find_any_version(scope.gvk)
    except (UnknownKind, TerminalError):
        return None, []  # The kind is gone, or the inventory was edited to name something that cannot exist.
    try:  # An UnknownKind from here is about one version only. The retry looks for the children in another.
        found = await session.search(endpoint, scope.namespace, selector, whole=False)
    except TerminalError:
        return None, []
    return endpoint, [wire for wire in found if key_of(wire).namespace == scope.namespace]


async def find_children(state: ReconcileState) -> list[tuple[GVK, ObjectKey]]:
    """All that carry our label: in the kinds of `owns`, and in any other that is watched."""
    tag = state.primary.ownership.tag
    return await _find(state, state.owned_kinds, tag, {"labelSelector": tag})


async def find_patched(state: ReconcileState) -> list[tuple[GVK, ObjectKey]]:
    """All in which the owner has fields: in the kinds of `patches`, and in any other that is watched."""
    return await _find(state, state.patched_kinds, state.primary.ownership.fields_manager, {})


async def read_all(state: ReconcileState, found: Iterable[tuple[GVK, ObjectKey]]) -> list[tuple[Endpoint, Json]]:
    session, objects = state.session, []
    for gvk, key in found:
        endpoint = await session.discovery.find(gvk)
        if wire := await session.read(endpoint, key, watch=True):
            objects.append((endpoint, wire))
    return objects


async def recover_inventory(state: ReconcileState) -> None:
    """Record the children and the fields that exist, though the inventory does not say so."""
    primary, ownership = state.primary, state.primary.ownership
    for endpoint, wire in await read_all(state, await find_children(state)):
        if ownership.may_remove(metadata := wire["metadata"]):
            scope, children = ChildScope(endpoint.gvk, key_of(wire).namespace), primary.inventory.children
            we_delete = deletion_policy_of(metadata) == DELETE or not ownership.can_reference(scope.namespace)
            children[scope] = children.get(scope, False) or we_delete
    patched = await find_patched(state)
    primary.inventory.fields.update(DependencyRef(*each) for each in patched if not primary.is_same(*each))


async def _find(
    state: ReconcileState, kinds: Iterable[GVK], tag: str, label: Mapping[str, str]
) -> list[tuple[GVK, ObjectKey]]:
    session, found = state.session, list[tuple[GVK, ObjectKey]]()
    for gvk in kinds:
        try:
            endpoint = await session.discovery.find(gvk, max_age=_DISCOVERY_AGE)
            found += [(gvk, key) for key in await session.find_tagged(endpoint, tag, label)]
        except ApiError as error:
            # For our own kinds this search is only a second line, so a right that 1.0 did not need may be missing.
            if not isinstance(error, UnknownKind) and (error.code != 403 or state.primary.ownership.is_foreign):
                raise
    # One object may be watched in two versions.
    return sorted({(gvk.group, gvk.kind, key): (gvk, key) for gvk, key in (*session.tagged(tag), *found)}.values())
