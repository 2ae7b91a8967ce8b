"""Whose CRDs are printed, and whose are replaced in a cluster."""

import asyncio
import json

import pytest
import yaml

from ctrlfwk import CustomResource, Model, Reconciler
from ctrlfwk._cli.development.child import install
from ctrlfwk._client.auth.login import Login
from ctrlfwk._deploy.crd.definition import build_crds
from ctrlfwk._deploy.crd.shipping import ModuleKinds, choose_shipped
from ctrlfwk.kinds import CustomResourceDefinition, Secret
from tests.support.command import ctrlfwk
from tests.support.operators import NOTE, write

GROUP = "shipping.test.ctrlfwk.com"


def kind(group, name="Thing", version="v1", base=CustomResource, **keywords):
    return type(base)(name, (base,), {"__module__": __name__}, group=group, version=version, **keywords)


@pytest.mark.parametrize(
    ("reconciled", "read", "is_shipped"),
    [
        ("example.com", "db.example.com", True),
        ("a.b.example.com", "c.example.com", True),
        ("web.example.co.uk", "db.example.co.uk", True),
        ("acme.io", "cert-manager.io", False),
        ("example.com", "myexample.com", False),
        ("example.co.uk", "other.co.uk", False),
        ("jobset.x-k8s.io", "cluster.x-k8s.io", False),
    ],
)
def test_a_kind_that_is_only_read_ships_if_it_shares_a_parent_domain(reconciled, read, is_shipped):
    ours, other = kind(reconciled), kind(read)
    expected = ([ours, other], []) if is_shipped else ([ours], [other])
    assert choose_shipped([ModuleKinds([ours], [ours, other], [])]) == expected


def test_the_keyword_decides_and_a_foreign_reconciled_kind_lends_no_domain():
    theirs, sibling, ours = kind("a.org", external=True), kind("a.org", "Sibling"), kind("b.org", external=False)
    assert choose_shipped([ModuleKinds([theirs, Secret], [theirs, sibling], [ours])]) == ([ours], [sibling])
    assert choose_shipped([ModuleKinds([], [theirs, sibling, ours], [])]) == ([ours, sibling], [])


def test_the_commands_leave_out_another_projects_crd_and_name_both_cures(tmp_path, monkeypatch):
    line = '\n\nclass {}(CustomResource, group="{}", version="v1"{}): ...\n'
    kinds = [("Certificate", "cert-manager.io", ""), ("Gateway", "gateway.networking.k8s.io", ", external=True")]
    write(tmp_path, {"shipping_notes.py": NOTE + "".join(line.format(*each) for each in kinds)})
    monkeypatch.chdir(tmp_path)
    for command in (["crds"], ["manifests", "--image=a", "-n", "a"]):
        status, output, errors = ctrlfwk(*command, "shipping_notes")
        crds = [each for each in yaml.safe_load_all(output) if each["kind"] == "CustomResourceDefinition"]
        assert (status, [crd["spec"]["names"]["kind"] for crd in crds]) == (0, ["Note"])
        assert errors.startswith("Warning: Certificate gets no CRD") and errors.count("\n") == 1
        assert "external=True" in errors and "external=False" in errors


class Spec(Model):
    size: int = 1


class Sized(CustomResource):
    spec: Spec


def stored(kube, plural):
    return kube.get(CustomResourceDefinition, f"{plural}.{GROUP}").spec.to_wire()


def test_tests_and_dev_replace_a_crd_that_ctrlfwk_made_and_no_other(kube, embedded, capsys):
    theirs, ours = build_crds([kind(GROUP, "Alien"), kind(GROUP, "Native")])
    theirs["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = {"type": "object", "description": "Theirs."}
    kube.apply_yaml(json.dumps(theirs) + json.dumps(ours))
    before = stored(kube, "aliens")
    alien, native = kind(GROUP, "Alien", base=Sized), kind(GROUP, "Native", base=Sized)

    class Aliens(Reconciler[alien]):
        pass

    kube.run(Aliens())
    kube.install(kind(GROUP, "Alien", external=True))
    assert sum(f"aliens.{GROUP} was not made by ctrlfwk" in line for line in kube.log) == 1
    assert asyncio.run(install(Login(embedded.kubeconfig), build_crds([alien, native]))) == build_crds([native])
    assert f"Warning: The cluster's CRD aliens.{GROUP}" in capsys.readouterr().err
    assert stored(kube, "aliens") == before and "size" in str(stored(kube, "natives"))


def test_an_external_kind_that_the_cluster_lacks_gets_a_stand_in_that_keeps_every_field(kube):
    route = kind("shipping.test.k8s.io", "Route", base=Sized, external=True)
    kube.install(route)
    applied = kube.apply(route.from_wire({"spec": {"size": "large", "other": 1}}), "demo")
    assert applied.spec.to_wire() == {"size": "large", "other": 1} and applied.status is None
    assert kube.patch(applied, {"status": {"up": True}}, status=True).status.up is True
