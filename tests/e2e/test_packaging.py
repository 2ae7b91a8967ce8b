"""The chart and the kustomization, in real pods."""

from ctrlfwk.kinds import Secret
from samples.widget import Ref, Widget, WidgetSpec
from tests.support.tools import kustomize


def test_a_release_upgrades_rolls_back_and_is_uninstalled_without_its_objects(operator, kube, kubectl, helm, tmp_path):
    def rotate_to(username):
        kube.apply(Secret(string_data={"username": username, "password": "x"}), "login")
        kube.wait_until(lambda: username in str(kubectl.get("configmap", "demo-config", "-n", kube.namespace)))

    release = ("widgets", "--namespace", operator.namespace)
    operator.manifests("samples.widget", "--format=helm", f"--output={tmp_path}")
    helm("install", *release, tmp_path)
    operator.note_crds(helm("get", "manifest", *release))
    operator.wait_for_rollout()
    widget = kube.apply(Widget(spec=WidgetSpec(secret_ref=Ref(name="login"))), "demo")
    rotate_to("ada")

    helm("upgrade", *release, tmp_path, "--set=replicaCount=2,podLabels.team=shop", "--wait")
    assert sum("team" in pod["metadata"]["labels"] for pod in operator.pods().values()) == 2
    rotate_to("grace")
    helm("rollback", *release, "--wait")
    kube.wait_until(lambda: ["team" in pod["metadata"]["labels"] for pod in operator.pods().values()] == [False])
    rotate_to("edsger")

    helm("uninstall", *release)
    kube.wait_until(lambda: not operator.pods())
    assert kube.get(Widget, "demo").metadata.uid == widget.metadata.uid
    helm("install", *release, tmp_path)
    rotate_to("barbara")


def test_moved_by_kustomize_it_leads_serves_its_new_namespace_and_shows_its_metrics(operator, kube, tmp_path):
    flags = ("--namespace=unused", "--watch-namespace=unused", "--monitoring")
    operator.manifests("samples.widget", *flags, "--format=kustomize", f"--output={tmp_path / 'base'}")
    # This cluster has no Prometheus operator.
    (tmp_path / "kustomization.yaml").write_text(f"""
namespace: {operator.namespace}
resources: [base]
patches:
- patch: '{{apiVersion: monitoring.coreos.com/v1, kind: PodMonitor, metadata: {{name: operator, namespace: unused}},
    $patch: delete}}'
""")
    operator.apply(kustomize("build", tmp_path))
    assert operator.leader()
    widget = Widget(metadata={"namespace": operator.namespace}, spec=WidgetSpec(secret_ref=Ref(name="absent")))
    kube.wait_for_condition(kube.apply(widget, "demo"), status=False, reason="DependencyNotFound")
    assert 'leader_election_master_status{name="operator"} 1.0' in operator.metrics("services/operator-metrics:metrics")
