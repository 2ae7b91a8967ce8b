"""A stored object that the conversion cannot take holds up no other, and can be mended or deleted."""

import json

import pytest
from pydantic import field_validator

from ctrlfwk import Conversion, CustomResource, Model, Reconciler, ResourceBuilder, Rule, Unstructured
from ctrlfwk.kinds import ConfigMap

GROUP = "misfits.test"
OLD, NEW = f"labels.v1alpha1.{GROUP}", f"labels.v1.{GROUP}"


class OldSpec(Model):
    text: str

    @field_validator("text")
    @classmethod
    def _is_quiet(cls, text):
        if text.isupper():
            raise ValueError("must not shout")
        return text


class OldLabel(CustomResource, group=GROUP, version="v1alpha1", kind="Label"):
    spec: OldSpec


class LabelSpec(Model):
    words: str
    copies: int = 1


class Label(CustomResource, group=GROUP, version="v1", rules=[Rule("self.spec.words != 'rude'", "is rude")]):
    spec: LabelSpec


class LabelConversion(Conversion[OldLabel, Label]):
    def up(self, old):
        return Label(spec=LabelSpec(words=old.spec.text))

    def down(self, new):
        return OldLabel(spec=OldSpec(text=new.spec.words))


class Labels(Reconciler[Label]):
    owns = (ConfigMap,)

    def get_resources(self, ctx):
        return [ResourceBuilder(ctx, ConfigMap).with_name(ctx.object.name).with_mutator(lambda _: ConfigMap()).build()]


def label(version, name, spec, **metadata):
    return {"apiVersion": f"{GROUP}/{version}", "kind": "Label", "metadata": {"name": name, **metadata}, "spec": spec}


@pytest.fixture
def kubectl(kubectl, tmp_path):
    kubectl.folder = tmp_path  # Its discovery cache must not be from before the CRD.
    return kubectl


def patch(kubectl, name, change):
    return kubectl.run("patch", name, "--type=merge", f"--patch={json.dumps(change)}", check=False).stderr


def test_one_that_was_stored_in_the_old_version_is_not_reconciled_and_can_be_mended_or_deleted(
    kube, kubectl, monkeypatch
):
    # Restarted for the new CRD, the garbage collector would wait 30 s for a converter that does not run yet.
    monkeypatch.setattr(kube._cluster.embedded, "start_controller_manager", lambda: None)
    kubectl("delete", f"crd/labels.{GROUP}", "--ignore-not-found")
    kube.install(OldLabel)
    for name, text in {"good": "hello", "mended": "HELLO", "deleted": "HELLO"}.items():
        finalizers = ["example.com/a", "resources.ctrlfwk.com/label"] * (name == "deleted")
        record = {"inventory.ctrlfwk.com/label": '{"children":[{"apiVersion":"v1","kind":"ConfigMap","delete":true}]}'}
        wire = label("v1alpha1", name, {"text": text}, finalizers=finalizers, annotations=record if finalizers else {})
        kube.apply(Unstructured.from_wire(wire))
    operator = kube.run(Labels(), LabelConversion())
    kube.wait_until(lambda: kube.get(ConfigMap, "good"))
    operator.settle()
    assert [each.name for each in kube.list(ConfigMap)] == ["good"]
    assert len(kubectl.get(NEW)["items"]) == 3
    assert "must not shout" in patch(kubectl, f"{NEW}/mended", {"spec": {"copies": 2}})

    assert patch(kubectl, f"{OLD}/mended", {"spec": {"text": "hello"}}) == ""
    kube.wait_until(lambda: kube.get(ConfigMap, "mended"))

    kubectl("delete", f"{NEW}/deleted", "--wait=false")
    kube.wait_until(lambda: kubectl.get(f"{NEW}/deleted")["metadata"]["finalizers"] == ["example.com/a"])
    assert kubectl.get(f"{OLD}/deleted")["spec"] == {"text": "HELLO"}
    assert patch(kubectl, f"{NEW}/deleted", {"metadata": {"finalizers": None}}) == ""
    assert [each.name for each in kube.list(Label)] == ["good", "mended"]


def test_one_that_the_old_version_cannot_say_is_listed_there_and_is_whole_until_its_deletion_ends(kube, kubectl):
    kube.run(LabelConversion())
    spec = {"words": "HELLO", "copies": 3}
    kubectl.apply(label("v1", "a", spec, finalizers=["example.com/a"]))
    assert [each["spec"] for each in kubectl.get(OLD)["items"]] == [{"text": ""}]
    assert "Correct it through v1" in patch(kubectl, f"{OLD}/a", {"spec": {"text": "other"}})
    kubectl("delete", f"{OLD}/a", "--wait=false")
    stored = kubectl.get(f"{NEW}/a")
    assert stored["spec"] == spec and "conversion.ctrlfwk.com" not in str(stored["metadata"])
    assert patch(kubectl, f"{OLD}/a", {"metadata": {"finalizers": None}}) == ""
    assert kube.list(Label) == []


def test_a_new_one_is_still_refused(kube, kubectl):
    kube.run(LabelConversion())
    with pytest.raises(AssertionError, match="must not shout"):
        kubectl.apply(label("v1alpha1", "a", {"text": "HELLO"}))


def test_a_forged_stand_in_stores_nothing_unchecked(kube, kubectl):
    kube.run(LabelConversion())
    carried = json.dumps({"apiVersion": f"{GROUP}/v1", "spec": {"words": "rude"}})
    forged = {"conversion.ctrlfwk.com/Unconverted": carried, "conversion.ctrlfwk.com/Incomplete": "a"}
    with pytest.raises(AssertionError, match="Create it through v1"):
        kubectl.apply(label("v1alpha1", "a", {"text": ""}, annotations=forged))
    kubectl.apply(label("v1alpha1", "a", {"text": ""}))
    assert patch(kubectl, f"{OLD}/a", {"metadata": {"annotations": forged}}) == ""
    assert kube.get(Label, "a").spec.words == ""


def test_a_create_cannot_bring_values_past_the_stored_versions_rules_in_the_annotation(kube, kubectl):
    kube.run(LabelConversion())
    kubectl.apply(label("v1", "a", {"words": "hello", "copies": 3}))
    kept = kubectl.get(f"{OLD}/a")["metadata"]["annotations"]
    with pytest.raises(AssertionError, match="Create it through v1"):
        kubectl.apply(label("v1alpha1", "b", {"text": "hello"}, annotations=kept))
