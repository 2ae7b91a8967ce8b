import asyncio
import threading
import time
from dataclasses import dataclass, field
from typing import Any

import pytest
from pydantic import field_validator

from ctrlfwk import (
    Condition,
    CustomResource,
    DependencyBuilder,
    EarlyReturn,
    Model,
    Reconciler,
    RequeueIn,
    ResourceBuilder,
    Status,
    Step,
    TerminalError,
    steps,
)
from ctrlfwk.kinds import ConfigMap, Secret
from tests.support.gadgets import GROUP, Gadget, GadgetStatus, gadget, live, ready, reconciler, referrers


def stepping(*functions, **attributes):
    return reconciler(steps=lambda _: [Step(f"s{index}", fn) for index, fn in enumerate(functions)], **attributes)


def test_steps_run_in_order_until_one_does_not_succeed(kube):
    ran = []
    made = stepping(
        lambda _: ran.append(0), lambda _: ran.append(1) or EarlyReturn("not today"), lambda _: ran.append(2)
    )
    operator = kube.run(made)
    condition = kube.wait_for_condition(gadget(kube), status=False)
    operator.advance(3600)
    assert (ran, condition.reason, condition.message) == ([0, 1], "Waiting", "not today")


def test_ready_carries_the_generation_and_keeps_its_time_while_it_holds(kube):
    kube.run(reconciler())
    demo = kube.wait_for_ready(gadget(kube))
    [first] = demo.status.to_wire()["conditions"]
    kube.patch(demo, {"status": {"conditions": [{**first, "lastTransitionTime": "2001-01-01T00:00:00Z"}]}}, status=True)
    later = kube.wait_for_condition(kube.patch(demo, {"spec": {"count": 2}}))
    assert (later.reason, later.observed_generation, later.last_transition_time.year) == ("Reconciled", 2, 2001)


@pytest.mark.parametrize(
    ("fn", "status"), [(lambda _: RequeueIn(300), "False"), (lambda ctx: ctx.requeue_after(300), "True")]
)
def test_a_requeue_comes_when_it_was_asked_for(kube, fn, status):
    made = stepping(fn)
    operator = kube.run(made)
    demo = gadget(kube)
    operator.advance(250)
    assert (len(made.passes), ready(kube, demo).status) == (1, status)
    operator.advance(50)
    assert len(made.passes) == 2


def test_an_exception_marks_its_object_and_is_retried_while_the_others_go_on(kube):
    broken = {"bad"}

    async def work(ctx):
        if ctx.custom_resource.name in broken:
            raise KeyError("flux")

    made = stepping(work)
    kube.run(made)
    bad = gadget(kube, "bad")
    assert kube.wait_for_condition(bad, status=False, reason="ReconcileError").message == "Step s0: KeyError: 'flux'"
    kube.wait_for_ready(gadget(kube, "good"))
    kube.wait_until(lambda: made.passes.count("bad") > 3)
    broken.clear()
    kube.wait_for_ready(bad)
    kube.wait_until(lambda: len(kube.events(bad)) == 2)
    assert [(each.type, each.reason) for each in kube.events(bad)] == [
        ("Warning", "ReconcileError"),
        ("Normal", "Reconciled"),
    ]
    [trace] = [line for line in kube.log if "Traceback" in line]
    assert f"[gadget {kube.namespace}/bad s0]" in trace and 'raise KeyError("flux")' in trace


def test_a_terminal_error_is_not_retried_until_something_changes(kube):
    def work(ctx):
        if ctx.custom_resource.spec.count == 1:
            raise TerminalError("count must be 2")

    made = stepping(work)
    operator = kube.run(made)
    demo = gadget(kube)
    operator.advance(3600)
    assert (len(made.passes), ready(kube, demo).reason) == (1, "TerminalError")
    kube.wait_for_ready(kube.patch(demo, {"spec": {"count": 2}}))


