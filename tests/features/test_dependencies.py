import secrets

import pytest

from ctrlfwk import GVK, DependencyBuilder, Model, ObjectKey, Step, UntypedDependencyBuilder, steps
from ctrlfwk.kinds import ConfigMap, ObjectMeta, Secret
from tests.support.gadgets import Gadget, GlobalGadget, gadget, live, ready, reconciler
from tests.support.manifests import crd_yaml, deployment
from tests.support.wiretap import Wiretap


def secret(ctx):
    return DependencyBuilder(ctx, Secret).with_name(ctx.custom_resource.spec.target)


def is_complete(obj):
    return obj.text("done") == "yes"


@pytest.mark.parametrize(
    ("stored", "optional", "wait", "reason"),
    [
        (None, True, False, "Reconciled"),
        (None, True, True, "Reconciled"),
        (None, False, False, "DependencyNotFound"),
        ("no", False, True, "DependencyNotReady"),
        ("no", True, True, "DependencyNotReady"),
        ("no", False, False, "Reconciled"),
        ("yes", False, True, "Reconciled"),
    ],
)
def test_each_row_of_the_resolution_table_holds_and_runs_both_hooks(kube, stored, optional, wait, reason):
    seen = []
    if stored:
        kube.apply(Secret(string_data={"done": stored}), "target")

    def dependencies(ctx):
        builder = secret(ctx).with_optional(optional).with_wait_for_ready(wait).with_readiness_condition(is_complete)
        builder.with_output("maybe").with_before_reconcile(lambda ctx: seen.append("before"))
        return [builder.with_after_reconcile(lambda ctx, obj: seen.append(obj and obj.text("done"))).build()]

    outputs = []
    record = Step("record", lambda ctx: outputs.append(ctx.data.maybe and ctx.data.maybe.name))
    kube.run(reconciler(dependencies=dependencies, steps=lambda _: [steps.resolve_dynamic_dependencies(), record]))
    kube.wait_for_condition(gadget(kube), status=reason == "Reconciled", reason=reason)
    assert seen == ["before", stored]
    assert outputs == ([stored and "target"] if reason == "Reconciled" else [])


@pytest.mark.parametrize("stored", [None, "no"])
def test_an_unwatched_dependency_is_tried_again_after_thirty_seconds_and_not_before(kube, stored):
    made = reconciler(
        dependencies=lambda ctx: [secret(ctx).with_wait_for_ready().with_is_ready_func(is_complete).build()]
    )
    operator = kube.run(made)
    if stored:
        kube.apply(Secret(string_data={"done": stored}), "target")
    demo = gadget(kube)
    kube.wait_for_condition(demo, status=False)
    [(timer, _)] = operator._engine.controllers[0].queue._timers.values() or kube.wait_until(
        operator._engine.controllers[0].queue._timers.values
    )
    remaining = timer.when() - kube._cluster._loop.time()
    kube.apply(Secret(string_data={"done": "yes"}), "target")

    operator.advance(remaining - 10)
    assert (made.passes, ready(kube, demo).status) == (["demo"], "False")
    assert 20 < remaining <= 30
    operator.advance(10)
    assert (made.passes, ready(kube, demo).status) == (["demo", "demo"], "True")
    assert not [call for call in operator.calls if call.resource == "secrets" and call.verb != "get"]


def test_an_unwatched_dependency_is_read_afresh_by_each_reconcile(kube):
    kube.apply(Secret(), "target")
    operator = kube.run(reconciler(dependencies=lambda ctx: [secret(ctx).build()]))
    kube.wait_for_ready(gadget(kube))
    operator.resync()
    assert [str(call) for call in operator.calls if call.resource == "secrets"] == ["get secrets target"] * 2


@pytest.mark.parametrize("method", ["with_watch", "with_add_managed_by_annotation"])
def test_creating_changing_and_deleting_a_watched_dependency_each_wake_its_owner(kube, method):
    def dependencies(ctx):
        return [getattr(secret(ctx), method)().with_wait_for_ready().with_is_ready_func(is_complete).build()]

    operator = kube.run(reconciler(dependencies=dependencies))
    demo = gadget(kube)
    # Settling lets no requeue fire, so only the watch can have done each of these.
    for act, reason in [
        (lambda: None, "DependencyNotFound"),
        (lambda: kube.apply(Secret(), "target"), "DependencyNotReady"),
        (lambda: kube.apply(Secret(string_data={"done": "yes"}), "target"), "Reconciled"),
        (lambda: kube.delete(kube.get(Secret, "target")), "DependencyNotFound"),
    ]:
        act()
        operator.settle()
        assert ready(kube, demo).reason == reason


