"""Takes one declared resource through a reconcile: is it ours, should it exist, is it ready?"""

import contextlib
import time

from ctrlfwk._client.errors import ApiError, UnknownKind
from ctrlfwk._engine.context.client import load
from ctrlfwk._engine.outcome.blocker import WAIT_SECONDS, Blocker, Severity, not_ready
from ctrlfwk._engine.outcome.results import Order, ResourceResult, edge_to
from ctrlfwk._engine.record.record import if_retired
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.children.apply import field_managers
from ctrlfwk._features.children.apply.applier import Applier, body_of, withdraw
from ctrlfwk._features.children.apply.field_applier import give_up_fields
from ctrlfwk._features.children.apply.immutability import immutable_fields, try_successor
from ctrlfwk._features.children.apply.owed import call_owed
from ctrlfwk._features.children.apply.replicas import hand_over_replicas, keep_replicas
from ctrlfwk._features.children.child import Child, ChildDeclaration
from ctrlfwk._features.children.children import Children
from ctrlfwk._features.children.fields import Fields
from ctrlfwk._features.children.hooks import FINALIZE_HOOKS
from ctrlfwk._features.children.jobs import JOB, Jobs
from ctrlfwk._features.children.removal import AFTER_DELETE, delete, end_holds, holds_of
from ctrlfwk._features.readiness.judge import judge, waiting_for
from ctrlfwk._features.readiness.rules import NotReady, is_going
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.wire import Json
from ctrlfwk.kinds._index import KINDS

# How often one reconcile starts over on a child that turned out to be other than the cache said.
_MOST_CONFLICTS = 3
_COMPLETE = {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}


class ChildResource(ChildDeclaration):
    async def _reconcile(self, state: ReconcileState, key: ObjectKey, result: ResourceResult) -> Blocker | None:
        session, skipped = state.session, self._is_skipped()
        if skipped:
            state.set_output(self, None)
        try:
            endpoint, key = await session.locate(self._gvk, key, watch=True)
            result.key = key
            # The reconciled object is watched already, and only as far as `get_watched_fields` allows.
            is_self = self._fields_only and state.primary.is_same(endpoint.gvk, key)
            result.before = state.primary.wire if is_self else await session.read(endpoint, key, watch=True)
        except UnknownKind as error:
            result.action = "absent" if skipped else "waiting"
            return None if skipped else waiting_for(self, key, NotReady(str(error)), session)
        state.declare(endpoint.gvk, key)
        if self._after_finalize:
            state.record[FINALIZE_HOOKS] = True
        child = Child(self, endpoint, key, result.before, self._order_to_store(result))
        blocker = await _pursue(child, state, result, skipped=skipped)
        result.action, result.after, result.warning = child.action, child.live, child.warning
        if blocker or skipped:
            return blocker
        # The live object is not even parsed if nobody will look.
        if self._output or self._after or self._is_ready or self._after_create or self._after_update:
            # Only a Job that has completed and is gone has no live object here.
            result.obj = load(self._model, child.live or child.wanted(None) | _COMPLETE)
            state.set_output(self, result.obj)
            await call_owed(state, child, result.obj)
        if child.live is None or self._wait is False:
            return None
        # Many custom kinds never get a status, so one that has none is waited for only where we know better.
        expects_ready = bool(self._wait or state.services.conditions_of(endpoint.gvk))
        blocker = await judge(self, child.live, result.obj, session, expects_ready=expects_ready)
        is_skippable = child.action != "unchanged" and not session.waits_for_rollouts
        if blocker and blocker.severity is Severity.WAIT and is_skippable:
            result.skipped_wait, blocker = blocker.message, None
        return blocker

    async def _read(self, state: ReconcileState, key: ObjectKey, result: ResourceResult) -> None:
        with contextlib.suppress(UnknownKind):  # Its kind is gone, but its hook is still owed.
            endpoint, result.key = await state.session.locate(self._gvk, key)
            live, is_ours = await state.session.read(endpoint, result.key), state.primary.ownership.is_ours
            if live and (self._fields_only or is_ours(live["metadata"], retained=self._is_retained)):
                result.obj = load(self._model, live)

    async def _locate(self, state: ReconcileState, key: ObjectKey) -> ObjectKey:
        return (await state.session.locate(self._gvk, key))[1]

    def _order_behind(self, state: ReconcileState, result: ResourceResult) -> Order:
        assert result.key
        ownership, stays = state.primary.ownership, self._is_retained or self._fields_only
        edges = frozenset(() if self._fields_only else [edge_to(result.gvk, result.key)])
        has_no_reference = not (stays or ownership.is_foreign or ownership.can_reference(result.key.namespace))
        is_ours = result.order.is_ours_to_delete or bool(self._delete_on_finalize) or has_no_reference
        return self._order_through(result, edges)._replace(is_ours_to_delete=is_ours)

    def _explain(self, state: ReconcileState, error: Exception) -> Blocker:
        blocker = state.explain(error, self._gvk.kind, "patches" if self._fields_only else "owns")
        if blocker.reason != "Invalid" or (self._gvk.group, self._gvk.kind) in KINDS:
            return blocker
        # A newer CRD may know a field that this lacks.
        may_lag = time.monotonic() < state.services.shared(Applier).schemas_lag_until
        return blocker._replace(again_in=1 if may_lag else WAIT_SECONDS)


