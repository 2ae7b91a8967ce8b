"""Takes one declared resource through a reconcile: is it ours, should it exist, is it ready?"""

from collections.abc import Callable, Sequence

from ctrlfwk._client.errors import ApiError, UnknownKind
from ctrlfwk._engine.blocker import WAIT_SECONDS, Blocker, Severity, waiting_for
from ctrlfwk._engine.primary.pause import is_paused
from ctrlfwk._engine.record.record import if_retired
from ctrlfwk._engine.results import ResourceResult
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.teardown import Deletion
from ctrlfwk._features.children import jobs as run_once
from ctrlfwk._features.children.apply import field_managers
from ctrlfwk._features.children.apply.applier import Applier
from ctrlfwk._features.children.apply.drift import has_changed, is_same_intent
from ctrlfwk._features.children.apply.field_applier import give_up_fields
from ctrlfwk._features.children.apply.immutability import immutable_fields
from ctrlfwk._features.children.apply.write_loops import Inputs
from ctrlfwk._features.children.builder import Resource
from ctrlfwk._features.children.child import Child
from ctrlfwk._features.children.declared import DeclaredChildren
from ctrlfwk._features.children.edges import order_after
from ctrlfwk._features.children.removal import remove
from ctrlfwk._features.readiness.pod_inspector import with_pod_reason
from ctrlfwk._features.readiness.rules import NotReady, assess
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk.kinds._index import KINDS

# How often one reconcile starts over on a child that turned out to be other than the cache said.
_MOST_CONFLICTS = 3


async def reconcile(
    resource: Resource,
    prerequisites: Sequence[ResourceResult],
    state: ReconcileState,
    declared: DeclaredChildren,
    applier: Applier,
    inputs: Callable[[], Inputs],
) -> ResourceResult:
    """Every failure comes back as a blocker, so that the other resources are still tried."""
    result, session = ResourceResult(resource._gvk, resource=resource), state.session
    if prerequisites:
        result.prerequisites, result.order = prerequisites, order_after(prerequisites, state.primary.ownership)
    try:
        await state.call_hook(resource._before)
        result.key = key = resource._resolve_key()
        skipped = resource._is_skipped()
        if skipped:
            state.set_output(resource, None)
        try:
            endpoint, key = await session.locate(resource._gvk, key, watch=True)
            result.key = key
            # The reconciled object is watched already, and only as far as `get_watched_fields` allows.
            is_self = resource._fields_only and state.primary.is_same(endpoint.gvk, key)
            result.before = state.primary.wire if is_self else await session.read(endpoint, key, watch=True)
        except UnknownKind as error:
            result.action = "absent" if skipped else "waiting"
            blocker = None if skipped else _waiting_for(resource, key, NotReady(str(error)), state)
        else:
            declared.add(child := Child(resource, endpoint, key, result.before, inputs, result.order), skipped=skipped)
            if resource._fields_only:
                blocker = await _converge_fields(child, state, applier, skipped=skipped)
            else:
                blocker = await (_skip(child, state, declared, result) if skipped else _converge(child, state, applier))
                await run_once.record(child, state, is_applied=not blocker)
            result.action, result.after, result.warning = child.action, child.live, child.warning
            if child.live is not None and not (blocker or skipped):
                result.obj = await _deliver(child, state)
                blocker = await _judge(child, child.live, result.obj, state)
                is_rollout = blocker and blocker.severity is Severity.WAIT and child.action != "unchanged"
                if blocker and is_rollout and not session.waits_for_rollouts:
                    result.skipped_wait, blocker = blocker.message, None
        if blocker:
            result.blockers.append(blocker)
    except Exception as error:
        result.blockers.append(_explain(error, resource, result.key, state, applier))
    try:
        await state.call_hook(resource._after, result.obj)
    except Exception as error:
        result.blockers.append(_explain(error, resource, result.key, state, applier))
    return result


