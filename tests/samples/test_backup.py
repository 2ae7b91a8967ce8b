import json

import pytest

from ctrlfwk import ApiError
from ctrlfwk._webhook.conversion.converter import Converter
from ctrlfwk.kinds import ConfigMap, ObjectMeta
from ctrlfwk.testing import check_round_trip
from samples.backup import (
    COPY_OF,
    REQUESTED_BY,
    Backup,
    BackupConversion,
    BackupReconciler,
    BackupSpec,
    BackupSpecV1Alpha1,
    BackupV1Alpha1,
    BackupWebhook,
    SourceRef,
)
from tests.support.kubectl import Kubectl
from tests.support.manual import blocks

HOUR = 3600


def backup(source="settings", keep=2, **metadata):
    spec = BackupSpec(source_ref=SourceRef(name=source), period_seconds=HOUR, keep=keep)
    return Backup(metadata=ObjectMeta(**metadata), spec=spec)


def run(kube):
    return kube.run(BackupReconciler(), BackupWebhook(), BackupConversion())


def copies(kube):
    return {each.name: each.data["day"] for each in kube.list(ConfigMap, selector=COPY_OF)}


def test_each_period_takes_a_copy_that_never_changes_and_a_restart_takes_none(kube):
    operator = run(kube)
    kube.apply(ConfigMap(data={"day": "1"}), "settings")
    made = kube.wait_for_ready(kube.apply(backup(), "b"))
    for day, expected in [("2", {"b-1": "1", "b-2": "2"}), ("3", {"b-2": "2", "b-3": "3"})]:
        kube.apply(ConfigMap(data={"day": day}), "settings")
        operator.advance(HOUR)
        assert copies(kube) == expected
    kube.patch(made, {"spec": {"keep": 5}})
    operator.stop()
    run(kube).settle()
    assert (copies(kube), kube.get(Backup, "b").status.taken) == ({"b-2": "2", "b-3": "3"}, 3)


def test_who_asked_can_be_neither_forged_nor_changed_through_either_version(kube, embedded, tmp_path):
    run(kube)
    forged = json.dumps(backup(name="b", namespace=kube.namespace, annotations={REQUESTED_BY: "eve"}).to_wire())
    Kubectl(embedded, tmp_path)("create", "-f-", "--as=ada", "--as-group=system:masters", stdin=forged)
    for model in (Backup, BackupV1Alpha1):
        for name in ("eve", None):
            changed = kube.patch(kube.get(model, "b"), {"metadata": {"annotations": {REQUESTED_BY: name}}})
            assert changed.metadata.annotations[REQUESTED_BY] == "ada"


def test_a_source_is_copied_by_one_backup_and_the_old_version_does_not_lose_keep(kube):
    run(kube)
    kube.apply(backup(keep=7), "first")
    old = BackupV1Alpha1(spec=BackupSpecV1Alpha1(source="settings", period_seconds=60))
    with pytest.raises(ApiError, match="the Backup first already copies settings"):
        kube.apply(old, "second")
    kube.apply(old, "first")
    assert kube.get(Backup, "first").spec == BackupSpec(
        source_ref=SourceRef(name="settings"), period_seconds=60, keep=7
    )


def test_only_keep_needs_the_annotation():
    assert check_round_trip(BackupConversion(), count=30) == {"v1alpha1": [], "v1": ["spec.keep"]}


@pytest.mark.soak
def test_the_reconciler_survives_every_fault(kube):
    kube.check_safety(
        BackupReconciler, backup(), given=[ConfigMap(metadata=ObjectMeta(name="settings"), data={"a": "b"})]
    )


def test_the_annotation_is_the_one_that_the_manual_records():
    converter, new = Converter([BackupConversion()]), backup(keep=7).to_wire()
    old = converter.convert(new, "v1alpha1")
    assert json.loads(old["metadata"]["annotations"]["conversion.ctrlfwk.com/v1"]) in map(
        json.loads, blocks("stored", "json")
    )
