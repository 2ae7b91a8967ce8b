"""The status that a kubelet and the workload controllers would have written, had there been any."""

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.model import Json
from ctrlfwk._model.objects.status import timestamp

WORKLOADS = {
    *(("apps", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet")),
    ("batch", "Job"),
    ("", "PersistentVolumeClaim"),
}


def rolled_out_status(wire: Json, minor_version: int) -> Json:
    kind, spec, now = wire["kind"], wire.get("spec", {}), timestamp()
    observed = {"observedGeneration": wire["metadata"].get("generation")}
    if kind in ("Deployment", "StatefulSet"):
        counts = ("replicas", "updatedReplicas", "readyReplicas", "availableReplicas")
        return observed | dict.fromkeys(counts, spec.get("replicas", 1)) | {"conditions": None}
    if kind == "DaemonSet":
        counts = ("desiredNumberScheduled", "updatedNumberScheduled", "numberReady", "numberAvailable")
        return observed | dict.fromkeys((*counts, "currentNumberScheduled"), 1)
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
