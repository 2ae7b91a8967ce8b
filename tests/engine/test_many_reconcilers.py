import asyncio

import pytest

from ctrlfwk import DependencyBuilder, EarlyReturn, ObjectKey, ResourceBuilder, Selector, Step, steps
from ctrlfwk.kinds import ConfigMap, ObjectMeta, Secret
from tests.support.gadgets import (
    FINALIZER,
    Gadget,
    GadgetStatus,
    config_maps,
    gadget,
    live,
    ready,
    reconciler,
    referrers,
)
from tests.support.scenes import logged
from tests.support.wiretap import Wiretap

both_strategies = pytest.mark.parametrize("strategy", ["server", "client"])


def managed(ctx):
    return [DependencyBuilder(ctx, Secret).with_name("target").with_add_managed_by_annotation().build()]


def child(name, **data):
    return lambda ctx: [
        ResourceBuilder(ctx, ConfigMap).with_name(name).with_mutator(lambda _: ConfigMap(data=data)).build()
    ]


def relabel(kube, obj, **labels):
    return kube.patch(obj, {"metadata": {"labels": labels}})


@both_strategies
def test_a_controller_sees_only_what_its_selector_matches(kube, strategy):
    gold = reconciler(
        name="gold", selector=Selector.label("tier").equals("gold") & Selector.field("metadata.name").not_equals("no")
    )
    rest = reconciler(name="rest", selector="tier!=gold")
    operator = kube.run(gold, rest, watch_strategy=strategy)
    for name, tier in {"yes": "gold", "no": "gold", "other": "tin"}.items():
        gadget(kube, name, labels={"tier": tier})
    operator.settle()
    assert (gold.passes, rest.passes) == (["yes"], ["other"])
    assert len([call for call in operator.calls if call.verb == "watch"]) == (2 if strategy == "server" else 1)


def test_a_selector_can_be_worked_out_at_start(kube):
    async def from_cluster(client):
        return f"zone={(await client.get(ConfigMap, 'home', namespace=kube.namespace)).data['zone']}"

    kube.apply(ConfigMap(data={"zone": "east"}), "home")
    made = reconciler(get_selector=from_cluster)
    operator = kube.run(made)
    for zone in ("east", "west"):
        gadget(kube, zone, labels={"zone": zone})
    operator.settle()
    assert made.passes == ["east"]


@both_strategies
@pytest.mark.parametrize("while_down", [False, True])
def test_an_object_that_leaves_the_selector_is_released_with_no_cleanup_or_pruning(kube, strategy, while_down):
    secret, cleaned = kube.apply(Secret(), "target"), []
    all_steps = [
        steps.finalizer("outside", cleaned.append),
        steps.resolve_dynamic_dependencies(),
        steps.reconcile_resources(),
    ]
    made = reconciler(dependencies=managed, resources=child("kept"), steps=lambda _: all_steps, selector="mine")
    operator = kube.run(made, watch_strategy=strategy)
    demo = kube.wait_for_ready(gadget(kube, labels={"mine": ""}))
    if while_down:
        operator.stop()
    relabel(kube, demo, mine=None)
    if while_down:
        kube.run(made, watch_strategy=strategy)
    demo = kube.wait_for(demo, lambda now: not now.metadata.finalizers)
    assert (demo.metadata.annotations, demo.status.conditions) == ({}, [])
    assert (referrers(kube, secret), config_maps(kube), cleaned) == ([], ["kept"], [])
    kube.wait_until(lambda: logged(kube, "Released: it has left the selector"))
    kube.wait_for_ready(relabel(kube, demo, mine=""))
    assert referrers(kube, secret) == ["demo"]


