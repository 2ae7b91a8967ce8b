"""`ctrlfwk release`, for kinds that are someone else's and for fields in others' objects."""

import sys
import types

import pytest

from ctrlfwk import CustomResource, ResourceBuilder, Status, steps
from ctrlfwk.kinds import ConfigMap
from tests.support.command import ctrlfwk
from tests.support.foreign import foreign
from tests.support.gadgets import gadget, live, reconciler


class Issuer(CustomResource[Status], group="released.example.org", version="v1", external=True):
    pass


def entry(ctx):
    builder = ResourceBuilder(ctx, ConfigMap).with_name("shared").with_fields_only()
    return [builder.with_mutator(lambda _: ConfigMap(data={ctx.object.name: "ours"})).build()]


@pytest.fixture
def release(kube, embedded, monkeypatch):
    def run(made, *flags):
        monkeypatch.setitem(sys.modules, "released", module := types.ModuleType("released"))
        module.made = made
        result = ctrlfwk("release", "released", "--kubeconfig", embedded.kubeconfig, "-n", kube.namespace, *flags)
        assert result.returncode == 0, result.output
        return result.stdout

    return run


@pytest.mark.parametrize("flags", [(), ("--reconciler", "visitor")], ids=["by code", "by name"])
def test_a_foreign_objects_own_ready_condition_stays(kube, release, flags):
    made = foreign(Issuer, steps=lambda _: [steps.finalizer("example.com/x", lambda _: None)], patches=(Issuer,))
    operator, issuer = kube.run(made), kube.apply(Issuer(), "issuer")
    kube.patch(issuer, {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, status=True)
    kube.wait_for(issuer, lambda now: now.metadata.finalizers)
    operator.stop()
    assert "remove the finalizer example.com/x" in release(made, *flags)
    now = live(kube, issuer)
    assert (now.metadata.finalizers, now.metadata.annotations, len(now.status.conditions)) == ([], {}, 1)


@pytest.mark.parametrize("is_foreign", [False, True], ids=["own", "foreign"])
def test_fields_are_given_up_but_not_in_a_dry_run(kube, release, is_foreign):
    shared = kube.apply(ConfigMap(data={"theirs": "1"}), "shared")
    made = foreign(Issuer, resources=entry, patches=(ConfigMap,)) if is_foreign else reconciler(resources=entry)
    operator = kube.run(made)
    kube.apply(Issuer(), "demo") if is_foreign else gadget(kube)
    operator.settle()
    operator.stop()
    assert release(made, "--dry-run").count("give up the fields of ctrlfwk-") == 1
    assert live(kube, shared).data == {"theirs": "1", "demo": "ours"}
    release(made)
    assert live(kube, shared).data == {"theirs": "1"}
