"""A version that is only promoted has the same fields, and so no conversion. Its objects are migrated all the same."""

import json

import yaml

from ctrlfwk import CustomResource, Model, Reconciler
from ctrlfwk._manager import migrations
from ctrlfwk._webhook.conversion import migration
from tests.support.command import ctrlfwk

GROUP = "promotion.test"
CRD = f"crd/badges.{GROUP}"


class BadgeSpec(Model):
    text: str


class OldBadge(CustomResource, group=GROUP, version="v1beta1", kind="Badge"):
    spec: BadgeSpec


class Badge(CustomResource, group=GROUP, version="v1"):
    spec: BadgeSpec


class Badges(Reconciler[Badge]):
    pass


def test_the_old_version_can_be_dropped_and_its_objects_applied_afterwards(kube, kubectl, monkeypatch):
    monkeypatch.setattr(migration, "_SETTLE_SECONDS", 1)
    monkeypatch.setattr(migrations, "_REPEAT_SECONDS", 0.2)
    kube.install(OldBadge)
    kube.apply(OldBadge(spec=BadgeSpec(text="old")), "a")
    kube.install(OldBadge, Badge)
    operator = kube.run(Badges(), namespace=[])
    kube.wait_until(lambda: kubectl.get(CRD)["status"]["storedVersions"] == ["v1"])
    kube.apply(OldBadge(spec=BadgeSpec(text="old")), "late")
    kube.wait_until(lambda: "v1beta1" not in str(kubectl.get(f"badges.v1.{GROUP}/late", "--show-managed-fields")))
    operator.stop()
    kube.install(Badge)
    assert [each["name"] for each in kubectl.get(CRD)["spec"]["versions"]] == ["v1"]
    assert kube.apply(Badge(spec=BadgeSpec(text="new")), "a").spec.text == "new"
    assert kube.apply(Badge(spec=BadgeSpec(text="new")), "late").spec.text == "new"


def test_the_manifest_grants_what_the_migration_needs():
    objects = yaml.safe_load_all(ctrlfwk("manifests", __name__, "--image=a", "--namespace=ops").stdout)
    rules = [rule for each in objects for rule in each.get("rules", ()) if "apiextensions" in json.dumps(rule)]
    assert [(rule["resources"], rule["resourceNames"], rule["verbs"]) for rule in rules] == [
        (["customresourcedefinitions"], [f"badges.{GROUP}"], ["get"]),
        (["customresourcedefinitions/status"], [f"badges.{GROUP}"], ["patch"]),
    ]