async def _converge_fields(child: Child, state: ReconcileState, applier: Applier, *, skipped: bool) -> Blocker | None:
    live = child.live
    if live is None:
        child.action = "absent" if skipped else "waiting"
        return None if skipped else _waiting_for(child.resource, child.key, NotReady("it does not exist"), state)
    if child.resource._can_be_paused and is_paused(live):
        return None
    if not skipped:
        return await applier.update_fields(child, live, state)
    child.live = await give_up_fields(child.endpoint, live, state)
    child.action = "update" if child.live else "absent"
    return None


async def _skip(
    child: Child, state: ReconcileState, declared: DeclaredChildren, result: ResourceResult
) -> Blocker | None:
    live, resource = child.live, child.resource
    obj, child.live, child.action = child.typed(), None, "absent"
    if live is None:
        return None
    # Asking for this deletion overrides the default for kinds that hold data, but not an explicit with_retain.
    is_kept = resource._retain or (resource._can_be_paused and is_paused(live))
    is_ours = state.primary.ownership.is_ours(live["metadata"], retained=resource._is_retained)
    if is_kept or not is_ours or _rival(live, state):
        declared.keep(child)
        return None
    if declared.is_ordered or state.primary.inventory.is_ordered:  # What depends on it has yet to have its turn.
        declared.skipped.append(Deletion(child.endpoint, live, "delete", resource._after_delete, obj, result))
    elif await remove(state, child.endpoint, live):
        child.action = "delete"
        await state.call_hook(resource._after_delete, obj, has_effects=True)
    return None


async def _converge(child: Child, state: ReconcileState, applier: Applier) -> Blocker | None:
    conflicts = 0
    while True:
        live = child.live
        if run_once.has_run(child, state):
            child.live, child.action = None, "absent"
            return None
        try:
            if live is not None:
                return await _update(child, live, state, applier, is_fresh=conflicts > 0)
            return await _create(child, state, applier)
        except ApiError as error:
            conflicts += 1
            is_conflict = error.code == 409 or any(cause.get("field") == "metadata.uid" for cause in error._causes)
            if not is_conflict or conflicts > _MOST_CONFLICTS:
                raise
            child.live = await state.session.read(child.endpoint, child.key)
            if error._repeated and child.live and state.primary.ownership.is_ours(child.live["metadata"]):
                # Our own first try may have landed, and its hook is then owed.
                if live is None:
                    child.action = "create"
                    return None
                if child.body and is_same_intent(child.body, child.live) and has_changed(live, child.live):
                    child.action = "update"


async def _create(child: Child, state: ReconcileState, applier: Applier) -> Blocker | None:
    await applier.create(child, state)
    if child.live is None:
        child.action = "waiting"
        return Blocker(Severity.WAIT, "ResourceNotReady", child.warning)
    return None


async def _update(
    child: Child, live: Json, state: ReconcileState, applier: Applier, *, is_fresh: bool
) -> Blocker | None:
    resource, ownership, metadata = child.resource, state.primary.ownership, live["metadata"]
    if metadata.get("deletionTimestamp"):
        child.action = "waiting"
        return Blocker(Severity.WAIT, "ResourceNotReady", f"Waiting for {child}: it is being deleted")
    is_ours = ownership.is_ours(metadata, retained=resource._is_retained)
    if resource._uses_existing and not (is_ours or resource._adopt):
        return None
    is_stray = not is_ours and field_managers.is_stray(live, state.primary.wire, ownership)
    if obstacle := _obstacle(resource, live, state, is_ours=is_ours or is_stray):
        child.action = "failed"
        return Blocker(Severity.FAILURE, "ResourceInTheWay", f"{child} is in the way: {obstacle}")
    if resource._can_be_paused and is_paused(live):
        return None
    try:
        await applier.update(child, live, state, adopting=not is_ours, is_fresh=is_fresh)
    except ApiError as error:
        fields = immutable_fields(error, child.body or {}, live)
        if not fields:
            raise
        if resource._recreate and is_ours and not resource._is_retained:
            return await _recreate(child, live, state, applier)
        child.action = "failed"
        anew = "" if resource._is_retained else ", or have it made anew with with_recreate_on_immutable_change"
        cure = f"Undo the change{anew}"
        message = f"{child}: {', '.join(fields)} cannot be changed. {cure}"
        return Blocker(Severity.TERMINAL, "ImmutableField", message)
    for earlier in ownership.other_reconcilers(metadata):
        if earlier not in state.primary.other_inventories() and not resource._create_only:
            await applier.withdraw(child, live, state, earlier)
    return None


