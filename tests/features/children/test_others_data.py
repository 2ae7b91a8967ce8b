"""What a user or another controller has is not lost to a write of ours."""

import asyncio
import json

import pytest

from ctrlfwk import Bundle, Reconciler, ResourceBuilder, Step
from ctrlfwk.kinds import (
    ClusterRole,
    ConfigMap,
    Job,
    Namespace,
    PersistentVolumeClaim,
    Pod,
    Service,
    ServiceAccount,
    StatefulSet,
    StorageClass,
)
from tests.support.backups import stored
from tests.support.gadgets import GROUP, Gadget, GadgetStatus, config_maps, gadget, live, reconciler
from tests.support.kubectl import Kubectl
from tests.support.wiretap import Wiretap

CONTAINERS = [{"name": "main", "image": "example.com/app"}]


@pytest.fixture
def kubectl(kube, embedded):
    return lambda *args: Kubectl(embedded)(*args, "-n", kube.namespace)


def child(ctx, name):
    return ResourceBuilder(ctx, ConfigMap).with_name(name)


def test_two_operators_of_one_foreign_kind_with_no_names_keep_their_children(kube):
    class Quotas(Reconciler[Namespace]):
        selector, owns = f"kubernetes.io/metadata.name={kube.namespace}", (ConfigMap,)

        def get_resources(self, ctx):
            return [child(ctx, type(self).__name__.lower()).with_namespace(ctx.object.name).build()]

    class Policies(Quotas):
        pass

    operators = kube.run(Quotas()), kube.run(Policies())
    for each in operators * 2:
        each.resync()
    assert config_maps(kube) == ["policies", "quotas"]
    assert [call for each in operators for call in each.writes if call.verb == "delete"] == []


@pytest.mark.parametrize("name", ["team:view", ":équipe @ nuit"])
def test_an_owner_whose_name_no_label_can_hold_gets_its_children(kube, name):
    role = kube.apply(ClusterRole(metadata={"labels": {"for": kube.namespace}}), f"{name}{kube.namespace}")

    def resources(ctx):
        return [child(ctx, "of-role").with_namespace(kube.namespace).build()]

    kube.run(reconciler(kind=ClusterRole, selector=f"for={kube.namespace}", owns=(ConfigMap,), resources=resources))
    made = kube.wait_until(lambda: kube.get(ConfigMap, "of-role"))
    kube.delete(role)
    kube.wait_until_gone(made)


def test_a_child_is_not_deleted_for_a_successor_that_a_policy_would_refuse(kube):
    def resources(ctx):
        wanted = ConfigMap(immutable=True, data={"text": ctx.object.spec.text})
        return [child(ctx, "frozen").with_mutator(lambda _: wanted).with_recreate_on_immutable_change().build()]

    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["configmaps"]}
    here = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": kube.namespace}}}
    check = {"expression": "object.?data.?text.orValue('') != 'banned'"}
    for kind, spec in {
        "ValidatingAdmissionPolicy": {"matchConstraints": {"resourceRules": [rule], **here}, "validations": [check]},
        "ValidatingAdmissionPolicyBinding": {"policyName": kube.namespace, "validationActions": ["Deny"]},
    }.items():
        identity = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": kube.namespace}}
        kube.apply_yaml(json.dumps(identity | {"spec": spec}))

    def is_enforced():
        try:
            kube.delete(kube.apply(ConfigMap(data={"text": "banned"}), "probe"))
        except Exception:
            return True

    kube.wait_until(is_enforced)
    kube.run(reconciler(resources=resources))
    kube.wait_for_ready(gadget(kube, text="fine"))
    before = kube.get(ConfigMap, "frozen")
    kube.wait_for_condition(gadget(kube, text="banned"), status=False, reason="Invalid")
    assert kube.get(ConfigMap, "frozen") == before
    kube.wait_for_ready(gadget(kube, text="other"))
    assert kube.get(ConfigMap, "frozen").data == {"text": "other"}


