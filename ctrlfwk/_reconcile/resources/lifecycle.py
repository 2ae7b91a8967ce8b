"""Takes one declared resource through a reconcile: is it ours, should it exist, is it ready?"""

from ctrlfwk._client.errors import ApiError, UnknownKind
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.kube_object import KubeObject
from ctrlfwk._model.model import Json
from ctrlfwk._reconcile import inventory
from ctrlfwk._reconcile.blocker import Blocker, Severity, waiting_for
from ctrlfwk._reconcile.declarations.resource import Resource
from ctrlfwk._reconcile.inventory import ChildScope, if_retired
from ctrlfwk._reconcile.ownership import DELETE, RETAIN
from ctrlfwk._reconcile.pause import is_paused
from ctrlfwk._reconcile.readiness import NotReady, assess
from ctrlfwk._reconcile.resources.applier import Applier, Child
from ctrlfwk._reconcile.resources.drift import has_changed, is_same_intent
from ctrlfwk._reconcile.resources.immutability import immutable_fields
from ctrlfwk._reconcile.resources.removal import remove
from ctrlfwk._reconcile.state import ReconcileState

# How often one reconcile starts over on a child that turned out to be other than the cache said.
_SURPRISES = 3


async def reconcile_resource(run: ReconcileState, applier: Applier, resource: Resource) -> list[Blocker]:
    """Every failure comes back as a blocker, so that the other resources are still tried."""
    key: ObjectKey | None = None
    obj: KubeObject | None = None
    blockers: list[Blocker | None] = []
    try:
        await run.call(resource._before)
        key = resource._resolve_key()
        skipped = bool(resource._skip() if callable(resource._skip) else resource._skip)
        if skipped:
            run.output(resource, None)
        try:
            endpoint, key = await run.tracker.locate(resource._gvk, key, watch=True)
            child = Child(resource, endpoint, key)
            child.live = before = await run.tracker.read(endpoint, key, watch=True)
            run.scope.redactor.learn(before)
        except UnknownKind as error:
            run.find("resource", resource._gvk, key, "absent" if skipped else "waiting")
            if not skipped:
                blockers.append(
                    waiting_for("Resource", resource._describe(key), NotReady(str(error)), run.scope.redactor)
                )
        else:
            declare(run, child, skipped=skipped)
            blockers.append(await (_skip(run, child) if skipped else _converge(run, applier, child)))
            run.find("resource", resource._gvk, key, child.state, before, child.live)
            if child.live is not None and not any(blockers):
                run.scope.redactor.learn(child.live)
                obj = await _deliver(run, child)
                blockers.append(_judge(run, child, child.live, obj))
    except Exception as error:
        blockers.append(_explain(run, applier, resource, key, error))
        run.find("resource", resource._gvk, key or ObjectKey(""), "failed")
    try:
        await run.call(resource._after, obj)
    except Exception as error:
        blockers.append(_explain(run, applier, resource, key, error))
    return list(filter(None, blockers))


def declare(run: ReconcileState, child: Child, *, skipped: bool) -> None:
    """Note the child in the inventory, which is saved before anything is written to it."""
    gvk, record = child.endpoint.gvk, run.owner.inventory
    if (identity := (gvk.group, gvk.kind, child.key)) in run.children:
        raise UsageError("It is declared twice, and the two would undo each other. Declare it once.")
    run.children.add(identity)
    if child.resource._after_finalize:
        run.has_finalize_hooks = record.has_finalize_hooks = True
    if child.deletion_policy != RETAIN and not (skipped and child.live is None):
        place = ChildScope(gvk, child.key.namespace)
        ours_to_delete = child.deletion_policy == DELETE or not run.owner.ownership.can_reference(place.namespace)
        for places in (run.places, record.children):
            places[place] = places.get(place, False) or ours_to_delete


async def _skip(run: ReconcileState, child: Child) -> Blocker | None:
    live, resource = child.live, child.resource
    obj, child.live, child.state = child.typed(), None, "absent"
    # Asking for this deletion overrides the default for kinds that hold data, but not an explicit with_retain.
    if live is None or resource._retain or (resource._can_be_paused and is_paused(live)):
        return None
    ownership = run.owner.ownership
    is_ours = ownership.is_ours(live["metadata"], retained=resource._is_retained) and not _rival(run, live)
    if is_ours and await remove(run, child.endpoint, live):
        child.state = "delete"
        if not run.dry_run:
            await run.call(resource._after_delete, obj)
    return None


async def _converge(run: ReconcileState, applier: Applier, child: Child) -> Blocker | None:
    surprises = 0
    while True:
        live = child.live
        try:
            if live is not None:
                return await _update(run, applier, child, live, is_fresh=surprises > 0)
            await applier.create(run, child)
            return None
        except ApiError as error:
            surprises += 1
            is_surprise = error.code == 409 or any(cause.get("field") == "metadata.uid" for cause in error._causes)
            if not is_surprise or surprises > _SURPRISES:
                raise
            child.live = await run.tracker.cache.get(child.endpoint, child.key)
            run.scope.redactor.learn(child.live)
            if error._repeated and child.live and run.owner.ownership.is_ours(child.live["metadata"]):
                # Our own first try may have landed, and its hook is then owed.
                if live is None:
                    child.state = "create"
                    return None
                if child.body and is_same_intent(child.body, child.live) and has_changed(live, child.live):
                    child.state = "update"


