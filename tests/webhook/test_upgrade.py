"""From one version of a kind, through two, to the other one, by applying manifests and nothing else."""

import json
import os
import sys

import pytest
import yaml

from tests.support.clusters import OwnCluster
from tests.support.command import ctrlfwk
from tests.support.kubectl import ROOT, Kubectl
from tests.support.program import Program
from tests.support.waiting import eventually
from tests.support.webhook_port import free_port

CRD, COUNT = "crd/cards.releases.test", 30
SERVER_SIDE = "--server-side"


@pytest.fixture
def kubectl():
    """With this flag the API server follows an ExternalName, where it would look for a Service's endpoints."""
    with OwnCluster(apiserver_args=["--enable-aggregator-routing=false"]) as cluster:
        yield Kubectl(cluster)


class Installation:
    """There is no kube-proxy here, so the Service is made a name for localhost, and the webhooks get another port."""

    def __init__(self, kubectl, namespace):
        self.kubectl, self.namespace, self.port = kubectl, namespace, free_port()
        kubectl.ensure_namespace(namespace)

    def apply(self, release, *flags):
        made = ctrlfwk(
            "manifests", f"tests.support.releases.{release}", "--image=a", "--name=cards", "-n", self.namespace
        )
        objects = list(yaml.safe_load_all(made.stdout.replace("port: 443", f"port: {self.port}")))
        for each in objects:
            if each["kind"] == "Service":
                each["spec"] = {"type": "ExternalName", "externalName": "localhost"}
        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        return self.kubectl("apply", "-f-", *flags, stdin=text)

    def pod(self):
        (container,) = self.kubectl.get("deployment/cards")["spec"]["template"]["spec"]["containers"]
        args = [arg.replace(":9443", f"127.0.0.1:{self.port}") for arg in container["args"] if ":808" not in arg]
        env = {each["name"]: each["value"] for each in container.get("env", ())}
        env["KUBECONFIG"] = str(self.kubectl.kubeconfig_of(self.namespace, "cards"))
        lease = ("--leader-election-lease-duration=3", "--leader-election-renew-deadline=2.5")
        command = sys.executable, "-m", "ctrlfwk", *args, *lease, "--leader-election-retry-period=0.3"
        return Program(*command, cwd=ROOT, env=os.environ | env)


def cards(version, spec, numbers=range(COUNT)):
    items = [
        {
            "apiVersion": f"releases.test/{version}",
            "kind": "Card",
            "metadata": {
                "name": f"card-{n:02}",
                "labels": {"served" if n == 0 else "stuck" if n > 14 else "idle": "a"},
            },
            "spec": spec(f"hello {n}"),
        }
        for n in numbers
    ]
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items})


BLOCKER = """
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: stuck.releases.test}
webhooks:
  - name: stuck.releases.test
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {url: "https://127.0.0.1:1"}
    objectSelector: {matchLabels: {stuck: a}}
    rules: [{apiGroups: [releases.test], apiVersions: ["*"], resources: [cards], operations: [UPDATE]}]
"""


@pytest.mark.soak
@pytest.mark.parametrize("how", [SERVER_SIDE, "--server-side=false"])
def test_no_object_is_lost_though_the_migration_is_killed_halfway(kubectl, how):
    installation = Installation(kubectl, "default")

    def stored_versions():
        return kubectl.get(CRD)["status"]["storedVersions"]

    def migrated():
        listed = kubectl.get("cards.v1.releases.test", "--show-managed-fields")["items"]
        entries = (each["metadata"]["managedFields"] for each in listed)
        return sum({entry["apiVersion"] for entry in each} == {"releases.test/v1"} for each in entries)

    def child():
        found = kubectl.get("configmap/card-00")
        return found and (found["data"]["text"], found["metadata"]["ownerReferences"][0]["apiVersion"])

    installation.apply("first", how)
    kubectl("wait", "--for=condition=Established", CRD)
    eventually(lambda: not kubectl.run("apply", "-f-", how, stdin=cards("v1alpha1", old_spec), check=False).returncode)
    with installation.pod():
        eventually(child)
    uid = kubectl.get("configmap/card-00")["metadata"]["uid"]

    kubectl("create", "-f-", stdin=BLOCKER)  # It holds the migration up halfway.
    installation.apply("both", how)
    with installation.pod() as pod:
        pod.expect("Migrating the stored cards from v1alpha1 to v1")
        kubectl("api-resources")
        eventually(lambda: migrated() == 15)
        pod.process.kill()
    assert stored_versions() == ["v1alpha1", "v1"]
    with pytest.raises(AssertionError, match="storedVersions"):
        installation.apply("current", how, "--dry-run=server")

    kubectl("delete", "-f-", stdin=BLOCKER)
    with installation.pod() as pod:
        pod.expect(f"Migrated {COUNT} cards")
        assert stored_versions() == ["v1"] and child() == ("hello 0", "releases.test/v1")
        before = kubectl.get(CRD)["metadata"]["generation"]
        # kubectl always sends a budget's selector anew, though the server then finds nothing to change.
        assert "configured" not in installation.apply("both", how).replace("policy/cards configured", "")
        assert kubectl.get(CRD)["metadata"]["generation"] == before
        kubectl("apply", "-f-", how, stdin=cards("v1alpha1", old_spec, [COUNT]))  # A late writer of the old version.
        installation.apply("current", how)
        assert "(403)" not in pod.output
        pod.process.kill()

    everything = range(COUNT + 1)
    specs = [each["spec"] for each in kubectl.get("cards.v1.releases.test")["items"]]
    assert specs == [{"greeting": {"text": f"hello {n}"}, "copies": 1} for n in everything]
    with installation.pod():
        kubectl("apply", "-f-", SERVER_SIDE, "--force-conflicts", stdin=cards("v1", new_spec, everything))
        eventually(lambda: child() == ("HELLO 0", "releases.test/v1"))
    assert kubectl.get("configmap/card-00")["metadata"]["uid"] == uid


def old_spec(text):
    return {"text": text}


def new_spec(text):
    return {"greeting": {"text": text.upper()}}
