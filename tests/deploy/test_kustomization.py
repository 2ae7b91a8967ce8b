"""The kustomization, as kustomize builds and moves it."""

import json
import re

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


def build(folder, **overlay):
    (folder / "kustomization.yaml").write_text(yaml.safe_dump({"resources": ["base"], **overlay}))
    return kustomize("build", folder)


def test_it_builds_to_the_objects_of_the_one_file(tmp_path):
    flags = ("--monitoring", "--watch-namespace=ops,shop", "--env=ANSWER=no")
    built = list(yaml.safe_load_all(kustomize("build", write(tmp_path, *flags))))
    printed = list(yaml.safe_load_all(ctrlfwk(*COMMAND, *flags).stdout))
    assert sorted(map(yaml.dump, built)) == sorted(map(yaml.dump, printed))


def test_a_base_with_roles_in_other_namespaces_says_that_it_cannot_be_moved(tmp_path):
    text = (write(tmp_path, "--watch-namespace=shop") / "kustomization.yaml").read_text()
    assert "it would move the Roles out of shop" in text


@pytest.mark.parametrize(
    "flags", ["samples.backup --watch-namespace=OWN --cert-manager --env=A=pa$$word", "tests.e2e.operators.stamper"]
)
def test_moved_it_is_what_would_be_written_for_the_new_namespace(tmp_path, flags):
    def objects(text):
        # Only the names of the roles and configurations, and a shortcut in CEL, keep the base's namespace.
        found = list(yaml.safe_load_all(re.sub(r"(?<=[:.'])(ops|moved)(?=[:']|\.ctrlfwk)", "x", text)))
        for policy in (each for each in found if "AdmissionPolicy" in each["kind"]):
            policy["metadata"].pop("namespace", None)  # kustomize gives it one, which the server ignores.
        return sorted(map(yaml.dump, found))

    write(tmp_path / "base", *flags.replace("OWN", "ops").split())
    printed = ctrlfwk(*COMMAND, "-nmoved", *flags.replace("OWN", "moved").split()).stdout
    assert objects(build(tmp_path, namespace="moved")) == objects(printed)


def test_renamed_the_certificate_is_for_the_service_and_is_the_one_that_is_injected(tmp_path):
    write(tmp_path / "base", "samples.backup", "--cert-manager")
    built = list(yaml.safe_load_all(build(tmp_path, namePrefix="my-", nameSuffix="-prod")))
    named = {(each["kind"], each["metadata"]["name"]): each for each in built}
    notes = [each["metadata"].get("annotations", {}).get("cert-manager.io/inject-ca-from") for each in built]
    [injected] = set(filter(None, notes))
    [service] = [name for kind, name in named if kind == "Service"]
    assert named["Certificate", injected.removeprefix("ops/")]["spec"]["dnsNames"] == [f"{service}.ops.svc"]
    assert all(
        ("Issuer", each["spec"]["issuerRef"]["name"]) in named for each in built if each["kind"] == "Certificate"
    )


@pytest.mark.soak
def test_renamed_and_moved_it_sets_each_ca_bundle_and_is_called_at_its_service(embedded, tmp_path):
    flags = ("--image=op:1", "--name=cards", "-nops", "--format=kustomize", "--output", tmp_path / "base")
    assert ctrlfwk("manifests", "tests.support.releases.both", *flags).returncode == 0
    kubectl, text = Kubectl(embedded, tmp_path), build(tmp_path, namespace="renamed", nameSuffix="-prod")
    kubectl.install(text)

    def client_configs():
        live = json.loads(kubectl("get", "-f-", "-ojson", stdin=text))["items"]
        entries = [entry for each in live for entry in each.get("webhooks", ())]
        entries += [each["spec"]["conversion"]["webhook"] for each in live if "conversion" in each.get("spec", {})]
        return [entry["clientConfig"] for entry in entries]

    try:
        with kubectl.pod("renamed", "cards-prod"):
            eventually(lambda: all("caBundle" in each for each in client_configs()))
        services = [(each["service"]["namespace"], each["service"]["name"]) for each in client_configs()]
        assert services == [("renamed", "cards-webhook-prod")] * 3
    finally:
        kubectl("delete", "-f-", "--wait=false", stdin=text)


@pytest.mark.soak
def test_moved_to_another_namespace_it_leads_and_serves_there(embedded, tmp_path):
    write(tmp_path / "base", "--watch-namespace=ops")
    kubectl = Kubectl(embedded, tmp_path)
    kubectl.install(build(tmp_path, namespace="moved"))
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
