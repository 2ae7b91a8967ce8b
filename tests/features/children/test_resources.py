import asyncio
import secrets

import pytest

from ctrlfwk import GVK, ResourceBuilder, Step, Unstructured, UntypedResourceBuilder, steps
from ctrlfwk.kinds import ConfigMap, Deployment, Job, ObjectMeta, OwnerReference, Secret, Service
from tests.support.gadgets import Gadget, GlobalGadget, config_maps, gadget, live, ready, reconciler
from tests.support.manifests import crd_yaml, deployment, job, stateful_set
from tests.support.wiretap import Wiretap


def config(ctx, name=None):
    spec = ctx.custom_resource.spec
    return (
        ResourceBuilder(ctx, ConfigMap)
        .with_name(name or spec.target)
        .with_mutator(lambda _: ConfigMap(data={"text": spec.text}))
    )


def owning(customize=lambda builder, ctx: builder, **attributes):
    return reconciler(resources=lambda ctx: [customize(config(ctx), ctx).build()], **attributes)


def keeping(make, customize=lambda builder: builder):
    """Owns what `make(spec)` gives."""

    def resources(ctx):
        wanted = make(ctx.custom_resource.spec)
        return [
            customize(ResourceBuilder(ctx, type(wanted)).with_name("target").with_mutator(lambda _: wanted)).build()
        ]

    return reconciler(resources=resources)


def test_each_hook_fires_only_when_that_really_happened(kube):
    seen = []

    def hooked(builder, ctx):
        builder.with_skip_and_delete_on_condition(lambda: ctx.custom_resource.spec.count == 0).with_output("config")
        for hook in ("create", "update", "delete"):
            getattr(builder, f"with_after_{hook}")(lambda ctx, obj, hook=hook: seen.append((hook, obj.data["text"])))
        builder.with_before_reconcile(lambda ctx: seen.append("before"))
        return builder.with_after_reconcile(
            lambda ctx, obj: seen.append(("after", obj is not None, obj is ctx.data.config))
        )

    operator = kube.run(owning(hooked))
    demo = gadget(kube, text="a")
    there, absent = ("after", True, True), ("after", False, True)
    for patch, expected in [
        ({}, [("create", "a"), there]),
        ({"count": 2}, [there]),
        ({"text": "b"}, [("update", "b"), there]),
        ({"count": 0}, [("delete", "b"), absent, "before", absent]),  # It is held for its hook, and so goes later.
        ({"text": "c"}, [absent]),
    ]:
        kube.patch(demo, {"spec": patch})
        operator.settle()
        assert seen == ["before", *expected]
        seen.clear()


def test_the_mutator_sees_the_live_object(kube):
    def mutate(existing):
        return ConfigMap(data={"first": existing.data["first"] if existing else secrets.token_hex()})

    operator = kube.run(owning(lambda builder, ctx: builder.with_mutator(mutate)))
    gadget(kube)
    operator.resync()
    assert [str(call) for call in operator.writes if call.resource == "configmaps"] == ["create configmaps target"]


@pytest.mark.parametrize(
    ("mutate", "advice"),
    [
        (lambda existing: existing or ConfigMap(), "returned the live object"),
        (lambda existing: existing.model_copy() if existing else ConfigMap(), "returned the live object, or a copy"),
        (lambda existing: None, "returned a NoneType. Return a new ConfigMap"),
        (lambda existing: ConfigMap(metadata=ObjectMeta(name="other")), "name is 'other', but 'target' is declared"),
    ],
)
def test_a_mutator_that_returns_the_wrong_thing_is_told_so(kube, mutate, advice):
    operator = kube.run(owning(lambda builder, ctx: builder.with_mutator(mutate)))
    demo = gadget(kube)
    operator.resync()
    assert advice in ready(kube, demo).message


def test_a_resource_that_is_declared_twice_is_refused(kube):
    kube.run(
        reconciler(resources=lambda ctx: [config(ctx).build(), config(ctx).with_skip_and_delete_on_condition().build()])
    )
    assert "declared twice" in kube.wait_for_condition(gadget(kube), status=False).message
    assert config_maps(kube) == ["target"]


@pytest.mark.parametrize(
    ("kind", "fields", "said"),
    [
        ("ConfigMap", {"dtaa": {}}, ".dtaa"),
        ("ResourceQuota", {"spec": {"hard": {"cpu": "lots"}}}, "quantities must match"),
        ("ConfigMap", {"binaryData": {"a": "!!"}}, "illegal base64"),
    ],
)
def test_a_body_that_the_server_refuses_with_a_500_is_terminal(kube, kind, fields, said):
    gvk = GVK("", "v1", kind)
    made = reconciler(
        resources=lambda ctx: [
            UntypedResourceBuilder(ctx, gvk).with_name("a").with_mutator(lambda _: Unstructured(**fields)).build()
        ]
    )
    operator = kube.run(made)
    demo = gadget(kube)
    operator.advance(3600)
    assert (ready(kube, demo).reason, len(made.passes)) == ("Invalid", 1)
    assert said in ready(kube, demo).message


