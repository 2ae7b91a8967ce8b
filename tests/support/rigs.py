"""An operator that runs a pod spec as a workload of any kind. It imports nothing of the tests, so a pod can run it."""

from typing import Any

from ctrlfwk import CustomResource, Model, Reconciler, ResourceBuilder
from ctrlfwk.kinds import DaemonSet, Deployment, Job, Pod, ReplicaSet, ReplicationController, StatefulSet

KINDS = {
    kind.__name__: kind for kind in (Deployment, StatefulSet, DaemonSet, ReplicaSet, ReplicationController, Job, Pod)
}


class RigSpec(Model):
    kind: str
    pod: dict[str, Any]
    more: dict[str, Any] = {}
    """Further fields of the workload's spec."""


class Rig(CustomResource, group="rigs.ctrlfwk.com", version="v1"):
    spec: RigSpec


def workload(rig):
    kind, pod, labels = rig.spec.kind, rig.spec.pod, {"rig": rig.name}
    if kind == "Pod":
        return Pod(spec=pod)
    spec = {"template": {"metadata": {"labels": labels}, "spec": pod}, **rig.spec.more}
    if kind == "Job":
        spec["template"]["spec"] = {"restartPolicy": "Never", **pod}
    else:
        spec["selector"] = labels if kind == "ReplicationController" else {"matchLabels": labels}
    return KINDS[kind](spec=spec)


class RigReconciler(Reconciler[Rig]):
    owns = tuple(KINDS.values())

    def get_resources(self, ctx):
        rig = ctx.custom_resource
        builder = ResourceBuilder(ctx, KINDS[rig.spec.kind]).with_name(rig.name).with_mutator(lambda _: workload(rig))
        return [builder.with_recreate_on_immutable_change(orphan=rig.spec.kind == "StatefulSet").build()]