def test_the_pause_label_stops_everything_until_it_is_removed(kube):
    made = reconciler()
    operator = kube.run(made)
    demo = gadget(kube, labels={"ctrlfwk.com/pause": "false"})
    operator.settle()
    assert (made.passes, operator.writes) == ([], [])
    kube.wait_for_ready(kube.patch(demo, {"metadata": {"labels": None}}))


def test_a_step_that_writes_the_time_into_the_status_and_onto_its_objects_causes_no_loop(kube):
    kube.apply(Secret(), "target")

    async def stamp(ctx):
        ctx.custom_resource.status.note = now = str(time.time_ns())
        for obj in (ctx.custom_resource, ctx.data.secret):
            await ctx.client.patch(obj, {"metadata": {"annotations": {"time": now}}})

    made = reconciler(
        dependencies=lambda ctx: [
            DependencyBuilder(ctx, Secret).with_name("target").with_watch().with_output("secret").build()
        ],
        resources=lambda ctx: [
            ResourceBuilder(ctx, ConfigMap)
            .with_name("clock")
            .with_mutator(lambda _: ConfigMap(data={"time": str(time.time_ns())}))
            .build()
        ],
        steps=lambda _: [steps.resolve_dynamic_dependencies(), steps.reconcile_resources(), Step("stamp", stamp)],
    )
    operator = kube.run(made)
    gadget(kube)
    operator.settle()
    operator.resync()
    assert len(made.passes) == 2


def test_a_patch_that_changes_nothing_does_not_swallow_someone_elses_change(kube):
    secret = kube.patch(kube.apply(Secret(), "target"), {"metadata": {"labels": {"mine": "yes"}}})

    def relabel(ctx):
        ctx.custom_resource.status.note = ctx.data.secret.text("value")
        if not ctx.data.secret.data:
            kube.apply(Secret(string_data={"value": "rotated"}), "target")
        ctx.block_on(ctx.client.patch(secret, {"metadata": {"labels": {"mine": "yes"}}}))

    made = reconciler(
        dependencies=lambda ctx: [
            DependencyBuilder(ctx, Secret).with_name("target").with_watch().with_output("secret").build()
        ],
        steps=lambda _: [steps.resolve_dynamic_dependencies(), Step("relabel", relabel)],
    )
    kube.run(made)
    kube.wait_for(gadget(kube), lambda now: now.status.note == "rotated")


def test_a_change_made_during_a_reconcile_is_not_lost_and_neither_is_the_status(kube):
    def work(ctx):
        obj = ctx.custom_resource
        obj.status.seen += 1
        if obj.spec.count == 1:
            kube.patch(obj, {"spec": {"count": 2}})

    kube.run(stepping(work))
    demo = kube.wait_for(gadget(kube), lambda now: now.status.seen == 2)
    assert demo.status.get_condition("Ready").observed_generation == 2


def test_the_status_is_written_once_whatever_the_outcome_and_keeps_what_others_wrote(kube):
    theirs = {
        "type": "Audited",
        "status": "True",
        "reason": "Fine",
        "message": "",
        "lastTransitionTime": "2001-01-01T00:00:00Z",
    }

    def first(ctx):
        if not ctx.custom_resource.status.conditions:
            kube.patch(ctx.custom_resource, {"status": {"conditions": [theirs], "seen": 7}}, status=True)
        ctx.custom_resource.status.note = "edited"
        ctx.custom_resource.status.set_condition("Warm", True, "Heated")

    def second(ctx):
        raise TerminalError("cold feet")

    operator = kube.run(stepping(first, second))
    demo = gadget(kube)
    operator.settle()
    operator.resync()
    status = live(kube, demo).status
    assert (status.note, status.seen) == ("edited", 7)
    assert [(each.type, each.observed_generation) for each in status.conditions] == [
        ("Audited", None),
        ("Warm", 1),
        ("Ready", 1),
    ]
    assert [call.code for call in operator.writes] == [409, 200]


