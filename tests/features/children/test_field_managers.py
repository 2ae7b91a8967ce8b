"""Fields of a child that others wrote: those that collide with ours, and those of a former operator."""

import json

import pytest

from ctrlfwk import GVK, Unstructured
from ctrlfwk._model.objects.kube_object import gvk_of
from ctrlfwk._model.patches.merge import contains, merged
from ctrlfwk.kinds import Deployment, PodDisruptionBudget, Service
from tests.features.children.test_drift import keeping
from tests.support.gadgets import Gadget, gadget, live, ready
from tests.support.kubectl import Kubectl
from tests.support.manifests import crd_yaml, deployment, stateful_set

SWITCH = GVK("fields.ctrlfwk.com", "v1", "Switch")
SCHEMA = """{type: object, properties: {left: {type: integer}, right: {type: integer}, other: {type: integer}},
    x-kubernetes-validations: [{rule: "has(self.left) != has(self.right)"}]}"""
POD = "/spec/template/spec"


def with_spec(obj, **spec):
    return type(obj).from_wire(merged(obj.to_wire(), {"spec": spec}))


def with_volume(**source):
    pod = {"volumes": [{"name": "a", **source}]} if source else {}
    return with_spec(deployment(), template={"spec": pod})


def put(path, value):
    return {"op": "add", "path": path, "value": value}


# What we declare, a hand edit, what we declare next, and where an edit that collides with nothing must still be.
COLLISIONS = {
    "a port": (
        Service(spec={"ports": [{"name": "http", "port": 80}]}),
        [put("/spec/ports/0/port", 81), put("/spec/ports/-", {"name": "theirs", "port": 99})],
        Service(spec={"ports": [{"name": "http", "port": 80}], "selector": {"a": "b"}}),
        lambda spec: [port["port"] for port in spec["ports"]] in ([80, 99], [99, 80]),
    ),
    "a port with no name": (
        Service(spec={"ports": [{"port": 80}]}),
        [put("/spec/ports/0/port", 81)],
        Service(spec={"ports": [{"port": 80}], "selector": {"a": "b"}}),
        lambda spec: [port["port"] for port in spec["ports"]] == [80],
    ),
    "a default strategy": (
        deployment(),
        [put("/spec/replicas", 7)],
        with_spec(deployment(), strategy={"type": "Recreate"}),
        lambda spec: (spec["strategy"], spec["replicas"]) == ({"type": "Recreate"}, 7),
    ),
    "a default update strategy": (
        stateful_set("1Gi"),
        [put("/spec/replicas", 7)],
        with_spec(stateful_set("1Gi"), updateStrategy={"type": "OnDelete"}),
        lambda spec: (spec["updateStrategy"], spec["replicas"]) == ({"type": "OnDelete"}, 7),
    ),
    "a probe's handler": (
        deployment(livenessProbe={"httpGet": {"port": 80}}),
        [put(f"{POD}/containers/0/livenessProbe", {"tcpSocket": {"port": 80}, "periodSeconds": 77})],
        deployment(livenessProbe={"httpGet": {"port": 81}}),
        lambda spec: spec["template"]["spec"]["containers"][0]["livenessProbe"]["periodSeconds"] == 77,
    ),
    "a volume's source": (
        with_volume(emptyDir={}),
        [put(f"{POD}/volumes", [{"name": "a", "configMap": {"name": "x"}}, {"name": "b", "emptyDir": {}}])],
        with_volume(emptyDir={"medium": "Memory"}),
        lambda spec: [volume["name"] for volume in spec["template"]["spec"]["volumes"]] == ["a", "b"],
    ),
    "a mount of a volume that we drop": (
        with_volume(emptyDir={}),
        [put(f"{POD}/containers/0/volumeMounts", [{"name": "a", "mountPath": "/a"}])],
        with_volume(),
        lambda spec: "volumes" not in spec["template"]["spec"],
    ),
    "one of two requests": (
        deployment(),
        [put(f"{POD}/containers/0/resources", {"requests": {"cpu": "2", "memory": "1Gi"}})],
        deployment(resources={"limits": {"cpu": "1"}}),
        lambda spec: spec["template"]["spec"]["containers"][0]["resources"]["requests"] == {"memory": "1Gi"},
    ),
    "a budget": (
        PodDisruptionBudget(spec={"minAvailable": 1}),
        [put("/spec", {"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"})],
        PodDisruptionBudget(spec={"minAvailable": 2}),
        lambda spec: spec == {"minAvailable": 2, "unhealthyPodEvictionPolicy": "AlwaysAllow"},
    ),
    "a CEL rule": (
        Unstructured(apiVersion=SWITCH.api_version, kind=SWITCH.kind, spec={"left": 1}),
        [put("/spec", {"right": 1, "other": 1})],
        Unstructured(apiVersion=SWITCH.api_version, kind=SWITCH.kind, spec={"left": 2}),
        lambda spec: spec == {"left": 2, "other": 1},
    ),
}


