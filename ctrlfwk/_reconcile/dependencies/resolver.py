"""Reads one dependency, and decides whether the reconcile may go on."""

from ctrlfwk._client.errors import UnknownKind
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.kube_object import KubeObject
from ctrlfwk._model.model import Json
from ctrlfwk._reconcile.blocker import Blocker, Severity, waiting_for
from ctrlfwk._reconcile.client import load
from ctrlfwk._reconcile.declarations.dependency import Dependency
from ctrlfwk._reconcile.inventory import DependencyRef
from ctrlfwk._reconcile.plan_entry import State
from ctrlfwk._reconcile.readiness import NotReady, assess
from ctrlfwk._reconcile.state import ReconcileState


async def resolve(run: ReconcileState, dependency: Dependency) -> list[Blocker]:
    """Every failure comes back as a blocker, so that the other dependencies are still tried."""
    key: ObjectKey | None = None
    obj: KubeObject | None = None
    blockers: list[Blocker] = []
    was_read = False
    is_finalizing = run.ctx.is_finalizing
    if dependency._optional or is_finalizing:
        run.output(dependency, None)
    try:
        await run.call(dependency._before)
        key = dependency._resolve_key()
        key, wire, absence = await _read(run, dependency, key)
        was_read = True
        if wire is not None:
            obj = load(dependency._model, wire)
            run.output(dependency, obj)
        elif is_finalizing and dependency._output and not dependency._optional:
            run.absent[dependency._output] = dependency._describe(key)
        if not is_finalizing and (blocker := _judge(run, dependency, key, wire, obj, absence)):
            run.awaited_kinds.add(dependency._gvk)
            blockers.append(blocker)
    except Exception as error:
        blockers.append(_explain(run, dependency, key, error))
    if dependency._managed_by and not was_read:
        run.unread.append(dependency)
    try:
        await run.call(dependency._after, obj)
    except Exception as error:
        blockers.append(_explain(run, dependency, key, error))
    run.find("dependency", dependency._gvk, key or ObjectKey(""), _state(blockers, obj))
    return blockers


async def _read(run: ReconcileState, dependency: Dependency, key: ObjectKey) -> tuple[ObjectKey, Json | None, str]:
    """The object's true key, the object, and what to say if there is none."""
    watch = dependency._watch or (dependency._managed_by and run.reconciler.watch_dependencies)
    try:
        endpoint, key = await run.tracker.locate(dependency._gvk, key, watch=watch)
        wire = await run.tracker.read(endpoint, key, watch=watch)
    except UnknownKind as error:
        return key, None, str(error)
    run.scope.redactor.learn(wire)
    if dependency._managed_by:
        run.annotated[DependencyRef(dependency._gvk, key)] = wire
    return key, wire, "it does not exist"


def _judge(
    run: ReconcileState, dependency: Dependency, key: ObjectKey, wire: Json | None, obj: KubeObject | None, absence: str
) -> Blocker | None:
    if wire is None:
        if dependency._optional:
            return None
        return Blocker(Severity.WAIT, "DependencyNotFound", f"Waiting for {dependency._describe(key)}: {absence}")
    if not dependency._wait:
        return None
    verdict: NotReady | None = assess(dependency._gvk, wire, obj, dependency._is_ready, expects_ready=True)
    return verdict and waiting_for("Dependency", dependency._describe(key), verdict, run.scope.redactor)


def _explain(run: ReconcileState, dependency: Dependency, key: ObjectKey | None, error: Exception) -> Blocker:
    rbac_list = "annotates" if dependency._managed_by else "reads"
    return run.explain(error, dependency._gvk.kind, rbac_list).about(dependency._describe(key))


def _state(blockers: list[Blocker], obj: KubeObject | None) -> State:
    if blockers:
        return "waiting" if all(blocker.severity is Severity.WAIT for blocker in blockers) else "failed"
    return "absent" if obj is None else "ready"