def test_a_service_is_made_anew_with_the_node_port_that_it_holds(kube):
    def resources(ctx):
        spec = {"type": "LoadBalancer", "loadBalancerClass": f"example.com/{ctx.object.spec.target}"}
        wanted = Service(spec=spec | {"ports": [{"port": 80, "nodePort": 32123}]})
        builder = ResourceBuilder(ctx, Service).with_name("door").with_mutator(lambda _: wanted)
        return [builder.with_recreate_on_immutable_change().with_wait_for_ready(False).build()]

    kube.run(reconciler(resources=resources))
    kube.wait_for_ready(gadget(kube))
    kube.wait_for_ready(gadget(kube, target="other"))
    assert kube.get(Service, "door").spec.load_balancer_class == "example.com/other"


@pytest.mark.parametrize("orphan", [True, False])
def test_a_workload_that_is_made_anew_keeps_the_size_that_someone_else_gave_it(kube, kubectl, orphan):
    def resources(ctx):
        labels = {"app": "db"}
        template = {
            "metadata": {"labels": labels, "annotations": {"a": ctx.object.spec.text}},
            "spec": {"containers": CONTAINERS},
        }
        wanted = StatefulSet(
            spec={"serviceName": ctx.object.spec.target, "selector": {"matchLabels": labels}, "template": template}
        )
        builder = ResourceBuilder(ctx, StatefulSet).with_name("db").with_mutator(lambda _: wanted)
        return [builder.with_recreate_on_immutable_change(orphan=orphan).with_wait_for_ready(False).build()]

    async def note(request):
        if request.body and b'"resourceVersion":"1"' in request.body:
            created.append(json.loads(request.body)["spec"].get("replicas"))

    created = []
    kube._run([reconciler(resources=resources)], {}, Wiretap(note).wrap)
    kube.wait_for_ready(gadget(kube))
    kubectl("scale", "statefulset/db", "--replicas=5")
    for edit in ({"target": "second"}, {"target": "second", "text": "rolled"}, {"target": "third"}):
        demo = kube.wait_for_ready(gadget(kube, **edit))
        assert kube.get(StatefulSet, "db").spec.replicas == 5
    assert set(created[1:]) == {5} and "ctrlfwk" not in stored(kube, demo)["status"]


@pytest.mark.parametrize("kind", [Gadget, ServiceAccount])
def test_an_orphaning_while_the_operator_is_down_spares_the_child_in_another_namespace(kube, kubectl, kind):
    def resources(ctx):
        return [child(ctx, "near").build(), child(ctx, "far").with_namespace(far).build()]

    def serve():
        (
            operator := kube.run(reconciler(kind=kind, selector="served", owns=(ConfigMap,), resources=resources))
        ).resync()
        operator.stop()

    far = kube.new_namespace()
    kube.install(Gadget)
    owner = kube.apply(kind(metadata={"labels": {"served": ""}}), "demo")
    serve()
    kubectl(
        "delete",
        "serviceaccounts" if kind is ServiceAccount else f"gadgets.{GROUP}",
        "demo",
        "--cascade=orphan",
        "--wait=false",
    )
    kube.wait_until(lambda: not (now := live(kube, owner)) or "orphan" not in now.metadata.finalizers)
    serve()
    kube.wait_until_gone(owner)
    kube.delete(kube.get(ConfigMap, "near"))
    serve()
    assert config_maps(kube, far) == ["far"]


