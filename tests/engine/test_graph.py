"""Resources that depend on each other."""

import asyncio
import random

import pytest

from ctrlfwk import DependencyBuilder, ObjectKey, ResourceBuilder, UsageError, steps
from ctrlfwk._engine.primary.metadata_keys import DEPENDS_ON
from ctrlfwk._engine.steps.graph import to_graph
from ctrlfwk.kinds import (
    ConfigMap,
    Deployment,
    ObjectMeta,
    OwnerReference,
    PersistentVolumeClaim,
    Pod,
    Secret,
    StatefulSet,
)
from tests.support.gadgets import Gadget, GadgetSpec, config_maps, gadget, live, offline_context, ready, reconciler
from tests.support.manifests import deployment, pod_template, stateful_set

HOLD, LET_GO = ({"metadata": {"finalizers": names}} for names in (["example.com/hold"], None))


def node(ctx, name, *prerequisites):
    builder = ResourceBuilder(ctx, ConfigMap).with_name(name).with_depends_on(*prerequisites)
    return builder.with_mutator(lambda _: ConfigMap(data={"text": ctx.custom_resource.spec.text}))


def chain(ctx, customize=lambda builder, name: builder):
    """`c` depends on `b`, and that on `a`."""
    built = []
    for name in "abc":
        built.append(customize(node(ctx, name, *built[-1:]), name).build())
    return built


def gated(builder):
    return builder.with_is_ready_func(lambda obj: "done" in obj.metadata.labels)


def finish(kube, name, done=""):
    kube.patch(kube.get(ConfigMap, name), {"metadata": {"labels": {"done": done}}})


def running(resources, concurrency=1):
    return reconciler(resources=resources, steps=lambda ctx: [steps.reconcile_resources(concurrency=concurrency)])


@pytest.mark.parametrize("builder", [DependencyBuilder, ResourceBuilder])
def test_what_is_built_has_the_name_of_its_object(builder):
    assert builder(offline_context(), Secret).with_name("login").build().name == "login"


def written(operator, verb):
    return [call.name for call in operator.writes if call.verb == verb and call.resource != "gadgets"]


def test_each_comes_after_its_prerequisites_and_otherwise_as_early_as_the_list_allows():
    ctx, rng = offline_context(), random.Random(1)
    for _ in range(100):
        built = []
        for index in range(8):
            built.append(node(ctx, str(index), *rng.sample(built, rng.randint(0, min(2, index)))).build())
        rng.shuffle(built)
        done = []
        for resource in to_graph(built, []):
            assert resource is next(each for each in built if each not in done and set(each._depends_on) <= set(done))
            done.append(resource)
        assert len(done) == len(built)


def test_an_edge_that_cannot_be_followed_is_refused_with_its_cure():
    ctx = offline_context()
    a, b, _ = chain(ctx)
    with pytest.raises(UsageError, match="ConfigMap b depends on ConfigMap a, which neither this step nor an earlier"):
        to_graph([b], [])
    with pytest.raises(UsageError, match="These depend on each other"):
        to_graph([b, node(ctx, "a", b).build()], [])
    with pytest.raises(UsageError, match=r"End it with \.build"):
        node(ctx, "b", node(ctx, "a"))
    with pytest.raises(UsageError, match="concurrency takes a whole number"):
        steps.reconcile_resources(concurrency=0)
    assert to_graph([chain(ctx)[1]], [a]).popitem()[1] == [a]


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_wait_holds_up_only_what_depends_on_it_and_ready_names_only_the_cause(kube, concurrency):
    def resources(ctx):
        linked = chain(ctx, lambda builder, name: gated(builder) if name == "a" else builder)
        return [*reversed(linked), node(ctx, "apart").build()]

    operator = kube.run(running(resources, concurrency))
    demo = gadget(kube, text="old")
    operator.settle()
    assert config_maps(kube) == ["a", "apart"]
    assert ready(kube, demo).message == f"Waiting for ConfigMap {kube.namespace}/a: it is not ready"
    finish(kube, "a")
    kube.wait_for_ready(demo)
    assert written(operator, "create")[2:] == ["b", "c"]

    finish(kube, "a", None)
    kube.wait_for_condition(demo, status=False)
    kube.wait_for_condition(kube.patch(demo, {"spec": {"text": "new"}}), status=False)
    assert [each.data["text"] for each in kube.list(ConfigMap)] == ["new", "new", "old", "old"]


def test_what_waits_behind_a_child_that_is_in_the_way_is_not_pruned(kube):
    def resources(ctx):
        first = ResourceBuilder(ctx, Secret).with_name(ctx.custom_resource.spec.target).build()
        return [first, node(ctx, "b", first).build()]

    kube.apply(Secret(), "theirs")
    operator = kube.run(running(resources))
    demo = kube.patch(kube.wait_for_ready(gadget(kube)), {"spec": {"target": "theirs"}})
    operator.settle()
    assert (ready(kube, demo).reason, config_maps(kube)) == ("ResourceInTheWay", ["b"])


