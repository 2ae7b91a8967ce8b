"""The children's part in their owner's deletion: those that we must delete ourselves, and the finalize hooks."""

from collections.abc import Sequence

from ctrlfwk._client.errors import UnknownKind
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._reconcile.blocker import Blocker, Severity
from ctrlfwk._reconcile.declarations.resource import Resource
from ctrlfwk._reconcile.inventory import ChildScope
from ctrlfwk._reconcile.metadata_keys import DELETE, RESOURCES_FINALIZER
from ctrlfwk._reconcile.ownership import Ownership, deletion_policy_of
from ctrlfwk._reconcile.resources.child import Child
from ctrlfwk._reconcile.resources.declared import DeclaredChildren
from ctrlfwk._reconcile.resources.finder import list_children
from ctrlfwk._reconcile.resources.pruner import give_up_undeclared_fields
from ctrlfwk._reconcile.resources.removal import remove
from ctrlfwk._reconcile.results import ResourceResult, StepResult
from ctrlfwk._reconcile.state import ReconcileState
from ctrlfwk._reconcile.unknowns import Unknowns
from ctrlfwk._runtime.store import key_of

# The kinds of children that are still going may be watched no more, so they are polled.
_POLL_SECONDS = 2.0


def is_observed(resource: Resource) -> bool:
    """Whether a deletion has a use for the child. Its label may be older than a `with_retain`, which counts more."""
    uses = (resource._output, resource._after_finalize, resource._after_delete, resource._delete_on_finalize)
    return bool(resource._retain or any(uses))


async def observe(
    resource: Resource, state: ReconcileState, declared: DeclaredChildren, *, runs_before_hook: bool
) -> ResourceResult:
    """Read a child of an owner that is being deleted."""
    state.set_output(resource, None)
    result = ResourceResult(resource._gvk, resource=resource, action="unchanged")
    try:
        if runs_before_hook:
            await state.call_hook(resource._before)
        if not is_observed(resource):
            return result
        result.key = resource._resolve_key()
        endpoint, result.key = await state.session.locate(resource._gvk, result.key)
        live = await state.session.read(endpoint, result.key)
        ownership = state.primary.ownership
        if live and (resource._fields_only or ownership.is_ours(live["metadata"], retained=resource._is_retained)):
            declared.add(child := Child(resource, endpoint, result.key, live))
            result.obj = child.typed()
            state.set_output(resource, result.obj)
    except UnknownKind:
        pass  # Its kind is gone, but its hook is still owed.
    except Exception as error:
        result.blockers.append(state.explain(error, resource._gvk.kind, "owns").about(resource._describe(result.key)))
    return result


async def finalize_children(
    state: ReconcileState, observed: Sequence[ResourceResult], unknowns: Unknowns, result: StepResult
) -> None:
    """Delete what the garbage collector will not, see it gone, and then run the hooks."""
    primary = state.primary
    for scope, we_delete in sorted(primary.inventory.children.items()):
        if we_delete and "orphan" not in primary.finalizers:
            declared = {each.key: each for each in observed if _is_same_kind(each.gvk, scope.gvk)}
            try:
                await _delete_children(state, scope, declared, result)
            except Exception as error:
                result.blockers.append(state.explain(error, scope.gvk.kind, "owns").about(f"deleting {scope.gvk.kind}"))
    await give_up_undeclared_fields(state, None, result)
    if result.blockers or RESOURCES_FINALIZER + primary.ownership.reconciler not in primary.finalizers:
        return
    if primary.inventory.has_finalize_hooks and (cause := unknowns.resources or unknowns.unread):
        result.blockers.append(cause.about("The after_finalize hooks cannot be loaded"))
        return
    for each in observed:
        if each.resource and each.resource._after_finalize and not each.blockers:
            try:
                await primary.confirm()
                await state.call_hook(each.resource._after_finalize, each.obj, has_effects=True)
            except Exception as error:
                subject = f"The after_finalize hook of {each.resource._describe(each.key)}"
                result.blockers.append(unknowns.explain(state.explain(error)).about(subject))


async def _delete_children(
    state: ReconcileState, scope: ChildScope, declared: dict[ObjectKey | None, ResourceResult], result: StepResult
) -> None:
    endpoint, found = await list_children(state, scope)
    going = set()
    for wire in found:
        observed = declared.get(key_of(wire))
        if endpoint and _is_ours_to_delete(state.primary.ownership, wire["metadata"], observed):
            going.add(wire["metadata"]["uid"])
            if await remove(state, endpoint, wire):
                result.resources.append(ResourceResult(scope.gvk, key_of(wire), "delete", wire))
                if observed and observed.resource and observed.obj:
                    await state.call_hook(observed.resource._after_delete, observed.obj, has_effects=True)
    for wire in (await list_children(state, scope))[1] if going else ():
        if wire["metadata"]["uid"] in going:
            message = f"Waiting for {scope.gvk.kind} {key_of(wire)}: it is being deleted"
            result.blockers.append(Blocker(Severity.WAIT, "CleanupPending", message, _POLL_SECONDS))


def _is_same_kind(one: GVK, other: GVK) -> bool:
    return (one.group, one.kind) == (other.group, other.kind)


def _is_ours_to_delete(ownership: Ownership, metadata: Json, observed: ResourceResult | None) -> bool:
    resource, obj = (observed.resource, observed.obj) if observed else (None, None)
    if not ownership.may_remove(metadata) or (resource and resource._is_retained):
        return False
    if not ownership.can_reference(metadata.get("namespace", "")):
        return True
    if resource is None or obj is None:
        return deletion_policy_of(metadata) == DELETE
    required = resource._delete_on_finalize
    return bool(required(obj) if callable(required) else required)
