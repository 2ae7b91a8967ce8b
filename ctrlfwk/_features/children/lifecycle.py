"""Takes one declared resource through a reconcile: is it ours, should it exist, is it ready?"""

from collections.abc import Awaitable, Callable
from functools import partial

from ctrlfwk._client.errors import ApiError, UnknownKind
from ctrlfwk._engine.context.client import load
from ctrlfwk._engine.outcome.blocker import Blocker, Severity, not_ready
from ctrlfwk._engine.outcome.results import ResourceResult
from ctrlfwk._engine.primary.metadata_keys import is_paused
from ctrlfwk._engine.record.record import if_retired
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.children.apply import field_managers
from ctrlfwk._features.children.apply.applier import Applier, body_of
from ctrlfwk._features.children.apply.field_applier import give_up_fields
from ctrlfwk._features.children.apply.immutability import immutable_fields, try_successor
from ctrlfwk._features.children.apply.owed import call_owed
from ctrlfwk._features.children.apply.replicas import hand_over_replicas, keep_replicas
from ctrlfwk._features.children.child import Child, ChildDeclaration
from ctrlfwk._features.children.children import Children
from ctrlfwk._features.children.fields import Fields
from ctrlfwk._features.children.hooks import FinalizeHooks
from ctrlfwk._features.children.jobs import JOB, Jobs
from ctrlfwk._features.children.removal import AFTER_DELETE, delete, end_holds, holds_of
from ctrlfwk._features.readiness.judge import judge, waiting_for
from ctrlfwk._features.readiness.rules import NotReady, is_going
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.wire import Json

# How often one reconcile starts over on a child that turned out to be other than the cache said.
_MOST_CONFLICTS = 3


async def take_turn(
    resource: ChildDeclaration, state: ReconcileState, key: ObjectKey, result: ResourceResult
) -> Blocker | None:
    session, skipped = state.session, resource._is_skipped()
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
        return None if skipped else _waiting_for(resource, key, NotReady(str(error)), state)
    state.declare(endpoint.gvk, key)
    FinalizeHooks.expect(state, resource)
    order = result.order if resource._is_retained else result.order.in_full()
    child = Child(resource, endpoint, key, result.before, order)
    if resource._fields_only:
        blocker = await _despite_conflicts(child, state, lambda _: _converge_fields(child, state, skipped=skipped))
    elif skipped:
        blocker = _skip(child, state, result)
    else:
        blocker = await _despite_conflicts(child, state, partial(_converge, child, state))
    result.action, result.after, result.warning = child.action, child.live, child.warning
    if blocker or skipped:
        return blocker
    # The live object is not even parsed if nobody will look.
    if resource._output or resource._after or resource._is_ready or resource._after_create or resource._after_update:
        # Only a Job that has completed and is gone has no live object here.
        wire = child.live or child.wanted(None) | {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}
        state.set_output(resource, obj := load(resource._model, wire))
        result.obj = obj
        await call_owed(state, child, obj)
    if child.live is None or resource._wait is False:
        return None
    blocker = await _judge(child, child.live, result.obj, state)
    if blocker and blocker.severity is Severity.WAIT and child.action != "unchanged" and not session.waits_for_rollouts:
        result.skipped_wait, blocker = blocker.message, None
    return blocker


async def _despite_conflicts(
    child: Child, state: ReconcileState, attempt: Callable[[bool], Awaitable[Blocker | None]]
) -> Blocker | None:
    """`attempt` is told whether the child has just been read from the server."""
    conflicts = 0
    while True:
        try:
            return await attempt(conflicts > 0)
        except ApiError as error:
            conflicts += 1
            is_conflict = error.code == 409 or any(cause.get("field") == "metadata.uid" for cause in error._causes)
            if not is_conflict or conflicts > _MOST_CONFLICTS:
                raise
            child.live = await state.session.read(child.endpoint, child.key)


async def _converge_fields(child: Child, state: ReconcileState, *, skipped: bool) -> Blocker | None:
    live = child.live
    if live or not skipped:
        state.feature(Fields).expect(state, child, is_kept=not skipped)
    if live is None:
        child.action = "absent" if skipped else "waiting"
        return None if skipped else _waiting_for(child.resource, child.key, NotReady("it does not exist"), state)
    if child.resource._can_be_paused and is_paused(live):
        state.feature(Fields).expect(state, child, is_kept=True)
        return None
    if not skipped:
        return await state.services.shared(Applier).update_fields(child, live, state)
    child.live = await give_up_fields(child.endpoint, live, state)
    child.action = "update" if child.live else "absent"
    return None


