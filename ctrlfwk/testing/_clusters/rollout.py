"""The status that a kubelet and the workload controllers would have written, had there been any."""

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.model import Json
from ctrlfwk._model.objects.status import timestamp

WORKLOADS = {
    *(("apps", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet")),
    ("batch", "Job"),
    ("", "PersistentVolumeClaim"),
}


def rolled_out_status(wire: Json, minor_version: int, *, hangs: bool = False) -> Json:
    """With `hangs`, the new pods of a workload are there, and not ready."""
    kind, spec, now = wire["kind"], wire.get("spec", {}), timestamp()
    observed = {"observedGeneration": wire["metadata"].get("generation")}
    if kind in ("Deployment", "StatefulSet"):
        made = dict.fromkeys(("replicas", "updatedReplicas"), count := spec.get("replicas", 1))
        ready = dict.fromkeys(("readyReplicas", "availableReplicas"), 0 if hangs else count)
        return observed | made | ready | {"conditions": None}
    if kind == "DaemonSet":
        made = dict.fromkeys(("desiredNumberScheduled", "updatedNumberScheduled", "currentNumberScheduled"), 1)
        return observed | made | dict.fromkeys(("numberReady", "numberAvailable"), 0 if hangs else 1)
    if kind == "Job":
        # Kubernetes 1.30 refuses the first of these, and later versions demand it.
        names = ("SuccessCriteriaMet", "Complete") if minor_version > 30 else ("Complete",)
        conditions = [{"type": name, "status": "True"} for name in names]
        started = wire.get("status", {}).get("startTime", now)
        return {
            "startTime": started,
            "completionTime": now,
            "succeeded": spec.get("completions", 1),
            "conditions": conditions,
        }
    if kind == "PersistentVolumeClaim":
        return {"phase": "Bound"}
    raise UsageError(
        f"roll_out knows no {kind}. Write its status with kube.patch(obj, {{'status': ...}}, status=True)."
    )
