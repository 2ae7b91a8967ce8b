"""Rollbacks, quotas, restores and odd names."""

from datetime import UTC, datetime

from ctrlfwk import ApiError, CustomResource, ResourceBuilder, Status, Step, child_name, steps
from ctrlfwk.kinds import ClusterRole, ConfigMap, Lease, ResourceQuota, ServiceAccount, StatefulSet
from tests.support.backups import create_from, lose, send, stored
from tests.support.gadgets import GROUP, Gadget, config_maps, gadget, live, ready, reconciler


def serve(kube, *made, **settings):
    operator = kube.run(*made, **settings)
    operator.settle()
    operator.stop()
    return list(map(str, operator.writes))


def account(kube, name="demo", namespace=None, **labels):
    return kube.apply(ServiceAccount(metadata={"labels": {"served": "", **labels}}), name, namespace=namespace)


def test_a_rollback_to_an_exported_yaml_prunes_the_newer_child(kube):
    far = kube.new_namespace()

    def resources(ctx):
        more = [ResourceBuilder(ctx, ConfigMap).with_name("far").with_namespace(far).build()] * (
            ctx.object.spec.count > 1
        )
        return [ResourceBuilder(ctx, ConfigMap).with_name("near").build(), *more]

    operator = kube.run(reconciler(owns=(ConfigMap,), resources=resources))
    demo = kube.wait_for_ready(gadget(kube))
    export = stored(kube, demo)
    kube.wait_for_ready(gadget(kube, count=2))
    assert config_maps(kube, far) == ["far"]
    export["metadata"]["resourceVersion"] = stored(kube, demo)["metadata"]["resourceVersion"]  # As kubectl does.
    del export["metadata"]["managedFields"]
    send(kube, "PUT", export, "kubectl-replace")
    kube.wait_for_ready(demo)
    operator.resync()
    after_rollback = config_maps(kube, far)
    kube.delete(demo)
    kube.wait_until_gone(demo)
    operator.settle()
    assert (after_rollback, config_maps(kube, far)) == ([], [])


def test_a_child_is_made_anew_under_a_quota_that_it_fills(kube):
    def resources(ctx):
        template = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "m", "image": "x"}]}}
        wanted = StatefulSet(
            spec={"serviceName": ctx.object.spec.target, "selector": {"matchLabels": {"a": "b"}}, "template": template}
        )
        builder = ResourceBuilder(ctx, StatefulSet).with_name("db").with_mutator(lambda _: wanted)
        return [builder.with_recreate_on_immutable_change().with_wait_for_ready(False).build()]

    kube.run(reconciler(resources=resources))
    demo = kube.wait_for_ready(gadget(kube))
    first, one = kube.get(StatefulSet, "db"), {"count/statefulsets.apps": "1"}
    quota = kube.apply(ResourceQuota(spec={"hard": one}), "quota")
    kube.patch(quota, {"status": {"hard": one, "used": one}}, status=True)  # As the quota controller would.

    def is_enforced():
        try:
            kube.delete(kube.apply(StatefulSet(spec=first.spec), "probe"))
        except ApiError:
            return True

    kube.wait_until(is_enforced)
    gadget(kube, target="other")
    kube.wait_for(demo, lambda now: now.status.get_condition("Ready").observed_generation == 2)
    now = kube.get(StatefulSet, "db")
    assert not now or now.metadata.uid != first.metadata.uid, ready(kube, demo).message


def test_what_a_create_hook_puts_into_the_status_survives_a_crash(kube):
    def note(ctx, _):
        ctx.object.status.note = "registered"

    def resources(ctx):
        return [ResourceBuilder(ctx, ConfigMap).with_name("child").with_after_create(note).build()]

    assert kube.check_safety(lambda: reconciler(owns=(ConfigMap,), resources=resources), Gadget())


class PartsStatus(Status):
    mine: str = ""
    theirs: int = 0
    parts: dict[str, str] | None = None


class Parted(CustomResource[PartsStatus], group=GROUP, version="v1"):
    pass


def test_a_new_status_keeps_what_another_wrote(kube):
    def assign(ctx):
        ctx.object.status = PartsStatus(mine="x", parts={"mine": "x"})

    operator = kube.run(reconciler(kind=Parted, steps=lambda _: [Step("assign", assign)]))
    demo = kube.wait_for_ready(kube.apply(Parted(), "demo"))
    kube.patch(demo, {"status": {"theirs": 5, "parts": {"theirs": "y"}}}, status=True)
    kube.wait_for(demo, lambda now: now.status.theirs == 5)
    operator.settle()
    operator.resync()
    status = live(kube, demo).status
    assert (status.theirs, status.parts) == (5, {"mine": "x", "theirs": "y"})


def daily(runs, **options):
    return reconciler(
        kind=ServiceAccount,
        name="daily",
        selector="served",
        steps=lambda _: [steps.every("daily", 86400, lambda c, due: runs.append(c.object.namespace))],
        **options,
    )


def test_a_restored_record_waits_for_its_foreign_object(kube):
    runs, demo = [], account(kube)
    serve(kube, daily(runs))
    objects = [*kube.list(Lease), demo]
    backup = [stored(kube, each) for each in objects]
    for each in objects:
        lose(kube, each)
    operator = kube.run(daily(runs))
    for wire in backup:
        create_from(kube, wire)
        operator.resync()
    assert len(runs) == 1


def test_an_odd_name_gets_children_by_child_name_a_timer_and_events(kube):
    def declared(ctx):
        ctx.event("Seen", "hello")
        child = (
            ResourceBuilder(ctx, ConfigMap).with_name(child_name(ctx.object.name, "-x")).with_namespace(kube.namespace)
        )
        return [steps.every("t", 1000, lambda *_: None), child.build()]

    role = kube.apply(ClusterRole(metadata={"labels": {kube.namespace: "x"}}), "team:view")
    kube.run(
        reconciler(kind=ClusterRole, name="odd", selector=kube.namespace, owns=(ConfigMap,), steps=declared)
    ).settle()
    assert config_maps(kube) and kube.events(role), [e.message for e in kube.events(role)]


def test_a_new_timezone_counts_from_the_edit(kube):
    runs = []
    operator = kube.run(
        reconciler(
            steps=lambda c: [
                steps.every("t", "30 2 * * *", lambda _, due: runs.append(due), timezone=c.object.spec.text)
            ]
        )
    )
    now = datetime.now(UTC)
    operator.advance((datetime(now.year + 1, 7, 1, 3, tzinfo=UTC) - now).total_seconds())
    kube.wait_for_ready(gadget(kube, text="UTC"))
    operator.advance(23 * 3600)  # 02:00 UTC, which is 03:00 in London.
    kube.wait_for_ready(gadget(kube, text="Europe/London"))
    assert runs == []


def test_a_paused_object_whose_finalizer_was_removed_by_hand_goes_with_no_cleanup(kube):
    cleaned = []
    operator = kube.run(reconciler(steps=lambda _: [steps.finalizer("drop", lambda _: cleaned.append("dropped"))]))
    demo = kube.wait_for_ready(gadget(kube))
    kube.patch(demo, {"metadata": {"labels": {"ctrlfwk.com/pause": "x"}}})
    kube.patch(demo, {"metadata": {"finalizers": None}})
    operator.settle()
    assert live(kube, demo).metadata.finalizers == []
    kube.delete(demo)
    operator.settle()
    assert cleaned == []
