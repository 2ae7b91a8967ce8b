"""Reads one dependency, and decides whether the reconcile may go on."""

from ctrlfwk._client.errors import UnknownKind
from ctrlfwk._engine.blocker import Blocker, Severity, waiting_for
from ctrlfwk._engine.context.client import load
from ctrlfwk._engine.results import DependencyResult
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.dependencies.dependency import Dependency
from ctrlfwk._features.dependencies.dependency_list import DependencyList
from ctrlfwk._features.dependencies.list_resolver import read_list
from ctrlfwk._features.readiness.pod_inspector import with_pod_reason
from ctrlfwk._features.readiness.rules import assess
from ctrlfwk._model.objects.kube_object import KubeObject


async def resolve(dependency: Dependency, state: ReconcileState) -> DependencyResult:
    """Every failure comes back as a blocker, so that the other dependencies are still tried."""
    result = DependencyResult(dependency)
    found: KubeObject | list[KubeObject] | None = None
    if dependency._optional or state.primary.is_deleted:
        state.set_output(dependency, None)
    try:
        await state.call_hook(dependency._before)
        if isinstance(dependency, DependencyList):
            found, waits = await read_list(dependency, state, result)
        else:
            found, absence = await _read(dependency, state, result)
            waits = [] if state.primary.is_deleted else await _judge(result, found, absence, state)
        result.is_awaited = bool(waits) and not state.primary.is_deleted
        result.blockers += waits
    except Exception as error:
        result.blockers.append(_explain(error, result, state))
    try:
        await state.call_hook(dependency._after, found)
    except Exception as error:
        result.blockers.append(_explain(error, result, state))
    return result


async def _read(
    dependency: Dependency, state: ReconcileState, result: DependencyResult
) -> tuple[KubeObject | None, str]:
    """The object, or else what to say of its absence."""
    result.key = dependency._resolve_key()
    watch = dependency._watch or (dependency._managed_by and state.reconciler.watch_dependencies)
    try:
        endpoint, result.key = await state.session.locate(dependency._gvk, result.key, watch=watch)
        result.wire = await state.session.read(endpoint, result.key, watch=watch)
        result.is_kind_served, absence = True, "it does not exist"
    except UnknownKind as error:
        absence = str(error)
    result.was_read = True
    if result.wire is None:
        return None, absence
    state.set_output(dependency, obj := load(dependency._model, result.wire))
    return obj, ""


async def _judge(
    result: DependencyResult, obj: KubeObject | None, absence: str, state: ReconcileState
) -> list[Blocker]:
    dependency = result.dependency
    if result.wire is None and not dependency._optional:
        message = f"Waiting for {dependency._describe(result.key)}: {absence}"
        return [Blocker(Severity.WAIT, "DependencyNotFound", message)]
    if result.wire is None or not dependency._wait:
        return []
    verdict = assess(dependency._gvk, result.wire, obj, dependency._is_ready, expects_ready=True)
    if verdict is None:
        return []
    verdict = await with_pod_reason(verdict, dependency._gvk, result.wire, state.session.sampler)
    return [waiting_for("Dependency", dependency._describe(result.key), verdict, state.session.redactor)]


def _explain(error: Exception, result: DependencyResult, state: ReconcileState) -> Blocker:
    dependency = result.dependency
    rbac_list = "annotates" if dependency._managed_by else "reads"
    return state.explain(error, dependency._gvk.kind, rbac_list).about(dependency._describe(result.key))
