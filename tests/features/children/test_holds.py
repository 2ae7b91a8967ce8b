"""A Job that we hold keeps nothing else from going."""

import secrets

import pytest

from ctrlfwk import RequeueIn, ResourceBuilder, steps
from ctrlfwk.kinds import ConfigMap, Job, Namespace
from tests.support.backups import replace
from tests.support.gadgets import gadget, live, reconciler

POD = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "example.com/job"}]}


def job(ctx, namespace=None):
    wanted = Job.from_wire({"spec": {"ttlSecondsAfterFinished": 60, "template": {"spec": POD}}})
    builder = ResourceBuilder(ctx, Job).with_name("once").with_mutator(lambda _: wanted)
    return builder.with_namespace(namespace) if namespace else builder


def test_a_namespace_that_owns_a_running_job_can_be_deleted(kube):
    home = kube.new_namespace()
    space = kube.patch(kube.get(Namespace, home), {"metadata": {"labels": {home: "x"}}})
    kube.run(
        reconciler(
            kind=Namespace, name="setup", selector=home, owns=(Job,), resources=lambda ctx: [job(ctx, home).build()]
        )
    )
    made = kube.wait_until(lambda: kube.get(Job, "once", namespace=home))
    kube.delete(space)
    kube.wait_until(lambda: not (now := live(kube, made)) or now.metadata.deletion_timestamp)
    kube.wait_until_gone(made, timeout=40)


def test_a_cleanup_can_wait_for_its_job_to_go(kube):
    async def stop_the_job(ctx):
        if running := await ctx.client.get(Job, "once"):
            await ctx.client.delete(running)
            return RequeueIn(0.2, "the Job is still there")
        return None

    kube.run(reconciler(owns=(Job,), steps=lambda ctx: [steps.finalizer("stop", stop_the_job), job(ctx).build()]))
    demo = gadget(kube)
    kube.wait_until(lambda: kube.get(Job, "once"))
    kube.delete(demo)
    kube.wait_until_gone(demo)


@pytest.mark.parametrize("why", ["prerequisite", "mutator", "paused"])
def test_a_held_job_can_be_deleted_while(kube, why):
    def resources(ctx):
        bad = ctx.object.spec.text == "bad"
        first = (
            ResourceBuilder(ctx, ConfigMap)
            .with_name("first")
            .with_is_ready_func(lambda _: not (bad and why == "prerequisite"))
            .build()
        )
        second = job(ctx).with_depends_on(first)
        if bad and why == "mutator":
            second.with_mutator(lambda _: 1 / 0)
        return [first, second.build()]

    kube.run(reconciler(owns=(Job, ConfigMap), resources=resources))
    demo = gadget(kube)
    held = kube.wait_until(lambda: kube.get(Job, "once"))
    kube.wait_for_condition(demo, "Ready", False)
    gadget(kube, text="bad", labels={"ctrlfwk.com/pause": "x"} if why == "paused" else None)
    kube.wait_for(demo, lambda now: why == "paused" or now.status.get_condition("Ready").observed_generation == 2)
    kube.delete(held)
    kube.wait_until(lambda: not (now := live(kube, held)) or now.metadata.uid != held.metadata.uid)


def test_a_job_that_keeps_a_live_random_value_runs_once(kube):
    def mutate(now):
        token = now.spec.template.spec.hostname if now else "h" + secrets.token_hex(4)
        return Job.from_wire({"spec": {"ttlSecondsAfterFinished": 60, "template": {"spec": POD | {"hostname": token}}}})

    operator = kube.run(reconciler(owns=(Job,), resources=lambda ctx: [job(ctx).with_mutator(mutate).build()]))
    demo = gadget(kube)
    first = kube.roll_out(kube.wait_until(lambda: kube.get(Job, "once")))
    kube.wait_for_ready(demo)
    operator.settle()
    before = len(operator.writes)
    operator.resync()
    idle = list(map(str, operator.writes[before:]))
    kube.delete(first)
    operator.settle()
    assert (idle, kube.get(Job, "once") is None) == ([], True)


def test_a_renamed_reconciler_does_not_run_a_completed_job_again(kube):
    operator, demo = kube.run(reconciler(owns=(Job,), resources=lambda ctx: [job(ctx).build()])), gadget(kube)
    done = kube.roll_out(kube.wait_until(lambda: kube.get(Job, "once")))
    kube.wait_for_ready(demo)
    kube.delete(done)
    operator.settle()
    operator.stop()
    kube.run(reconciler(name="renamed", owns=(Job,), resources=lambda ctx: [job(ctx).build()])).settle()
    assert kube.get(Job, "once") is None


def test_a_job_goes_with_an_owner_that_lost_its_finalizer_while_the_operator_was_down(kube):
    made = reconciler(owns=(Job,), resources=lambda ctx: [job(ctx).build()])
    operator, demo = kube.run(made), gadget(kube)
    held = kube.wait_until(lambda: kube.get(Job, "once"))
    operator.stop()
    kube.delete(replace(kube, demo))
    kube.run(made)
    kube.wait_until_gone(held)
