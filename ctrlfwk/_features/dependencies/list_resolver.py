"""Reads all that a selector finds, and decides whether the reconcile may go on."""

from ctrlfwk._client.errors import UnknownKind
from ctrlfwk._engine.blocker import Blocker, Severity, waiting_for
from ctrlfwk._engine.context.client import load
from ctrlfwk._engine.results import DependencyResult
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.dependencies.dependency_list import DependencyList
from ctrlfwk._features.readiness.pod_inspector import with_pod_reason
from ctrlfwk._features.readiness.rules import assess
from ctrlfwk._model.errors import TerminalError
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._model.selectors.selector import describe
from ctrlfwk._runtime.cache.store import key_of


async def read_list(
    dependency: DependencyList, state: ReconcileState, result: DependencyResult
) -> tuple[list[KubeObject] | None, list[Blocker]]:
    """The objects, and what to wait for. A list that cannot be read is never given as an empty one."""
    session, subject = state.session, dependency._describe(None)
    if dependency._selector_error:
        raise TerminalError(dependency._selector_error)
    try:
        endpoint = await session.discovery.find(dependency._gvk)
        namespace = dependency._namespace if endpoint.namespaced and not dependency._everywhere else ""
        if endpoint.namespaced and not (namespace or dependency._everywhere):
            raise TerminalError("It is given no namespace. Use with_namespace or with_all_namespaces.")
        result.items = await session.select(endpoint, namespace, dependency._selector)
    except UnknownKind as error:
        return None, [Blocker(Severity.WAIT, "DependencyNotFound", f"Waiting for {subject}: {error}")]
    result.was_read = True
    objects = [load(dependency._model, wire) for wire in result.items]
    state.set_output(dependency, objects)
    blockers = []
    if len(objects) < dependency._at_least:
        found = f"{len(objects)} of at least {dependency._at_least} match {describe(dependency._selector)}"
        message = f"Waiting for {subject}: {session.redactor.clean(found)}"
        blockers.append(Blocker(Severity.WAIT, "DependencyNotFound", message))
    for wire, obj in zip(result.items, objects, strict=True) if dependency._wait else ():
        if verdict := assess(dependency._gvk, wire, obj, dependency._is_ready, expects_ready=True):
            if not blockers:  # For the first one only, since each costs a request.
                verdict = await with_pod_reason(verdict, dependency._gvk, wire, session.sampler)
            blockers.append(waiting_for("Dependency", dependency._describe(key_of(wire)), verdict, session.redactor))
    return objects, blockers
