"""Reconcilers of kinds that are someone else's."""

import pytest

from ctrlfwk import (
    GVK,
    ApiError,
    CustomResource,
    DependencyBuilder,
    Manager,
    ResourceBuilder,
    Selector,
    Status,
    Step,
    TerminalError,
    Unstructured,
    UsageError,
    steps,
)
from ctrlfwk._deploy.manifest.rbac import operator_rules
from ctrlfwk.kinds import ConfigMap, Deployment, Namespace, Node, NodeCondition, ObjectMeta, Secret
from tests.support.foreign import COPY_TO, copier, deselect, foreign, source
from tests.support.gadgets import config_maps, gadget, live, reconciler
from tests.support.wiretap import Wiretap


class Certificate(CustomResource[Status], group="elsewhere.example.org", version="v1", external=True):
    pass


@pytest.fixture
def _ctrlfwk_rbac():
    return True


def step(fn):
    return lambda _: [Step("act", fn)]


def reasons(kube, obj):
    return [(event.type, event.reason) for event in kube.events(obj)]


def test_it_is_never_written_to_and_only_the_selected_are_fetched(kube):
    far = kube.new_namespace()
    kube.apply(Secret(string_data={"key": "unrelated"}), "unrelated")
    made = kube.apply(source(kube.namespace, far))
    operator = kube.run(copier())
    operator.settle()
    assert live(kube, made).metadata.resource_version == made.metadata.resource_version
    assert list(map(str, operator.writes)) == ["create configmaps source"] * 2
    assert [str(call) for call in operator.calls if call.verb == "get" and call.name] == ["get secrets source"] * 2
    (reference,) = kube.get(ConfigMap, "source").metadata.owner_references
    assert (reference.uid, reference.controller, reference.block_owner_deletion) == (made.metadata.uid, True, None)
    annotations = kube.get(ConfigMap, "source", namespace=far).metadata.annotations
    assert annotations["owner.ctrlfwk.com/visitor"] == f"{kube.namespace}/source/{made.metadata.uid}"
    operator.stop()
    again = kube.run(copier())
    again.settle()
    assert (again.writes, kube.events(made)) == ([], [])


def test_where_objects_only_opt_out_their_changes_soon_cost_no_request(kube):
    chatty = kube.apply(ConfigMap(), "chatty")
    kube.apply(ConfigMap(metadata=ObjectMeta(annotations={"skip": "yes"})), "skipped")
    kube.apply(ConfigMap(), "quiet")
    operator = kube.run(made := foreign(ConfigMap, selector=Selector.annotation("skip").is_absent()))

    def gets_for(beats):
        operator.clear()
        for beat in beats:
            kube.patch(chatty, {"data": {"beat": str(beat)}})
            operator.settle()
        return [call for call in operator.calls if call.verb == "get"]

    assert gets_for(range(20))
    made.passes.clear()
    assert (gets_for(range(20, 25)), made.passes) == ([], ["chatty"] * 5)


def test_another_controllers_ready_condition_is_left_alone_and_the_outcome_goes_to_events(kube):
    def refuse(ctx):
        if "bad" in ctx.object.metadata.labels:
            raise TerminalError("no good")

    operator = kube.run(made := foreign(Certificate, steps=step(refuse)))
    theirs = {"conditions": [{"type": "Ready", "status": "False", "reason": "Issuing"}]}
    certificate = kube.apply(Certificate(metadata=ObjectMeta(name="web", labels={"bad": ""})))
    operator.settle()
    kube.patch(certificate, {"status": theirs}, status=True)
    operator.settle()
    assert (made.passes, reasons(kube, certificate)) == (["web", "web"], [("Warning", "TerminalError")])
    kube.patch(certificate, {"metadata": {"labels": None}})
    operator.settle()
    assert reasons(kube, certificate)[1:] == [("Normal", "Reconciled")]
    assert (live(kube, certificate).status.get_condition("Ready").reason, operator.writes) == ("Issuing", [])