def test_a_bundle_runs_only_the_helm_hooks_of_an_install_and_leaves_aggregated_rules(kube, tmp_path):
    def hook(events):
        pod = {"spec": {"restartPolicy": "Never", "containers": CONTAINERS}}
        metadata = {"name": events.replace(",", "-"), "annotations": {"helm.sh/hook": events}}
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": pod}}

    part = {
        "metadata": {"labels": {"part-of": kube.namespace}},
        "rules": [{"nonResourceURLs": ["/x"], "verbs": ["get"]}],
    }
    kube.apply(ClusterRole.from_wire(part), f"{kube.namespace}-part")
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": kube.namespace}}
    role |= {"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {"part-of": kube.namespace}}]}, "rules": []}
    documents = [role, *map(hook, ["pre-delete", "post-delete,test", "pre-rollback", "pre-install,pre-upgrade"])]
    (tmp_path / "chart.yaml").write_text("\n---\n".join(map(json.dumps, documents)))
    operator = kube.run(reconciler(resources=Bundle(tmp_path).resources))
    gadget(kube)
    kube.wait_until(lambda: (made := kube.get(ClusterRole, kube.namespace)) and made.rules)
    operator.resync()
    assert [each.name for each in kube.list(Job)] == ["pre-install-pre-upgrade"]
    assert len([call for call in operator.writes if call.resource == "clusterroles"]) == 1


def test_fields_that_are_made_from_the_live_object_keep_what_came_meanwhile(kube):
    def add_ours(account):
        names = {each.name for each in account.image_pull_secrets or ()} | {"ours"}
        return ServiceAccount(image_pull_secrets=[{"name": name} for name in sorted(names)])

    def resources(ctx):
        return [
            ResourceBuilder(ctx, ServiceAccount)
            .with_name("app")
            .with_fields_only()
            .with_adopt()
            .with_mutator(add_ours)
            .build()
        ]

    async def overtake(request):
        if request.method == "PATCH" and "/serviceaccounts/" in request.target and not done:
            done.append(await asyncio.to_thread(kube.patch, account, {"imagePullSecrets": [{"name": "theirs"}]}))

    account, done = kube.apply(ServiceAccount(), "app"), []
    kube._run([reconciler(resources=resources)], {}, Wiretap(overtake).wrap)
    kube.wait_for_ready(gadget(kube))
    assert [each.name for each in live(kube, account).image_pull_secrets] == ["ours", "theirs"]


def applying(force=True):
    async def apply(ctx):
        data = {ctx.object.spec.target: ctx.object.spec.text}
        await ctx.client.apply(ConfigMap(metadata={"name": "shared"}, data=data), force=force)

    return reconciler(steps=lambda _: [Step("apply", apply)])


def test_two_owners_that_apply_a_key_each_keep_both(kube):
    kube.run(applying())
    for name, key in (("one", "a"), ("two", "b"), ("one", "c")):
        kube.wait_for_ready(gadget(kube, name, target=key))
    assert sorted(kube.get(ConfigMap, "shared").data) == ["b", "c"]


@pytest.mark.parametrize("text", ["", "changed"])
def test_a_key_that_1_1_applied_for_all_owners_can_still_be_changed_and_removed(kube, text):
    old = ConfigMap(metadata={"name": "shared"}, data={"a": "", "of-another": ""})
    kube._cluster.call(kube._client.apply(old, field_manager="ctrlfwk-gadget.client"))
    kube.run(applying(force=False))
    for key in ("a", "b"):
        kube.wait_for_ready(gadget(kube, target=key, text=text))
    assert sorted(kube.get(ConfigMap, "shared").data) == ["b", "of-another"]


def test_a_new_status_drops_our_condition_and_keeps_another_controllers(kube):
    def report(ctx):
        ctx.object.status = GadgetStatus(seen=ctx.object.spec.count)
        if ctx.object.spec.count == 1:
            ctx.object.status.set_condition("Ours", True, "First")

    kube.run(reconciler(steps=lambda _: [Step("report", report)]))
    demo = kube.wait_for_ready(gadget(kube))
    theirs = {"type": "Theirs", "status": "True", "reason": "Checked"}
    kube.patch(
        demo, {"status": {"conditions": [*demo.status.to_wire()["conditions"], theirs], "note": "theirs"}}, status=True
    )
    status = kube.wait_for_ready(gadget(kube, count=2)).status
    assert (sorted(each.type for each in status.conditions), status.note, status.seen) == (
        ["Ready", "Theirs"],
        "theirs",
        2,
    )


@pytest.mark.parametrize("mode", ["WaitForFirstConsumer", "Immediate"])
def test_a_pod_waits_for_its_claim_unless_the_claim_waits_for_the_pod(kube, mode):
    def resources(ctx):
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        claim = ResourceBuilder(ctx, PersistentVolumeClaim).with_name("data")
        claim = claim.with_mutator(
            lambda _: PersistentVolumeClaim(spec=spec | {"storageClassName": kube.namespace})
        ).build()
        pod = ResourceBuilder(ctx, Pod).with_name("app").with_mutator(lambda _: Pod(spec={"containers": CONTAINERS}))
        return [claim, pod.with_depends_on(claim).build()]

    kube.apply(StorageClass(provisioner="example.com/disk", volume_binding_mode=mode), kube.namespace)
    operator = kube.run(reconciler(resources=resources, owns=(PersistentVolumeClaim, Pod)), rbac=True)
    gadget(kube)
    operator.settle()
    assert bool(kube.get(Pod, "app")) == (mode != "Immediate")
