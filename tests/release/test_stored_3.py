"""Opens what 2.0 stored in a cluster, and in an outside system. The sample's passwords have never opened anything."""

import json
from pathlib import Path

import pytest

from ctrlfwk._model.identity import short_digest
from ctrlfwk._model.objects.status import timestamp
from ctrlfwk.kinds import ConfigMap, Job, Lease, Namespace, Secret
from tests.release.format_3.operator import Estate, Steward, Visitor
from tests.release.restoring import HOME, cleared_afterwards, names, restore
from tests.support.systems import System

TEXT = Path(__file__).with_name("stored-3.json").read_text()
SETTINGS = {"namespace": [HOME], "leader_election_namespace": HOME, "leader_election_id": "stored"}
UNOWNED = ["ctrlfwk-estate-digest-key", "server", "source"]


@pytest.fixture
def system(kube):
    """Marks and records name their cluster, which is made this one."""
    here = short_digest(kube.get(Namespace, "kube-system").metadata.uid)[:8]
    stored, system = json.loads(TEXT.replace(json.loads(TEXT)["cluster"], here)), System()
    system.rows = stored["outside"]
    (lease,) = (each for each in stored["objects"] if each["kind"] == "Lease")
    lease["metadata"]["managedFields"][0]["time"] = timestamp()  # Or it would count as restored, and wait an hour.
    with cleared_afterwards(kube, Estate):
        restore(kube, stored["objects"])
        yield system


def get(kube, kind, name):
    return kube.get(kind, name, namespace=HOME)


def test_it_is_taken_as_it_is_and_no_work_is_done_again(kube, system):
    operator = kube.run(steward := Steward(system), visitor := Visitor(), **SETTINGS)
    kube.wait_until(lambda: system.calls["read"] >= 3 and any(call.name == "hooked" for call in operator.calls))
    operator.stop()
    # The owner's UID cannot be restored, and both copies of its record name it.
    assert [call.resource for call in operator.writes] == ["estates/status", "estates"]
    assert (steward.calls, visitor.runs, set(system.calls)) == ([], [], {"read"})


def test_the_work_that_was_left_is_finished_once(kube, system):
    operator = kube.run(steward := Steward(system, is_stuck=False), **SETTINGS)
    kube.wait_for_ready(get(kube, Estate, "estate"))
    kube.delete(job := kube.roll_out(get(kube, Job, "once")))
    kube.wait_until_gone(job)
    operator.resync()
    assert (sorted(steward.calls), get(kube, Job, "once")) == (["convert", "hook"], None)
    assert get(kube, Secret, "login").text("password") == system.row("user-2")["password"]


def test_it_is_cleaned_up(kube, system):
    kube.run(steward := Steward(system), Visitor(), **SETTINGS)
    for owner in (get(kube, Estate, "estate"), get(kube, ConfigMap, "source")):
        kube.delete(owner)
        kube.wait_until_gone(owner)
    kube.wait_until(lambda: not kube.list(Lease, namespace=HOME, selector="ctrlfwk.com/records-of"))
    assert (sorted(steward.calls), system.names()) == (["cleanup", "thaw"], ["retained"])
    assert not get(kube, Secret, "server").metadata.finalizers


def test_a_version_that_declares_none_of_it_prunes_it(kube, system):
    (steward := Steward(system)).get_resources = lambda _: []
    kube.run(steward, **SETTINGS)
    kube.wait_for_ready(get(kube, Estate, "estate"))
    assert (names(kube), get(kube, Job, "once"), system.names()) == (UNOWNED, None, ["retained"])
    assert not get(kube, Secret, "server").metadata.finalizers