def test_with_watch_writes_nothing_but_the_status(kube):
    kube.apply(Secret(), "target")
    operator = kube.run(reconciler(dependencies=lambda ctx: [secret(ctx).with_watch().build()]))
    demo = kube.wait_for_ready(gadget(kube))
    operator.settle()
    assert [str(call) for call in operator.writes] == ["patch gadgets/status demo"]
    assert demo.metadata.finalizers == []


def test_a_kind_is_watched_from_its_first_use_by_metadata_alone(kube):
    tap = Wiretap()

    def accepts():
        return {request.target.partition("?")[0].rpartition("/")[2]: request.accept for request in tap.streamed}

    operator = kube._run([reconciler(dependencies=lambda ctx: [secret(ctx).with_watch().build()])], {}, tap.wrap)
    operator.settle()
    assert "secrets" not in {call.resource for call in operator.calls}
    gadget(kube)
    kube.wait_until(lambda: "secrets" in accepts())
    assert "as=PartialObjectMetadata;" in accepts()["secrets"]


def test_only_what_is_depended_on_is_fetched_and_once_for_each_change(kube):
    kube.apply(Secret(), "target")
    kube.apply(Secret(), "unrelated")
    made = reconciler(dependencies=lambda ctx: [secret(ctx).with_watch().build()])
    operator = kube.run(made)
    for index in range(8):
        gadget(kube, f"g{index}")
    operator.settle()
    made.passes.clear()
    for name in ("unrelated", "target"):
        kube.apply(Secret(string_data={"a": "b"}), name)
    operator.settle()
    assert sorted(made.passes) == [f"g{index}" for index in range(8)]
    assert [call.name for call in operator.calls if (call.verb, call.resource) == ("get", "secrets")] == ["target"] * 2


def test_a_dependency_made_while_it_is_being_looked_for_is_not_missed(kube):
    def create_it(ctx, obj):
        if obj is None:
            kube.apply(Secret(), "target")

    operator = kube.run(
        reconciler(dependencies=lambda ctx: [secret(ctx).with_watch().with_after_reconcile(create_it).build()])
    )
    demo = gadget(kube)
    operator.settle()
    assert ready(kube, demo).status == "True"


def test_all_dependencies_are_tried_and_the_message_names_twenty_and_counts_the_rest(kube):
    def dependencies(ctx):
        named = [DependencyBuilder(ctx, Secret).with_name(f"s{index:02}") for index in range(23)]
        named[0].with_user_identifier("the database")
        return [each.build() for each in named]

    kube.run(reconciler(dependencies=dependencies))
    message = kube.wait_for_condition(gadget(kube), status=False).message
    assert message.startswith(f"Waiting for the database (Secret {kube.namespace}/s00): it does not exist; ")
    assert "/s19" in message and "/s20" not in message
    assert message.endswith("; and 3 more")


def test_an_error_outranks_a_wait_and_the_after_hook_still_runs(kube):
    after = []

    def dependencies(ctx):
        failing = DependencyBuilder(ctx, ConfigMap).with_name("other").with_before_reconcile(lambda ctx: 1 / 0)
        return [secret(ctx).build(), failing.with_after_reconcile(lambda ctx, obj: after.append(obj)).build()]

    kube.run(reconciler(dependencies=dependencies))
    condition = kube.wait_for_condition(gadget(kube), status=False, reason="ReconcileError")
    assert condition.message.index("ZeroDivisionError") < condition.message.index("Waiting for Secret")
    kube.wait_until(lambda: len(after) > 2, "retries well before 30 s")
    assert set(after) == {None}


def test_a_key_function_can_use_an_earlier_output_and_another_namespace(kube):
    elsewhere = kube.new_namespace()
    kube.apply(ConfigMap(data={"secret": "far"}), "pointer")
    kube.apply(Secret(metadata=ObjectMeta(name="far", namespace=elsewhere)))

    async def note(ctx, obj):
        ctx.custom_resource.status.note = f"{obj.namespace}/{obj.name}"

    def dependencies(ctx):
        far = DependencyBuilder(ctx, Secret).with_key_func(lambda: ObjectKey(ctx.data.config.data["secret"], elsewhere))
        return [
            DependencyBuilder(ctx, ConfigMap).with_key(ObjectKey("pointer")).with_output("config").build(),
            far.with_watch().with_after_reconcile(note).build(),
            DependencyBuilder(ctx, Secret).with_namespace(elsewhere).with_name("far").build(),
        ]

    kube.run(reconciler(dependencies=dependencies))
    assert kube.wait_for_ready(gadget(kube)).status.note == f"{elsewhere}/far"


