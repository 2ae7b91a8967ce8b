"""The safety check passes a correct upgrade, and catches a faulty one."""

from collections import defaultdict
from typing import get_args

import pytest

from ctrlfwk import ProcedureBuilder, ResourceBuilder, RolloutBuilder
from ctrlfwk.kinds import ConfigMap, StatefulSet
from ctrlfwk.testing._safety.plan import Kind
from tests.support.gadgets import Gadget, GadgetSpec, reconciler

LABELS = {"app": "db"}


def check(kube, *, undoes=True, is_idempotent=True, replicas=1):
    systems = defaultdict(lambda: {"frozen": False, "backups": []})

    def resources(ctx):
        system = systems[ctx.object.namespace]

        def freeze(is_frozen):
            return lambda *_: system.update(frozen=is_frozen)

        def back_up(ctx, run):
            if run.id not in system["backups"] or not is_idempotent:
                system["backups"].append(run.id)
            ctx.object.status.note = f"backed up {run.source}"

        upgrade = ProcedureBuilder(ctx, "upgrade").with_target(ctx.object.spec.target)
        pod = {"containers": [{"name": "main", "image": upgrade.value_from("roll")}]}
        spec = {"replicas": replicas, "updateStrategy": {"type": "OnDelete"}, "selector": {"matchLabels": LABELS}}
        wanted = StatefulSet.from_wire({"spec": spec | {"template": {"metadata": {"labels": LABELS}, "spec": pod}}})
        members = ResourceBuilder(ctx, StatefulSet).with_name("db").with_mutator(lambda _: wanted).build()
        rollout = RolloutBuilder(ctx, members).build()
        upgrade.with_stage("freeze", freeze(True), undo=freeze(False) if undoes else None)
        upgrade.with_stage("backup", back_up).with_stage("roll", rollout).with_stage("thaw", freeze(False))
        return [members, rollout, upgrade.build()]

    return kube.check_safety(
        lambda: reconciler(resources=resources, owns=(StatefulSet,)),
        Gadget(spec=GadgetSpec(target="v1")),
        Gadget(spec=GadgetSpec(target="v2")),
        outside=lambda trial: systems[trial.namespace],
    )


@pytest.mark.soak
def test_a_correct_upgrade_is_crashed_taken_back_and_deleted_in_each_stage(kube):
    played = check(kube, replicas=2)
    for stage in ("freeze", "backup", "thaw"):
        titles = [title for title in played if f"the stage {stage}" in title]
        assert any("taken back" in each for each in titles) and any("it is deleted" in each for each in titles)


@pytest.mark.soak
@pytest.mark.parametrize(("fault", "words"), [("undoes", "outside.frozen"), ("is_idempotent", "outside.backups")])
def test_a_faulty_upgrade_is_caught(kube, fault, words):
    with pytest.raises(AssertionError, match=words):
        check(kube, **{fault: False})


def test_a_field_that_acts_only_in_a_run_is_no_finding(kube):
    def resources(ctx):
        upgrade = ProcedureBuilder(ctx, "upgrade").with_target(ctx.object.spec.target)
        page = ResourceBuilder(ctx, ConfigMap).with_name(f"backup-{ctx.object.spec.count}").build()
        return [upgrade.with_stage("backup", page).build()]

    options = {"explore": [{"spec": {"count": 2}}], "skip": get_args(Kind)}
    assert kube.check_safety(lambda: reconciler(resources=resources), Gadget(), **options) == []
