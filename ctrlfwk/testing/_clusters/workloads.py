"""What a kubelet and the workload controllers would have done, had there been any."""

from collections.abc import Sequence

from ctrlfwk._client.api import MERGE, Api
from ctrlfwk._features.procedures.members import REVISION, Members, name_of
from ctrlfwk._features.readiness.pod_trouble import is_ready
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import short_digest
from ctrlfwk._model.objects.status import timestamp
from ctrlfwk._model.selectors.selector import to_selector
from ctrlfwk._model.wire import Json, canonical

WORKLOADS = {
    *(("apps", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet")),
    ("batch", "Job"),
    ("", "PersistentVolumeClaim"),
}
_RUNNING = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}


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


def is_on_delete(wire: Json) -> bool:
    return bool(wire["kind"] == "StatefulSet" and wire["spec"]["updateStrategy"]["type"] == "OnDelete")


async def play_stateful_set(api: Api, wire: Json, broken: Sequence[Json] = ()) -> bool:
    """For `OnDelete`: make each missing pod, ready unless its template is `broken`. False if all was done already."""
    metadata, spec = wire["metadata"], wire["spec"]
    path, names = f"/api/v1/namespaces/{metadata['namespace']}/pods", Members(wire, ()).names
    revision, hung = _revision(spec["template"]), set(map(_revision, broken))
    listed = await api.request("GET", path, params={"labelSelector": to_selector(spec["selector"]).labels})
    pods, has_moved = dict[str, Json](), False
    for pod in listed["items"] or ():
        owner = (pod["metadata"].get("ownerReferences") or [{}])[0]
        if name_of(pod) in names and owner.get("uid") == metadata["uid"]:
            pods[name_of(pod)] = pod
        elif name_of(pod) in names or owner.get("uid") == metadata["uid"]:
            has_moved = bool(await api.request("DELETE", f"{path}/{name_of(pod)}"))
    for name in names:
        if name not in pods:
            pods[name] = await api.request("POST", path, body=_pod(wire, name, revision))
        if not (is_ready(pods[name]) or pods[name]["metadata"]["labels"][REVISION] in hung):
            has_moved = bool(await api.request("PATCH", f"{path}/{name}/status", body=_RUNNING, content_type=MERGE))
    ready = sum(pod["metadata"]["labels"][REVISION] not in hung for pod in pods.values())
    status = dict.fromkeys(("readyReplicas", "availableReplicas"), ready) | {
        "replicas": len(names),
        "observedGeneration": metadata["generation"],
        "updateRevision": revision,
        "updatedReplicas": sum(pod["metadata"]["labels"][REVISION] == revision for pod in pods.values()),
    }
    path = f"/apis/apps/v1/namespaces/{metadata['namespace']}/statefulsets/{metadata['name']}/status"
    written = await api.request("PATCH", path, body={"status": status}, content_type=MERGE)
    return has_moved or written["status"] != wire.get("status")


def _revision(template: Json) -> str:
    return short_digest(canonical(template).decode())


def _pod(wire: Json, name: str, revision: str) -> Json:
    template = wire["spec"]["template"]
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "controller": True}
    labels = {REVISION: revision, "statefulset.kubernetes.io/pod-name": name}
    labels["apps.kubernetes.io/pod-index"] = name.rpartition("-")[2]
    claims = [each["metadata"]["name"] for each in wire["spec"].get("volumeClaimTemplates", ())]
    volumes = [{"name": each, "persistentVolumeClaim": {"claimName": f"{each}-{name}"}} for each in claims]
    return {
        "metadata": {
            "name": name,
            "labels": template["metadata"]["labels"] | labels,
            "annotations": template["metadata"].get("annotations"),
            "ownerReferences": [owner | {each: wire["metadata"][each] for each in ("name", "uid")}],
        },
        "spec": template["spec"] | {"volumes": [*template["spec"].get("volumes", ()), *volumes]},
    }