def test_a_child_of_a_cluster_scoped_owner_is_told_how_to_get_a_namespace(kube):
    demo = GlobalGadget(metadata=ObjectMeta(name=kube.namespace, labels={"test": kube.namespace}))
    kube.run(owning(kind=GlobalGadget, selector=f"test={kube.namespace}"))
    message = kube.wait_for_condition(kube.apply(demo), status=False, reason="TerminalError").message
    assert "with_namespace" in message


def test_all_resources_are_tried_but_single_steps_gate_each_other(kube):
    def pair(ctx):
        name = ctx.custom_resource.name
        first = config(ctx, f"{name}-1").with_is_ready_func(lambda obj: "done" in obj.metadata.labels)
        return [first.build(), config(ctx, f"{name}-2").build()]

    def all_steps(ctx):
        return (
            [steps.reconcile_resources()]
            if ctx.custom_resource.name == "all"
            else [steps.reconcile_resource(each) for each in pair(ctx)]
        )

    operator = kube.run(reconciler(resources=pair, steps=all_steps))
    gadget(kube, "all")
    gated = gadget(kube, "gated")
    operator.settle()
    assert config_maps(kube) == ["all-1", "all-2", "gated-1"]
    kube.patch(kube.get(ConfigMap, "gated-1"), {"metadata": {"labels": {"done": ""}}})
    kube.wait_for_ready(gated)
    assert "gated-2" in config_maps(kube)


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize("controlled", [False, True])
def test_what_is_not_ours_is_never_changed_or_deleted(kube, skip, controlled):
    boss = kube.apply(Secret(), "boss")
    reference = OwnerReference(api_version="v1", kind="Secret", name="boss", uid=boss.metadata.uid, controller=True)
    theirs = kube.apply(
        ConfigMap(metadata=ObjectMeta(owner_references=[reference] * controlled), data={"text": "theirs"}), "target"
    )
    operator = kube.run(
        owning(lambda builder, ctx: builder.with_skip_and_delete_on_condition(skip).with_adopt(controlled))
    )
    demo = gadget(kube)
    operator.settle()
    assert live(kube, theirs) == theirs
    if skip:
        assert ready(kube, demo).status == "True"
        return
    whose = "belongs to Secret boss" if controlled else "is not ours"
    assert f"ConfigMap {kube.namespace}/target is in the way: it {whose}" in ready(kube, demo).message
    kube.delete(theirs)
    operator.settle()
    assert ready(kube, demo).status == "True"


def test_an_object_that_appears_just_before_the_create_is_not_taken(kube):
    async def get_there_first(request):
        if request.method == "PATCH" and "/configmaps/" in request.target:
            await kube._client.apply(ConfigMap(metadata=ObjectMeta(name="target"), data={"mine": "first"}))

    kube._run([owning()], {}, Wiretap(get_there_first).wrap)
    kube.wait_for_condition(gadget(kube), status=False, reason="ResourceInTheWay")
    assert kube.get(ConfigMap, "target").data == {"mine": "first"}


@pytest.mark.parametrize("create_only", [False, True])
def test_adopting_is_opt_in_and_takes_an_object_with_no_owner(kube, create_only):
    orphan = kube.apply(ConfigMap(data={"text": "old", "extra": "kept"}), "target")
    operator = kube.run(owning(lambda builder, ctx: builder.with_adopt().with_create_only(create_only)))
    demo = kube.wait_for_ready(gadget(kube, text="new"))
    adopted = live(kube, orphan)
    assert adopted.data == {"text": "old" if create_only else "new", "extra": "kept"}
    assert [each.uid for each in adopted.metadata.owner_references] == [demo.metadata.uid]
    operator.clear()
    operator.resync()
    assert operator.writes == []


def test_create_only_is_never_applied_again_and_its_output_is_live(kube):
    async def note(ctx, obj):
        ctx.custom_resource.status.note = ctx.data.config.data["text"]

    kube.run(owning(lambda builder, ctx: builder.with_create_only().with_output("config").with_after_reconcile(note)))
    demo = kube.wait_for_ready(gadget(kube, text="first"))
    assert kube.wait_for_ready(kube.patch(demo, {"spec": {"text": "second"}})).status.note == "first"
    kube.patch(kube.get(ConfigMap, "target"), {"data": {"text": "by hand"}})
    kube.wait_for(demo, lambda now: now.status.note == "by hand")