def test_waiting_with_no_function_uses_the_kinds_usual_rule(kube):
    workload = kube.apply(deployment(), "target")
    kube.run(
        reconciler(
            dependencies=lambda ctx: [
                DependencyBuilder(ctx, type(workload)).with_name("target").with_wait_for_ready().with_watch().build()
            ]
        )
    )
    demo = gadget(kube)
    kube.wait_for_condition(demo, status=False, reason="DependencyNotReady")
    kube.roll_out(workload)
    kube.wait_for_ready(demo)


def test_an_owners_status_wakes_whoever_depends_on_it(kube):
    def dependencies(ctx):
        if ctx.custom_resource.name == "first":
            return [secret(ctx).with_watch().build()]
        return [DependencyBuilder(ctx, Gadget).with_name("first").with_wait_for_ready().with_watch().build()]

    operator = kube.run(reconciler(dependencies=dependencies))
    gadget(kube, "first")
    second = gadget(kube, "second")
    operator.settle()
    assert ready(kube, second).reason == "DependencyNotReady"
    kube.apply(Secret(), "target")
    operator.settle()
    assert ready(kube, second).status == "True"


def test_an_untyped_dependency_waits_for_its_crd_and_is_read_through_a_contract(kube):
    class Endpoint(Model):
        host_name: str

    gvk = GVK(f"late{secrets.token_hex(3)}.ctrlfwk.com", "v1", "Database")

    def dependencies(ctx):
        builder = UntypedDependencyBuilder(ctx, gvk).with_name("db").with_watch().with_output("anything")
        return [builder.with_optional(ctx.custom_resource.name == "optional").build()]

    async def note(ctx):
        if database := ctx.data.anything:
            ctx.custom_resource.status.note = (
                f"{database.contract(Endpoint, 'endpoint').host_name} {database.get('spec', 'sizes', 1)}"
            )

    kube.run(
        reconciler(
            dependencies=dependencies, steps=lambda _: [steps.resolve_dynamic_dependencies(), Step("note", note)]
        )
    )
    optional, required = kube.wait_for_ready(gadget(kube, "optional")), gadget(kube, "required")
    assert "install its CRD" in kube.wait_for_condition(required, status=False, reason="DependencyNotFound").message

    kube.apply_yaml(crd_yaml(gvk, status=False))
    [database] = kube.apply_yaml(
        f"{{apiVersion: {gvk.api_version}, kind: Database, metadata: {{name: db}}, spec: {{sizes: [1, 2]}}}}"
    )
    kube.patch(database, {"status": {"endpoint": {"hostName": "db.local"}}})
    for each in (optional, required):
        kube.wait_for(each, lambda now: now.status.note == "db.local 2")


def test_a_cluster_scoped_owner_must_name_a_namespace(kube):
    def dependencies(ctx):
        return [secret(ctx).with_namespace(ctx.custom_resource.spec.text).with_watch().build()]

    kube.apply(Secret(), "target")
    kube.run(reconciler(dependencies=dependencies, kind=GlobalGadget))
    demo = kube.apply(GlobalGadget(), kube.namespace)
    assert "is given no namespace" in kube.wait_for_condition(demo, status=False, reason="TerminalError").message
    kube.wait_for_ready(kube.patch(demo, {"spec": {"text": kube.namespace}}))
    kube.delete(demo)


@pytest.mark.parametrize("field", ["target", "text"])
@pytest.mark.parametrize(
    "name", ["../configmaps/target", "..", "a%2Fb", "target?watch=1", "target#x", "t arget", "tärget\n"]
)
def test_a_name_from_a_spec_never_changes_the_url(kube, name, field):
    kube.apply(Secret(), "target")
    operator = kube.run(
        reconciler(dependencies=lambda ctx: [secret(ctx).with_namespace(ctx.custom_resource.spec.text).build()])
    )
    demo = gadget(kube, **{field: name})
    kube.wait_for_condition(demo, status=False)
    asked = {
        (call.resource, call.namespace, call.name) for call in operator.calls if call.verb == "get" and call.resource
    }
    assert asked <= {("secrets", kube.namespace, name), ("secrets", name, "target")}
    kube.delete(demo)
    assert live(kube, demo) is None


def test_a_readiness_function_is_waited_for_by_itself(kube):
    def dependencies(ctx):
        return [
            DependencyBuilder(ctx, Secret).with_name("key").with_watch().with_is_ready_func(lambda it: it.data).build()
        ]

    secret = kube.apply(Secret(), "key")
    kube.run(reconciler(dependencies=dependencies))
    kube.wait_for_condition(demo := gadget(kube), status=False, reason="DependencyNotReady")
    kube.patch(secret, {"stringData": {"a": "b"}})
    assert kube.wait_for_ready(demo)