def test_as_many_as_asked_for_are_applied_at_once_and_no_more(kube):
    inside, most, barrier = set(), [0], asyncio.Barrier(4)

    def resources(ctx):
        def one(name):
            async def enter(_):
                inside.add(name)
                most[0] = max(most[0], len(inside))
                await barrier.wait()

            async def leave(*_):
                inside.discard(name)

            return node(ctx, name).with_before_reconcile(enter).with_after_reconcile(leave).build()

        return [one(f"n{index}") for index in range(12)]

    operator = kube.run(running(resources, 4))
    kube.wait_for_ready(gadget(kube))
    assert (most, len(written(operator, "create"))) == ([4], 12)
    assert [call.resource for call in operator.writes].count("gadgets") == 1


def leaving(how, customize=lambda builder: builder, concurrency=1):
    """A chain that goes, in one of the operator's ways, when the count is 0."""

    def resources(ctx):
        is_over = ctx.custom_resource.spec.count == 0

        def each(builder, name):
            if how == "finalized" and name == "a":
                builder.with_require_manual_deletion_for_finalize()
            is_skipped = is_over and (how == "skipped" or (how == "a skipped, the rest pruned" and name == "a"))
            return customize(builder.with_skip_and_delete_on_condition(is_skipped))

        kept = {"pruned": 0, "a skipped, the rest pruned": 1}.get(how, 3) if is_over else 3
        return chain(ctx, each)[:kept]

    return running(resources, concurrency)


@pytest.mark.parametrize("how", ["pruned", "skipped", "a skipped, the rest pruned", "finalized"])
def test_dependents_go_first_and_are_seen_gone_also_across_a_restart(kube, how):
    made = leaving(how, lambda builder: builder.with_create_only(how == "pruned"))
    operator = kube.run(made)
    demo = kube.wait_for_ready(gadget(kube))
    middle = kube.patch(kube.get(ConfigMap, "b"), HOLD)
    kube.delete(demo) if how == "finalized" else kube.patch(demo, {"spec": {"count": 0}})
    kube.wait_for(middle, lambda now: now.metadata.deletion_timestamp)
    operator.advance(30)
    operator.stop()
    assert (written(operator, "delete"), config_maps(kube)) == (["c", "b"], ["a", "b"])
    assert ready(kube, demo).message == f"Waiting for ConfigMap {kube.namespace}/b: it is being deleted"

    operator = kube.run(made)
    operator.settle()
    assert config_maps(kube) == ["a", "b"]
    kube.patch(middle, LET_GO)
    operator.advance(30)
    assert (written(operator, "delete"), config_maps(kube)) == (["a"], [])
    kube.wait_until_gone(demo) if how == "finalized" else kube.wait_for_ready(demo)


def long_chain(ctx, customize):
    built = []
    for number in range(ctx.object.spec.count):
        built.append(customize(node(ctx, f"link-{number:02}", *built[-1:]), number).build())
    return built


def test_a_long_chain_is_pruned_in_one_pass(kube):
    operator = kube.run(made := running(lambda ctx: long_chain(ctx, lambda builder, _: builder)))
    kube.wait_for_ready(gadget(kube, count=20))
    operator.settle()
    operator.clear()
    made.passes.clear()
    kube.wait_for_ready(gadget(kube, count=0))
    assert len(written(operator, "delete")) == 20 and len(made.passes) <= 2
    assert sum(call.verb in ("get", "list") for call in operator.calls) <= 5


def test_the_retained_links_of_a_chain_store_no_edges_to_each_other(kube):
    kube.run(running(lambda ctx: long_chain(ctx, lambda builder, number: builder.with_retain(0 < number < 19))))
    kube.wait_for_ready(gadget(kube, count=20))
    edges = [each.metadata.annotations.get(DEPENDS_ON, "").count("link") for each in kube.list(ConfigMap)]
    assert edges == [0, *[1] * 18, 19]


