"""The manual's alerts, as Prometheus evaluates them."""

import re
import shutil
import subprocess

import pytest
import yaml

from ctrlfwk import CredentialBuilder
from ctrlfwk.kinds import Secret
from samples.widget import WidgetReconciler
from tests.support.gadgets import gadget, reconciler
from tests.support.manual import blocks
from tests.support.replica import PORTS, Pages
from tests.support.scenes import widget

[RULES] = [yaml.safe_load(text)["spec"] for text in blocks("production", "yaml")]
ALERTS = {rule["alert"]: rule["expr"] for rule in RULES["groups"][0]["rules"]}
QUEUE = "workqueue_queue_duration_seconds_bucket"
# For each alert, a series, its values each minute in a sound operator, and those in a sick one.
SERIES = {
    "OperatorDown": ("up{", "1+0", "0+0"),
    "OperatorHasNoLeader": ('leader_election_master_status{pod="a",', "1+0", "0+0"),
    "OperatorReconcilesFail": ("controller_runtime_reconcile_errors_total{", "0+1", "0+5"),
    "OperatorFallsBehind": (QUEUE + '{le="60",', "0+10", "0+1"),
    "OperatorWatchIsSilent": ("ctrlfwk_watch_age_seconds{", "59+0", "0+60"),
    "CredentialRotationIsStuck": ("ctrlfwk_credential_overdue_seconds{", "0+0", "0+60"),
    "OperatorObjectsWait": ("ctrlfwk_objects_waiting{", "0+0", "2+0"),
}
ALWAYS = {
    'leader_election_master_status{pod="standby",': "0+0",
    "controller_runtime_reconcile_total{": "0+10",
    QUEUE + '{le="300",': "0+10",
    QUEUE + '{le="+Inf",': "0+10",
}


def test_each_metric_that_an_alert_names_is_served(kube):
    login = reconciler(resources=lambda ctx: [CredentialBuilder(ctx).with_name("login").build()], owns=(Secret,))
    kube.run(WidgetReconciler(), login, leader_elect=True, **PORTS)
    kube.apply(widget(), "waiting")
    gadget(kube)
    pages = Pages("\n".join(reversed(kube.log)))
    for name in set(re.findall(r"(\w+)\{job=", "".join(ALERTS.values()))) - {"up"}:
        kube.wait_until(lambda name=name: f"\n{name}{{" in pages.get("/metrics")[1])


@pytest.mark.skipif(not shutil.which("promtool"), reason="evaluating the rules needs promtool, from Prometheus")
def test_each_alert_fires_for_its_own_fault_and_for_no_other(tmp_path):
    def case(fault):
        values = ALWAYS | {name: sick if alert == fault else sound for alert, (name, sound, sick) in SERIES.items()}
        firing = [{"labels": f'{{alertname="{fault}"}}', "value": 1}] if fault else []
        return {
            "interval": "1m",
            "input_series": [
                {"series": name + 'job="my-operator/my-operator"}', "values": f"{each}x80"}
                for name, each in values.items()
            ],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "70m",
                    "exp_samples": firing,
                }
            ],
        }

    (tmp_path / "rules.yaml").write_text(yaml.dump(RULES))
    cases = {"rule_files": ["rules.yaml"], "tests": [case(fault) for fault in (None, *ALERTS)]}
    (tmp_path / "cases.yaml").write_text(yaml.dump(cases))
    subprocess.run(["promtool", "test", "rules", tmp_path / "cases.yaml"], check=True)