async def _update(run: ReconcileState, applier: Applier, child: Child, live: Json, *, is_fresh: bool) -> Blocker | None:
    resource, ownership, metadata = child.resource, run.owner.ownership, live["metadata"]
    if metadata.get("deletionTimestamp"):
        child.state = "waiting"
        return Blocker(Severity.WAIT, "ResourceNotReady", f"Waiting for {child}: it is being deleted")
    is_ours = ownership.is_ours(metadata, retained=resource._is_retained)
    if obstacle := _obstacle(run, resource, live, is_ours=is_ours):
        child.state = "failed"
        return Blocker(Severity.FAILURE, "ResourceInTheWay", f"{child} is in the way: {obstacle}")
    if resource._can_be_paused and is_paused(live):
        return None
    try:
        await applier.update(run, child, live, adopting=not is_ours, is_fresh=is_fresh)
    except ApiError as error:
        fields = immutable_fields(error, child.body or {}, live)
        if not fields:
            raise
        if not (resource._recreate and is_ours) or resource._is_retained:
            child.state = "failed"
            cure = "Undo the change, or delete the object so that it is made anew"
            return Blocker(
                Severity.TERMINAL, "ImmutableField", f"{child}: {', '.join(fields)} cannot be changed. {cure}", None
            )
        return await _recreate(run, applier, child, live)
    for earlier in ownership.other_reconcilers(metadata):
        if earlier not in inventory.others(run.owner.metadata, ownership.reconciler) and not resource._create_only:
            await applier.withdraw(run, child, live, earlier)
    return None


async def _recreate(run: ReconcileState, applier: Applier, child: Child, live: Json) -> Blocker | None:
    if run.dry_run:
        child.live, child.state = child.body, "recreate"
        return None
    if await remove(run, child.endpoint, live):
        await run.call(child.resource._after_delete, child.typed())
    child.live = await run.tracker.read(child.endpoint, child.key, watch=True)
    if child.live is not None:
        return Blocker(Severity.WAIT, "ResourceNotReady", f"Waiting for {child}: it is being deleted, to be made anew")
    await applier.create(run, child)
    return None


def _obstacle(run: ReconcileState, resource: Resource, live: Json, *, is_ours: bool) -> str | None:
    if is_ours:
        rival = _rival(run, live)
        return rival and f"it belongs to the reconciler {rival}. {if_retired(rival)}"
    if holder := run.owner.ownership.other_owner(live["metadata"]):
        return f"it belongs to {holder}. Use another name"
    return None if resource._adopt else "it is not ours. Remove it, or use another name"


def _rival(run: ReconcileState, live: Json) -> str | None:
    """Another reconciler that still serves the owner and has the child. If both marked it, the first name wins."""
    ownership = run.owner.ownership
    if marked := ownership.other_reconcilers(live["metadata"]):
        serving = inventory.others(run.owner.metadata, ownership.reconciler)
        has_our_mark = ownership.label in live["metadata"]["labels"]
        for name in marked:
            if name in serving and (not has_our_mark or name < ownership.reconciler):
                return name
    return None


async def _deliver(run: ReconcileState, child: Child) -> KubeObject | None:
    """Hand the live object to the output and the hooks. It is not even parsed if nobody will look."""
    resource = child.resource
    hooks = {"create": resource._after_create, "update": resource._after_update}
    hook = None if run.dry_run else hooks.get(child.state)
    if not (hook or resource._output or resource._after or resource._is_ready):
        return None
    obj = child.typed()
    run.output(resource, obj)
    await run.call(hook, obj)
    return obj


def _judge(run: ReconcileState, child: Child, live: Json, obj: KubeObject | None) -> Blocker | None:
    resource, gvk = child.resource, child.endpoint.gvk
    if resource._wait is False:
        return None
    # Many custom kinds never get a status, so one that has none is waited for only where we know better.
    verdict = assess(gvk, live, obj, resource._is_ready, expects_ready=bool(resource._wait) or run.is_served(gvk))
    blocker = verdict and waiting_for("Resource", str(child), verdict, run.scope.redactor)
    if run.dry_run and blocker and blocker.severity is Severity.WAIT and child.state != "unchanged":
        run.findings[-1].wait = blocker.message  # A plan looks past the rollout that it would start, to what follows.
        return None
    return blocker


def _explain(
    run: ReconcileState, applier: Applier, resource: Resource, key: ObjectKey | None, error: Exception
) -> Blocker:
    blocker = run.explain(error, resource._gvk.kind, "owns").about(resource._describe(key))
    if blocker.reason == "Invalid" and applier.schemas_may_lag:
        return blocker._replace(again_in=1)
    return blocker