async def _pursue(child: Child, state: ReconcileState, turn: ResourceResult, skipped: bool) -> Blocker | None:
    """Bring it to what is declared. After a conflict it is read from the server, and tried again."""
    conflicts = 0
    while True:
        try:
            if child.resource._fields_only:
                return await _converge_fields(child, state, skipped=skipped)
            return _skip(child, state, turn) if skipped else await _converge(child, state, is_fresh=conflicts > 0)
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
        child.action, absence = "absent" if skipped else "waiting", NotReady("it does not exist")
        return None if skipped else waiting_for(child.resource, child.key, absence, state.session)
    if child.resource._is_paused(live):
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
        is_ours = state.primary.ownership.is_ours(live["metadata"], retained=resource._is_retained)
        # Asking for this deletion overrides the default for kinds that hold data, but not an explicit with_retain.
        is_kept = bool(resource._retain or resource._is_paused(live) or not is_ours or _rival(live, state))
        children.expect(state, child, is_kept=is_kept)
        if not is_kept:
            children.skip(state, child, live, result)
    child.live, child.action = None, "absent"
    return None


async def _converge(child: Child, state: ReconcileState, *, is_fresh: bool) -> Blocker | None:
    """`is_fresh` says whether the child has just been read from the server."""
    children = state.feature(Children)
    jobs, blocker = state.feature(Jobs) if child.endpoint.gvk == JOB else None, None
    if child.live and AFTER_DELETE in holds_of(child.live):  # A deletion was cut short.
        child.live = await end_holds(state, child.endpoint, child.live, child.resource)
    if jobs and await jobs.has_run(state, child):
        child.live, child.action, child.hold = None, "absent", ""
    else:
        children.expect(state, child)
        if child.live is None:
            blocker = await state.services.shared(Applier).create(child, state)
        else:
            await hand_over_replicas(state, child, child.live)
            blocker = await _update(child, child.live, state, is_fresh=is_fresh)
        if jobs and not blocker:
            await jobs.follow(state, child)
    children.expect(state, child, is_kept=True)
    return blocker


async def _update(child: Child, live: Json, state: ReconcileState, *, is_fresh: bool) -> Blocker | None:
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
    if resource._is_paused(live):
        return None
    try:
        await state.services.shared(Applier).update(child, live, state, adopting=not is_ours, is_fresh=is_fresh)
    except ApiError as error:
        fields = immutable_fields(error, child.body or {}, live)
        if not fields:
            raise
        if resource._recreate and is_ours and not resource._is_retained:
            return await _recreate(child, live, state)
        child.action = "failed"
        anew = "" if resource._is_retained else ", or have it made anew with with_recreate_on_immutable_change"
        message = f"{child}: {', '.join(fields)} cannot be changed. Undo the change{anew}"
        return Blocker(Severity.TERMINAL, "ImmutableField", message)
    for earlier in () if state.session.dry_run else ownership.other_reconcilers(metadata):
        if (earlier == state.profile.former_name or earlier not in state.keeper.others()) and not resource._create_only:
            await withdraw(child, live, state, earlier)
    return None


async def _recreate(child: Child, live: Json, state: ReconcileState) -> Blocker | None:
    await try_successor(state, child, live, body_of(child, None, state))
    keep_replicas(state, child, live)
    propagation = "Orphan" if child.resource._orphan else "Background"
    child.live = await delete(state, child.endpoint, live, propagation, child.resource)
    if child.live is not None:
        return not_ready(f"Waiting for {child}: it is being deleted, to be made anew")
    if child.endpoint.gvk == JOB:
        await state.feature(Jobs).has_run(state, child)
    blocker = await state.services.shared(Applier).create(child, state)
    child.action = "waiting" if blocker else "recreate"
    return blocker


def in_the_way(child: Child, live: Json, state: ReconcileState) -> Blocker | None:
    ownership = state.primary.ownership
    is_ours = ownership.is_ours(live["metadata"], retained=child.resource._is_retained)
    if is_ours or field_managers.is_stray(live, state.primary.wire, ownership):
        obstacle = (rival := _rival(live, state)) and f"it belongs to the reconciler {rival}. {if_retired(rival)}"
    elif holder := ownership.other_owner(live["metadata"]):
        obstacle = f"it belongs to {holder}. Use another name"
    else:
        obstacle = "" if child.resource._adopt else "it is not ours. Take it over with with_adopt, or use another name"
    return Blocker(Severity.FAILURE, "ResourceInTheWay", f"{child} is in the way: {obstacle}") if obstacle else None


def _rival(live: Json, state: ReconcileState) -> str | None:
    """Another reconciler that still serves the owner and has the child. If both labelled it, the first name wins."""
    ownership = state.primary.ownership
    for name in ownership.other_reconcilers(live["metadata"]):
        has_our_label = ownership.label in live["metadata"]["labels"]
        is_serving = name in state.keeper.others() and name != state.profile.former_name
        if is_serving and (not has_our_label or name < ownership.reconciler):
            return name
    return None
