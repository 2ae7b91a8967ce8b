"""Each kind's usual rule for being ready."""

from collections.abc import Callable
from typing import NamedTuple

from ctrlfwk._engine.primary.metadata_keys import CONNECTION
from ctrlfwk._engine.report.conditions import by_type
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.wire import Json
from ctrlfwk.kinds._index import KINDS


class NotReady(NamedTuple):
    detail: str
    has_failed: bool = False
    """Waiting will not help."""


_UNSEEN = NotReady("its controller has not seen the latest spec")


def usual_rule(gvk: GVK, wire: Json, *, expects_ready: bool) -> NotReady | None:
    """`expects_ready` says whether a custom kind is known to get a Ready condition, so that it lacks one only yet."""
    spec, status = _part(wire, "spec"), _part(wire, "status")
    if is_going(wire["metadata"]):
        return NotReady("it is being deleted")
    generation = wire["metadata"].get("generation")
    if rule := _RULES.get((gvk.group, gvk.kind)):
        is_workload = gvk.group == "apps" or gvk.kind == "ReplicationController"
        if is_workload and status.get("observedGeneration", 0) < (generation or 0):
            return _UNSEEN
        return rule(spec, status)
    is_custom = (gvk.group, gvk.kind) not in KINDS
    # As in kstatus, Stalled and Reconciling outrank Ready, which may be left over from the last time that all was well.
    abnormal = next((name for name in ("Stalled", "Reconciling") if _is_true(status, name)), None)
    condition = condition_in(status, abnormal or "Ready")
    observed = condition.get("observedGeneration", status.get("observedGeneration"))
    if (condition or is_custom) and generation and isinstance(observed, int) and observed < generation:
        return _UNSEEN
    if abnormal:
        return NotReady(why(condition) or f"it is {abnormal}", has_failed=abnormal == "Stalled")
    if not condition:
        return NotReady("it has no Ready condition yet") if is_custom and expects_ready else None
    return None if condition.get("status") == "True" else NotReady(why(condition))


def _part(wire: Json, name: str) -> Json:
    part = wire.get(name)
    return part if isinstance(part, dict) else {}


def condition_in(status: Json, name: str) -> Json:
    return by_type(status).get(name, {})


def _is_true(status: Json, name: str) -> bool:
    return condition_in(status, name).get("status") == "True"


def why(condition: Json) -> str:
    return ": ".join(str(condition[part]) for part in ("reason", "message") if condition.get(part))


def _short(status: Json, wanted: int, field: str, word: str) -> NotReady | None:
    return NotReady(f"{count} of {wanted} pods are {word}") if (count := status.get(field, 0)) < wanted else None


def _failure(status: Json, *names: str) -> NotReady | None:
    """By the first of these conditions that is true."""
    return next((NotReady(why(condition_in(status, name)), True) for name in names if _is_true(status, name)), None)


def _replica_set(spec: Json, status: Json) -> NotReady | None:
    replicas = spec.get("replicas", 1)
    return _failure(status, "ReplicaFailure") or _short(status, replicas, "availableReplicas", "available")


def _deployment(spec: Json, status: Json) -> NotReady | None:
    progress = condition_in(status, "Progressing")
    if progress.get("reason") == "ProgressDeadlineExceeded":
        return _failure(status, "ReplicaFailure") or NotReady(why(progress), True)
    old = status.get("replicas", 0) - status.get("updatedReplicas", 0)
    waiting = (
        _short(status, spec.get("replicas", 1), "updatedReplicas", "updated")
        or (NotReady(f"{old} old pods are still running") if old > 0 else None)
        or _short(status, spec.get("replicas", 1), "availableReplicas", "available")
    )
    return waiting and (_failure(status, "ReplicaFailure") or waiting)


def _stateful_set(spec: Json, status: Json) -> NotReady | None:
    replicas, strategy = spec.get("replicas", 1), _part(spec, "updateStrategy")
    held_back = replicas if strategy.get("type") == "OnDelete" else _part(strategy, "rollingUpdate").get("partition", 0)
    outdated = _short(status, replicas - held_back, "updatedReplicas", "updated")
    return outdated or _short(status, replicas, "readyReplicas", "ready")


def _daemon_set(spec: Json, status: Json) -> NotReady | None:
    wanted, is_manual = status.get("desiredNumberScheduled", 0), _part(spec, "updateStrategy").get("type") == "OnDelete"
    outdated = _short(status, 0 if is_manual else wanted, "updatedNumberScheduled", "updated")
    return outdated or _short(status, wanted, "numberAvailable", "available")


def _job(spec: Json, status: Json) -> NotReady | None:
    unfinished = NotReady("it is suspended" if spec.get("suspend") else "it has not completed")
    return _failure(status, "Failed", "FailureTarget") or (None if _is_true(status, "Complete") else unfinished)


def _pod(_: Json, status: Json) -> NotReady | None:
    if status.get("phase") == "Failed":
        return NotReady(why(status), True)
    if status.get("phase") == "Succeeded" or _is_true(status, "Ready"):
        return None
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        waiting = _part(_part(container, "state"), "waiting")
        if waiting.get("reason") in ("CrashLoopBackOff", "ImagePullBackOff", "InvalidImageName"):
            return NotReady(f"container {container['name']}: {waiting['reason']}", True)
    return NotReady(f"it is {status.get('phase', 'Pending')}")


def _service(spec: Json, status: Json) -> NotReady | None:
    if spec.get("type") == "LoadBalancer" and not _part(status, "loadBalancer").get("ingress"):
        return NotReady("its load balancer has no address")
    return None


def _definition(_: Json, status: Json) -> NotReady | None:
    names = condition_in(status, "NamesAccepted")
    if names.get("status") == "False":
        return NotReady(why(names), True)
    return None if _is_true(status, "Established") else NotReady("it is not established")


def _api_service(_: Json, status: Json) -> NotReady | None:
    return None if _is_true(status, "Available") else NotReady(why(condition_in(status, "Available")))


def _in_phase(*good: str) -> Callable[[Json, Json], NotReady | None]:
    def rule(_: Json, status: Json) -> NotReady | None:
        phase = status.get("phase", "Pending")
        return None if phase in good else NotReady(f"it is {phase}", phase in ("Lost", "Failed"))

    return rule


_RULES: dict[tuple[str, str], Callable[[Json, Json], NotReady | None]] = {
    ("apps", "Deployment"): _deployment,
    ("apps", "StatefulSet"): _stateful_set,
    ("apps", "DaemonSet"): _daemon_set,
    ("apps", "ReplicaSet"): _replica_set,
    ("", "ReplicationController"): _replica_set,
    ("batch", "Job"): _job,
    ("", "Pod"): _pod,
    ("", "Service"): _service,
    ("", "PersistentVolumeClaim"): _in_phase("Bound"),
    ("", "PersistentVolume"): _in_phase("Available", "Bound"),
    ("", "Namespace"): _in_phase("Active"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"): _definition,
    ("apiregistration.k8s.io", "APIService"): _api_service,
}


def is_going(metadata: Json) -> bool:
    """A connection that is held stays in use, though someone has deleted it."""
    is_held = any(name.startswith(CONNECTION) for name in metadata.get("finalizers") or ())
    return bool(metadata.get("deletionTimestamp")) and not is_held
