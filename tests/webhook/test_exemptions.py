"""Which writes pass a webhook by: the operator's bookkeeping, and nothing that a user can claim."""

import json

import pytest
import yaml

from ctrlfwk import (
    GVK,
    ApiError,
    CustomResource,
    Deny,
    DependencyBuilder,
    Model,
    Reconciler,
    Scale,
    Status,
    Unstructured,
    Webhook,
)
from ctrlfwk.kinds import ConfigMap, Deployment, Job, ObjectMeta, Pod, Secret
from ctrlfwk.testing._harness.webhooks import wait_until_called
from tests.support.command import ctrlfwk, forget_modules_of
from tests.support.tools import kustomize

POD = {"containers": [{"name": "web", "image": "example.com/web:1"}]}
HELD = "held.ctrlfwk.com/rules"


class PoolSpec(Model):
    size: int = 1


class PoolStatus(Status):
    replicas: int = 0


class Pool(CustomResource[PoolStatus], group="exemptions.test", version="v1", scale=Scale(spec_replicas="spec.size")):
    spec: PoolSpec


def refusing(model, **attributes):
    class Base(Webhook[model]):
        def validate(self, request):
            raise Deny(f"no {request.operation} {request.subresource}")

    return type(f"No{model.__name__}", (Base,), attributes)()


def deployment(**metadata):
    template = {"metadata": {"labels": {"a": "b"}}, "spec": POD}
    spec = {"replicas": 1, "selector": {"matchLabels": {"a": "b"}}, "template": template}
    return Deployment(metadata=ObjectMeta(**metadata), spec=spec)


def said(kubectl, *args, stdin=None):
    return kubectl.run(*args, stdin=stdin, check=False).stderr


def patch(kubectl, name, change, *flags):
    return said(kubectl, "patch", name, "--type=merge", f"--patch={json.dumps(change)}", *flags)


def as_operator(operator):
    return f"--kubeconfig={operator._manager._settings.kubeconfig}"


MARKS = [
    {"finalizers": [HELD, "resources.ctrlfwk.com/pool", "example.com/a"]},
    {"annotations": {"inventory.ctrlfwk.com/pool": "{}", "dependencies.ctrlfwk.com/managed-by": "[]"}},
    {"labels": {"owner.ctrlfwk.com/pool": "a"}},
    {"finalizers": ["example.com/a"]},
    {"finalizers": None},
    {"annotations": {"inventory.ctrlfwk.com/pool": None}},
]


@pytest.mark.parametrize("kind", ["deployment", "job", "pool"])
def test_the_operator_keeps_its_books_while_its_webhook_is_down_and_no_user_can(kube, kubectl, kind):
    kube.install(Pool)
    job = Job(spec={"suspend": True, "template": {"spec": POD | {"restartPolicy": "Never"}}})
    obj = kube.apply({"deployment": deployment(), "job": job, "pool": Pool()}[kind], "a")
    operator = kube.run(refusing(type(obj), writes=(type(obj),)))
    operator.stop()
    for marks in MARKS:
        assert "failed calling webhook" in patch(kubectl, f"{kind}/a", {"metadata": marks}), marks
        assert patch(kubectl, f"{kind}/a", {"metadata": marks}, as_operator(operator)) == ""
    for other in ({"labels": {"a": "b"}}, {"annotations": {"samples.ctrlfwk.com/requested-by": "me"}}):
        assert "failed calling webhook" in patch(kubectl, f"{kind}/a", {"metadata": other}, as_operator(operator))


def test_anyone_can_end_a_deletion_while_the_webhook_is_down_but_change_nothing_else(kube, kubectl):
    obj = kube.apply(ConfigMap(metadata=ObjectMeta(finalizers=["example.com/a"])), "a")
    kube.run(refusing(ConfigMap)).stop()
    kube.delete(obj)
    for more in ({"data": {"a": "b"}}, {"metadata": {"annotations": {"inventory.ctrlfwk.com/a": "{}"}}}):
        assert "failed calling webhook" in patch(kubectl, "configmap/a", more)
    kube.patch(obj, {"metadata": {"finalizers": None}})
    assert kube.get(ConfigMap, "a") is None


def test_an_owner_is_deleted_though_the_webhook_refuses_its_dependency(kube):
    class Pools(Reconciler[Pool]):
        annotates = (Deployment,)

        def get_dependencies(self, ctx):
            return [DependencyBuilder(ctx, Deployment).with_name("a").with_add_managed_by_annotation().build()]

    used = kube.apply(deployment(), "a")
    kube.run(Pools(), refusing(Deployment))
    pool = kube.apply(Pool(), "a")
    kube.wait_for(used, lambda live: "dependencies.ctrlfwk.com/managed-by" in live.metadata.annotations)
    kube.delete(pool)
    kube.wait_until_gone(pool)
    assert "dependencies.ctrlfwk.com/managed-by" not in kube.get(Deployment, "a").metadata.annotations


def test_the_garbage_collector_can_orphan_a_child_that_the_webhook_refuses(kube, kubectl):
    kube.install(Pool)
    owner = kube.apply(Pool(), "a")
    reference = {"apiVersion": "exemptions.test/v1", "kind": "Pool", "name": "a", "uid": owner.metadata.uid}
    kube.apply(ConfigMap(metadata=ObjectMeta(owner_references=[reference])), "child")
    kube.run(refusing(ConfigMap), rbac=True)
    kubectl("delete", "pools.exemptions.test/a", "--cascade=orphan", "--wait=false")
    kube.wait_until_gone(owner)
    assert not kube.get(ConfigMap, "child").metadata.owner_references


