"""An author's step hangs, blocks, or ends in ways that are no `Exception`."""

import asyncio
import threading

from ctrlfwk import Step, steps
from ctrlfwk._client.fence import Fenced
from ctrlfwk._manager.monitoring import health
from ctrlfwk.kinds import Lease
from tests.support.chores import ChoreReconciler
from tests.support.replica import PORTS, QUICK_LEASE, Pages
from tests.support.scenes import chore, noted


def with_step(fn):
    class OneStep(ChoreReconciler):
        def get_steps(self, ctx):
            return [Step("work", fn), steps.reconcile_resources()]

    return OneStep()


def test_a_hanging_step_is_cancelled_named_and_tried_again(kube, tmp_path):
    (tmp_path / "stuck").touch()
    kube.run(ChoreReconciler(), reconcile_timeout=0.5)
    stuck = kube.apply(chore(tmp_path), "stuck")
    kube.wait_until(lambda: noted(tmp_path, "cancelled", "stuck"))  # A first try can time out before the step.
    message = kube.wait_for_condition(stuck, status=False, reason="Timeout").message
    assert message == "Step work did not end within 0.5 s (--reconcile-timeout)"
    kube.wait_for_ready(kube.apply(chore(tmp_path), "other"))
    (tmp_path / "stuck").unlink()
    kube.wait_for_ready(stuck)


def test_with_50_blocked_threads_the_lease_is_renewed_and_the_probes_answer(kube, tmp_path):
    blocked, release = [], threading.Event()

    def block(ctx):
        if ctx.custom_resource.name != "free":
            blocked.append(ctx.custom_resource.name)
            release.wait()

    kube.run(with_step(block), max_concurrent_reconciles=51, leader_elect=True, **QUICK_LEASE, **PORTS)
    pages = Pages("\n".join(kube.log))
    try:
        chores = [kube.apply(chore(tmp_path), f"c{number}") for number in range(50)]
        kube.wait_until(lambda: len(set(blocked)) == 50)
        renewals = set()
        kube.wait_until(lambda: renewals.add(kube.list(Lease)[0].spec.renew_time) or len(renewals) > 3)
        assert pages.get("/healthz") == pages.get("/readyz") == (200, "ok\n")
        assert pages.total("controller_runtime_active_workers") == 50
        kube.wait_for_ready(kube.apply(chore(tmp_path), "free"))
    finally:
        release.set()
    for each in chores:
        kube.wait_for_ready(each)


def test_a_stuck_thread_keeps_its_object_frees_its_slot_and_at_last_fails_healthz(kube, tmp_path, monkeypatch):
    entered, release = [], threading.Event()

    def block(ctx):
        if ctx.custom_resource.name == "stuck":
            entered.append(ctx.custom_resource.spec.revision)
            release.wait()

    kube.run(with_step(block), max_concurrent_reconciles=1, reconcile_timeout=0.5, **PORTS)
    pages = Pages("\n".join(kube.log))
    try:
        stuck = kube.apply(chore(tmp_path), "stuck")
        kube.wait_until(lambda: entered)  # On a slow machine, a first try can time out before the step.
        kube.wait_for_condition(stuck, status=False, reason="Timeout")
        kube.patch(stuck, {"spec": {"revision": 2}})
        kube.wait_for_ready(kube.apply(chore(tmp_path), "other"))
        assert entered == [1] and pages.get("/healthz")[0] == 200
        monkeypatch.setattr(health, "_STEP_STUCK_SECONDS", 0)
        code, text = pages.get("/healthz")
        assert code == 500 and f"the reconcile of Chore {kube.namespace}/stuck has run for" in text
    finally:
        release.set()
    kube.wait_for_ready(stuck)
    kube.wait_until(lambda: pages.get("/healthz")[0] == 200)


def test_a_stray_cancellation_or_a_fence_inside_a_task_group_costs_only_a_retry(kube, tmp_path):
    endings = [asyncio.CancelledError(), BaseExceptionGroup("in a TaskGroup", [Fenced()])]

    async def end_badly(ctx):
        if endings:
            raise endings.pop()

    kube.run(with_step(end_badly))
    kube.wait_for_ready(kube.apply(chore(tmp_path), "one"))
    assert not endings