def test_a_status_field_can_be_cleared_and_a_default_is_written(kube):
    async def work(ctx):
        ctx.custom_resource.status.note = ctx.custom_resource.spec.text or None

    kube.run(stepping(work))
    demo = kube.wait_for_ready(gadget(kube, text="hello"))
    assert (demo.status.note, "seen" in demo.status.model_fields_set) == ("hello", True)
    assert kube.wait_for_ready(kube.patch(demo, {"spec": {"text": ""}})).status.note is None


def test_a_status_that_the_server_refuses_is_reported_in_the_condition(kube):
    async def work(ctx):
        ctx.custom_resource.status.seen = "many"

    kube.run(stepping(work))
    assert "seen" in kube.wait_for_condition(gadget(kube), status=False, reason="Invalid").message


def test_a_plain_def_runs_in_a_thread_and_stalls_nothing_else(kube):
    release = threading.Event()
    kube.run(stepping(lambda ctx: None if ctx.custom_resource.name == "quick" or release.wait(60) else EarlyReturn()))
    slow = gadget(kube, "slow")
    kube.wait_for_ready(gadget(kube, "quick"))
    assert ready(kube, slow) is None
    release.set()
    kube.wait_for_ready(slow)


def test_a_thread_that_outlives_the_timeout_keeps_its_object_locked(kube):
    entered, release = [], threading.Event()
    made = stepping(lambda ctx: entered.append(ctx.custom_resource.name) or (release.wait(60) and None))
    kube.run(made, reconcile_timeout=0.2, max_concurrent_reconciles=1)
    demo = gadget(kube)
    kube.wait_until(lambda: entered)  # On a slow machine, a pass may time out before it comes to the step.
    kube.wait_until(lambda: (now := ready(kube, demo)) and "Step s0 did not end" in now.message)
    assert ready(kube, demo).reason == "Timeout"
    passes = made.passes.count("demo")
    kube.patch(demo, {"spec": {"count": 2}})
    kube.wait_for_condition(gadget(kube, "other"), status=False, reason="Timeout")
    assert (entered.count("demo"), made.passes.count("demo")) == (1, passes)
    release.set()
    kube.wait_for_ready(demo)


@pytest.mark.parametrize(
    ("made", "advice"),
    [
        (lambda: stepping(lambda _: True), "It returned a bool. Return None"),
        (
            lambda: reconciler(dependencies=lambda ctx: [DependencyBuilder(ctx, Secret).with_name("a")]),
            "End it with .build()",
        ),
        (lambda: reconciler(resources=lambda ctx: None), "get_resources returned a NoneType"),
        (lambda: reconciler(steps=lambda ctx: [steps.reconcile_resources]), "got a function. Give it a Step"),
        (
            lambda: reconciler(dependencies=lambda ctx: [DependencyBuilder(ctx, Secret).build()]),
            "The Secret has no name",
        ),
        (
            lambda: reconciler(steps=lambda _: [steps.finalizer(name, print) for name in ("a", f"{GROUP}/a")]),
            f"The finalizer {GROUP}/a is declared twice",
        ),
        (
            lambda: reconciler(
                resources=lambda ctx: [
                    ResourceBuilder(ctx, ConfigMap)
                    .with_name("a")
                    .with_before_reconcile(lambda _: EarlyReturn())
                    .build()
                ]
            ),
            "A hook cannot answer with EarlyReturn",
        ),
    ],
)
def test_an_authors_mistake_shows_in_the_condition_with_its_cure_and_no_traceback(kube, made, advice):
    kube.run(made())
    assert advice in kube.wait_for_condition(gadget(kube), status=False, reason="UsageError").message
    assert not [line for line in kube.log if "Traceback" in line]