@both_strategies
def test_two_reconcilers_have_their_own_conditions_and_release_what_they_share_last(kube, strategy):
    secret = kube.apply(Secret(), "target")
    gate = Step("gate", lambda ctx: EarlyReturn("count is 1") if ctx.custom_resource.spec.count == 1 else None)
    net = reconciler(name="net", selector="net", dependencies=managed, resources=child("net"))
    disk = reconciler(
        name="hard-disk",
        dependencies=managed,
        resources=child("disk"),
        steps=lambda _: [steps.resolve_dynamic_dependencies(), steps.reconcile_resources(), gate],
    )
    operator = kube.run(net, disk, watch_strategy=strategy)
    demo = gadget(kube, labels={"net": ""})
    operator.settle()
    assert {each.type: each.status for each in live(kube, demo).status.conditions} == {
        "NetReady": "True",
        "HardDiskReady": "False",
        "Ready": "False",
    }
    assert ready(kube, demo).message == "HardDiskReady: count is 1"

    kube.wait_for_ready(kube.patch(demo, {"spec": {"count": 2}}))
    operator.settle()
    operator.clear()
    operator.resync()
    assert (operator.writes, config_maps(kube), referrers(kube, secret)) == ([], ["disk", "net"], ["demo"])

    relabel(kube, demo, net=None)
    operator.settle()
    assert {each.type: each.status for each in live(kube, demo).status.conditions} == {
        "HardDiskReady": "True",
        "Ready": "True",
    }
    assert (live(kube, demo).metadata.finalizers, referrers(kube, secret)) == ([FINALIZER], ["demo"])

    relabel(kube, demo, net="")
    operator.settle()
    kube.delete(demo)
    kube.wait_until_gone(demo)
    assert referrers(kube, secret) == []


def test_two_reconcilers_that_want_one_child_do_not_fight(kube):
    operator = kube.run(*(reconciler(name=name, resources=child("shared", by=name)) for name in "ab"))
    demo = gadget(kube)
    operator.resync()
    assert "belongs to the reconciler" in ready(kube, demo).message
    assert [call.verb for call in operator.writes if call.resource == "configmaps"] == ["create"]


@both_strategies
def test_an_object_that_moves_to_another_reconciler_ends_as_if_it_had_begun_there(kube, strategy):
    tiers = [
        reconciler(name=tier, selector=f"tier={tier}", resources=child("config", **{tier: "yes"}))
        for tier in ("tin", "gold")
    ]
    operator = kube.run(*tiers, watch_strategy=strategy)
    demo = kube.wait_for_ready(gadget(kube, labels={"tier": "tin"}))
    before = kube.get(ConfigMap, "config")
    relabel(kube, demo, tier="gold")
    operator.settle()
    after = live(kube, before)
    assert (after.metadata.uid, after.data, list(after.metadata.labels)) == (
        before.metadata.uid,
        {"gold": "yes"},
        ["owner.ctrlfwk.com/gold"],
    )
    assert {each.type: each.status for each in live(kube, demo).status.conditions} == {
        "GoldReady": "True",
        "Ready": "True",
    }


def test_reconcilers_share_one_lock_for_each_object_and_one_budget(kube):
    inside, snapshots, is_full = [], [], asyncio.Event()

    async def work(ctx):
        inside.append(ctx.custom_resource.name)
        snapshots.append(list(inside))
        if len(inside) == 3:
            is_full.set()
        await is_full.wait()
        await asyncio.sleep(0.05)  # Room for one too many to come in.
        inside.remove(ctx.custom_resource.name)

    kube.install(Gadget)
    for index in range(5):
        gadget(kube, f"g{index}")
    pair = [reconciler(name=name, steps=lambda _: [Step("work", work)]) for name in "ab"]
    kube.run(*pair, max_concurrent_reconciles=3).settle()
    assert max(map(len, snapshots)) == 3
    assert all(len(set(each)) == len(each) for each in snapshots)
    assert set(pair[0].passes) == set(pair[1].passes) == {f"g{index}" for index in range(5)}


def test_the_queue_can_be_replaced(kube):
    class LastNameFirst(list):
        def push(self, key, priority):
            self.append(key)
            self.sort()

        def pop(self):
            return super().pop() if self else None

    kube.install(Gadget)
    for name in "abc":
        gadget(kube, name)
    made = reconciler(get_queue=LastNameFirst)
    kube.run(made, max_concurrent_reconciles=1).settle()
    assert made.passes == ["c", "b", "a"]


def test_an_outside_event_can_enqueue_an_object_and_a_failed_listener_starts_again(kube):
    handed = []

    async def listen(enqueue):
        handed.append(enqueue)
        if len(handed) == 1:
            raise ConnectionError("the broker is away")

    made = reconciler(listen=listen)
    operator = kube.run(made)
    gadget(kube)
    kube.wait_until(lambda: len(handed) == 2)
    key = ObjectKey("demo", kube.namespace)
    for count, enqueue in enumerate((handed[1], lambda key: operator._manager.enqueue(Gadget, key)), 2):
        operator.settle()
        assert (enqueue(key), enqueue(ObjectKey("demo", "not-served"))) == (True, False)
        operator.settle()
        assert len(made.passes) == count
    operator.stop()
    assert not handed[1](key)


