"""Resources that own some fields of an object that is someone else's."""

import json

import pytest

from ctrlfwk import ResourceBuilder, Selector, UsageError
from ctrlfwk.kinds import ConfigMap, Deployment, ObjectMeta, Secret
from tests.support.foreign import COPY_TO, deselect, foreign, source
from tests.support.gadgets import gadget, live, offline_context, ready, reconciler
from tests.support.kubectl import Kubectl


@pytest.fixture
def _ctrlfwk_rbac():
    return True


def entry(ctx, key=None, value="ours", target="shared"):
    builder = ResourceBuilder(ctx, ConfigMap).with_name(target).with_fields_only()
    return builder.with_mutator(lambda _: ConfigMap(data={key or ctx.object.name: value}))


def patching(make, **more):
    return reconciler(
        resources=lambda ctx: [each.build() for each in make(ctx)], patches=(ConfigMap, Deployment), **more
    )


def data(kube):
    return kube.get(ConfigMap, "shared").data


def test_it_waits_for_the_object_and_two_owners_hold_different_fields(kube):
    operator = kube.run(patching(lambda ctx: [entry(ctx)]))
    a = gadget(kube, "a")
    assert kube.wait_for_condition(a, status=False).message.endswith("shared: it does not exist")
    kube.apply(ConfigMap(data={"theirs": "1"}), "shared")
    _, b = kube.wait_for_ready(a), kube.wait_for_ready(gadget(kube, "b"))
    shared = kube.get(ConfigMap, "shared")
    assert shared.data == {"theirs": "1", "a": "ours", "b": "ours"}
    assert (shared.metadata.labels, shared.metadata.annotations, shared.metadata.owner_references) == ({}, {}, [])
    kube.patch(shared, {"data": {"a": None}})
    kube.wait_until(lambda: "a" in data(kube))
    operator.stop()
    again = kube.run(patching(lambda ctx: [entry(ctx)]))
    again.settle()
    assert again.writes == []
    kube.delete(b)
    kube.wait_until_gone(b)
    assert data(kube) == {"theirs": "1", "a": "ours"}


@pytest.mark.parametrize("how", ["renamed", "skipped", "undeclared", "released", "replaced"])
def test_fields_are_given_up(kube, how):
    def make(ctx):
        is_on = ctx.object.spec.count == 1
        return {
            "renamed": [entry(ctx, "demo" if is_on else "other")],
            "skipped": [entry(ctx).with_skip_and_delete_on_condition(not is_on)],
        }.get(how, [entry(ctx)] * is_on)

    kube.apply(ConfigMap(data={"theirs": "1"}), "shared")
    operator = kube.run(patching(make, selector="!released"))
    demo = kube.wait_for_ready(gadget(kube))
    wiped = {"annotations": None, "finalizers": None} if how == "replaced" else {}
    kube.patch(
        demo,
        {"metadata": {"labels": {"released": ""}}} if how == "released" else {"spec": {"count": 2}, "metadata": wiped},
    )
    operator.settle()
    assert data(kube) == {"theirs": "1"} | ({"other": "ours"} if how == "renamed" else {})
    assert bool(live(kube, demo).metadata.finalizers) == (how == "renamed")


def test_a_field_with_another_manager_is_a_conflict_unless_adopted(kube):
    kube.apply(ConfigMap(data={"demo": "theirs"}), "shared")
    kube.run(patching(lambda ctx: [entry(ctx).with_adopt(ctx.object.spec.count > 1)]))
    demo = gadget(kube)
    message = kube.wait_for_condition(demo, status=False, reason="FieldConflict").message
    assert "data.demo" in message and "ctrlfwk-test" in message and "with_adopt" in message
    assert data(kube) == {"demo": "theirs"}
    kube.wait_for_ready(gadget(kube, count=2))
    assert data(kube) == {"demo": "ours"}


def deployment(**container):
    template = {
        "metadata": {"labels": {"app": "a"}},
        "spec": {"containers": [{"name": "app", "image": "app:1", **container}]},
    }
    spec = {"selector": {"matchLabels": {"app": "a"}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "shared"}, "spec": spec}