async def _recreate(child: Child, live: Json, state: ReconcileState, applier: Applier) -> Blocker | None:
    if await remove(state, child.endpoint, live, "Orphan" if child.resource._orphan else "Background"):
        await state.call_hook(child.resource._after_delete, child.typed(), has_effects=True)
    child.live = await state.session.read(child.endpoint, child.key, watch=True)
    if child.live is not None:
        return Blocker(Severity.WAIT, "ResourceNotReady", f"Waiting for {child}: it is being deleted, to be made anew")
    blocker = await _create(child, state, applier)
    child.action = "waiting" if blocker else "recreate"
    return blocker


def _obstacle(resource: Resource, live: Json, state: ReconcileState, *, is_ours: bool) -> str | None:
    if is_ours:
        rival = _rival(live, state)
        return rival and f"it belongs to the reconciler {rival}. {if_retired(rival)}"
    if holder := state.primary.ownership.other_owner(live["metadata"]):
        return f"it belongs to {holder}. Use another name"
    return None if resource._adopt else "it is not ours. Take it over with with_adopt, or use another name"


def _rival(live: Json, state: ReconcileState) -> str | None:
    """Another reconciler that still serves the owner and has the child. If both labelled it, the first name wins."""
    ownership = state.primary.ownership
    for name in ownership.other_reconcilers(live["metadata"]):
        has_our_label = ownership.label in live["metadata"]["labels"]
        if name in state.primary.other_inventories() and (not has_our_label or name < ownership.reconciler):
            return name
    return None


async def _deliver(child: Child, state: ReconcileState) -> KubeObject | None:
    """Hand the live object to the output and the hooks. It is not even parsed if nobody will look."""
    resource = child.resource
    hooks = {"create": resource._after_create, "recreate": resource._after_create, "update": resource._after_update}
    hook = hooks.get(child.action)
    if not (hook or resource._output or resource._after or resource._is_ready):
        return None
    obj = child.typed()
    state.set_output(resource, obj)
    await state.call_hook(hook, obj, has_effects=True)
    return obj


async def _judge(child: Child, live: Json, obj: KubeObject | None, state: ReconcileState) -> Blocker | None:
    resource, gvk = child.resource, child.endpoint.gvk
    if resource._wait is False:
        return None
    # Many custom kinds never get a status, so one that has none is waited for only where we know better.
    expects_ready = bool(resource._wait) or state.gets_ready_condition(gvk)
    verdict = assess(gvk, live, obj, resource._is_ready, expects_ready=expects_ready)
    verdict = verdict and await with_pod_reason(verdict, gvk, live, state.session.sampler)
    return verdict and _waiting_for(resource, child.key, verdict, state)


def _waiting_for(resource: Resource, key: ObjectKey, verdict: NotReady, state: ReconcileState) -> Blocker:
    return waiting_for("Resource", resource._describe(key), verdict, state.session.redactor)


def _explain(
    error: Exception, resource: Resource, key: ObjectKey | None, state: ReconcileState, applier: Applier
) -> Blocker:
    blocker = state.explain(error, resource._gvk.kind, "patches" if resource._fields_only else "owns").about(
        resource._describe(key)
    )
    if blocker.reason != "Invalid":
        return blocker
    is_custom = (resource._gvk.group, resource._gvk.kind) not in KINDS  # A newer CRD may know a field that this lacks.
    return blocker._replace(again_in=1 if applier.schemas_may_lag else WAIT_SECONDS if is_custom else blocker.again_in)