@pytest.mark.parametrize("can_be_paused", [True, False])
def test_the_pause_label_on_a_child_stops_its_updates_only_if_it_can_be_paused(kube, can_be_paused):
    operator = kube.run(owning(lambda builder, ctx: builder.with_can_be_paused(can_be_paused)))
    kube.wait_for_ready(gadget(kube, text="ours"))
    child = kube.patch(
        kube.get(ConfigMap, "target"), {"metadata": {"labels": {"ctrlfwk.com/pause": "x"}}, "data": {"text": "mine"}}
    )
    operator.settle()
    assert live(kube, child).data["text"] == ("mine" if can_be_paused else "ours")
    kube.patch(child, {"metadata": {"labels": {"ctrlfwk.com/pause": None}}})
    kube.wait_for(child, lambda now: now.data["text"] == "ours")


def test_a_failed_job_and_a_stuck_rollout_show_as_failures_with_their_reasons(kube):
    def resources(ctx):
        return [
            ResourceBuilder(ctx, type(each)).with_name("target").with_mutator(lambda _, each=each: each).build()
            for each in (job(), deployment())
        ]

    kube.run(reconciler(resources=resources))
    demo = gadget(kube)
    kube.wait_for_condition(demo, status=False, reason="ResourceNotReady")
    failed = [
        {"type": name, "status": "True", "reason": "BackoffLimitExceeded"} for name in ("FailureTarget", "Failed")
    ]
    kube.patch(
        kube.get(Job, "target"), {"status": {"startTime": "2001-01-01T00:00:00Z", "conditions": failed}}, status=True
    )
    stuck = {"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded", "message": "it timed out"}
    kube.patch(
        kube.get(Deployment, "target"), {"status": {"observedGeneration": 1, "conditions": [stuck]}}, status=True
    )
    kube.wait_for(demo, lambda now: now.status.conditions[0].message.count("has failed") == 2)
    condition = ready(kube, demo)
    assert condition.reason == "ResourceFailed"
    assert "BackoffLimitExceeded" in condition.message and "ProgressDeadlineExceeded: it timed out" in condition.message


