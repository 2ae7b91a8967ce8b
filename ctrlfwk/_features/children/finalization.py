"""The children's part in their owner's deletion: those that we must delete ourselves, and the finalize hooks."""

from collections.abc import Sequence

from ctrlfwk._client.errors import UnknownKind
from ctrlfwk._engine.primary.metadata_keys import DELETE, RESOURCES_FINALIZER
from ctrlfwk._engine.primary.ownership import Ownership, deletion_policy_of
from ctrlfwk._engine.results import ResourceResult, StepResult
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.steps.graph import to_graph
from ctrlfwk._engine.steps.unknowns import Unknowns
from ctrlfwk._engine.teardown import Deletion, tear_down
from ctrlfwk._features.children.builder import Resource
from ctrlfwk._features.children.child import Child
from ctrlfwk._features.children.declared import DeclaredChildren
from ctrlfwk._features.children.edges import edge_to
from ctrlfwk._features.children.finder import list_children
from ctrlfwk._features.children.pruner import give_up_undeclared_fields
from ctrlfwk._model.model import Json
from ctrlfwk._runtime.cache.store import key_of
from ctrlfwk._runtime.threads import AUTHOR_ERRORS


def _is_observed(resource: Resource) -> bool:
    """Whether a deletion has a use for the child. Its label may be older than a `with_retain`, which counts more."""
    uses = (resource._output, resource._after_finalize, resource._after_delete, resource._delete_on_finalize)
    return bool(resource._retain or any(uses))


async def observe_all(
    resources: Sequence[Resource], state: ReconcileState, declared: DeclaredChildren, result: StepResult
) -> None:
    """Read the children of an owner that is being deleted."""
    # Before hooks are run only where a key function may need what they work out.
    needs_hooks = any(callable(each._key) and _is_observed(each) for each in resources)
    if any(each._depends_on for each in resources):  # A key function may read the output of a prerequisite.
        resources = list(to_graph(resources, {wanted for each in resources for wanted in each._depends_on}))
    for resource in resources:
        result.resources.append(observed := await _observe(resource, state, declared, runs_before_hook=needs_hooks))
        result.blockers += observed.blockers


async def _observe(
    resource: Resource, state: ReconcileState, declared: DeclaredChildren, *, runs_before_hook: bool
) -> ResourceResult:
    state.set_output(resource, None)
    result = ResourceResult(resource._gvk, resource=resource, action="unchanged")
    try:
        if runs_before_hook:
            await state.call_hook(resource._before)
        if not _is_observed(resource):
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
    if "orphan" not in primary.finalizers:
        await _delete_children(state, observed, result)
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


async def _delete_children(state: ReconcileState, observed: Sequence[ResourceResult], result: StepResult) -> None:
    ownership, inventory = state.primary.ownership, state.primary.inventory
    declared = {edge_to(each.gvk, each.key): each for each in observed if each.key}
    deletions: list[Deletion] = []
    others: list[Deletion] = []
    for scope in sorted(scope for scope, we_delete in inventory.children.items() if we_delete):
        try:
            endpoint, found = await list_children(state, scope)
            for wire in found:
                known = declared.get(edge_to(scope.gvk, key_of(wire)))
                resource, obj = (known.resource, known.obj) if known else (None, None)
                if endpoint and ownership.may_remove(wire["metadata"]) and not (resource and resource._is_retained):
                    hook = resource._after_delete if resource and obj else None
                    is_ours = _is_ours_to_delete(ownership, wire["metadata"], resource, obj)
                    (deletions if is_ours else others).append(Deletion(endpoint, wire, "delete", hook, obj))
        except AUTHOR_ERRORS as error:
            result.blockers.append(state.explain(error, scope.gvk.kind, "owns").about(f"deleting {scope.gvk.kind}"))
    # What depends on one of these must go before it, and the garbage collector would come only afterwards.
    added = deletions
    while names := {each.name for each in added}:
        added = [each for each in others if each.edges & names]
        others = [each for each in others if not each.edges & names]
        deletions += added
    if not (result.blockers and inventory.is_ordered):  # Or a dependent may have gone unseen.
        await tear_down(state, deletions, result)


def _is_ours_to_delete(ownership: Ownership, metadata: Json, resource: Resource | None, obj: object) -> bool:
    if not ownership.can_reference(metadata.get("namespace", "")):
        return True
    if resource is None or obj is None:
        return deletion_policy_of(metadata) == DELETE
    required = resource._delete_on_finalize
    return bool(required(obj) if callable(required) else required)
