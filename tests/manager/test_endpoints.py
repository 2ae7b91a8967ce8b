"""Probes and metrics."""

import json
import socket

import pytest

from ctrlfwk import Step, TerminalError, UsageError
from ctrlfwk._manager.monitoring import health
from samples.widget import WidgetReconciler
from tests.support.chores import ChoreReconciler
from tests.support.fault_proxy import FaultProxy
from tests.support.replica import PORTS, QUICK_LEASE, Pages
from tests.support.scenes import chore, credentials, noted, widget

CONTROLLER, QUEUE = {"controller"}, {"name", "controller"}
AS_IN_CONTROLLER_RUNTIME = {
    "controller_runtime_reconcile_total": {"controller", "result"},
    "controller_runtime_reconcile_errors_total": CONTROLLER,
    "controller_runtime_terminal_reconcile_errors_total": CONTROLLER,
    "controller_runtime_reconcile_time_seconds_bucket": {"controller", "le"},
    "controller_runtime_active_workers": CONTROLLER,
    "controller_runtime_max_concurrent_reconciles": CONTROLLER,
    "workqueue_depth": QUEUE,
    "workqueue_adds_total": QUEUE,
    "workqueue_retries_total": QUEUE,
    "workqueue_queue_duration_seconds_bucket": QUEUE | {"le"},
    "workqueue_work_duration_seconds_bucket": QUEUE | {"le"},
    "workqueue_unfinished_work_seconds": QUEUE,
    "workqueue_longest_running_processor_seconds": QUEUE,
    "rest_client_requests_total": {"code", "host", "method"},
    "leader_election_master_status": {"name"},
}


def pages_of(kube):
    return Pages("\n".join(reversed(kube.log)))


def test_metrics_have_controller_runtimes_names_and_labels_and_our_own(kube):
    operator = kube.run(WidgetReconciler(), leader_elect=True, **PORTS)
    pages = pages_of(kube)
    widgets = [kube.apply(widget(), name) for name in ("one", "two")]
    kube.wait_until(lambda: pages.total("ctrlfwk_objects_waiting", controller="widget", group="", kind="Secret") == 2)
    kube.apply(credentials(), "credentials")
    for each in widgets:
        kube.wait_for_ready(each)
    operator.settle()

    labels = {sample.name: set(sample.labels) for sample in pages.samples()}
    assert {name: labels.get(name) for name in AS_IN_CONTROLLER_RUNTIME} == AS_IN_CONTROLLER_RUNTIME
    assert not [name for name in labels if name.endswith("_created")]
    assert pages.values("ctrlfwk_objects_waiting") == [0]
    assert pages.total("controller_runtime_reconcile_total", result="requeue_after") >= 2
    successes = pages.total("controller_runtime_reconcile_total", result="success")
    assert successes == pages.total("ctrlfwk_step_duration_seconds_count", step="reconcile_resources") >= 2
    assert pages.total("workqueue_adds_total") == pages.total("controller_runtime_reconcile_time_seconds_count")
    assert pages.total("rest_client_requests_total", method="PATCH", code="201") == 2
    assert pages.values("leader_election_master_status", name="widget.samples.ctrlfwk.com") == [1]
    watched = {each.labels["kind"] for each in pages.samples() if each.name == "ctrlfwk_watch_age_seconds"}
    assert watched == {"Widget", "Secret", "ConfigMap"}


def test_metrics_show_a_backlog_and_count_each_wait_once(kube, tmp_path):
    operator = kube.run(ChoreReconciler(), max_concurrent_reconciles=1, **PORTS)
    pages = pages_of(kube)
    (tmp_path / "slow").touch()
    kube.apply(chore(tmp_path), "slow")
    kube.wait_until(lambda: noted(tmp_path, "start"))
    kube.patch(kube.apply(chore(tmp_path), "next"), {"spec": {"revision": 2}})
    kube.apply(chore(tmp_path), "last")
    kube.wait_until(lambda: pages.total("workqueue_depth") == 2)
    assert pages.total("workqueue_adds_total") == 3
    assert pages.total("controller_runtime_active_workers") == 1
    assert pages.total("workqueue_longest_running_processor_seconds") > 0
    (tmp_path / "slow").unlink()
    operator.settle()
    assert pages.total("workqueue_depth") == pages.total("workqueue_unfinished_work_seconds") == 0