def test_the_authors_status_edits_are_written_beside_other_conditions_and_only_once(kube):
    def edit(ctx):
        others = [each for each in ctx.object.status.conditions or () if each.type != "Audited"]
        ctx.object.status.conditions = [*others, NodeCondition(type="Audited", status="True", reason="Yes")]

    node = kube.apply(Node(), kube.namespace)
    kube.patch(node, {"status": {"conditions": [{"type": "Theirs", "status": "True"}]}}, status=True)
    selector = Selector.field("metadata.name").equals(node.name)
    operator = kube.run(foreign(Node, steps=step(edit), selector=selector, patches=(Node,)))
    operator.resync()
    conditions = {each.type: each for each in live(kube, node).status.conditions}
    assert {"Theirs", "Audited"} <= conditions.keys() and conditions["Audited"].last_transition_time
    assert list(map(str, operator.writes)) == [f"patch nodes/status {node.name}"]


class Audit(CustomResource[Status], group="elsewhere.example.org", version="v1", external=True):
    pass


# As controller-gen writes a list of `metav1.Condition`.
AUDITS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: audits.elsewhere.example.org}
spec:
  group: elsewhere.example.org
  names: {kind: Audit, plural: audits}
  scope: Namespaced
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          status:
            type: object
            properties:
              conditions:
                type: array
                items:
                  type: object
                  required: [lastTransitionTime, message, reason, status, type]
                  properties:
                    lastTransitionTime: {type: string, format: date-time}
                    message: {type: string}
                    reason: {type: string, minLength: 1}
                    status: {type: string}
                    type: {type: string}