def test_a_custom_child_with_no_status_is_waited_for_only_on_request(kube):
    gvk = GVK("children.ctrlfwk.com", "v1", "Probe")
    kube.apply_yaml(crd_yaml(gvk))

    def resources(ctx):
        builder = UntypedResourceBuilder(ctx, gvk).with_name(ctx.custom_resource.name)
        return [(builder.with_wait_for_ready() if ctx.custom_resource.name == "patient" else builder).build()]

    kube.run(reconciler(resources=resources))
    kube.wait_for_ready(gadget(kube, "plain"))
    patient = gadget(kube, "patient")
    assert "no Ready condition yet" in kube.wait_for_condition(patient, status=False).message
    kube.patch(kube.get(gvk, "patient"), {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, status=True)
    kube.wait_for_ready(patient)


def test_a_child_that_this_process_reconciles_is_waited_for_and_a_cluster_scoped_owner_is_referenced(kube):
    parent = reconciler(
        kind=GlobalGadget,
        resources=lambda ctx: [ResourceBuilder(ctx, Gadget).with_name("child").with_namespace(kube.namespace).build()],
    )
    kube.run(
        parent,
        owning(
            lambda builder, ctx: builder.with_name(ctx.custom_resource.name).with_is_ready_func(
                lambda obj: "done" in obj.metadata.labels
            )
        ),
    )
    top = kube.apply(GlobalGadget(), kube.namespace)
    kube.wait_until(lambda: kube.get(ConfigMap, "child"))
    assert kube.wait_for_condition(top, status=False).reason == "ResourceNotReady"
    kube.patch(kube.get(ConfigMap, "child"), {"metadata": {"labels": {"done": ""}}})
    assert kube.wait_for_ready(top).metadata.finalizers == []
    kube.delete(top)
    kube.wait_until(lambda: kube.get(Gadget, "child") is None, "the garbage collector", timeout=60)


IMMUTABLE = {
    "job": (lambda spec: job(f"example.com/job:{spec.count}"), "spec.template"),
    "stateful set": (lambda spec: stateful_set(f"{spec.count}Gi"), "spec.volumeClaimTemplates"),
    "service": (
        lambda spec: Service(spec={"ports": [{"port": 80}], "clusterIP": "None" if spec.count == 2 else None}),
        "spec.clusterIPs[0]",
    ),
    "secret": (lambda spec: Secret(immutable=True, string_data={"a": f"value-{spec.count}"}), "data"),
}


@pytest.mark.parametrize(("make", "field"), IMMUTABLE.values(), ids=IMMUTABLE)
@pytest.mark.parametrize("recreate", [False, True])
def test_a_change_to_an_immutable_field_is_named_or_on_request_recreates(kube, make, field, recreate):
    kube.run(
        keeping(make, lambda builder: builder.with_wait_for_ready(False).with_recreate_on_immutable_change(recreate))
    )
    demo = kube.wait_for_ready(gadget(kube))
    kind = type(make(demo.spec))
    before = kube.get(kind, "target")
    kube.patch(demo, {"spec": {"count": 2}})
    if recreate:
        kube.wait_for_ready(demo)
        assert kube.get(kind, "target").metadata.uid != before.metadata.uid
    else:
        message = kube.wait_for_condition(demo, status=False, reason="ImmutableField").message
        assert f": {field} cannot be changed" in message
        assert kube.get(kind, "target") == before


def test_nothing_is_deleted_to_recreate_an_object_that_is_invalid_anyway(kube):
    make = lambda spec: job("example.com/job:1" if spec.count == 1 else "")  # noqa: E731
    kube.run(keeping(make, lambda builder: builder.with_wait_for_ready(False).with_recreate_on_immutable_change()))
    demo = kube.wait_for_ready(gadget(kube))
    kube.wait_for_condition(kube.patch(demo, {"spec": {"count": 2}}), status=False, reason="Invalid")
    assert kube.get(Job, "target")


def test_the_value_of_a_secret_that_is_skipped_stays_out_of_a_hooks_log(kube):
    def shout(ctx, obj):
        ctx.log.info("deleted {}", obj.text("key"))

    def resources(ctx):
        builder = (
            ResourceBuilder(ctx, Secret).with_name("a").with_mutator(lambda _: Secret(string_data={"key": "hunter22"}))
        )
        return [
            builder.with_skip_and_delete_on_condition(ctx.custom_resource.spec.count == 0)
            .with_after_delete(shout)
            .build()
        ]

    kube.run(reconciler(resources=resources))
    demo = kube.wait_for_ready(gadget(kube))
    kube.wait_for_ready(kube.patch(demo, {"spec": {"count": 0}}))
    assert [line for line in kube.log if "deleted ***" in line] and "hunter22" not in str(kube.log)


@pytest.mark.parametrize("create_only", [False, True])
def test_an_owner_that_was_deleted_during_its_reconcile_adopts_nothing(kube, create_only):
    """The garbage collector would delete what it had adopted, such as the children that were to be orphaned."""
    orphan = kube.apply(ConfigMap(), "orphan")

    def delete(ctx):
        if ctx.custom_resource.spec.target == "orphan":
            kube.delete(ctx.custom_resource)

    def plan(ctx):
        return [
            steps.finalizer("outside", lambda _: None),
            Step("meanwhile", delete),
            steps.reconcile_resource(config(ctx).with_adopt().with_create_only(create_only).build()),
        ]

    operator = kube.run(reconciler(steps=plan))
    demo = kube.patch(kube.wait_for_ready(gadget(kube)), {"spec": {"target": "orphan"}})
    kube.wait_until_gone(demo)
    operator.settle()
    assert live(kube, orphan) == orphan


def racing(kube, make_patch):
    """Patches the child just before each of the operator's updates to it arrives."""

    async def before(request):
        if "/configmaps/" in request.target and "force=true" in request.target:
            await asyncio.to_thread(lambda: kube.patch(kube.get(ConfigMap, "target"), make_patch()))

    operator = kube._run([owning()], {}, Wiretap(before).wrap)
    demo = kube.patch(kube.wait_for_ready(gadget(kube, text="early")), {"spec": {"text": "late"}})
    operator.settle()
    return ready(kube, demo).reason, kube.get(ConfigMap, "target")


def test_a_child_that_was_orphaned_after_it_was_read_is_not_taken_back(kube):
    """With its reference restored, the garbage collector would delete it after all."""
    reason, child = racing(kube, lambda: {"metadata": {"ownerReferences": None}})
    assert (reason, child.data, child.metadata.owner_references) == ("ResourceInTheWay", {"text": "early"}, [])


def test_a_child_that_others_never_stop_writing_to_is_still_updated(kube):
    reason, child = racing(kube, lambda: {"data": {"theirs": secrets.token_hex()}})
    assert (reason, child.data["text"], len(child.data)) == ("Reconciled", "late", 2)


def test_an_update_whose_reply_is_lost_still_runs_its_hook_once(kube):
    tap, updated, lost = Wiretap(), [], []
    kube._run([owning(lambda builder, _: builder.with_after_update(lambda _, obj: updated.append(obj)))], {}, tap.wrap)
    demo = kube.wait_for_ready(gadget(kube, text="early"))
    tap.lose_reply = lambda request: "/configmaps/" in request.target and not lost and not lost.append(request)
    kube.wait_for_ready(kube.patch(demo, {"spec": {"text": "late"}}))
    assert lost and [each.data for each in updated] == [{"text": "late"}]