def test_metrics_tell_errors_from_terminal_ones(kube, tmp_path):
    errors = [TerminalError("for good"), ValueError("for now"), ValueError("for now")]

    class Failing(ChoreReconciler):
        def get_steps(self, ctx):
            return [Step("fail", self.fail)]

        async def fail(self, ctx):
            raise errors.pop()

    operator = kube.run(Failing(), **PORTS)
    kube.wait_for_condition(kube.apply(chore(tmp_path), "one"), status=False, reason="TerminalError")
    operator.settle()
    pages = pages_of(kube)
    assert pages.total("controller_runtime_reconcile_errors_total") == 3
    assert pages.total("controller_runtime_terminal_reconcile_errors_total") == 1
    assert pages.total("workqueue_retries_total") == 2


def test_readyz_waits_for_the_cache_and_passes_on_a_standby(embedded, kube, tmp_path):
    kube.run(ChoreReconciler(), leader_elect=True)
    kube.wait_for_ready(kube.apply(chore(tmp_path), "one"))
    with FaultProxy(embedded, tmp_path) as proxy:
        refusal = proxy.answer("/chores", 503)
        standby = kube.run(ChoreReconciler(), kubeconfig=proxy.kubeconfig, leader_elect=True, **PORTS)
        pages = pages_of(kube)
        kube.wait_until(lambda: refusal.hits)
        assert (pages.get("/healthz")[0], pages.get("/readyz")[0]) == (200, 500)
        refusal.lift()
        kube.wait_until(lambda: pages.get("/readyz") == (200, "ok\n"))
        assert pages.values("leader_election_master_status") == [0]
        standby.stop()


def test_healthz_fails_for_a_watch_whose_loop_has_stopped(kube, monkeypatch):
    kube.run(ChoreReconciler(), **PORTS).settle()
    assert pages_of(kube).get("/healthz")[0] == 200
    monkeypatch.setattr(health, "_WATCH_STUCK_SECONDS", 0)
    code, text = pages_of(kube).get("/healthz")
    assert code == 500 and text.startswith("the watch of Chore has not moved")


def test_a_port_that_is_taken_is_one_clear_error(kube):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(UsageError, match=f"Cannot serve /metrics on {address}: .*in use.* Use another"):
            kube.run(ChoreReconciler(), metrics_bind_address=address)


@pytest.mark.parametrize(
    ("refused", "code", "shards"), [("/leases", 403, 1), ("^POST .*/leases", 500, 1), (r"/leases\?", 403, 2)]
)
def test_readyz_fails_while_the_lease_is_refused_and_recovers(proxy, kube, tmp_path, refused, code, shards):
    body = {"kind": "Status", "code": code, "reason": "NotFound" if code == 404 else "Forbidden", "message": "no"}
    refusal = proxy.answer(refused, code, body=json.dumps(body))
    kube.run(ChoreReconciler(), kubeconfig=proxy.kubeconfig, leader_elect=True, shards=shards, **QUICK_LEASE, **PORTS)
    pages = pages_of(kube)
    kube.wait_until(lambda: f"Lease {kube.namespace}/chore.faults.ctrlfwk.com is refused" in pages.get("/readyz")[1])
    assert pages.get("/readyz")[0] == 500
    assert (refusal.hits > 5) or code == 403, "an error that may pass counts only once it has outlasted a Lease"
    assert pages.get("/healthz")[0] == 200
    refusal.lift()
    kube.wait_for_ready(kube.apply(chore(tmp_path), "one"))
    assert pages.get("/readyz") == (200, "ok\n")
