import pytest

from ctrlfwk import GVK, DependencyBuilder, UntypedResourceBuilder
from ctrlfwk._features.readiness.rules import usual_rule
from ctrlfwk._model.identity import parse_gvk
from ctrlfwk.kinds import Secret
from tests.support.gadgets import gadget, ready, reconciler
from tests.support.manifests import crd_yaml


def conditions(**statuses):
    return {
        "conditions": [{"type": name, "status": str(status), "reason": "Because"} for name, status in statuses.items()]
    }


def pods(**counts):
    return {"observedGeneration": 2, **counts}


ROLLED = pods(replicas=3, updatedReplicas=3, availableReplicas=3, readyReplicas=3)
CRASHING = {"containerStatuses": [{"name": "web", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}


@pytest.mark.parametrize(
    ("kind", "spec", "status", "expected"),
    [
        ("apps/v1 Deployment", {"replicas": 3}, ROLLED, "ready"),
        ("apps/v1 Deployment", {"replicas": 3}, ROLLED | {"observedGeneration": 1}, "waiting"),
        ("apps/v1 Deployment", {"replicas": 3}, ROLLED | {"replicas": 4}, "waiting"),
        ("apps/v1 Deployment", {"replicas": 3}, ROLLED | {"availableReplicas": 2}, "waiting"),
        ("apps/v1 Deployment", {"replicas": 3}, pods() | conditions(ReplicaFailure=True), "failed"),
        ("apps/v1 Deployment", {"replicas": 0}, pods(), "ready"),
        ("apps/v1 Deployment", {"replicas": 0}, {}, "waiting"),
        ("apps/v1 StatefulSet", {"replicas": 3}, ROLLED, "ready"),
        ("apps/v1 StatefulSet", {"replicas": 3}, ROLLED | {"updatedReplicas": 1}, "waiting"),
        (
            "apps/v1 StatefulSet",
            {"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 2}}},
            ROLLED | {"updatedReplicas": 1},
            "ready",
        ),
        (
            "apps/v1 StatefulSet",
            {"replicas": 3, "updateStrategy": {"type": "OnDelete"}},
            ROLLED | {"updatedReplicas": 0},
            "ready",
        ),
        ("apps/v1 DaemonSet", {}, pods(desiredNumberScheduled=2, updatedNumberScheduled=2, numberAvailable=2), "ready"),
        (
            "apps/v1 DaemonSet",
            {},
            pods(desiredNumberScheduled=2, updatedNumberScheduled=1, numberAvailable=2),
            "waiting",
        ),
        ("apps/v1 ReplicaSet", {"replicas": 3}, pods(availableReplicas=2), "waiting"),
        ("batch/v1 Job", {}, conditions(Complete=True), "ready"),
        ("batch/v1 Job", {}, {"active": 1}, "waiting"),
        ("batch/v1 Job", {}, conditions(Failed=True), "failed"),
        ("v1 Pod", {}, conditions(Ready=True), "ready"),
        ("v1 Pod", {}, {"phase": "Succeeded"} | conditions(Ready=False), "ready"),
        ("v1 Pod", {}, {"phase": "Pending"}, "waiting"),
        ("v1 Pod", {}, CRASHING, "failed"),
        ("v1 Service", {"type": "ClusterIP"}, {}, "ready"),
        ("v1 Service", {"type": "LoadBalancer"}, {"loadBalancer": {}}, "waiting"),
        ("v1 PersistentVolumeClaim", {}, {"phase": "Bound"}, "ready"),
        ("v1 PersistentVolumeClaim", {}, {"phase": "Pending"}, "waiting"),
        ("v1 PersistentVolumeClaim", {}, {"phase": "Lost"}, "failed"),
        ("v1 Namespace", {}, {"phase": "Terminating"}, "waiting"),
        ("v1 ConfigMap", {}, {}, "ready"),
        ("apiextensions.k8s.io/v1 CustomResourceDefinition", {}, conditions(Established=True), "ready"),
        ("apiextensions.k8s.io/v1 CustomResourceDefinition", {}, {"conditions": None}, "waiting"),
        ("apiextensions.k8s.io/v1 CustomResourceDefinition", {}, conditions(NamesAccepted=False), "failed"),
        ("apiregistration.k8s.io/v1 APIService", {}, conditions(Available=False), "waiting"),
        ("example.com/v1 Thing", {}, conditions(Ready=True), "ready"),
        ("example.com/v1 Thing", {}, conditions(Ready=True) | {"observedGeneration": 1}, "waiting"),
        (
            "example.com/v1 Thing",
            {},
            {"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]},
            "waiting",
        ),
        ("example.com/v1 Thing", {}, conditions(Ready=False), "waiting"),
        ("example.com/v1 Thing", {}, conditions(Ready=False, Stalled=True), "failed"),
        ("example.com/v1 Thing", {}, conditions(Ready=True, Stalled=True), "failed"),
        ("example.com/v1 Thing", {}, conditions(Ready=True, Reconciling=True), "waiting"),
        ("example.com/v1 Thing", {}, conditions(Ready=True, Reconciling=False, Stalled=False), "ready"),
        ("example.com/v1 Thing", "odd", {"conditions": "odd"}, "waiting"),
    ],
)
def test_each_kind_has_its_usual_rule(kind, spec, status, expected):
    wire = {"metadata": {"generation": 2}, "spec": spec, "status": status}
    verdict = usual_rule(parse_gvk(*kind.split()), wire, expects_ready=True)
    assert ("ready" if verdict is None else "failed" if verdict.has_failed else "waiting") == expected


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        (conditions(Stalled=True), "ResourceFailed"),
        (conditions(Reconciling=True), "ResourceNotReady"),
        (conditions(Stalled=True) | {"observedGeneration": 0}, "ResourceNotReady"),
        ({"observedGeneration": 0}, "ResourceNotReady"),
        (conditions(Stalled=False, Reconciling=False) | {"observedGeneration": 1}, "Reconciled"),
    ],
)
def test_a_child_with_no_ready_condition_is_judged_as_kstatus_does(kube, status, reason):
    gvk = GVK("children.ctrlfwk.com", "v1", "Probe")
    kube.apply_yaml(crd_yaml(gvk))
    operator = kube.run(reconciler(resources=lambda ctx: [UntypedResourceBuilder(ctx, gvk).with_name("a").build()]))
    demo = kube.wait_for_ready(gadget(kube))
    kube.patch(kube.get(gvk, "a"), {"status": status}, status=True)
    operator.settle()
    assert ready(kube, demo).reason == reason


def test_a_dependency_that_is_being_deleted_is_not_ready(kube):
    def dependencies(ctx):
        return [DependencyBuilder(ctx, Secret).with_name("a").with_watch().with_wait_for_ready().build()]

    secret = kube.apply(Secret(metadata={"finalizers": ["example.com/hold"]}), "a")
    kube.run(reconciler(dependencies=dependencies))
    demo = kube.wait_for_ready(gadget(kube))
    kube.delete(secret)
    assert "it is being deleted" in kube.wait_for_condition(demo, status=False, reason="DependencyNotReady").message
    kube.patch(secret, {"metadata": {"finalizers": None}})