def test_outside_the_cluster_only_its_own_secret_is_spared_in_the_operators_namespace(kube, kubectl):
    kube.run(refusing(Secret), namespace=[], leader_election_id="it", rbac=False)
    assert "no CREATE" in said(kubectl, "create", "secret", "generic", "a")
    change = {"metadata": {"labels": {"a": "b"}}}
    assert "no UPDATE" in patch(kubectl, "secret/it-webhook-ca", change, "--as=ada", "--as-group=system:masters")
    assert patch(kubectl, "secret/it-webhook-ca", change) == ""


GUARDS = """
from ctrlfwk import Webhook
from ctrlfwk.kinds import Deployment, Pod
class Pods(Webhook[Pod]): ...
class Deployments(Webhook[Deployment]): ...
"""


@pytest.mark.parametrize("overlay", ["", "namespace: HOME\n", "namespace: HOME\nnameSuffix: -b\n"])
def test_the_operators_label_spares_a_pod_only_where_the_operator_runs(kube, kubectl, tmp_path, overlay):
    home, written_for = kube.new_namespace(), kube.namespace
    (tmp_path / "guard.py").write_text(GUARDS)
    flags = "--image=a", f"--namespace={written_for if overlay else home}", "--format=kustomize"
    ctrlfwk("manifests", tmp_path / "guard.py", *flags, f"--output={tmp_path / 'base'}")
    forget_modules_of(tmp_path)
    (tmp_path / "kustomization.yaml").write_text(overlay.replace("HOME", home) + "resources: [base]\n")
    objects = [each for each in yaml.safe_load_all(kustomize("build", tmp_path)) if each["kind"] != "Namespace"]
    (workload,) = (each for each in objects if each["kind"] == "Deployment")
    name, template = workload["metadata"]["name"], workload["spec"]["template"]
    kubectl("create", "serviceaccount", name)

    def create(namespace, pod=template):
        pod = pod | {"apiVersion": "v1", "kind": "Pod", "metadata": pod["metadata"] | {"generateName": "a-"}}
        return said(kubectl, "create", "-f-", f"--namespace={namespace}", "--dry-run=server", stdin=json.dumps(pod))

    def act(*command):
        kubectl(*command, f"--namespace={home}", stdin=yaml.safe_dump_all(objects))
        kube._cluster.call(wait_until_called(kube._cluster.api, kube.namespace))

    act("apply", "-f-")  # No pod serves it, so a write that reaches a webhook fails.
    try:
        assert create(home) == ""
        kubectl("scale", f"deployment/{name}", "--replicas=3", f"--namespace={home}")
        assert "failed calling webhook" in create(kube.namespace)
        assert (create(home, {"metadata": {}, "spec": POD}) == "") == (not overlay)
    finally:
        act("delete", "-f-")


@pytest.mark.parametrize("untyped", [False, True])
def test_a_scale_reaches_both_methods_as_an_update_of_the_object(kube, kubectl, tmp_path, untyped):
    seen = []

    def size(obj):
        return obj.to_wire()["spec"]["size"]

    class Bounds(Webhook[Unstructured if untyped else Pool]):
        kind = GVK("exemptions.test", "v1", "Pool") if untyped else None

        def mutate(self, request):
            request.object.metadata.labels["lost"] = "yes"
            if size(request.object) == 4:
                request.object.spec = {"size": 3} if untyped else PoolSpec(size=3)

        def validate(self, request):
            seen.append((request.subresource, size(request.old_object), size(request.object)))
            if size(request.object) > 5:
                raise Deny("too many")

    kubectl.folder = tmp_path
    kube.install(Pool)
    kube.apply(Pool(), "a")
    kube.run(Bounds())
    assert "too many" in said(kubectl, "scale", "pools.exemptions.test/a", "--replicas=9")
    kubectl("scale", "pools.exemptions.test/a", "--replicas=4")
    assert kube.get(Pool, "a").spec.size == 3
    kubectl("scale", "pools.exemptions.test/a", "--replicas=0")
    # The server may first try a write on what its cache shows, and then asks again.
    assert list({each[-1]: each for each in seen}.values()) == [("scale", 1, 9), ("scale", 1, 3), ("scale", 3, 0)]


def test_a_selector_is_matched_with_the_scaled_object_and_no_other_depends_on_the_operator(kube, kubectl):
    kube.apply(deployment(labels={"guarded": "yes"}), "guarded")
    kube.apply(deployment(), "other")
    operator = kube.run(refusing(Deployment, selector="guarded"))
    assert "no UPDATE scale" in said(kubectl, "scale", "deployment/guarded", "--replicas=0")
    kubectl("scale", "deployment/other", "--replicas=2")
    operator.stop()
    kubectl("scale", "deployment/other", "--replicas=3")
    assert [each.spec.replicas for each in kube.list(Deployment)] == [1, 3]


def test_a_debug_container_is_an_update_of_its_pod_and_an_eviction_is_its_deletion(kube, kubectl):
    pod = kube.apply(Pod(metadata=ObjectMeta(labels={"guarded": "yes"}), spec=POD), "a")
    kube.apply(Pod(spec=POD), "other")
    kube.run(refusing(Pod, operations=("UPDATE", "DELETE"), selector="guarded"))
    assert "no UPDATE ephemeralcontainers" in said(kubectl, "debug", "a", "--image=a", "--profile=general")

    def evict(name):
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/{kube.namespace}/pods/{name}/eviction"
        kube._cluster.call(kube._cluster.api.request("POST", path, body=body))

    with pytest.raises(ApiError, match="no DELETE eviction"):
        evict("a")
    with pytest.raises(ApiError, match="not found"):
        evict("absent")
    evict("other")
    assert [each.name for each in kube.list(Pod)] == [pod.name]