def container(ctx, **fields):
    wanted = Deployment.from_wire({"spec": {"template": {"spec": {"containers": [{"name": "app", **fields}]}}}})
    return ResourceBuilder(ctx, Deployment).with_name("shared").with_fields_only().with_mutator(lambda _: wanted)


@pytest.mark.parametrize("flags", [(), ("--server-side",)], ids=["client-side", "server-side"])
def test_it_lives_beside_kubectl_apply(kube, embedded, flags):
    def apply(**fields):
        Kubectl(embedded)("apply", "-n", kube.namespace, *flags, "-f", "-", stdin=json.dumps(deployment(**fields)))

    ours = {
        "env": [{"name": "OURS", "value": "1"}],
        "ports": [{"containerPort": 80}],
        "resources": {"limits": {"cpu": "0.5"}},
    }
    apply()
    operator = kube.run(patching(lambda ctx: [container(ctx, **ours)]))
    demo = kube.wait_for_ready(gadget(kube))
    operator.settle()
    operator.clear()
    apply(image="app:2", env=[{"name": "THEIRS", "value": "2"}])
    operator.resync()
    (app,) = kube.get(Deployment, "shared").spec.template.spec.containers
    assert (app.image, {each.name for each in app.env}, app.resources.limits) == (
        "app:2",
        {"OURS", "THEIRS"},
        {"cpu": "500m"},
    )
    assert (operator.writes, ready(kube, demo).status) == ([], "True")


def test_an_adopted_field_that_the_object_needs_stays_when_its_owner_goes(kube):
    kube.apply(Deployment.from_wire(deployment()))
    kube.run(patching(lambda ctx: [container(ctx, image="app:2").with_adopt()]))
    kube.delete(demo := kube.wait_for_ready(gadget(kube)))
    kube.wait_until_gone(demo)
    assert kube.get(Deployment, "shared").spec.template.spec.containers[0].image == "app:2"


@pytest.mark.parametrize("is_down", [False, True], ids=["up", "down"])
def test_a_foreign_owners_fields_go_with_it_though_it_is_never_written_to(kube, is_down):
    def made():
        def resources(ctx):
            return [entry(ctx, ctx.object.name[:7]).build()]

        return foreign(
            Secret, resources=resources, selector=Selector.annotation(COPY_TO).exists(), patches=(ConfigMap, Secret)
        )

    kube.apply(ConfigMap(data={"theirs": "1"}), "shared")
    # The last name does not fit into a field manager's, so that owner alone needs an inventory.
    deleted, dropped, stays, long = (
        kube.apply(source(name=name)) for name in ("deleted", "dropped", "stays", "l" * 200)
    )
    operator = kube.run(made())
    operator.settle()
    assert len(data(kube)) == 5
    assert {call.name for call in operator.writes} == {"shared", long.name}
    if is_down:
        operator.stop()
    kube.delete(deleted)
    kube.delete(long)
    deselect(kube, dropped)
    (kube.run(made()) if is_down else operator).settle()
    assert (data(kube), live(kube, long)) == ({"theirs": "1", stays.name: "ours"}, None)


@pytest.mark.parametrize(
    "selector", ["mine", Selector.where(lambda meta: "mine" in meta.labels)], ids=["label", "function"]
)
def test_fields_in_the_reconciled_object_are_repaired_whatever_is_watched_and_go_on_release(kube, selector):
    def made():
        reconciler = foreign(
            ConfigMap, resources=lambda ctx: [entry(ctx).build()], selector=selector, patches=(ConfigMap,)
        )
        reconciler.get_watched_fields = lambda _: None
        return reconciler

    shared = kube.apply(ConfigMap(metadata=ObjectMeta(name="shared", labels={"mine": ""})))
    operator = kube.run(made())
    operator.settle()
    kube.patch(shared, {"data": None})
    operator.settle()
    now = live(kube, shared)
    assert (now.data, now.metadata.annotations, now.metadata.finalizers) == ({"shared": "ours"}, {}, [])
    operator.stop()
    deselect(kube, shared)
    kube.run(made())
    kube.wait_until(lambda: not data(kube))


def test_options_for_whole_objects_are_refused():
    with pytest.raises(UsageError, match="with_retain is for a whole object"):
        entry(offline_context()).with_retain().build()
