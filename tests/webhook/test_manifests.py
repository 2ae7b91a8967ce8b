"""What `manifests`, `crds` and `release` do for webhooks."""

import json

import pytest
import yaml

from tests.support.command import ctrlfwk, forget_modules_of

SOURCE = """
from ctrlfwk import Webhook
from ctrlfwk.kinds import ConfigMap, Namespace, Pod
from tests.support.routes import AlphaToBeta, BetaToV1

class Sidecar(Webhook[Pod]):
    reads = (ConfigMap, Namespace)
    selector = "meshed"

    def mutate(self, request): ...
"""
CONFIGURATIONS = "mutatingwebhookconfigurations,validatingwebhookconfigurations"


@pytest.fixture
def target(tmp_path):
    (tmp_path / "mesh.py").write_text(SOURCE)
    yield tmp_path / "mesh.py"
    forget_modules_of(tmp_path)


def manifest(target, *flags):
    done = ctrlfwk("manifests", target, "--image=a", "--namespace=ops", *flags)
    assert done.returncode == 0, done.stderr
    return list(yaml.safe_load_all(done.stdout))


def one(objects, kind):
    (found,) = (each for each in objects if each["kind"] == kind)
    return found


def rights(objects):
    rules = [
        rule for each in objects if each["metadata"]["name"].endswith(":webhooks") for rule in each.get("rules", ())
    ]
    return {
        (resource, *rule.get("resourceNames", ())): " ".join(rule["verbs"])
        for rule in rules
        for resource in rule["resources"]
    }


TO_SERVE = {
    ("operators",): "act-as",
    ("configmaps",): "get list",
    ("namespaces",): "get list",
    ("routes",): "get list patch",
    ("customresourcedefinitions", "routes.conversion.test"): "get",
    ("customresourcedefinitions/status", "routes.conversion.test"): "patch",
}


def test_two_pods_serve_with_rights_to_just_their_own_names(target):
    objects = manifest(target)
    assert rights(objects) == TO_SERVE | {
        ("customresourcedefinitions", "routes.conversion.test"): "get patch",
        ("mutatingwebhookconfigurations", "mesh.ops.ctrlfwk.com"): "get patch",
        ("validatingwebhookconfigurations", "mesh.ops.ctrlfwk.com"): "get patch",
        ("secrets", "mesh-webhook-ca"): "create get patch",
    }
    deployment = one(objects, "Deployment")["spec"]
    (container,) = deployment["template"]["spec"]["containers"]
    assert (deployment["replicas"], one(objects, "PodDisruptionBudget")["spec"]["maxUnavailable"]) == (2, 1)
    assert container["readinessProbe"]["httpGet"]["path"] == "/readyz/webhooks"
    assert one(objects, "Service")["spec"]["ports"][0]["targetPort"] in [each["name"] for each in container["ports"]]
    sidecar = one(objects, "MutatingWebhookConfiguration")["webhooks"][-1]
    assert sidecar["namespaceSelector"]["matchExpressions"][0]["values"] == ["kube-system"]
    assert '"caBundle"' not in json.dumps(objects)


