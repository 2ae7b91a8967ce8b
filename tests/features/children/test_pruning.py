import pytest

from ctrlfwk import DependencyBuilder, EarlyReturn, ResourceBuilder, Step, steps
from ctrlfwk.kinds import ClusterRole, ConfigMap, ObjectMeta, PersistentVolumeClaim, Secret
from tests.support.gadgets import MANAGED_BY, Gadget, config_maps, gadget, live, reconciler, referrers
from tests.support.wiretap import Wiretap


def numbered(ctx):
    return [
        ResourceBuilder(ctx, ConfigMap).with_name(f"{ctx.custom_resource.name}-{index}").build()
        for index in range(ctx.custom_resource.spec.count)
    ]


def claim(ctx):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    builder = ResourceBuilder(ctx, PersistentVolumeClaim).with_name("data").with_wait_for_ready(False)
    return builder.with_mutator(lambda _: PersistentVolumeClaim(spec=spec))


def test_children_that_are_declared_no_more_go_and_another_owners_stay(kube):
    operator = kube.run(reconciler(resources=numbered))
    a, _ = (kube.wait_for_ready(gadget(kube, name, count=3)) for name in "ab")
    operator.clear()
    kube.wait_for_ready(kube.patch(a, {"spec": {"count": 1}}))
    assert config_maps(kube) == ["a-0", "b-0", "b-1", "b-2"]
    assert "list" not in {call.verb for call in operator.calls}
    assert kube.wait_for_ready(kube.patch(a, {"spec": {"count": 0}})).metadata.annotations == {}
    assert config_maps(kube) == ["b-0", "b-1", "b-2"]


def test_a_later_version_prunes_kinds_and_places_that_it_has_never_heard_of(kube):
    elsewhere = kube.new_namespace()

    def first_version(ctx):
        far = ResourceBuilder(ctx, Secret).with_name("far").with_namespace(elsewhere)
        return [*numbered(ctx), far.build(), ResourceBuilder(ctx, ClusterRole).with_name(kube.namespace).build()]

    first = kube.run(reconciler(resources=first_version))
    demo = kube.wait_for_ready(gadget(kube, count=2))
    first.stop()
    kube.patch(demo, {"spec": {"count": 1}})
    second = kube.run(reconciler(resources=numbered))
    demo = kube.wait_for_ready(demo)
    assert (config_maps(kube), kube.list(Secret, namespace=elsewhere), kube.get(ClusterRole, kube.namespace)) == (
        ["demo-0"],
        [],
        None,
    )
    assert {call.verb for call in second.calls if call.resource in ("secrets", "clusterroles")} == {"list", "delete"}
    assert demo.metadata.finalizers == []


def test_a_pass_that_stopped_early_or_ran_no_resource_step_prunes_nothing(kube):
    def all_steps(ctx):
        text = ctx.custom_resource.spec.text
        return (
            []
            if text == "none"
            else [steps.reconcile_resources(), Step("gate", lambda _: EarlyReturn() if text else None)]
        )

    kube.run(reconciler(resources=numbered, steps=all_steps))
    demo = kube.wait_for_ready(gadget(kube, count=2))
    kube.wait_for_condition(kube.patch(demo, {"spec": {"count": 1, "text": "stop"}}), status=False)
    kube.wait_for_condition(kube.patch(demo, {"spec": {"text": "none"}}), status=False, reason="UsageError")
    assert config_maps(kube) == ["demo-0", "demo-1"]
    kube.wait_for_ready(kube.patch(demo, {"spec": {"text": ""}}))
    assert config_maps(kube) == ["demo-0"]


def test_a_copy_with_our_labels_and_reference_is_not_pruned_and_neither_is_a_disowned_child(kube):
    operator = kube.run(reconciler(resources=numbered))
    demo = kube.wait_for_ready(gadget(kube, count=2))
    original = kube.get(ConfigMap, "demo-1")
    marks = ObjectMeta(labels=original.metadata.labels, owner_references=original.metadata.owner_references)
    kube.apply(ConfigMap(metadata=marks), "copy")
    kube.patch(original, {"metadata": {"ownerReferences": None}})
    operator.settle()
    kube.wait_for_ready(kube.patch(demo, {"spec": {"count": 0}}))
    assert config_maps(kube) == ["copy", "demo-1"]