def test_block_on_refuses_to_freeze_the_loop(kube):
    async def work(ctx):
        ctx.block_on(asyncio.sleep(0))

    kube.run(stepping(work))
    assert "Use `await`" in kube.wait_for_condition(gadget(kube), status=False).message


class PickySpec(Model):
    size: int

    @field_validator("size")
    @classmethod
    def even(cls, size):
        if size % 2:
            raise ValueError("must be even")
        return size


class Picky(CustomResource, group=GROUP, version="v1"):
    spec: PickySpec


def test_a_stored_object_that_fails_validation_names_the_field_and_can_be_deleted(kube):
    secret = kube.apply(Secret(), "target")
    kube.run(
        reconciler(
            kind=Picky,
            dependencies=lambda ctx: [
                DependencyBuilder(ctx, Secret).with_name("target").with_add_managed_by_annotation().build()
            ],
        )
    )
    [bad] = kube.apply_yaml(f"{{apiVersion: {GROUP}/v1, kind: Picky, metadata: {{name: bad}}, spec: {{size: 2}}}}")
    kube.wait_for_ready(bad)
    kube.patch(bad, {"spec": {"size": 3}})
    assert (
        kube.wait_for_condition(bad, status=False, reason="InvalidSpec").message
        == "spec.size: Value error, must be even"
    )
    kube.wait_for_ready(kube.apply(Picky(spec=PickySpec(size=4)), "good"))
    assert referrers(kube, secret) == ["bad", "good"]
    kube.delete(bad)
    kube.wait_until_gone(bad)
    assert referrers(kube, secret) == ["good"]


def test_an_authors_event_is_recorded_and_repeats_are_merged(kube):
    operator = kube.run(stepping(lambda ctx: ctx.event("Tuned", "to 440 Hz", warning=True)))
    demo = gadget(kube)
    operator.resync()
    assert [(each.type, each.reason, each.message, each.count) for each in kube.events(demo)] == [
        ("Warning", "Tuned", "to 440 Hz", 2)
    ]


@dataclass(slots=True)
class AsDataclass:
    secret: Secret
    notes: list[str] = field(default_factory=list)


class AsModel(Model):
    secret: Secret
    notes: list[str] = []


@pytest.mark.parametrize("data_class", [AsDataclass, AsModel])
def test_the_data_class_may_be_a_dataclass_or_a_model_and_is_new_each_time(kube, data_class):
    async def note(ctx):
        ctx.data.notes.append(ctx.data.secret.name)
        ctx.custom_resource.status.note = str(ctx.data.notes)

    class Made(Reconciler[Gadget, data_class]):
        def get_steps(self, ctx):
            dependency = DependencyBuilder(ctx, Secret).with_name("target").with_output("secret").build()
            return [steps.resolve_dependency(dependency), Step("note", note)]

    kube.apply(Secret(), "target")
    operator = kube.run(Made())
    demo = gadget(kube)
    operator.resync()
    assert live(kube, demo).status.note == "['target']"


def test_an_output_that_is_read_too_early_says_when_it_is_set(kube):
    kube.run(reconciler(steps=lambda ctx: [ctx.data.secret]))
    assert (
        "ctx.data.secret is not set. An output is set once"
        in kube.wait_for_condition(gadget(kube), status=False).message
    )


def test_setting_ready_by_hand_is_refused_with_the_cure(kube):
    kube.run(stepping(lambda ctx: ctx.custom_resource.status.set_condition("Ready", False, "Mine")))
    assert "Return EarlyReturn" in kube.wait_for_condition(gadget(kube), status=False, reason="UsageError").message


def own_step(_):
    return [Step("mine", lambda _: None)]


def child(ctx):
    return [ResourceBuilder(ctx, ConfigMap).with_name("child").build()]


def test_steps_that_leave_out_the_dependencies_are_refused(kube):
    secret = lambda ctx: [DependencyBuilder(ctx, Secret).with_name("login").build()]  # noqa: E731
    kube.run(reconciler(dependencies=secret, steps=own_step))
    refusal = kube.wait_for_condition(gadget(kube), status=False, reason="UsageError")
    assert "Add steps.resolve_dynamic_dependencies()" in refusal.message


