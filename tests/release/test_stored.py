"""Opens what each released format stored in a cluster. The operator below must stay as it is: it made the fixture."""

import json
from pathlib import Path

import pytest

from ctrlfwk import (
    CustomResource,
    DependencyBuilder,
    Reconciler,
    ResourceBuilder,
    Unstructured,
    roll_on_change,
    steps,
)
from ctrlfwk._client.api import JSON, MERGE
from ctrlfwk._manager.sharing import shard_of
from ctrlfwk._model.identity import ObjectKey, parse_gvk
from ctrlfwk.kinds import ConfigMap, Lease, Namespace, Secret

FORMATS = sorted(Path(__file__).parent.glob("stored-*.json"))
HOME, FAR = "stored-home", "stored-far"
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


def names(kube):
    found = [
        each
        for kind in (ConfigMap, Secret)
        for namespace in (HOME, FAR)
        for each in kube.list(kind, namespace=namespace)
    ]
    return sorted(each.name for each in found)


@pytest.fixture
def blank(kube):
    kube.install(Relic)
    for namespace in (HOME, FAR):
        kube.apply(Namespace(), namespace)
    yield kube
    for operator in kube._operators:
        operator.stop()
    for kind in (Relic, ConfigMap, Secret, Lease):
        for each in kube.list(kind, namespace=HOME) + kube.list(kind, namespace=FAR):
            if each.metadata.finalizers:
                kube.patch(each, {"metadata": {"finalizers": None}})
            kube.delete(each)


def restore(kube, objects):
    """Create each object as it was, with its field managers and its status."""

    async def create(wire):
        endpoint = await kube._cluster.cache.discovery.find(parse_gvk(wire["apiVersion"], wire["kind"]))
        key = ObjectKey(wire["metadata"]["name"], wire["metadata"]["namespace"])
        await endpoint.write("POST", key, wire, JSON, {})
        # A create is recorded under its own manager, so the old ones are put back afterwards.
        return await endpoint.write(
            "PATCH",
            key,
            {"metadata": {"managedFields": wire["metadata"].get("managedFields")}},
            MERGE,
            {},
        )

    uids = {}
    for wire in objects:
        text = json.dumps(wire)
        for old, new in uids.items():
            text = text.replace(old, new)
        wire = json.loads(text)
        old = wire["metadata"].pop("uid")
        made = Unstructured.from_wire(json.loads(kube._cluster.call(create(wire))))
        uids[old] = made.metadata.uid
        if "status" in wire:
            kube.patch(made, {"status": wire["status"]}, status=True)
    return kube.get(Relic, "relic", namespace=HOME)


QUICK_LEASES = {"leader_election_retry_period": 0.2}


@pytest.mark.parametrize("file", FORMATS, ids=lambda file: file.stem)
def test_it_is_taken_as_it_is_with_no_write_and_is_then_cleaned_up(blank, file):
    relic, keeper = restore(blank, json.loads(file.read_text())["objects"]), Keeper()
    operator = blank.run(keeper, **SETTINGS, **QUICK_LEASES)
    blank.wait_until(lambda: any(call.name == "far" for call in operator.calls), "the stored Leases to be taken over")
    operator.settle()
    assert operator.writes == []

    blank.delete(relic)
    blank.wait_until_gone(relic)
    blank.wait_until(lambda: names(blank) == ["retained", "used"])
    assert keeper.ended == ["cleanup", "hook"]
    assert blank.get(Secret, "used", namespace=HOME).metadata.annotations == {}


@pytest.mark.parametrize("file", FORMATS, ids=lambda file: file.stem)
def test_a_version_that_declares_none_of_it_prunes_it(blank, file):
    restore(blank, json.loads(file.read_text())["objects"])
    blank.run(Forgetful(), namespace=[HOME])
    blank.wait_until(lambda: names(blank) == ["retained", "used"])


@pytest.mark.parametrize("file", FORMATS, ids=lambda file: file.stem)
def test_an_upgrade_rolls_no_pod_and_moves_no_object_to_another_shard(file):
    stored = json.loads(file.read_text())
    assert roll_on_change(Secret.from_wire(stored["roll"]["secret"]), None) == stored["roll"]["annotations"]
    assert {scope: shard_of(scope, 7) for scope in stored["shardsOf7"]} == stored["shardsOf7"]