def test_a_delete_spares_a_newer_object_of_the_same_name(kube):
    async def swap(request):
        if request.method == "DELETE":
            newer = ConfigMap(metadata=ObjectMeta(name="demo-0"), data={"newer": "yes"})
            await kube._client.delete(newer)
            await kube._client.apply(newer)

    kube._run([reconciler(resources=numbered)], {}, Wiretap(swap).wrap)
    demo = kube.wait_for_ready(gadget(kube))
    kube.wait_for_ready(kube.patch(demo, {"spec": {"count": 0}}))
    assert kube.get(ConfigMap, "demo-0").data == {"newer": "yes"}


@pytest.mark.parametrize(
    "make", [claim, lambda ctx: ResourceBuilder(ctx, Secret).with_name("data").with_retain()], ids=["claim", "asked"]
)
def test_a_retained_child_outlives_pruning_and_its_owner_who_takes_it_back(kube, make):
    kube.run(reconciler(resources=lambda ctx: [make(ctx).build()] * ctx.custom_resource.spec.count))
    demo = kube.wait_for_ready(gadget(kube))
    [child] = kube.list(PersistentVolumeClaim) + kube.list(Secret)
    assert (child.metadata.owner_references, demo.metadata.finalizers) == ([], [])
    kube.wait_for_ready(kube.patch(demo, {"spec": {"count": 0}}))
    kube.delete(demo)
    assert "belongs to another object, demo," in kube.wait_for_condition(gadget(kube, "stranger"), status=False).message
    kube.wait_for_ready(gadget(kube))
    assert live(kube, child) == child


def test_a_claim_is_pruned_when_the_author_asks(kube):
    kube.run(reconciler(resources=lambda ctx: [claim(ctx).with_retain(False).build()] * ctx.custom_resource.spec.count))
    demo = kube.wait_for_ready(gadget(kube))
    child = kube.get(PersistentVolumeClaim, "data")
    kube.patch(demo, {"spec": {"count": 0}})
    kube.wait_until_gone(child)


@pytest.mark.parametrize("create_only", [False, True])
def test_a_child_can_become_retained_and_go_back(kube, create_only):
    def resources(ctx):
        builder = ResourceBuilder(ctx, Secret).with_name("data").with_create_only(create_only)
        return [builder.with_retain(ctx.custom_resource.spec.count == 2).build()]

    kube.run(reconciler(resources=resources))
    demo = kube.wait_for_ready(gadget(kube))
    for count, references in ((2, 0), (1, 1)):
        kube.wait_for_ready(kube.patch(demo, {"spec": {"count": count}}))
        assert len(kube.get(Secret, "data").metadata.owner_references) == references


def test_a_claim_is_not_deleted_to_be_recreated(kube):
    def resources(ctx):
        def mutate(_):
            wanted = claim(ctx).build()._mutator(None)
            wanted.spec.storage_class_name = f"class-{ctx.custom_resource.spec.count}"
            return wanted

        return [claim(ctx).with_mutator(mutate).with_recreate_on_immutable_change().build()]

    kube.run(reconciler(resources=resources))
    demo = kube.wait_for_ready(gadget(kube))
    condition = kube.wait_for_condition(kube.patch(demo, {"spec": {"count": 2}}), status=False, reason="ImmutableField")
    assert "spec.storageClassName" in condition.message
    assert kube.get(PersistentVolumeClaim, "data").metadata.deletion_timestamp is None


def test_marks_that_a_mutator_copies_from_its_owner_are_not_passed_on(kube):
    def resources(ctx):
        wanted = ConfigMap(metadata=ObjectMeta(labels=ctx.custom_resource.metadata.labels))
        return [ResourceBuilder(ctx, ConfigMap).with_name("a").with_mutator(lambda _: wanted).build()]

    kube.run(reconciler(resources=resources))
    labels = {"team": "x", "ctrlfwk.com/on-owner-deletion": "retain", "owner.ctrlfwk.com/parent": "p.1"}
    kube.wait_for_ready(gadget(kube, labels=labels))
    assert set(kube.get(ConfigMap, "a").metadata.labels) == {"team", "owner.ctrlfwk.com/gadget"}