@pytest.fixture
def kubectl(kube, embedded):
    return lambda *args, stdin=None: Kubectl(embedded)(*args, "-n", kube.namespace, stdin=stdin)


@pytest.mark.parametrize(("first", "edit", "second", "check"), COLLISIONS.values(), ids=COLLISIONS)
def test_only_what_collides_with_our_fields_is_taken_away(kube, kubectl, first, edit, second, check):
    gvk = gvk_of(first)
    if gvk == SWITCH:
        kube.apply_yaml(crd_yaml(SWITCH, spec=SCHEMA))
    operator = kube.run(keeping(lambda spec: first if spec.count == 1 else second))
    demo = kube.wait_for_ready(gadget(kube))
    uid = kube.get(gvk, "target").metadata.uid
    kubectl("patch", gvk.kind, "target", "--type=json", "-p", json.dumps(edit))
    kube.wait_for_ready(kube.patch(demo, {"spec": {"count": 2}}))
    operator.settle()
    child = kube.get(gvk, "target")
    assert child.metadata.uid == uid and check(child.get("spec"))
    for name, value in second.to_wire()["spec"].items():
        assert name == "ports" or "volumes" in str(value) or contains(child.get("spec")[name], value)
    assert "FieldRemoved" in [event.reason for event in kube.events(demo)]
    operator.clear()
    operator.resync()
    assert operator.writes == []


def test_nothing_is_taken_away_for_a_change_that_is_invalid_anyway(kube):
    wrong = with_spec(deployment(), strategy={"type": "Recreate"}, minReadySeconds=-1)
    kube.run(keeping(lambda spec: deployment() if spec.count == 1 else wrong))
    demo = kube.wait_for_ready(gadget(kube))
    before = kube.get(Deployment, "target")
    kube.wait_for_condition(kube.patch(demo, {"spec": {"count": 2}}), status=False, reason="Invalid")
    assert live(kube, before) == before


def test_a_collision_does_not_hide_an_immutable_field(kube):
    changed = with_spec(stateful_set("2Gi"), updateStrategy={"type": "OnDelete"})
    kube.run(keeping(lambda spec: stateful_set("1Gi") if spec.count == 1 else changed))
    demo = kube.patch(kube.wait_for_ready(gadget(kube)), {"spec": {"count": 2}})
    assert "volumeClaimTemplates" in kube.wait_for_condition(demo, status=False, reason="ImmutableField").message


def left_by_kopf(kube, kubectl, command):
    """A Deployment with an argument and a variable of the former operator's, and an annotation of someone else's."""
    kube.install(Gadget)
    demo = gadget(kube)
    owner = {"apiVersion": gvk_of(Gadget).api_version, "kind": "Gadget", "name": "demo", "controller": True}
    wire = deployment(args=["--old"], env=[{"name": "OLD"}, {"name": "KEPT"}]).to_wire()
    wire["metadata"] = {"name": "target", "ownerReferences": [owner | {"uid": demo.metadata.uid}]}
    kubectl(*command, "--field-manager=kopf", "-f", "-", stdin=json.dumps(wire))
    kubectl("annotate", "deployment", "target", "theirs=kept")
    made = keeping(lambda _: deployment(env=[{"name": "KEPT"}]))
    return demo, made


@pytest.mark.parametrize("command", [["create"], ["apply", "--server-side"]], ids=["updated", "applied"])
def test_a_former_managers_fields_become_ours_and_others_stay(kube, kubectl, command):
    demo, made = left_by_kopf(kube, kubectl, command)
    operator = kube.run(made)
    kube.wait_for_ready(demo)
    assert kube.get(Deployment, "target").spec.template.spec.containers[0].args == ["--old"]

    operator.stop()
    made.former_field_managers = ("kopf",)
    (operator := kube.run(made)).settle()
    child = kube.get(Deployment, "target")
    container = child.spec.template.spec.containers[0]
    assert (container.args, [each.name for each in container.env]) == (None, ["KEPT"])
    assert (child.metadata.annotations["theirs"], ready(kube, demo).status) == ("kept", "True")
    operator.clear()
    operator.resync()
    assert operator.writes == []
