"""The kustomization, as kustomize builds and moves it."""

import pytest
import yaml

from tests.support.command import ctrlfwk
from tests.support.kubectl import Kubectl
from tests.support.tools import kustomize
from tests.support.waiting import eventually

COMMAND = ("manifests", "samples.widget", "--image=op:1", "--namespace=ops")


def write(folder, *flags):
    done = ctrlfwk(*COMMAND, *flags, "--format=kustomize", "--output", folder)
    assert done.returncode == 0, done.stderr
    return folder


def test_it_builds_to_the_objects_of_the_one_file(tmp_path):
    flags = ("--monitoring", "--watch-namespace=ops,shop", "--env=ANSWER=no")
    built = list(yaml.safe_load_all(kustomize("build", write(tmp_path, *flags))))
    printed = list(yaml.safe_load_all(ctrlfwk(*COMMAND, *flags).stdout))
    assert sorted(map(yaml.dump, built)) == sorted(map(yaml.dump, printed))


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ("--watch-namespace=shop", "it would move the Roles out of shop"),
        ("samples.backup --watch-namespace=ops", "the webhooks would go on covering only ops"),
        ("samples.backup --cert-manager", "certificate would name the old one"),
        ("samples.backup", None),
        ("--watch-namespace=ops", None),
    ],
)
def test_a_base_that_cannot_be_moved_says_why(tmp_path, flags, warning):
    text = (write(tmp_path, *flags.split()) / "kustomization.yaml").read_text()
    assert warning in text if warning else "Set no" not in text


def test_moved_to_another_namespace_it_leads_and_serves_there(embedded, tmp_path):
    write(tmp_path / "base", "--watch-namespace=ops")
    (tmp_path / "kustomization.yaml").write_text("namespace: moved\nresources: [base]\n")
    kubectl = Kubectl(embedded, tmp_path)
    kubectl.install(kustomize("build", tmp_path))
    widget = {"apiVersion": "samples.ctrlfwk.com/v1", "kind": "Widget", "spec": {"secretRef": {"name": "absent"}}}
    kubectl.apply(widget | {"metadata": {"name": "demo", "namespace": "moved"}})
    with kubectl.pod("moved", "samples-widget") as log:
        eventually(
            lambda: "DependencyNotFound" in str(kubectl.get("widgets.samples.ctrlfwk.com", "demo", "-n", "moved"))
        )
        assert kubectl.get("lease", "samples-widget", "-n", "moved")["spec"]["holderIdentity"]
        refused = ctrlfwk("release", "samples.widget", "-n", "moved", "--kubeconfig", embedded.kubeconfig)
        assert "still running: it renews the Lease moved/samples-widget" in refused.stderr
        kubectl("delete", "widgets.samples.ctrlfwk.com", "demo", "-n", "moved")
    kubectl("delete", "deployment", "samples-widget", "-n", "moved")
    assert "forbidden" not in log.read_text().lower()