def test_a_child_that_is_given_its_owners_annotations_can_still_be_deleted(kube):
    def managed(ctx):
        return [DependencyBuilder(ctx, Secret).with_name("target").with_add_managed_by_annotation().build()]

    def resources(ctx):
        wanted = Gadget(metadata=ObjectMeta(annotations=ctx.custom_resource.metadata.annotations))
        builder = ResourceBuilder(ctx, Gadget).with_name("child")
        return [builder.with_mutator(lambda _: wanted).build()] if ctx.custom_resource.spec.count else []

    secret = kube.apply(Secret(), "target")
    operator = kube.run(
        reconciler(name="parent", selector="parent", dependencies=managed, resources=resources),
        reconciler(name="child", selector="!parent", dependencies=managed),
    )
    parent = gadget(kube, "parent", labels={"parent": ""})
    kube.patch(parent, {"metadata": {"annotations": {"team": "x", MANAGED_BY: "[]"}}})
    operator.settle()
    operator.resync()
    child = kube.get(Gadget, "child")
    assert set(child.metadata.annotations) == {"team", "ctrlfwk.com/applied", "inventory.ctrlfwk.com/child"}
    kube.patch(parent, {"spec": {"count": 0}})
    kube.wait_until_gone(child)
    assert referrers(kube, secret) == ["parent"]


@pytest.mark.parametrize("found_by", ["owns", "a watch"])
def test_a_child_is_pruned_though_kubectl_replace_wiped_the_inventory(kube, found_by):
    far = kube.new_namespace()

    def resources(ctx):
        dropped = [ResourceBuilder(ctx, Secret).with_name("old").with_namespace(each) for each in (None, far)]
        return [*numbered(ctx), *(each.build() for each in dropped if not ctx.object.spec.text)]

    operator = kube.run(reconciler(resources=resources))
    demo = kube.wait_for_ready(gadget(kube))
    if found_by == "owns":
        operator.stop()
    kube.patch(demo, {"metadata": {"annotations": None, "finalizers": None}, "spec": {"text": "new"}})
    if found_by == "owns":
        kube.run(reconciler(resources=resources, owns=(ConfigMap, Secret)))
    kube.wait_for_ready(demo)
    assert (kube.list(Secret), kube.list(Secret, namespace=far), config_maps(kube)) == ([], [], ["demo-0"])


@pytest.mark.parametrize("is_gated", [False, True])
def test_a_child_in_the_way_holds_back_only_its_own_kind_and_namespace(kube, is_gated):
    far = kube.new_namespace()

    def resources(ctx):
        if ctx.object.spec.text:
            return [ResourceBuilder(ctx, ConfigMap).with_name("theirs").build()]
        places = ((ConfigMap, None), (ConfigMap, far), (Secret, None))
        return [ResourceBuilder(ctx, kind).with_name("old").with_namespace(each).build() for kind, each in places]

    theirs, gate = kube.apply(ConfigMap(), "theirs"), [Step("migrate", lambda _: None)] * is_gated
    kube.run(reconciler(resources=resources, steps=lambda _: [steps.reconcile_resources(), *gate]))
    demo = kube.patch(kube.wait_for_ready(gadget(kube)), {"spec": {"text": "new"}})
    kube.wait_for_condition(demo, status=False, reason="ResourceInTheWay")
    assert config_maps(kube) == ["old", "theirs"]
    assert len(config_maps(kube, far)) == len(kube.list(Secret)) == is_gated
    kube.delete(theirs)
    kube.wait_for_ready(demo)
    assert config_maps(kube) == ["theirs"]


@pytest.mark.parametrize("is_paused", [False, True])
def test_skipping_the_last_child_of_a_kind_settles_at_once_and_one_that_stays_is_not_forgotten(kube, is_paused):
    def resources(ctx):
        count, builder = ctx.custom_resource.spec.count, ResourceBuilder(ctx, ConfigMap).with_name("a")
        return [builder.with_can_be_paused().with_skip_and_delete_on_condition(count == 2).build()] if count else []

    operator = kube.run(reconciler(resources=resources))
    demo = kube.wait_for_ready(gadget(kube))
    if is_paused:
        kube.patch(kube.get(ConfigMap, "a"), {"metadata": {"labels": {"ctrlfwk.com/pause": ""}}})
        operator.settle()
    kube.wait_for_ready(kube.patch(demo, {"spec": {"count": 2}}))
    operator.settle()
    operator.clear()
    operator.resync()
    assert (operator.writes, config_maps(kube)) == ([], ["a"] * is_paused)
    kube.wait_for_ready(kube.patch(demo, {"spec": {"count": 0}}))
    assert config_maps(kube) == []
