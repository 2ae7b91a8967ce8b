"""Children that have their owner's label, and have lost their reference to it."""

import json

import pytest

from ctrlfwk import ResourceBuilder
from ctrlfwk.kinds import ConfigMap, ObjectMeta
from tests.support.gadgets import GROUP, config_maps, gadget, live, ready, reconciler
from tests.support.kubectl import Kubectl


@pytest.fixture
def kubectl(kube, embedded):
    return lambda *args, stdin=None: Kubectl(embedded)(*args, "-n", kube.namespace, stdin=stdin and json.dumps(stdin))


def owning(customize=lambda builder: builder):
    """With a count of 2 it sets one key less, and with 0 it has no child."""

    def resources(ctx):
        count = ctx.custom_resource.spec.count
        data = {"text": "ours"} | ({"more": "ours"} if count == 1 else {})
        builder = ResourceBuilder(ctx, ConfigMap).with_name("target").with_mutator(lambda _: ConfigMap(data=data))
        return [customize(builder).build()] if count else []

    return reconciler(resources=resources)


def restore(kube, *objects):
    """Delete them, and make them again from what a backup keeps."""
    objects = [live(kube, obj) for obj in objects]
    for obj in objects:
        kube.delete(kube.patch(obj, {"metadata": {"finalizers": None}}))
        kube.wait_until_gone(obj)
    kept = {"name", "namespace", "labels", "annotations"}
    copies = [
        obj.model_copy(update={"metadata": ObjectMeta(**obj.metadata.model_dump(include=kept, by_alias=False))})
        for obj in objects
    ]
    return [kube.apply(copy) for copy in copies]


@pytest.mark.parametrize("create_only", [False, True], ids=["applied", "made once"])
@pytest.mark.parametrize("place", ["beside its owner", "with no managedFields", "elsewhere"])
def test_a_restored_child_is_taken_back_and_is_then_ours_in_every_way(kube, create_only, place):
    namespace = kube.new_namespace() if place == "elsewhere" else kube.namespace
    made = owning(lambda builder: builder.with_create_only(create_only).with_namespace(namespace))
    operator = kube.run(made)
    demo = kube.wait_for_ready(gadget(kube))
    operator.stop()
    child = kube.patch(kube.get(ConfigMap, "target", namespace=namespace), {"data": {"theirs": "kept"}})
    child, demo = restore(kube, child, demo)
    if place == "with no managedFields":
        kube.patch(child, {"metadata": {"managedFields": [{}]}})

    operator = kube.run(made)
    kube.wait_for_ready(demo)
    taken = live(kube, child)
    assert (taken.metadata.uid, taken.data) == (child.metadata.uid, child.data)
    assert [each.uid for each in taken.metadata.owner_references] == [demo.metadata.uid] * (place != "elsewhere")
    operator.clear()
    operator.resync()
    assert operator.writes == []
    kube.wait_for_ready(kube.patch(demo, {"spec": {"count": 2}}))
    assert live(kube, child).data == (child.data if create_only else {"text": "ours", "theirs": "kept"})
    kube.wait_for_ready(kube.patch(demo, {"spec": {"count": 0}}))
    assert config_maps(kube, namespace) == []


@pytest.mark.parametrize("change", ["data", "annotations"])
def test_a_child_that_lost_its_reference_in_a_replace_is_taken_back(kube, kubectl, change):
    operator = kube.run(owning())
    demo = kube.wait_for_ready(gadget(kube))
    wire = json.loads(kubectl("get", "configmap", "target", "-o", "json"))
    del wire["metadata"]["ownerReferences"]
    wire["data"].update(text="edited") if change == "data" else wire["metadata"].pop("annotations")
    kubectl("replace", "-f", "-", stdin=wire)
    operator.settle()
    child = kube.get(ConfigMap, "target")
    assert (child.data["text"], [each.uid for each in child.metadata.owner_references]) == ("ours", [demo.metadata.uid])


def test_a_child_that_was_orphaned_on_purpose_is_left_and_nobody_is_told_to_remove_it(kube, kubectl):
    kube.run(owning())
    kube.wait_for_ready(gadget(kube))
    kubectl("delete", f"gadgets.{GROUP}", "demo", "--cascade=orphan")
    orphan = kube.get(ConfigMap, "target")
    demo = gadget(kube)
    kube.wait_for_condition(demo, status=False, reason="ResourceInTheWay")
    assert "with_adopt" in ready(kube, demo).message and "emove" not in ready(kube, demo).message
    assert live(kube, orphan) == orphan