def test_steps_that_leave_out_the_resources_are_refused(kube):
    kube.run(reconciler(resources=child, steps=own_step))
    refusal = kube.wait_for_condition(gadget(kube), status=False, reason="UsageError")
    assert "Add steps.reconcile_resources()" in refusal.message


def test_steps_that_could_not_prune_a_child_are_refused_and_do_not_hold_up_a_deletion(kube):
    kube.run(reconciler(steps=lambda ctx: child(ctx) if ctx.object.spec.count else own_step(ctx)))
    owner = kube.patch(kube.wait_for_ready(gadget(kube)), {"spec": {"count": 0}})
    assert "prunes" in kube.wait_for_condition(owner, status=False, reason="UsageError").message
    assert kube.get(ConfigMap, "child")
    kube.delete(owner)
    kube.wait_until_gone(owner)


def test_a_built_resource_has_the_name_of_its_object(kube):
    names = []
    kube.run(reconciler(resources=lambda ctx: names.append(child(ctx)[0].name) or []))
    kube.wait_for_ready(gadget(kube))
    assert set(names) == {"child"}


class LooseStatus(Status):
    notes: dict[str, Any] = {}


class Loose(CustomResource[LooseStatus], group=GROUP, version="v1"):
    pass


def test_an_edit_in_place_to_a_free_form_part_of_the_status_is_saved(kube):
    operator = kube.run(
        stepping(lambda ctx: ctx.custom_resource.status.notes.setdefault("runs", []).append(1), kind=Loose)
    )
    demo = kube.apply(Loose(), "demo")
    operator.resync()
    assert live(kube, demo).status.notes == {"runs": [1, 1]}


def test_a_condition_that_is_edited_in_place_gets_its_time_and_generation_anew(kube):
    async def work(ctx):
        status = ctx.custom_resource.status
        if warm := status.get_condition("Warm"):
            warm.status = "False"
        else:
            status.conditions.append(Condition(type="Warm", status="True", last_transition_time="2001-01-01T00:00:00Z"))

    kube.run(stepping(work))
    demo = kube.wait_for_ready(gadget(kube))
    assert demo.status.get_condition("Warm").last_transition_time.year == 2001
    warm = kube.wait_for_ready(kube.patch(demo, {"spec": {"count": 2}})).status.get_condition("Warm")
    assert (warm.status, warm.observed_generation, warm.last_transition_time.year > 2001) == ("False", 2, True)


class Graded(Condition):
    severity: str = "Error"


class GradedStatus(Status):
    conditions: list[Graded] = []


class Exam(CustomResource[GradedStatus], group=GROUP, version="v1"):
    pass


def test_an_empty_text_in_a_condition_is_stored_as_it_was_given(kube):
    def work(ctx):
        ctx.object.status.remove_condition("Passed")
        ctx.object.status.conditions.append(Graded(type="Passed", status="True", severity=""))

    operator = kube.run(stepping(work, kind=Exam))
    exam = kube.wait_for_ready(kube.apply(Exam(), "demo"))
    operator.resync()
    assert (exam.status.get_condition("Passed").severity, len(operator.writes)) == ("", 1)


def test_a_status_field_that_the_crd_lacks_is_not_lost_in_silence(kube):
    class NewerStatus(GadgetStatus):
        phase: str = ""

    async def work(ctx):
        ctx.custom_resource.status = NewerStatus(note="kept", phase="done")

    operator = kube.run(stepping(work))
    assert kube.wait_for_ready(gadget(kube)).status.note == "kept"
    operator.settle()
    [warning] = [line for line in kube.log if "did not store" in line]
    assert "WARNING" in warning and "did not store status.phase as written" in warning
