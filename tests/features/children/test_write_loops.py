"""Children that would be written for ever."""

import itertools
import time

import pytest

from ctrlfwk import GVK, ObjectKey, ResourceBuilder
from ctrlfwk._features.children.apply.write_loops import Write, WriteLoops
from ctrlfwk.kinds import ConfigMap, Secret
from tests.support.gadgets import Gadget, gadget, live, ready, reconciler

CHILD = ("ctrlfwk-gadget", "uid", GVK("", "v1", "ConfigMap"), ObjectKey("a"))


def wire(version, text=""):
    return {"metadata": {"resourceVersion": str(version)}, "data": {"text": text}}


def writes_in(seconds, *, intent=lambda n: 0, inputs=lambda n: 0, is_touched=True, between=lambda loops: None):
    """A write is wanted every 10 ms."""
    loops, count = WriteLoops(lambda: tick / 100), 0
    for tick in range(seconds * 100):
        write = Write(CHILD, intent(tick), (inputs(tick), 0), wire(-1 if is_touched else count))
        if not loops.judge(write)[1]:
            count += 1
            loops.note_write(write, wire(count, "ours"))
            between(loops)
    return count


@pytest.mark.parametrize(
    "loop", [{}, {"inputs": int}, {"intent": int}], ids=["a fight", "a fight amid other changes", "churn"]
)
def test_a_loop_gets_a_burst_and_then_two_writes_a_minute(loop):
    assert 10 < writes_in(15, **loop) < 20
    assert writes_in(300, **loop) - writes_in(180, **loop) == 4


@pytest.mark.parametrize(
    "change",
    [{"inputs": int}, {"is_touched": False}, {"between": lambda loops: loops.note_no_write(CHILD)}],
    ids=["of the inputs", "that the child did not cause", "after which the mutator rests"],
)
def test_a_real_change_never_waits(change):
    assert writes_in(5, intent=int, **change) == 500


def owning(make, kind=ConfigMap):
    def resources(ctx):
        return [ResourceBuilder(ctx, kind).with_name("target").with_mutator(lambda _: make(ctx)).build()]

    return reconciler(resources=resources)


def provoke(kube, operator, demo, act):
    """Act until the operator backs off, and give its warning."""
    for _ in range(20):
        act()
        operator.settle()
        if warnings := [event for event in kube.events(demo) if event.reason == "WriteLoop"]:
            assert warnings[0].type == "Warning"
            return warnings[0].message
    raise AssertionError("it never backed off")


def test_a_fight_backs_off_names_the_field_and_the_rival_and_lets_a_real_change_through(kube):
    operator = kube.run(owning(lambda ctx: Secret(string_data={"key": ctx.custom_resource.spec.text}), Secret))
    demo = kube.wait_for_ready(gadget(kube, text="our-password"))
    child = kube.get(Secret, "target")
    said = provoke(kube, operator, demo, lambda: kube.patch(child, {"stringData": {"key": "their-password"}}))
    assert "keeps changing data.key" in said and kube._client._manager in said and "password" not in said
    assert "keeps changing data.key" in ready(kube, demo).message
    kube.wait_for_ready(kube.patch(demo, {"spec": {"text": "new"}}))
    assert live(kube, child).text("key") == "new"


def test_two_operators_that_want_different_data_come_to_rest(kube):
    operators = [kube.run(owning(lambda _, text=text: ConfigMap(data={"text": text}))) for text in "ab"]
    demo = gadget(kube)
    kube.wait_until(lambda: any("data.text" in event.message for event in kube.events(demo)))
    assert sum(call.resource == "configmaps" for each in operators for call in each.writes) < 40


def test_a_mutator_that_never_gives_the_same_backs_off_and_is_named(kube):
    operator = kube.run(owning(lambda _: ConfigMap(data={"at": str(time.time_ns())})))
    demo, count = kube.wait_for_ready(gadget(kube)), itertools.count()
    child = kube.get(ConfigMap, "target")  # Each patch stands for a workload's controller that writes its status.
    said = provoke(kube, operator, demo, lambda: kube.patch(child, {"data": {"seen": str(next(count))}}))
    assert "the mutator gives data.at a new value each time" in said


def test_a_child_that_is_deleted_again_and_again_backs_off_and_comes_back(kube):
    operator = kube.run(owning(lambda _: ConfigMap()))
    demo = kube.wait_for_ready(gadget(kube))
    said = provoke(kube, operator, demo, lambda: kube.delete(ConfigMap(metadata={"name": "target"})))
    assert "deleted again and again" in said
    kube.wait_until(lambda: kube.get(ConfigMap, "target"))


@pytest.mark.parametrize("kind", [ConfigMap, Gadget], ids=["another's object", "the owner"])
def test_fields_that_wake_their_own_writer_back_off_too(kube, kind):
    def resources(ctx):
        builder = ResourceBuilder(ctx, kind).with_name("demo").with_fields_only()
        return [builder.with_mutator(lambda _: kind(metadata={"annotations": {"at": str(time.time_ns())}})).build()]

    kube.apply(ConfigMap(), "demo")
    operator = kube.run(reconciler(resources=resources))
    demo = gadget(kube)
    kube.wait_until(lambda: any("gives metadata.annotations.at a new" in event.message for event in kube.events(demo)))
    assert len(operator.writes) < 30
