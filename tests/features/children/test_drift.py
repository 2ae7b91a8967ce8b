import base64

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from ctrlfwk import GVK, ResourceBuilder, Unstructured, UntypedResourceBuilder
from ctrlfwk._model.objects.kube_object import gvk_of
from ctrlfwk.kinds import ConfigMap, CronJob, Deployment, NetworkPolicy, PodDisruptionBudget, Role, Secret, Service
from tests.support.gadgets import gadget, live, reconciler
from tests.support.manifests import crd_yaml, deployment, job, stateful_set

TUNED = GVK("drift.ctrlfwk.com", "v1", "Tuner")
SCHEMA = """{type: object, properties: {
    pitch: {type: integer, default: 440}, free: {type: object, x-kubernetes-preserve-unknown-fields: true},
    strings: {type: array, items: {type: object,
      properties: {note: {type: string}, gauge: {type: integer, default: 9}}}}}}"""


def busy_deployment():
    wanted = deployment(
        resources={"requests": {"cpu": 0.5, "memory": "1024Mi"}, "limits": {"cpu": 2}},
        ports=[{"containerPort": 80}, {"containerPort": 80, "protocol": "UDP"}],
        env=[
            {"name": "EMPTY", "value": ""},
            {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        ],
        args=["--a", "--b"],
        volumeMounts=[],
        stdin=False,
        readinessProbe={"httpGet": {"port": 80}, "initialDelaySeconds": 0},
    )
    pod = wanted.spec.template.spec
    pod.host_network, pod.node_selector = False, {}
    return Deployment.from_wire(wanted.to_wire() | {"spec": wanted.spec.to_wire() | {"paused": False, "strategy": {}}})


OBJECTS = {
    "deployment": busy_deployment,
    "service": lambda: Service(
        spec={"selector": {"app": "web"}, "type": "NodePort", "clusterIP": "", "ports": [{"port": 80}]}
    ),
    "stateful set": stateful_set,
    "job": job,
    "cron job": lambda: CronJob(spec={"schedule": "0 * * * *", "jobTemplate": {"spec": job().spec.to_wire()}}),
    "secret": lambda: Secret(string_data={"a": "plain", "empty": ""}, data={"binary": b"\xff\x00"}),
    "empty secret": lambda: Secret(string_data={}),
    "role": lambda: Role(rules=[{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"], "resourceNames": []}]),
    "network policy": lambda: NetworkPolicy(spec={"podSelector": {}, "ingress": [{"ports": [{"port": 80}]}]}),
    "budget": lambda: PodDisruptionBudget(spec={"selector": {}, "minAvailable": 1}),
    "custom": lambda: Unstructured(
        apiVersion=TUNED.api_version,
        kind=TUNED.kind,
        spec={"strings": [{"note": "E"}], "free": {"a": {"b": 1.0}, "on": {"by": {}}}},
    ),
}


def keeping(make):
    def resources(ctx):
        wanted = make(ctx.custom_resource.spec)
        builder = (
            UntypedResourceBuilder(ctx, gvk_of(wanted))
            if isinstance(wanted, Unstructured)
            else ResourceBuilder(ctx, type(wanted))
        )
        return [builder.with_name("target").with_mutator(lambda _: wanted).with_wait_for_ready(False).build()]

    return reconciler(resources=resources)


def converge(kube, name):
    if name == "custom":
        kube.apply_yaml(crd_yaml(TUNED, spec=SCHEMA))
    operator = kube.run(keeping(lambda _: OBJECTS[name]()))
    kube.wait_for_ready(gadget(kube))
    operator.settle()
    operator.clear()
    return operator, kube.get(gvk_of(OBJECTS[name]()), "target")


@pytest.mark.parametrize("name", OBJECTS)
def test_nothing_is_written_after_convergence_or_a_restart_or_when_others_add_to_it(kube, name):
    operator, child = converge(kube, name)
    kube.patch(child, {"metadata": {"annotations": {"another.tool/note": "hello"}}})
    operator.resync()
    operator.stop()
    restarted = kube.run(keeping(lambda _: OBJECTS[name]()))
    restarted.settle()
    assert operator.writes + restarted.writes == []


def containers(**changes):
    [container] = busy_deployment().spec.template.spec.to_wire()["containers"]
    return {
        "spec": {
            "template": {"spec": {"containers": [{k: v for k, v in (container | changes).items() if v is not None}]}}
        }
    }


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("deployment", containers(image="example.com/evil:1")),
        ("deployment", containers(resources={"requests": {"cpu": "501m", "memory": "1Gi"}, "limits": {"cpu": 2}})),
        ("deployment", containers(args=["--a", "--b", "--c"])),
        ("deployment", containers(args=None)),
        ("deployment", containers(ports=[{"containerPort": 80, "protocol": "UDP"}])),
        ("deployment", containers(ports=[{"containerPort": 80}])),
        ("deployment", containers(stdin=True)),
        ("deployment", containers(env=busy_deployment().spec.template.spec.to_wire()["containers"][0]["env"][::-1])),
        ("deployment", {"spec": {"paused": True}}),
        ("service", {"spec": {"selector": {"extra": "key"}}}),
        ("service", {"spec": {"selector": None}}),
        ("secret", {"data": {"a": base64.b64encode(b"other").decode()}}),
        ("secret", {"data": {"empty": None}}),
        ("role", {"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "delete"]}]}),
        ("network policy", {"spec": {"podSelector": {"matchLabels": {"only": "some"}}}}),
        ("budget", {"spec": {"selector": None}}),
        ("custom", {"spec": {"free": {"on": None}}}),
        ("custom", {"spec": {"free": {"a": {"b": 2}}}}),
        ("custom", {"spec": {"free": {"a": {"b": None}}}}),
        ("custom", {"spec": {"strings": [{"note": "E", "gauge": 12}]}}),
        ("custom", {"metadata": {"labels": None, "annotations": None}}),
    ],
)
def test_a_hand_edit_of_what_we_own_is_repaired_with_one_write(kube, name, edit):
    def content(obj):
        wire = obj.to_wire()
        for container in wire.get("spec", {}).get("template", {}).get("spec", {}).get("containers", ()):
            container["ports"].sort(key=str)
        return wire | {"metadata": (obj.metadata.labels, obj.metadata.annotations)}

    operator, child = converge(kube, name)
    assert content(kube.patch(child, edit)) != content(child)
    operator.settle()
    assert content(kube.get(gvk_of(child), "target")) == content(child)
    assert [call.verb for call in operator.writes] == ["update"]


def test_a_deleted_child_is_made_again(kube):
    operator, child = converge(kube, "secret")
    kube.delete(child)
    operator.settle()
    assert kube.get(Secret, "target").metadata.uid != child.metadata.uid


def test_a_field_that_we_stop_setting_goes_and_fields_that_we_never_set_stay(kube):
    def make(spec):
        return deployment(args=["--verbose"] if spec.count == 1 else None)

    kube.run(keeping(make))
    demo = kube.wait_for_ready(gadget(kube))
    child = kube.patch(
        kube.get(Deployment, "target"), {"spec": {"replicas": 7}, "metadata": {"annotations": {"tool": "x"}}}
    )
    kube.wait_for_ready(kube.patch(demo, {"spec": {"count": 2}}))
    child = live(kube, child)
    assert (child.spec.template.spec.containers[0].args, child.spec.replicas, child.metadata.annotations["tool"]) == (
        None,
        7,
        "x",
    )


def test_a_secrets_key_can_change_and_go_while_no_digest_of_its_values_is_stored(kube):
    kube.run(
        keeping(lambda spec: Secret(string_data={"kept": spec.text} | ({"dropped": "x"} if spec.count == 1 else {})))
    )
    demo = kube.wait_for_ready(gadget(kube, text="first"))
    before = kube.get(Secret, "target")
    kube.wait_for_ready(kube.patch(demo, {"spec": {"text": "second"}}))
    after = live(kube, before)
    assert (after.text("kept"), after.metadata.annotations) == ("second", before.metadata.annotations)
    kube.wait_for_ready(kube.patch(demo, {"spec": {"count": 2}}))
    assert live(kube, before).data == {"kept": b"second"}


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text(), min_size=1, max_size=20))
@example(
    [
        "".join(map(chr, range(0x2100))),
        "a \x85 b\u2028 c\u2029\ufeff\ufffe\uffff\U0001f600\U0010ffff",
        "\\u0041 \\",
        "yes",
        "0x1",
        "<<",
    ]
)
def test_any_text_survives_an_apply_unchanged(kube, texts):
    data = {f"key{index}": text for index, text in enumerate(texts)}
    assert kube.apply(ConfigMap(data=data), "text").data == data
    secret = kube.apply(Secret(string_data=data), "text")
    assert {key: secret.text(key) for key in secret.data} == data


def test_a_mutator_that_edits_a_part_of_the_live_object_hides_no_drift(kube):
    def mutate(obj):
        data = obj.get("data") if obj else {}
        data["colour"] = "red"
        return Unstructured(data=data)

    def resources(ctx):
        return [UntypedResourceBuilder(ctx, gvk_of(ConfigMap)).with_name("target").with_mutator(mutate).build()]

    operator = kube.run(reconciler(resources=resources))
    kube.wait_for_ready(gadget(kube))
    child = kube.patch(kube.get(ConfigMap, "target"), {"data": {"colour": "blue"}})
    operator.settle()
    assert live(kube, child).data == {"colour": "red"}


def test_a_mutator_that_keeps_the_live_annotations_comes_to_rest(kube):
    def mutate(obj):
        return ConfigMap(metadata={"annotations": {**(obj.metadata.annotations if obj else {}), "team": "x"}})

    def resources(ctx):
        return [ResourceBuilder(ctx, ConfigMap).with_name("target").with_mutator(mutate).build()]

    operator = kube.run(reconciler(resources=resources))
    kube.wait_for_ready(gadget(kube))
    operator.settle()
    operator.clear()
    operator.resync()
    assert operator.writes == []
