"""Opens what 1.0 stored in a cluster. The operator below must stay as it is: it made the fixture."""

import json
from pathlib import Path

import pytest

from ctrlfwk import CustomResource, DependencyBuilder, Reconciler, ResourceBuilder, roll_on_change, steps
from ctrlfwk._manager.election.sharing import shard_of
from ctrlfwk.kinds import ConfigMap, Secret
from tests.release.restoring import FAR, HOME, cleared_afterwards, names, restore

STORED = json.loads(Path(__file__).with_name("stored-1.json").read_text())
SETTINGS = {"namespace": [HOME], "leader_election_namespace": HOME, "leader_election_id": "stored", "shards": 2}


class Relic(CustomResource, group="stored.ctrlfwk.com", version="v1"):
    pass


class Keeper(Reconciler[Relic]):
    name = "keeper"

    def __init__(self):
        self.ended = []

    def get_steps(self, ctx):
        return [steps.finalizer("outside", lambda _: self.ended.append("cleanup")), *super().get_steps(ctx)]

    def get_dependencies(self, ctx):
        return [DependencyBuilder(ctx, Secret).with_name("used").with_add_managed_by_annotation().build()]

    def get_resources(self, ctx):
        def child(name, kind=ConfigMap, **fields):
            return ResourceBuilder(ctx, kind).with_name(name).with_mutator(lambda _: kind(**fields))

        return [
            child("plain", data={"a": "b"}).with_after_finalize(lambda *_: self.ended.append("hook")).build(),
            child("secret", Secret, string_data={"key": "value"}).build(),
            child("manual").with_require_manual_deletion_for_finalize().build(),
            child("retained").with_retain().build(),
            child("far").with_namespace(FAR).build(),
        ]


class Forgetful(Keeper):
    def get_resources(self, ctx):
        return []


@pytest.fixture
def blank(kube):
    with cleared_afterwards(kube, Relic):
        yield kube


def restore_relic(kube):
    restore(kube, STORED["objects"])
    return kube.get(Relic, "relic", namespace=HOME)


QUICK_LEASES = {"leader_election_retry_period": 0.2}


def test_it_is_taken_as_it_is_with_one_write_and_is_then_cleaned_up(blank):
    relic, keeper = restore_relic(blank), Keeper()
    operator = blank.run(keeper, **SETTINGS, **QUICK_LEASES)
    blank.wait_until(lambda: any(call.name == "far" for call in operator.calls), "the stored Leases to be taken over")
    operator.settle()
    assert [call.resource for call in operator.writes] == ["relics/status"]  # The second copy of its record.

    blank.delete(relic)
    blank.wait_until_gone(relic)
    blank.wait_until(lambda: names(blank) == ["retained", "used"])
    assert keeper.ended == ["cleanup", "hook"]
    assert blank.get(Secret, "used", namespace=HOME).metadata.annotations == {}


def test_a_version_that_declares_none_of_it_prunes_it(blank):
    restore_relic(blank)
    blank.run(Forgetful(), namespace=[HOME])
    blank.wait_until(lambda: names(blank) == ["retained", "used"])


def test_an_upgrade_rolls_no_pod_and_moves_no_object_to_another_shard():
    assert roll_on_change(Secret.from_wire(STORED["roll"]["secret"]), None) == STORED["roll"]["annotations"]
    assert {scope: shard_of(scope, 7) for scope in STORED["shardsOf7"]} == STORED["shardsOf7"]
