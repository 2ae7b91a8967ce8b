"""`ctrlfwk manifests`, and what a real server makes of its output."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from tests.support.command import ctrlfwk
from tests.support.kubectl import ROOT, Kubectl

SAMPLES = ["samples.widget", "samples.ensemble", "samples.webapp", "samples.bundle"]


def manifest(*flags, targets=("samples.widget",), env=None):
    done = ctrlfwk("manifests", *targets, "--image=registry.example.com/op:1", "--namespace=ops", *flags, env=env)
    assert done.returncode == 0, done.stderr
    return list(yaml.safe_load_all(done.stdout))


def pod_of(objects):
    return next(each for each in objects if each["kind"] == "Deployment")["spec"]["template"]["spec"]


def test_the_bytes_are_the_same_whatever_the_hash_seed_and_the_environment():
    args = ["manifests", *SAMPLES, "--image=op:1", "-n", "ops", "--watch-namespace=b,a"]
    env = os.environ | {"PYTHONHASHSEED": "7", "CTRLFWK_GRACEFUL_SHUTDOWN_TIMEOUT": "5m", "CTRLFWK_LOG_LEVEL": "bad"}
    env["CTRLFWK_LOGLEVEL"] = "debug"
    other = subprocess.check_output([sys.executable, "-m", "ctrlfwk", *args], cwd=ROOT, env=env, text=True)
    assert other == ctrlfwk(*args).stdout
    assert "*" not in json.dumps([each.get("rules") for each in yaml.safe_load_all(other)])


def test_the_pod_runs_the_targets_under_a_pinned_election():
    objects = manifest(targets=[ROOT / "samples" / "widget.py"])
    assert [each["kind"] for each in objects[:2]] == ["CustomResourceDefinition", "ServiceAccount"]
    (container,) = pod_of(objects)["containers"]
    assert "command" not in container
    assert container["args"] == [
        *("run", "samples.widget", "--leader-elect", "--leader-election-id=samples-widget"),
        *("--metrics-bind-address=:8080", "--health-probe-bind-address=:8081"),
    ]
    assert container["securityContext"]["readOnlyRootFilesystem"]


def test_the_grace_period_outlasts_the_drain():
    assert pod_of(manifest())["terminationGracePeriodSeconds"] == 45
    assert pod_of(manifest("--env=CTRLFWK_GRACEFUL_SHUTDOWN_TIMEOUT=2m"))["terminationGracePeriodSeconds"] == 135


@pytest.mark.parametrize(("namespace", "is_held"), [("ops", True), ("default", False), ("kube-system", False)])
def test_on_request_the_file_holds_a_namespace_that_is_not_the_clusters_own(namespace, is_held):
    assert (manifest("--create-namespace", f"-n{namespace}")[0]["kind"] == "Namespace") == is_held


def test_a_gitops_tool_is_told_never_to_delete_a_crd_or_the_namespace():
    namespace, crd, *_ = manifest("--create-namespace")
    for annotations in (namespace["metadata"]["annotations"], crd["metadata"]["annotations"]):
        assert annotations["argocd.argoproj.io/sync-options"] == "Prune=false,Delete=false"
        assert annotations["kustomize.toolkit.fluxcd.io/prune"] == "disabled"


def test_an_install_and_its_removal_leave_the_namespace_as_it_was(embedded, tmp_path):
    kubectl, labels = Kubectl(embedded, tmp_path), {"pod-security.kubernetes.io/enforce": "restricted"}
    kubectl.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "lodging", "labels": labels}})
    before, text = kubectl.get("namespace", "lodging"), yaml.safe_dump_all(manifest("-nlodging", "--no-crds"))
    kubectl("apply", "-f-", stdin=text)
    kubectl("delete", "-f-", "--wait=false", stdin=text)
    assert kubectl.get("namespace", "lodging") == before


def test_the_rights_follow_a_variable_of_the_pod(tmp_path):
    (tmp_path / "varied_operator.py").write_text("""
import os
from ctrlfwk import GVK
from samples import widget
class Varied(widget.WidgetReconciler):
    reads = (GVK("example.com", "v1", os.environ.get("EXTRA_KIND", "Other")),)
