"""Hooks that must not be lost, and Jobs that must not be run again."""

import pytest

from ctrlfwk import DependencyBuilder, ResourceBuilder
from ctrlfwk.kinds import ConfigMap, Job, Secret
from tests.support.gadgets import gadget, live, reconciler

POD = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "example.com/job"}]}
FAILED = {
    "startTime": "2020-01-01T00:00:00Z",
    "conditions": [{"type": name, "status": "True"} for name in ("FailureTarget", "Failed")],
}


@pytest.mark.parametrize(("hook", "edit"), [("create", {}), ("update", {"text": "new"}), ("delete", {"count": 0})])
def test_a_hook_that_raises_is_called_until_it_succeeds_also_after_a_restart(kube, hook, edit):
    calls, is_down = [], True

    def call(_, obj):
        if is_down:
            raise ConnectionError("the other side is down")
        calls.append(obj.data)

    def resources(ctx):
        child = ResourceBuilder(ctx, ConfigMap).with_name("child")
        child.with_mutator(lambda _: ConfigMap(data={"text": ctx.object.spec.text}))
        child.with_skip_and_delete_on_condition(ctx.object.spec.count == 0)
        return [getattr(child, f"with_after_{hook}")(call).build()]

    operator, demo = kube.run(reconciler(resources=resources)), gadget(kube)
    if edit:
        kube.patch(kube.wait_for_ready(demo), {"spec": edit})
    kube.wait_for_condition(demo, status=False, reason="ReconcileError")
    operator.stop()
    is_down = False
    kube.run(reconciler(resources=resources)).resync()
    assert calls == [{"text": edit.get("text", "")}]
    assert kube.wait_for_ready(demo).metadata.finalizers == []
    assert (kube.get(ConfigMap, "child") is None) == (hook == "delete")


def test_an_update_that_the_server_refuses_owes_no_hook(kube):
    def resources(ctx):
        child = ResourceBuilder(ctx, ConfigMap).with_name("child").with_after_update(lambda *_: calls.append(1))
        return [child.with_mutator(lambda _: ConfigMap(data={ctx.object.spec.target: ""})).build()]

    calls = []
    kube.run(reconciler(resources=resources))
    demo = kube.wait_for_ready(gadget(kube))
    kube.wait_for_condition(gadget(kube, target="no key"), status=False, reason="Invalid")
    kube.wait_for_ready(kube.patch(demo, {"spec": {"target": "target"}}))
    assert calls == []


def with_job(ttl=0, **options):
    def resources(ctx):
        pod = POD | {"hostname": ctx.object.spec.target}
        job = Job.from_wire({"spec": {"ttlSecondsAfterFinished": ttl, "template": {"spec": pod}}})
        first = ResourceBuilder(ctx, Job).with_name("once").with_mutator(lambda _: job).with_output("anything").build()
        after = ResourceBuilder(ctx, ConfigMap).with_name("after").with_depends_on(first)
        return [first, after.with_mutator(lambda _: ConfigMap(data={"job": ctx.data.anything.name})).build()]

    return reconciler(resources=resources, **options)


def job_other_than(kube, old=None):
    return kube.wait_until(
        lambda: (now := kube.get(Job, "once")) and (not old or now.metadata.uid != old.metadata.uid) and now
    )


def test_a_job_that_completes_and_goes_while_the_operator_is_down_counts_until_its_pods_change(kube):
    operator, demo = kube.run(with_job()), gadget(kube)
    job = job_other_than(kube)
    operator.stop()
    kube.delete(kube.roll_out(job))
    operator = kube.run(with_job())
    kube.wait_for_ready(demo)
    operator.resync()
    assert (kube.get(Job, "once"), kube.get(ConfigMap, "after").data) == (None, {"job": "once"})

    gadget(kube, target="other")
    assert job_other_than(kube, job).spec.template.spec.hostname == "other"


@pytest.mark.parametrize("status", [None, FAILED], ids=["unfinished", "failed"])
def test_a_job_that_goes_without_having_completed_runs_again(kube, status):
    operator, _ = kube.run(with_job()), gadget(kube)
    job = job_other_than(kube)
    operator.stop()
    kube.delete(kube.patch(job, {"status": status}, status=True) if status else job)
    kube.run(with_job()).settle()
    assert job_other_than(kube, job) and kube.get(ConfigMap, "after") is None


def test_a_job_with_no_ttl_is_not_held_and_runs_again_when_it_is_deleted(kube):
    kube.run(with_job(ttl=None))
    demo = gadget(kube)
    job = kube.roll_out(job_other_than(kube))
    assert job.metadata.finalizers == kube.wait_for_ready(demo).metadata.finalizers == []
    kube.delete(job)
    assert job_other_than(kube, job)


def test_a_held_job_can_be_deleted_while_an_earlier_step_waits(kube):
    secret = kube.apply(Secret(), "needed")
    kube.run(
        with_job(dependencies=lambda ctx: [DependencyBuilder(ctx, Secret).with_name("needed").with_watch().build()])
    )
    demo = gadget(kube)
    job = job_other_than(kube)
    kube.delete(secret)
    kube.wait_for_condition(demo, status=False, reason="DependencyNotFound")
    kube.delete(job)
    kube.wait_until_gone(job)


@pytest.mark.parametrize("change", [{"deleted": "yes"}, {"served": None}], ids=["deleted", "released"])
def test_a_running_job_is_let_go_with_its_owner(kube, change):
    kube.run(with_job(selector="served"))
    demo = gadget(kube, labels={"served": "yes"})
    job = job_other_than(kube)
    assert job.metadata.finalizers
    kube.delete(demo) if "deleted" in change else kube.patch(demo, {"metadata": {"labels": change}})
    kube.wait_until(lambda: not (now := live(kube, job)) or not now.metadata.finalizers)
