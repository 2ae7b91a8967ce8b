"""What 1.1 stored under the name that all operators of a foreign kind had by default."""

import runpy
import sys

import pytest

from ctrlfwk import Reconciler, ResourceBuilder
from ctrlfwk.kinds import ConfigMap, Secret, ServiceAccount
from tests.support.command import ctrlfwk
from tests.support.gadgets import config_maps, live, reconciler
from tests.support.program import Program


def serve(kube, *made, **settings):
    operator = kube.run(*made, **settings)
    operator.settle()
    operator.stop()
    return list(map(str, operator.writes))


def account(kube, name="demo", namespace=None, **labels):
    return kube.apply(ServiceAccount(metadata={"labels": {"served": "", **labels}}), name, namespace=namespace)


def test_an_unnamed_operator_leaves_the_finalizer_of_one_named_after_the_kind(kube):
    calls = []

    def resources(ctx):
        return [ResourceBuilder(ctx, ConfigMap).with_name("c").with_after_finalize(lambda *_: calls.append(1)).build()]

    demo = account(kube)
    serve(
        kube,
        reconciler(
            kind=ServiceAccount, name="serviceaccount", selector="served", owns=(ConfigMap,), resources=resources
        ),
    )
    assert live(kube, demo).metadata.finalizers
    kube.delete(demo)

    class Stranger(Reconciler[ServiceAccount]):
        selector = "served"

    writes = serve(kube, Stranger())
    assert live(kube, demo) or calls, writes


OLD = """
from ctrlfwk import Reconciler, ResourceBuilder, Step, steps
from ctrlfwk.kinds import ConfigMap, Secret, ServiceAccount

class Accounts(Reconciler[ServiceAccount]):
    selector = "served"
    owns, patches = (ConfigMap,), (Secret,)

    def get_steps(self, ctx):
        return [Step("apply", self.apply), steps.reconcile_resources()]

    async def apply(self, ctx):
        keys = ctx.object.metadata.labels["keys"]
        await ctx.client.apply(ConfigMap(metadata={"name": "applied"}, data={k: "x" for k in keys}))

    def get_resources(self, ctx):
        labels = ctx.object.metadata.labels
        shared = ResourceBuilder(ctx, Secret).with_name("shared").with_fields_only()
        children = [ResourceBuilder(ctx, ConfigMap).with_name(each).build() for each in labels["children"]]
        shared.with_mutator(lambda _: Secret(metadata={"labels": {"value": labels["value"]}}))
        return [*children, shared.build()]
"""


@pytest.fixture
def upgraded(kube, embedded, released, tmp_path, request):
    (file := tmp_path / f"accounts_{len(request.node.name)}.py").write_text(OLD)
    shared, demo = kube.apply(Secret(), "shared"), account(kube, keys="ab", children="cd", value="one")
    command = [sys.executable, "-m", "ctrlfwk", "run", file, "--kubeconfig", embedded.kubeconfig, "-n", kube.namespace]
    with Program(*command, cwd=released):
        kube.wait_for(shared, lambda now: now.metadata.labels, timeout=90)
    return demo, file, runpy.run_path(str(file))["Accounts"]


def test_a_field_whose_value_changed_meanwhile_is_no_conflict(kube, upgraded):
    demo, _, made = upgraded
    kube.patch(demo, {"metadata": {"labels": {"value": "two"}}})
    kube.run(made()).resync()
    assert kube.get(Secret, "shared").metadata.labels == {"value": "two"}, [e.message for e in kube.events(demo)]


def test_an_applied_key_can_be_removed_under_a_default_name(kube, upgraded):
    demo, _, made = upgraded
    (operator := kube.run(made())).resync()
    kube.patch(demo, {"metadata": {"labels": {"keys": "a"}}})
    operator.settle()
    operator.resync()
    assert list(kube.get(ConfigMap, "applied").data) == ["a"]


def test_the_plan_shows_the_prune(kube, embedded, upgraded):
    demo, file, made = upgraded
    kube.patch(demo, {"metadata": {"labels": {"children": "c"}}})
    said = ctrlfwk("plan", file, "--kubeconfig", embedded.kubeconfig, "-n", kube.namespace).output
    kube.run(made()).resync()
    assert config_maps(kube) == ["applied", "c"]
    assert "prune" in said and "- metadata.ownerReferences" not in said, said


def test_release_finds_what_the_former_name_stored(kube, embedded, upgraded):
    _, file, _ = upgraded
    said = ctrlfwk("release", file, "--kubeconfig", embedded.kubeconfig, "-n", kube.namespace).output
    assert not kube.get(Secret, "shared").metadata.labels, said
