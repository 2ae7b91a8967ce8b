"""Programs that were written for 1.0, on today's code."""

import runpy
import sys

import pytest

from ctrlfwk.kinds import ConfigMap, Deployment, Secret
from tests.support.program import Program

SAMPLES = {"Widget": "widget.py", "WebApp": "webapp.py", "Installation": "bundle/__init__.py"}


@pytest.fixture
def _ctrlfwk_rbac():
    return True


def test_the_released_samples_go_on_from_where_the_released_code_stopped_with_no_write(kube, embedded, released):
    names = {}
    for file in SAMPLES.values():
        names |= runpy.run_path(str(released / "samples" / file))
    kube.install(*(names[kind] for kind in SAMPLES))
    kube.apply(Secret(string_data={"username": "ada", "password": "correct-horse", "dsn": "postgres://db"}), "used")
    specs = {
        "Widget": {"secretRef": {"name": "used"}},
        "WebApp": {"image": "example.com/shop:1", "databaseRef": {"name": "used"}},
        "Installation": {},
    }
    owners = [kube.apply(names[kind](spec=spec), kind.lower()) for kind, spec in specs.items()]

    command = [sys.executable, "-m", "ctrlfwk", "run", "samples.widget", "samples.webapp", "samples.bundle"]
    with Program(*command, "--kubeconfig", embedded.kubeconfig, "--namespace", kube.namespace, cwd=released):
        kube.roll_out(kube.wait_until(lambda: kube.get(Deployment, "webapp"), timeout=90))
        for owner in owners:
            kube.wait_for_ready(owner)

    operator = kube.run(*(names[f"{kind}Reconciler"]() for kind in SAMPLES))
    operator.settle()
    assert operator.writes == []

    kube.patch(kube.get(Secret, "used"), {"stringData": {"username": "grace"}})
    kube.wait_for(kube.get(ConfigMap, "widget-config"), lambda now: now.data == {"username": "grace"})
    for owner in owners:
        kube.delete(owner)
        kube.wait_until_gone(owner)
    assert kube.get(Secret, "used").metadata.annotations == {}