"""


def test_a_condition_with_no_message_is_stored_where_the_crd_requires_one(kube):
    def edit(ctx):
        ctx.object.status = ctx.object.status or Status()
        ctx.object.status.set_condition("Audited", True, "Yes")

    (crd,) = kube.apply_yaml(AUDITS)
    kube.wait_for_condition(crd, "Established")
    audit = kube.apply(Audit(), "a")
    operator = kube.run(foreign(Audit, steps=step(edit), patches=(Audit,)))
    operator.resync()
    assert reasons(kube, audit) == []
    assert live(kube, audit).status.get_condition("Audited").reason == "Yes"
    assert list(map(str, operator.writes)) == ["patch audits/status a"]


def test_a_write_that_the_rules_lack_names_patches(kube):
    made = foreign(ConfigMap, steps=lambda _: [steps.finalizer("example.com/x", lambda _: None)])
    operator = kube.run(made)
    operator._rbac = False
    target = kube.apply(ConfigMap(), "target")
    (event,) = kube.wait_until(lambda: kube.events(target))
    assert "Add ConfigMap to Made.patches" in event.message


def test_a_finalizer_and_a_managed_by_reference_work_as_on_our_own_kinds(kube):
    cleaned, secret = [], kube.apply(Secret(), "login")

    def all_steps(ctx):
        login = DependencyBuilder(ctx, Secret).with_name("login").with_add_managed_by_annotation().build()
        return [
            steps.resolve_dependency(login),
            steps.finalizer("x", lambda ctx: cleaned.append(ctx.object.name)),
        ]

    operator = kube.run(foreign(ConfigMap, steps=all_steps, selector="mine", patches=(ConfigMap,), annotates=(Secret,)))
    target = kube.apply(ConfigMap(metadata=ObjectMeta(name="target", labels={"mine": ""})))
    operator.settle()
    assert "visitor.ctrlfwk.com/x" in live(kube, target).metadata.finalizers and live(kube, secret).metadata.annotations
    kube.delete(target)
    kube.wait_until_gone(target)
    assert (cleaned, live(kube, secret).metadata.annotations) == (["target"], {})


def test_an_unstructured_cluster_scoped_kind(kube):
    def resources(ctx):
        return [
            ResourceBuilder(ctx, ConfigMap)
            .with_name(ctx.object.get("kind").lower())
            .with_namespace(ctx.object.name)
            .build()
        ]

    selector = Selector.where(lambda meta: meta.name == kube.namespace)
    made = foreign(Unstructured, resources=resources, selector=selector, owns=(ConfigMap,))
    made.kind = GVK("", "v1", "Namespace")
    kube.run(made).settle()
    assert kube.get(ConfigMap, "namespace").metadata.owner_references[0].kind == "Namespace"
    assert any("Starting for Namespace in the cluster" in line for line in kube.log)
    with pytest.raises(UsageError, match=r"names no kind.*kind = GVK"):
        Manager(foreign(Unstructured))


@pytest.mark.parametrize("is_down", [False, True], ids=["up", "down"])
@pytest.mark.parametrize("selector", [Selector.annotation(COPY_TO).exists(), "chosen"], ids=["annotation", "label"])
def test_children_elsewhere_follow_whatever_becomes_of_their_owner(kube, selector, is_down):
    far, other = kube.new_namespace(), kube.new_namespace()
    names = ("deleted", "deselected", "edited", "remade", "remade-unselected", "untouched")
    made = {name: kube.apply(source(far, name=name, labels={"chosen": ""})) for name in names}
    operator = kube.run(copier(selector=selector))
    operator.settle()
    assert config_maps(kube, far) == list(names)
    if is_down:
        operator.stop()
    for name in ("deleted", "remade", "remade-unselected"):
        kube.delete(made[name])
    deselect(kube, made["deselected"])
    kube.apply(source(other, name="edited", labels={"chosen": ""}))
    remade = kube.apply(source(far, name="remade", labels={"chosen": ""}))
    kube.apply(Secret(), "remade-unselected")
    operator = kube.run(copier(selector=selector)) if is_down else operator
    operator.settle()
    assert (config_maps(kube, far), config_maps(kube, other)) == (["deselected", "remade", "untouched"], ["edited"])
    annotations = kube.get(ConfigMap, "remade", namespace=far).metadata.annotations
    assert annotations["owner.ctrlfwk.com/visitor"].endswith(remade.metadata.uid)
    kube.delete(made["deselected"])
    kube.wait_until(lambda: config_maps(kube, far) == ["remade", "untouched"])


@pytest.mark.parametrize("is_down", [False, True], ids=["up", "down"])
def test_delete_children_on_release_takes_near_and_far_ones(kube, is_down):
    far = kube.new_namespace()
    made, operator = kube.apply(source(kube.namespace, far)), kube.run(copier(delete_children_on_release=True))
    operator.settle()
    assert config_maps(kube) == config_maps(kube, far) == ["source"]
    if is_down:
        operator.stop()
    deselect(kube, made)
    (kube.run(copier(delete_children_on_release=True)) if is_down else operator).settle()
    assert config_maps(kube) == config_maps(kube, far) == []


def test_delete_children_on_release_serves_our_own_kinds_too(kube):
    def child(ctx):
        return [ResourceBuilder(ctx, ConfigMap).with_name("child").build()]

    operator = kube.run(
        reconciler(resources=child, selector="mine", delete_children_on_release=True, owns=(ConfigMap,))
    )
    demo = kube.wait_for_ready(gadget(kube, labels={"mine": ""}))
    kube.patch(demo, {"metadata": {"labels": None}})
    operator.settle()
    assert (config_maps(kube), live(kube, demo).metadata.annotations) == ([], {})


def test_a_retained_child_and_a_copy_of_our_labels_outlive_the_owner(kube):
    far = kube.new_namespace()

    def children(ctx):
        return [
            ResourceBuilder(ctx, ConfigMap).with_name(name).with_namespace(far).with_retain(name == "kept").build()
            for name in ("kept", "usual")
        ]

    made, operator = kube.apply(source()), kube.run(copier(resources=children))
    operator.settle()
    ours = kube.get(ConfigMap, "usual", namespace=far).metadata
    kube.apply(
        ConfigMap(metadata=ObjectMeta(name="copy", namespace=far, labels=ours.labels, annotations=ours.annotations))
    )
    kube.delete(made)
    operator.settle()
    assert config_maps(kube, far) == ["copy", "kept"]


def test_children_stay_until_the_server_says_that_the_owner_is_gone(kube):
    far = kube.new_namespace()
    made, first = kube.apply(source(far)), kube.run(copier())
    first.settle()
    first.stop()
    kube.run(copier(), namespace=[far]).settle()  # The owner's namespace is not watched.
    assert config_maps(kube, far) == ["source"]
    kube.delete(made)
    failing = [True]

    async def refuse(request):
        if failing and request.target.endswith("/secrets/source"):
            raise ApiError(403, "", "a gateway says no")

    operator = kube._run([copier()], {}, Wiretap(refuse).wrap, rbac=False)
    kube.wait_until(lambda: any("Will try again" in line for line in kube.log))
    assert config_maps(kube, far) == ["source"]
    failing.clear()
    operator.advance(30)
    assert config_maps(kube, far) == []


def test_only_the_owners_shard_deletes_its_children(kube):
    class OnlyKept:
        async def run(self, changed):
            await changed()

        def serves(self, gvk, key):
            return key.name == "ours"

    far = kube.new_namespace()
    made, first = [kube.apply(source(far, name=name)) for name in ("ours", "theirs")], kube.run(copier())
    first.settle()
    first.stop()
    list(map(kube.delete, made))
    kube.run(copier(), leadership=OnlyKept()).settle()
    assert config_maps(kube, far) == ["theirs"]


def test_children_are_made_and_collected_under_shards(kube):
    far = kube.new_namespace()
    made = kube.apply(source(far))
    kube.run(copier(), shards=2, leader_election_retry_period=0.1)
    kube.wait_until(lambda: config_maps(kube, far))
    kube.delete(made)
    kube.wait_until(lambda: not config_maps(kube, far))


def test_a_selector_function_that_raises_releases_nothing(kube):
    far = kube.new_namespace()
    selector = Selector.where(lambda meta: COPY_TO in meta.annotations and 1 / len(meta.labels))
    made = kube.apply(source(far, labels={"any": ""}))
    kube.run(copier(selector=selector, delete_children_on_release=True)).settle()
    kube.patch(made, {"metadata": {"labels": None}})
    kube.wait_until(lambda: any("ZeroDivisionError" in line for line in kube.log))
    assert config_maps(kube, far) == ["source"]


@pytest.mark.parametrize("selector", ["", Selector.where(lambda _: True)], ids=["whole", "metadata"])
def test_watched_fields_narrow_what_wakes_it_and_keep_its_requeue(kube, selector):
    made = foreign(ConfigMap, steps=step(lambda ctx: ctx.requeue_after(500)), selector=selector)
    made.get_watched_fields = lambda obj: (obj.data or {}).get("watched")
    target, operator = kube.apply(ConfigMap(), "target"), kube.run(made)
    counts = []
    for patch in (
        {},
        {"data": {"other": "1"}, "metadata": {"labels": {"a": "b"}}},
        {"data": {"watched": "1"}},
        {"data": {"other": "2"}},
    ):
        kube.patch(target, patch)
        operator.settle()
        counts.append(len(made.passes))
    operator.advance(500)
    assert [*counts, len(made.passes)] == [1, 1, 2, 2, 3]


def test_watched_fields_of_our_own_kind_may_be_in_its_status_and_a_new_generation_always_counts(kube):
    made = reconciler()
    made.get_watched_fields = lambda obj: obj.status.note
    operator = kube.run(made)
    demo = kube.wait_for_ready(gadget(kube))
    counts = []
    for patch in ({"metadata": {"labels": {"a": "b"}}}, {"status": {"note": "x"}}, {"spec": {"count": 2}}):
        kube.patch(demo, patch, status="status" in patch)
        operator.settle()
        counts.append(len(made.passes))
    assert counts == [1, 2, 3]


def test_a_step_that_patches_its_own_object_does_not_undo_the_pass(kube):
    async def stamp(ctx):
        await ctx.client.patch(ctx.object, {"metadata": {"annotations": {"pass": str(len(made.passes))}}})

    made = copier(steps=lambda _: [Step("stamp", stamp), steps.reconcile_resources()], patches=(Secret,))
    kube.apply(source(kube.namespace))
    kube.run(made).settle()
    assert (config_maps(kube), made.passes) == (["source"], ["source"])


def test_a_reconciled_secrets_values_are_masked(kube):
    def leak(ctx):
        raise TerminalError(f"cannot use {ctx.object.text('key')}")

    secret = kube.apply(Secret(string_data={"key": "correct-horse"}), "secret")
    kube.run(foreign(Secret, steps=step(leak))).settle()
    assert kube.events(secret)[0].message == "Step act: cannot use ***"
    assert not any("correct-horse" in line for line in kube.log)


def test_the_rules_grant_no_write_but_those_that_are_declared():
    def verbs(made):
        rules = [rule for rule in operator_rules([made]) if rule["resources"] != ["events"]]
        return {
            resource: set(rule["verbs"]) - {"get", "list", "watch"} for rule in rules for resource in rule["resources"]
        }

    owned = {"create", "patch", "delete"}
    assert verbs(foreign(Namespace, owns=(ConfigMap,))) == {"namespaces": set(), "configmaps": owned}
    assert verbs(foreign(Node, patches=(Deployment,))) == {"nodes": set(), "deployments": {"patch"}}
    assert verbs(foreign(Node, patches=(Node,))) == {"nodes": {"patch"}, "nodes/status": {"patch"}}
