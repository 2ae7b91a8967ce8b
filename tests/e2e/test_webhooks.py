"""Webhooks as the API server reaches them in a cluster: through their Service."""

import pytest

from ctrlfwk import ApiError
from ctrlfwk.kinds import ConfigMap, Pod
from samples.backup import COPY_OF, REQUESTED_BY, Backup, BackupSpec, BackupV1Alpha1, SourceRef
from tests.e2e import images
from tests.e2e.operators import stamper
from tests.e2e.traffic import traffic
from tests.support.tools import kustomize


def backup(source, **spec):
    return Backup(spec=BackupSpec(source_ref=SourceRef(name=source), **{"period_seconds": 3600, **spec}))


@pytest.fixture
def write_old_version(kube, _ctrlfwk_cluster):
    """One request that needs every webhook, and is never sent again: a retry would hide a refusal."""
    path = f"/apis/samples.ctrlfwk.com/v1alpha1/namespaces/{kube.namespace}/backups"
    body = BackupV1Alpha1(metadata={"name": "tried"}, spec={"source": "tried", "periodSeconds": 60}).to_wire()

    def write():
        request = _ctrlfwk_cluster.api.request("POST", path, params={"dryRun": "All"}, body=body, retry=False)
        try:
            return "admitted" if _ctrlfwk_cluster.call(request)["metadata"]["annotations"][REQUESTED_BY] else "unsigned"
        except ApiError as error:
            return str(error)

    return write


def test_the_backup_is_admitted_converted_and_copied(operator, kube, write_old_version):
    operator.install("samples.backup")
    kube.wait_until(lambda: write_old_version() == "admitted")
    kube.apply(ConfigMap(data={"color": "red"}), "settings")
    nightly = kube.apply(backup("settings", period_seconds=1, keep=2), "nightly")
    assert nightly.metadata.annotations[REQUESTED_BY]
    with pytest.raises(ApiError, match="the Backup nightly already copies settings"):
        kube.apply(backup("settings"), "rival")

    kube.wait_for(nightly, lambda live: live.status.taken >= 3)
    old = kube.get(BackupV1Alpha1, "nightly")
    assert old.spec.source == "settings"
    kube.patch(old, {"spec": {"periodSeconds": 3600}})
    assert kube.wait_for_ready(nightly).spec.keep == 2
    kube.wait_until(lambda: [each.data for each in kube.list(ConfigMap, selector=COPY_OF)] == [{"color": "red"}] * 2)


@pytest.mark.parametrize("replicas", [1, 2])
def test_no_request_is_refused_during_a_rolling_update(operator, kube, write_old_version, replicas):
    operator.install("samples.backup", f"--replicas={replicas}")
    kube.wait_until(lambda: write_old_version() == "admitted")
    with traffic(write_old_version, pause=0.02) as answers:
        for _ in range(2):
            operator.restart()
    print(len(answers), "requests")
    assert len(answers) > 100 and set(answers) == {"admitted"}


def test_a_second_sync_of_the_chart_finds_no_drift_and_keeps_the_ca_bundle(
    operator, kube, kubectl, helm, write_old_version, tmp_path
):
    release = ("backups", tmp_path, "--namespace", operator.namespace)
    operator.manifests("samples.backup", "--format=helm", f"--output={tmp_path}")
    rendered = helm("template", *release)
    sync = ("--server-side", "--force-conflicts", "--field-manager=gitops", "-f", "-")
    kubectl("apply", *sync, stdin=rendered)
    operator.note_crds(rendered)
    operator.wait_for_rollout()
    kube.wait_until(lambda: write_old_version() == "admitted")
    assert kubectl("diff", *sync, stdin=rendered) == ""
    kubectl("apply", *sync, stdin=rendered)
    assert write_old_version() == "admitted"


def test_helm_upgrades_and_rolls_back_with_no_request_refused(operator, kube, helm, write_old_version, tmp_path):
    release = ("backups", "--namespace", operator.namespace)
    operator.manifests("samples.backup", "--format=helm", f"--output={tmp_path}")
    helm("install", *release, tmp_path)
    operator.note_crds(helm("get", "manifest", *release))
    operator.wait_for_rollout()
    kube.wait_until(lambda: write_old_version() == "admitted")
    with traffic(write_old_version, pause=0.02) as answers:
        for command in (("upgrade", *release, tmp_path, "--set=podLabels.team=shop"), ("rollback", *release)):
            helm(*command)
            operator.wait_for_rollout()
    assert len(answers) > 100 and set(answers) == {"admitted"}


def test_a_moved_webhook_on_pods_lets_its_own_pods_start(operator, kube, tmp_path):
    operator.run("create", "configmap", "code", f"--from-file={stamper.__file__}")
    flags = ("--namespace=unused", "--volume=configmap:code:/code", "--env=PYTHONPATH=/code")
    operator.manifests(stamper.__file__, *flags, "--format=kustomize", f"--output={tmp_path / 'base'}")
    (tmp_path / "kustomization.yaml").write_text(f"namespace: {operator.namespace}\nresources: [base]\n")
    operator.apply(kustomize("build", tmp_path))
    operator.scale(0)
    operator.scale(1)
    operator.wait_for_rollout()

    def admit():
        try:
            return kube.apply(Pod(spec={"containers": [{"name": "app", "image": images.APP}]}), "web")
        except ApiError:  # The Service may not have its endpoint yet.
            return None

    assert kube.wait_until(admit).metadata.labels["stamped"] == "yes"