def test_the_client_lists_by_selector_on_the_server_and_applies_patches_and_deletes(kube):
    elsewhere, seen = kube.new_namespace(), {}

    async def work(ctx):
        client = ctx.client
        for name, namespace in (("a", None), ("b", None), ("c", elsewhere)):
            await client.apply(
                ConfigMap(metadata=ObjectMeta(name=name, namespace=namespace, labels={"run": kube.namespace}))
            )
        mine = Selector.label("run").equals(kube.namespace)
        seen["here"] = [
            each.name for each in await client.list(ConfigMap, selector=mine & Selector(fields="metadata.name!=a"))
        ]
        seen["everywhere"] = sorted(each.name for each in await client.list(ConfigMap, selector=mine, everywhere=True))
        patched = await client.patch(await client.get(ConfigMap, "a"), {"data": {"k": "v"}})
        seen["rest"] = (
            patched.data,
            await client.delete(patched),
            await client.delete(patched),
            await client.get(ConfigMap, "a"),
        )
        seen["kr8s"] = (await (await ctx.kr8s()).version())["major"]

    kube.run(reconciler(steps=lambda _: [Step("work", work)]))
    kube.wait_for_ready(gadget(kube))
    assert seen == {"here": ["b"], "everywhere": ["a", "b", "c"], "rest": ({"k": "v"}, None, None, None), "kr8s": "1"}


def test_two_processes_that_let_go_at_the_same_time_leave_no_reference(kube):
    secret, together = kube.apply(Secret(), "target"), asyncio.Barrier(2)
    met = asyncio.Event()

    async def meet(request):
        """Holds each process's last write to the owner until the other has come as far."""
        if b"inventory" in (request.body or b"") and b":null" in request.body and not met.is_set():
            await together.wait()
            met.set()

    operators = [kube._run([reconciler(name=name, dependencies=managed)], {}, Wiretap(meet).wrap) for name in "ab"]
    demo = gadget(kube)
    for operator in operators * 2:
        operator.settle()
    kube.delete(demo)
    kube.wait_until_gone(demo)
    assert met.is_set()
    assert referrers(kube, secret) == []


def test_a_renamed_reconcilers_successor_says_how_to_release_the_old_name(kube):
    kube.apply(Secret(), "target")
    first = kube.run(reconciler(dependencies=managed, resources=child("config")))
    demo = kube.wait_for_ready(gadget(kube))
    first.stop()
    kube.run(reconciler(name="renamed", dependencies=managed, resources=child("config")))
    cure = "ctrlfwk release --reconciler gadget"
    assert cure in kube.wait_for_condition(demo, status=False, reason="ResourceInTheWay").message
    kube.delete(demo)
    assert cure in kube.wait_for_condition(demo, status=False, reason="Deleting").message


def test_owners_can_share_an_object_through_field_managers_of_their_own(kube):
    async def register(ctx):
        name = ctx.custom_resource.name
        await ctx.client.apply(ConfigMap(metadata=ObjectMeta(name="all"), data={name: ""}), field_manager=name)

    kube.run(reconciler(steps=lambda _: [Step("register", register)]))
    for name in "ab":
        kube.wait_for_ready(gadget(kube, name))
    assert kube.get(ConfigMap, "all").data == {"a": "", "b": ""}


def test_an_apply_without_force_leaves_anothers_field_alone(kube):
    async def claim(ctx):
        await ctx.client.apply(ConfigMap(metadata=ObjectMeta(name="all"), data={"key": "ours"}), force=False)

    kube.apply(ConfigMap(data={"key": "theirs"}), "all")
    kube.run(reconciler(steps=lambda _: [Step("claim", claim)]))
    assert "(409)" in kube.wait_for_condition(gadget(kube), status=False, reason="RequestFailed").message
    assert kube.get(ConfigMap, "all").data == {"key": "theirs"}


def test_a_reconciler_that_assigns_a_new_status_keeps_the_others_condition(kube):
    async def replace(ctx):
        ctx.custom_resource.status = GadgetStatus(note="new")

    operator = kube.run(reconciler(name="net"), reconciler(name="disk", steps=lambda _: [Step("replace", replace)]))
    demo = gadget(kube)
    for _ in range(2):
        operator.resync()
        assert {each.type: each.status for each in live(kube, demo).status.conditions} == dict.fromkeys(
            ("NetReady", "DiskReady", "Ready"), "True"
        )