def test_claims_that_are_retained_unless_skipped_still_go_in_order(kube):
    def resources(ctx):
        built, spec = [], {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        for name in "abc":
            builder = ResourceBuilder(ctx, PersistentVolumeClaim).with_name(name).with_depends_on(*built[-1:])
            builder.with_mutator(lambda _: PersistentVolumeClaim(spec=spec)).with_wait_for_ready(False)
            built.append(builder.with_skip_and_delete_on_condition(name != "b" and not ctx.object.spec.count).build())
        return built

    operator = kube.run(running(resources))
    kube.wait_for_ready(gadget(kube))
    gadget(kube, count=0)
    kube.wait_until(lambda: written(operator, "delete"))
    assert written(operator, "delete")[0] == "c"


def test_a_skipped_resource_counts_as_ready_and_passes_its_order_on(kube):
    def resources(ctx):
        count, hook = ctx.custom_resource.spec.count, lambda _, obj: deleted.append(obj.name)

        def each(builder, name):
            return builder.with_skip_and_delete_on_condition(name == "b" and count == 2).with_after_delete(hook)

        return chain(ctx, each) if count else []

    deleted = []
    operator = kube.run(running(resources))
    demo = kube.wait_for_ready(kube.patch(kube.wait_for_ready(gadget(kube)), {"spec": {"count": 2}}))
    assert (config_maps(kube), deleted) == (["a", "c"], ["b"])
    kube.wait_for_ready(kube.patch(demo, {"spec": {"count": 0}}))
    assert written(operator, "delete") == ["b", "c", "a"]


@pytest.mark.parametrize("create_only", [False, True])
def test_an_edge_costs_one_write_to_the_dependent_and_none_to_others(kube, create_only):
    def resources(ctx):
        first = node(ctx, "a").build()
        return [first, node(ctx, "b", *[first][: ctx.custom_resource.spec.count]).with_create_only(create_only).build()]

    operator = kube.run(running(resources))
    demo = kube.wait_for_ready(gadget(kube, count=0))
    for count in (1, 0):
        operator.clear()
        kube.patch(demo, {"spec": {"count": count}})
        operator.resync()
        assert [call.name for call in operator.writes if call.resource == "configmaps"] == ["b"]
        assert ("ctrlfwk.com/depends-on" in kube.get(ConfigMap, "b").metadata.annotations) == bool(count)


@pytest.mark.parametrize("edges", ['["/ConfigMap/NS/c"]', "{", "7", "[[]]"], ids=["a cycle", *"123"])
def test_stored_edges_that_were_tampered_with_hold_nothing_up(kube, edges):
    made = leaving("pruned")
    operator = kube.run(made)
    demo = kube.wait_for_ready(gadget(kube))
    operator.stop()
    annotations = {"ctrlfwk.com/depends-on": edges.replace("NS", kube.namespace)}
    kube.patch(kube.get(ConfigMap, "a"), {"metadata": {"annotations": annotations}})
    kube.patch(demo, {"spec": {"count": 0}})
    kube.run(made)
    kube.wait_for_ready(demo)
    assert config_maps(kube) == []


def pod_of(kube, workload):
    """Stands for one that its controller has made."""
    reference = OwnerReference(api_version="apps/v1", kind=workload.kind, name=workload.name, uid=workload.metadata.uid)
    reference.block_owner_deletion = True
    return kube.apply(Pod(metadata=ObjectMeta(owner_references=[reference]), spec=pod_template()["spec"]), "pod")


def test_a_workload_is_gone_only_once_its_pods_are(kube):
    def resources(ctx):
        first = node(ctx, "a").build()
        workload = ResourceBuilder(ctx, Deployment).with_name("web").with_mutator(lambda _: deployment())
        return [first, workload.with_depends_on(first).with_wait_for_ready(False).build()][
            : ctx.custom_resource.spec.count
        ]

    operator = kube.run(running(resources))
    demo = kube.wait_for_ready(gadget(kube, count=2))
    pod = kube.patch(pod_of(kube, workload := kube.get(Deployment, "web")), HOLD)
    kube.patch(demo, {"spec": {"count": 0}})
    kube.wait_for(pod, lambda now: now.metadata.deletion_timestamp)
    operator.advance(30)
    assert config_maps(kube) == ["a"]
    kube.patch(pod, LET_GO)
    kube.wait_until_gone(workload)
    operator.advance(30)
    assert config_maps(kube) == []


def growing(wait=True):
    def resources(ctx):
        builder = ResourceBuilder(ctx, StatefulSet).with_name("db").with_wait_for_ready(wait)
        builder.with_mutator(lambda _: stateful_set(f"{ctx.custom_resource.spec.count}Gi"))
        return [builder.with_recreate_on_immutable_change(orphan=True).build()]

    made = running(resources)
    made.owns = (StatefulSet,)
    return made


def test_recreating_with_orphan_keeps_the_pods(kube):
    kube.run(growing(wait=False))
    demo = kube.wait_for_ready(gadget(kube))
    pod = pod_of(kube, before := kube.get(StatefulSet, "db"))
    kube.wait_for_ready(kube.patch(demo, {"spec": {"count": 2}}))
    assert live(kube, before).metadata.uid != before.metadata.uid
    assert (live(kube, pod).metadata.uid, live(kube, pod).metadata.owner_references) == (pod.metadata.uid, [])


@pytest.mark.soak
def test_recreating_with_orphan_passes_the_crash_check(kube):
    with_pod, seen = set(), set()

    def start_pod(trial):
        if workload := trial.get(StatefulSet, "db"):  # A trial that skips the first state has none yet.
            with_pod.add(pod_of(trial, workload).namespace)

    def look(trial):
        if trial.namespace in with_pod and (workload := trial.get(StatefulSet, "db")):
            size = workload.spec.volume_claim_templates[0].spec.resources.requests["storage"]
            seen.add((size, "runs" if trial.get(Pod, "pod") else "is gone"))

    grown = Gadget(spec=GadgetSpec(count=2))
    options = {"outside": look, "ignore": ["pods*"], "skip": ["restore"]}  # A restore deletes the pod's owner.
    kube.check_safety(growing, Gadget(), start_pod, grown, timeout=20, **options)
    assert seen == {("1Gi", "runs"), ("2Gi", "runs")}


@pytest.mark.soak
@pytest.mark.parametrize("how", ["pruned", "skipped", "finalized"])
def test_a_chain_that_is_deleted_passes_the_crash_check(kube, how):
    def owning():
        made = leaving(how, concurrency=2)
        made.owns = (ConfigMap,)
        return made

    changes = [Gadget(spec=GadgetSpec(count=0))] * (how != "finalized")
    assert kube.check_safety(owning, Gadget(), *changes)


@pytest.mark.parametrize("default", [{}, {"secret": None}], ids=["unset", "None"])
@pytest.mark.parametrize("reader", [DependencyBuilder, ResourceBuilder])
def test_reading_the_output_of_what_is_awaited_is_a_wait_that_names_it(kube, reader, default):
    def pair(ctx):
        vars(ctx.data).update(default)
        first = reader(ctx, Secret).with_name("first")
        if reader is DependencyBuilder:
            first.with_watch()
        second = reader(ctx, ConfigMap).with_key_func(lambda: ObjectKey(ctx.data.secret.name))
        return [first.with_output("secret").build(), second.build()]

    is_resource = reader is ResourceBuilder
    obstacle = kube.apply(Secret(), "first") if is_resource else kube.apply(ConfigMap(), "first")
    kube.run(reconciler(**{"resources" if is_resource else "dependencies": pair}))
    demo = gadget(kube)
    condition = kube.wait_for_condition(demo, status=False)
    assert condition.reason == ("ResourceInTheWay" if is_resource else "DependencyNotFound")
    assert f"Secret {kube.namespace}/first" in condition.message and "ConfigMap" not in condition.message
    kube.delete(obstacle) if is_resource else kube.apply(Secret(), "first")
    kube.wait_for_ready(demo)


def test_reading_an_output_that_is_applied_alongside_names_the_missing_edge(kube):
    async def slow(_):
        await asyncio.sleep(0.01)

    def resources(ctx):
        first = ResourceBuilder(ctx, Secret).with_name("first").with_output("secret").with_before_reconcile(slow)
        second = ResourceBuilder(ctx, ConfigMap).with_key_func(lambda: ObjectKey(ctx.data.secret.name))
        return [first.build(), second.build()]

    kube.run(running(resources, 2))
    assert "Order resources with with_depends_on" in kube.wait_for_condition(gadget(kube), status=False).message


def test_a_built_dependency_or_resource_is_a_step_and_an_edge_may_lead_to_an_earlier_one(kube):
    def builders(ctx):
        return [DependencyBuilder(ctx, Secret).with_name("gate").with_watch().build(), *chain(ctx)]

    kube.run(reconciler(steps=builders))
    demo = gadget(kube)
    kube.wait_for_condition(demo, status=False, reason="DependencyNotFound")
    assert config_maps(kube) == []
    kube.apply(Secret(), "gate")
    kube.wait_for_ready(demo)
    assert config_maps(kube) == ["a", "b", "c"]


@pytest.mark.parametrize("shape", ["one step", "side by side", "a step each", "key functions"])
def test_children_in_many_namespaces_cost_their_owner_few_writes(kube, shape):
    namespaces = [kube.new_namespace() for _ in range(20)]

    def resources(ctx):
        builders = [node(ctx, "copy").with_namespace(namespace) for namespace in namespaces]
        if shape == "key functions":
            builders = [builder.with_key_func(lambda: ObjectKey("copy")) for builder in builders]
        return [builder.build() for builder in builders]

    made = (
        reconciler(steps=resources) if shape == "a step each" else running(resources, 1 + 3 * (shape == "side by side"))
    )
    operator = kube.run(made)
    demo = kube.wait_for_ready(gadget(kube))
    assert [call.resource for call in operator.writes].count("gadgets") <= 6
    kube.delete(demo)
    kube.wait_until_gone(demo)
    assert not any(config_maps(kube, namespace) for namespace in namespaces)
