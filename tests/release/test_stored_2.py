"""Opens what 1.1 stored in a cluster. The sample's authority lasts 100 years, and nothing but these tests trusts it."""

import json
from pathlib import Path

import pytest

from ctrlfwk.kinds import ConfigMap, MutatingWebhookConfiguration, ValidatingWebhookConfiguration
from tests.release.format_2 import operator as module
from tests.release.format_2.operator import Curator, Heirloom, HeirloomConversion, HeirloomWebhook, Mirror, OldHeirloom
from tests.release.restoring import FAR, HOME, cleared_afterwards, names, restore
from tests.support.command import ctrlfwk

STORED = json.loads(Path(__file__).with_name("stored-2.json").read_text())["objects"]
OBJECTS = [each for each in STORED if "namespace" in each["metadata"]]
CONFIGURATIONS = [each for each in STORED if each not in OBJECTS]
CONFIGURATION = "stored.stored-home.ctrlfwk.com"
SETTINGS = {"namespace": [HOME, FAR], "leader_election_namespace": HOME, "leader_election_id": "stored"}
UNOWNED = ["shared", "source", "stored-webhook-ca"]


@pytest.fixture
def heirloom(kube):
    with cleared_afterwards(kube, Heirloom):
        restore(kube, OBJECTS)
        yield kube.get(Heirloom, "heirloom", namespace=HOME)


def shared(kube):
    return sorted(kube.get(ConfigMap, "shared", namespace=HOME).data)


def test_it_is_taken_as_it_is_and_is_then_cleaned_up(kube, heirloom):
    restore(kube, CONFIGURATIONS)
    operator = kube.run(curator := Curator(), Mirror(), HeirloomConversion(), HeirloomWebhook(), **SETTINGS)
    operator.settle()
    # Two things cannot be restored: its port, which it tells the API server, and the UID of a foreign owner, which is
    # in the digest of that owner's children.
    assert {(call.resource, call.name) for call in operator.writes} == {
        ("customresourcedefinitions", "heirlooms.stored.ctrlfwk.com"),
        ("mutatingwebhookconfigurations", CONFIGURATION),
        ("validatingwebhookconfigurations", CONFIGURATION),
        ("heirlooms/status", "heirloom"),  # The second copy of its record.
        ("configmaps", "near"),
        ("configmaps", "far"),
    }
    assert curator.runs == []
    assert kube.get(OldHeirloom, "heirloom", namespace=HOME).spec.note == "only here"

    kube.delete(kube.get(ConfigMap, "source", namespace=HOME))
    kube.wait_until(lambda: "far" not in names(kube) and shared(kube) == ["heirloom", "theirs"])
    kube.delete(heirloom)
    kube.wait_until_gone(heirloom)
    assert shared(kube) == ["theirs"]


def test_a_version_that_declares_none_of_it_prunes_it_in_order(kube, heirloom):
    reconcilers = Curator(), Mirror()
    for each in reconcilers:
        each.get_resources = lambda _: []
    operator = kube.run(*reconcilers, **SETTINGS)
    kube.wait_until(lambda: names(kube) == UNOWNED and shared(kube) == ["theirs"])
    deleted = [call.name for call in operator.writes if call.verb == "delete"]
    assert deleted.index("top") < deleted.index("base")


def test_release_finds_the_configurations(kube, embedded, heirloom):
    restore(kube, CONFIGURATIONS)
    done = ctrlfwk("release", module.__name__, "--kubeconfig", embedded.kubeconfig, "-n", HOME, "-n", FAR)
    assert done.returncode == 0, done.output
    for kind in (MutatingWebhookConfiguration, ValidatingWebhookConfiguration):
        assert kube.get(kind, CONFIGURATION) is None