def test_with_cert_manager_the_operator_gets_the_certificate_and_no_power_over_the_bundle(target):
    objects = manifest(target, "--cert-manager")
    assert rights(objects) == TO_SERVE
    certificate = [each for each in objects if each["kind"] == "Certificate"][-1]
    assert certificate["spec"]["dnsNames"] == ["mesh-webhook.ops.svc"]
    for kind in ("CustomResourceDefinition", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"):
        assert one(objects, kind)["metadata"]["annotations"]["cert-manager.io/inject-ca-from"] == "ops/mesh-webhook"
    pod = one(objects, "Deployment")["spec"]["template"]["spec"]
    assert pod["volumes"][-1]["secret"]["secretName"] == certificate["spec"]["secretName"]
    assert f"--webhook-cert-dir={pod['containers'][0]['volumeMounts'][-1]['mountPath']}" in pod["containers"][0]["args"]
    assert rights(manifest(target, "--volume=secret:tls:/tls", "--env=CTRLFWK_WEBHOOK_CERT_DIR=/tls")) == TO_SERVE


@pytest.mark.parametrize("volume", ["tls", "secret:tls:tls", "host:a:/a", "secret:A:/a", "emptydir:a:/tmp/"])
def test_a_bad_volume_is_refused(volume):
    done = ctrlfwk("manifests", "samples.widget", "--image=a", "-nops", f"--volume={volume}")
    assert done.returncode == 2 and "--volume" in done.stderr


def test_crds_must_be_told_where_a_conversion_runs(target):
    def client_config(*flags):
        return yaml.safe_load(ctrlfwk("crds", target, *flags).stdout)["spec"]["conversion"]["webhook"]["clientConfig"]

    assert "either --webhook-url" in ctrlfwk("crds", target).stderr
    assert "https://192.0.2.1:9443" in ctrlfwk("crds", target, "--webhook-url=http://a").stderr
    shell = {"CTRLFWK_LOGLEVEL": "debug", "CTRLFWK_SHARDS": "none"}
    assert "https://localhost:1/" in ctrlfwk("crds", target, "--webhook-url=https://localhost:1", env=shell).stdout
    assert client_config("--webhook-url=https://a:1/") == {"url": "https://a:1/convert/route.conversion.test"}
    in_manifest = one(manifest(target), "CustomResourceDefinition")["spec"]["conversion"]["webhook"]["clientConfig"]
    assert client_config("--namespace=ops") == in_manifest


def test_a_second_apply_changes_nothing_and_release_removes_only_this_operators_configurations(
    kube, kubectl, embedded, target
):
    volumes = [f"--volume={kind}:a:/{kind}" for kind in ("secret", "configmap", "pvc", "emptydir")]
    objects = manifest(target, f"-n{kube.namespace}", f"--watch-namespace={kube.namespace}", "--no-crds", *volumes)
    other = json.loads(json.dumps(one(objects, "MutatingWebhookConfiguration")).replace("mesh.", "other."))
    other["metadata"]["annotations"]["ctrlfwk.com/served-by"] = "other.Sidecar"
    kubectl.apply(*objects, other)
    assert kubectl.run("diff", "-f-", stdin=yaml.safe_dump_all(objects), check=False).stdout == ""

    def release(*flags):
        done = ctrlfwk("release", target, f"--kubeconfig={embedded.kubeconfig}", *flags)
        assert done.returncode == 0, done.output
        left = kubectl("get", CONFIGURATIONS, "-oname", f"-lctrlfwk.com/operator-namespace={kube.namespace}")
        return done.stdout, len(left.split())

    said, left = release("--dry-run")
    assert f"ValidatingWebhookConfiguration mesh.{kube.namespace}.ctrlfwk.com\n  delete it" in said and left == 3
    said, left = release("--namespace=elsewhere")
    assert "keep it" in said and left == 3
    assert release(f"--namespace={kube.namespace}")[1] == 1
    kubectl("delete", "-f-", stdin=json.dumps(other))


def test_the_operator_can_set_its_ca_bundle_and_only_an_administrator_can_change_the_rest(kube, kubectl, target):
    objects = manifest(target, f"-n{kube.namespace}", f"--watch-namespace={kube.namespace}", "--no-crds")
    name = f"mutatingwebhookconfiguration/mesh.{kube.namespace}.ctrlfwk.com"
    account = f"--as=system:serviceaccount:{kube.namespace}:mesh"

    def add(path, value, *who):
        steps = json.dumps([{"op": "add", "path": path, "value": value}])
        return kubectl.run("patch", name, "--type=json", f"-p={steps}", "--dry-run=server", *who, check=False).stderr

    kubectl.apply(*objects)
    try:
        kube.wait_until(lambda: "only the caBundle" in add("/webhooks/0/rules/0/resources/-", "secrets", account))
        assert "only the caBundle" in add("/metadata/labels", {}, account)
        assert "only the caBundle" in add("/webhooks/0/clientConfig/service/name", "other", account)
        assert add("/webhooks/0/clientConfig/caBundle", "YQ==", account) == ""
        assert add("/webhooks/0/rules/0/resources/-", "secrets", account, "--as-group=system:masters") == ""
    finally:
        kubectl("delete", "-f-", stdin=yaml.safe_dump_all(each for each in objects if each["kind"] != "Namespace"))