""")
    assert '"gizmos"' in json.dumps(manifest("--env=EXTRA_KIND=Gizmo", targets=[tmp_path / "varied_operator.py"]))
    assert "EXTRA_KIND" not in os.environ


def test_no_argument_names_the_operators_own_namespace_even_if_it_serves_it():
    [container] = pod_of(manifest("--watch-namespace=ops,shop"))["containers"]
    assert [each for each in container["args"] if "namespace" in each] == [
        "--namespace=$(POD_NAMESPACE)",
        "--namespace=shop",
    ]
    assert container["env"][0]["valueFrom"]["fieldRef"]["fieldPath"] == "metadata.namespace"


def test_no_crds_leaves_out_just_the_crds():
    whole = manifest()
    assert manifest("--no-crds") == [each for each in whole if each["kind"] != "CustomResourceDefinition"] != whole


def test_monitoring_finds_the_pods_metrics_port():
    *others, service, monitor = manifest("--monitoring")
    assert others == manifest()
    labels = others[-1]["spec"]["template"]["metadata"]["labels"]
    assert {}.items() < service["spec"]["selector"].items() <= labels.items()
    assert monitor["spec"]["selector"] == {"matchLabels": service["spec"]["selector"]}
    assert {"name": "metrics", "containerPort": 8080} in pod_of(others)["containers"][0]["ports"]
    assert service["spec"]["ports"][0]["targetPort"] == monitor["spec"]["podMetricsEndpoints"][0]["port"] == "metrics"


@pytest.mark.parametrize("flags", [[], ["--format=kustomize", "--output=unused"]])
def test_only_a_chart_can_do_without_a_namespace(flags):
    done = ctrlfwk("manifests", "samples.widget", "--image=op:1", *flags)
    assert done.returncode == 2 and "Missing option --namespace" in done.stderr


def test_what_a_target_prints_stays_out_of_the_yaml(tmp_path):
    (tmp_path / "chatty_operator.py").write_text("print('hello')\nfrom samples.widget import WidgetReconciler\n")
    assert manifest(targets=[tmp_path / "chatty_operator.py"])[0]["kind"] == "CustomResourceDefinition"


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--namespace=Ops", "'Ops' is not valid for --namespace"),
        ("--name=", "'' is not valid for --name"),
        ("--name=default", "every pod that names no ServiceAccount"),
        ("--watch-namespace=", "'' is not valid for --watch-namespace"),
        ("--image=a b", "not valid for --image"),
        ("--shards=0", "Bad value for --shards"),
        ("--env=CTRLFWK_NAMESPACES=a", "Did you mean CTRLFWK_NAMESPACE?"),
        ("--cpu=lots", "not valid for --cpu"),
        ("--memory=512m", "not valid for --memory"),
        ("--env=hunter2", "has no equals sign"),
        ("--env=CTRLFWK_NAMESPACE=a", "Use --watch-namespace"),
        ("--format=helm", "Name it with --output DIR"),
        ("--output=chart", "Add --format helm"),
        ("--env=CTRLFWK_LOG_LEVEL=loud", "CTRLFWK_LOG_LEVEL"),
    ],
)
def test_a_bad_option_is_named_and_nothing_is_printed(flag, words):
    done = ctrlfwk("manifests", "samples.widget", "--image=op:1", "--namespace=ops", flag)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
    assert "hunter2" not in done.stderr


def test_a_file_that_the_image_could_not_import_is_refused(tmp_path):
    (tmp_path / "operator.py").write_text("from samples.widget import WidgetReconciler\n")
    done = ctrlfwk("manifests", tmp_path / "operator.py", "--image=op:1", "--namespace=ops")
    assert "which is the standard library's" in done.stderr


def test_with_every_option_a_second_apply_changes_nothing_and_the_pod_is_restricted(embedded, tmp_path):
    kubectl = Kubectl(embedded, tmp_path)
    flags = ["--namespace=manifests", "--watch-namespace=manifests", "--name=123", "--replicas=3", "--shards=4"]
    flags += ["--env=EMPTY=", "--env=ANSWER=no", "--env=MORE=a=1e3", "--env-from-secret=keys", "--image-pull-secret=p"]
    flags += ["--cpu=2", "--memory=1536Mi", "--monitoring"]
    objects = manifest(*flags, targets=[*SAMPLES, "tests.support.shop.oddities"])
    assert objects.pop()["kind"] == "PodMonitor"  # This cluster has no Prometheus operator.
    kubectl.ensure_namespace("manifests")
    kubectl.apply(*objects)
    again = kubectl.apply(*objects).splitlines()
    assert (len(again), [line for line in again if not line.endswith(" unchanged")]) == (len(objects), [])

    kubectl("label", "namespace", "manifests", "pod-security.kubernetes.io/enforce=restricted")
    spec = pod_of(objects)

    def admit():
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "namespace": "manifests"}, "spec": spec}
        return kubectl.run("create", "--dry-run=server", "-f", "-", stdin=json.dumps(pod), check=False)

    assert admit().stderr == ""
    del spec["securityContext"]
    assert 'violates PodSecurity "restricted' in admit().stderr
