"""A gateway's 404, a restore and their kin, and what the safety check makes of lifespans, timers and tasks."""

import asyncio
import secrets
from typing import get_args

import pytest

from ctrlfwk import DependencyBuilder, ResourceBuilder, UsageError, steps
from ctrlfwk.kinds import ConfigMap, Container, Job, JobSpec, ObjectMeta, PodSpec, PodTemplateSpec, Secret
from ctrlfwk.testing import crash_point
from ctrlfwk.testing._safety import check
from ctrlfwk.testing._safety.plan import Kind
from tests.support.gadgets import Gadget, GadgetSpec, reconciler

SETTINGS = Secret(metadata=ObjectMeta(name="settings"))


@pytest.fixture
def only(monkeypatch):
    """Play just those with this text in their names."""
    plan_trials = check.plan_trials

    def choose(text):
        monkeypatch.setattr(check, "plan_trials", lambda *a, **k: [p for p in plan_trials(*a, **k) if text in p.title])

    return choose


def page_if(ctx, wanted):
    return [ResourceBuilder(ctx, ConfigMap).with_name("page").build()] if wanted else []


@pytest.mark.parametrize("watch", [False, True])
def test_a_gateways_404_takes_no_child_from_an_optional_dependency(kube, only, watch):
    def dependencies(ctx):
        builder = DependencyBuilder(ctx, Secret).with_name("settings").with_optional().with_output("maybe")
        return [(builder.with_watch() if watch else builder).build()]

    def make():
        return reconciler(dependencies=dependencies, resources=lambda ctx: page_if(ctx, ctx.data.maybe))

    only("gateway")
    trials = kube.check_safety(make, Gadget(), given=[SETTINGS])
    assert trials == [f"a gateway's 404 for {each}" for each in ("configmaps", "gadgets", "secrets")]


def test_restored_children_are_taken_back_keep_their_data_and_are_pruned_later(kube, only):
    def resources(ctx):
        def generate(live):
            return Secret(data=live.data) if live else Secret(string_data={"key": secrets.token_hex(8)})

        pod = PodSpec(restart_policy="Never", containers=[Container(name="job", image="job")])
        job = Job(spec=JobSpec(template=PodTemplateSpec(spec=pod)))
        return [
            ResourceBuilder(ctx, Secret).with_name("key").with_mutator(generate).build(),
            ResourceBuilder(ctx, Job).with_name("setup").with_mutator(lambda _: job).build(),
            *page_if(ctx, ctx.custom_resource.spec.count == 1),
        ]

    changed = Gadget(spec=GadgetSpec(count=2))
    created = Gadget(metadata=ObjectMeta(labels={"dropped": "later"}))
    only("a restore")
    trials = kube.check_safety(lambda: reconciler(resources=resources), created, changed)
    assert trials == ["a restore from backup after the creation", "a restore from backup after change 1"]


def test_a_name_that_only_the_status_remembers_does_not_survive_a_restore(kube, only):
    def resources(ctx):
        status = ctx.custom_resource.status
        status.note = status.note or f"page-{secrets.token_hex(4)}"
        return [ResourceBuilder(ctx, ConfigMap).with_name(status.note).build()]

    only("a restore")
    with pytest.raises(AssertionError, match=r"(?s)the restore changed the state.*configmaps\.page-"):
        kube.check_safety(lambda: reconciler(resources=resources), Gadget())


def test_skip_leaves_out_a_kind_of_trial_or_one_trial_and_refuses_an_unknown_name(kube):
    others = [kind for kind in get_args(Kind) if kind not in ("copy", "replace", "namespace_deletion")]
    trials = kube.check_safety(reconciler, Gadget(), skip=[*others, "a `kubectl replace` after the creation"])
    assert trials == ["a copy under another name after the creation", "the deletion of its namespace"]
    with pytest.raises(UsageError, match=r"no trial 'flood' to skip\. Name one of restart, "):
        kube.check_safety(reconciler, Gadget(), skip=["flood"])


@pytest.mark.soak
@pytest.mark.parametrize(("period", "uses_due"), [(0.05, True), ("@yearly", False)])
def test_a_timer_runs_once_in_each_trial_and_must_be_safe_to_repeat(kube, only, period, uses_due):
    mails = {}

    async def send(ctx, due):
        mails.setdefault(ctx.custom_resource.namespace, set()).add(due if uses_due else object())
        crash_point("sent")

    async def forget(ctx):
        mails.pop(ctx.custom_resource.namespace, None)

    def run():
        return kube.check_safety(
            lambda: reconciler(steps=lambda ctx: [steps.finalizer("mail", forget), steps.every("mail", period, send)]),
            Gadget(),
            outside=lambda trial: len(mails.get(trial.namespace, ())),
        )

    only("in the creation")
    if uses_due:
        assert 'a crash at the crash point "sent" in the creation' in run()
    else:
        with pytest.raises(AssertionError, match=r"(?s)a crash .*outside\n +clean run: +1\n +this trial: 2"):
            run()


def test_a_tasks_writes_and_crash_points_are_tried_inside_a_lifespan(kube, only):
    async def lifespan(client):
        yield
        await client.list(ConfigMap)

    async def follow(task):
        await task.client.apply(ConfigMap(metadata=ObjectMeta(name="first")))
        crash_point("half way")
        await task.client.apply(ConfigMap(metadata=ObjectMeta(name="second")))
        await asyncio.Event().wait()

    def make():
        return reconciler(steps=lambda ctx: [steps.task("follow", follow)], lifespan=lifespan)

    only("in the creation")
    trials = kube.check_safety(make, Gadget(), ignore=["configmaps"])
    assert 'a crash at the crash point "half way" in the creation' in trials
    assert "a lost reply to `apply configmaps second` in the creation" in trials