def _skip(child: Child, state: ReconcileState, result: ResourceResult) -> Blocker | None:
    live, resource, children = child.live, child.resource, state.feature(Children)
    if resource._runs_once:
        state.feature(Jobs).runs[child.key] = resource._runs_once
    if live:
        # Asking for this deletion overrides the default for kinds that hold data, but not an explicit with_retain.
        is_kept = resource._retain or (resource._can_be_paused and is_paused(live))
        is_ours = state.primary.ownership.is_ours(live["metadata"], retained=resource._is_retained)
        is_kept = bool(is_kept or not is_ours or _rival(live, state))
        children.expect(state, child, is_kept=is_kept)
        if not is_kept:
            children.skip(state, child, live, result)
    child.live, child.action = None, "absent"
    return None


async def _converge(child: Child, state: ReconcileState, is_fresh: bool) -> Blocker | None:
    children, applier = state.feature(Children), state.services.shared(Applier)
    jobs, blocker = state.feature(Jobs) if child.endpoint.gvk == JOB else None, None
    if child.live and AFTER_DELETE in holds_of(child.live):  # A deletion was cut short.
        child.live = await end_holds(state, child.endpoint, child.live, child.resource)
    if jobs and await jobs.has_run(state, child):
        child.live, child.action, child.hold = None, "absent", ""
    else:
        children.expect(state, child)
        if child.live is None:
            blocker = await _create(child, state, applier)
        else:
            await hand_over_replicas(state, child, child.live)
            blocker = await _update(child, child.live, state, applier, is_fresh=is_fresh)
        if jobs and not blocker:
            await jobs.follow(state, child)
    children.expect(state, child, is_kept=True)
    return blocker


async def _create(child: Child, state: ReconcileState, applier: Applier) -> Blocker | None:
    await applier.create(child, state)
    if child.live is None:
        child.action = "waiting"
        return not_ready(child.warning)
    await hand_over_replicas(state, child, child.live)
    return None


async def _update(
    child: Child, live: Json, state: ReconcileState, applier: Applier, *, is_fresh: bool
) -> Blocker | None:
    resource, ownership, metadata = child.resource, state.primary.ownership, live["metadata"]
    if is_going(metadata):
        child.action = "waiting"
        return not_ready(f"Waiting for {child}: it is being deleted")
    is_ours = ownership.is_ours(metadata, retained=resource._is_retained)
    if resource._uses_existing and not (is_ours or resource._adopt):
        return None
    if blocker := in_the_way(child, live, state):
        child.action = "failed"
        return blocker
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
    for earlier in () if state.session.dry_run else ownership.other_reconcilers(metadata):
        if (earlier == state.profile.former_name or earlier not in state.keeper.others()) and not resource._create_only:
            await applier.withdraw(child, live, state, earlier)
    return None


async def _recreate(child: Child, live: Json, state: ReconcileState, applier: Applier) -> Blocker | None:
    await try_successor(state, child, live, body_of(child, None, state))
    keep_replicas(state, child, live)
    child.live = await delete(
        state, child.endpoint, live, "Orphan" if child.resource._orphan else "Background", child.resource
    )
    if child.live is not None:
        return not_ready(f"Waiting for {child}: it is being deleted, to be made anew")
    if child.endpoint.gvk == JOB:
        await state.feature(Jobs).has_run(state, child)
    blocker = await _create(child, state, applier)
    child.action = "waiting" if blocker else "recreate"
    return blocker


def in_the_way(child: Child, live: Json, state: ReconcileState) -> Blocker | None:
    ownership = state.primary.ownership
    is_ours = ownership.is_ours(live["metadata"], retained=child.resource._is_retained)
    is_ours = is_ours or field_managers.is_stray(live, state.primary.wire, ownership)
    obstacle = _obstacle(child.resource, live, state, is_ours=is_ours)
    return Blocker(Severity.FAILURE, "ResourceInTheWay", f"{child} is in the way: {obstacle}") if obstacle else None


def _obstacle(resource: ChildDeclaration, live: Json, state: ReconcileState, *, is_ours: bool) -> str | None:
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
        is_serving = name in state.keeper.others() and name != state.profile.former_name
        if is_serving and (not has_our_label or name < ownership.reconciler):
            return name
    return None


async def _judge(child: Child, live: Json, obj: object, state: ReconcileState) -> Blocker | None:
    resource, gvk = child.resource, child.endpoint.gvk
    # Many custom kinds never get a status, so one that has none is waited for only where we know better.
    expects_ready = bool(resource._wait or state.services.conditions_of(gvk))
    verdict = await judge(gvk, live, obj, resource._is_ready, state.session.sampler, expects_ready=expects_ready)
    return verdict and _waiting_for(resource, child.key, verdict, state)


def _waiting_for(resource: ChildDeclaration, key: ObjectKey, verdict: NotReady, state: ReconcileState) -> Blocker:
    return waiting_for("Resource", resource._describe(key), verdict, state.session.redactor)
