"""Finds children by their label, and deletes those that nothing declares."""

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError, UnknownKind
from ctrlfwk._model.errors import TerminalError
from ctrlfwk._model.model import Json
from ctrlfwk._reconcile.inventory import ChildScope
from ctrlfwk._reconcile.resources.declared import DeclaredChildren
from ctrlfwk._reconcile.resources.removal import remove
from ctrlfwk._reconcile.results import ResourceResult, StepResult
from ctrlfwk._reconcile.state import ReconcileState
from ctrlfwk._runtime.store import key_of


async def prune(state: ReconcileState, declared: DeclaredChildren, result: StepResult) -> StepResult:
    """After a full pass: delete what it did not declare, and strike from the inventory the scopes left empty."""
    inventory = state.primary.inventory
    for scope in sorted(inventory.children):
        try:
            endpoint, undeclared = await _find_undeclared(state, declared, scope)
            for wire in undeclared:
                is_ours = state.primary.ownership.may_remove(wire["metadata"])
                if endpoint and is_ours and await remove(state, endpoint, wire):
                    result.resources.append(ResourceResult(scope.gvk, key_of(wire), "prune", wire))
        except ApiError as error:
            result.blockers.append(state.explain(error, scope.gvk.kind, "owns").about(f"pruning {scope.gvk.kind}"))
        else:
            if scope in declared.scopes:
                inventory.children[scope] = declared.scopes[scope]
            else:
                del inventory.children[scope]
    inventory.has_finalize_hooks = declared.has_finalize_hooks
    return result


async def _find_undeclared(
    state: ReconcileState, declared: DeclaredChildren, scope: ChildScope
) -> tuple[Endpoint | None, list[Json]]:
    session, gvk = state.session, scope.gvk
    keys = session.tagged(gvk, scope.namespace, state.primary.ownership.tag) if scope in declared.scopes else None
    if keys is None:
        listed_from, found = await list_children(state, scope)
        return listed_from, [wire for wire in found if not declared.has(gvk, key_of(wire))]
    endpoint = await session.discovery.find(gvk)
    undeclared = sorted(key for key in keys if not declared.has(gvk, key))
    return endpoint, [wire for key in undeclared if (wire := await session.read(endpoint, key, watch=True))]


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
