import pytest

from ctrlfwk import (
    GVK,
    ApiError,
    CustomResource,
    DependencyBuilder,
    ObjectKey,
    RequeueIn,
    ResourceBuilder,
    Selector,
    Step,
    UntypedResourceBuilder,
    steps,
)
from ctrlfwk.kinds import ClusterRole, ConfigMap, Secret, ServiceAccount
from tests.support.gadgets import FINALIZER, GROUP, Gadget, config_maps, gadget, live, ready, reconciler, referrers
from tests.support.kubectl import Kubectl
from tests.support.wiretap import Wiretap

OUTSIDE = f"{GROUP}/outside"


def managed(ctx):
    builder = DependencyBuilder(ctx, Secret).with_name("target").with_add_managed_by_annotation().with_output("secret")
    return [builder.with_wait_for_ready().with_is_ready_func(lambda secret: not secret.data).build()]


def cleaning(cleanup, *more, **declarations):
    defaults = [steps.resolve_dynamic_dependencies(), steps.reconcile_resources()]
    return reconciler(steps=lambda _: [*more, *defaults, steps.finalizer("outside", cleanup)], **declarations)


def test_a_finalizer_is_in_place_before_the_first_step_wherever_it_stands(kube):
    seen = []
    kube.run(
        cleaning(
            lambda _: None, Step("first", lambda ctx: seen.append(live(kube, ctx.custom_resource).metadata.finalizers))
        )
    )
    kube.wait_for_ready(gadget(kube))
    assert seen == [[OUTSIDE]]


def test_a_cleanup_is_retried_until_done_and_references_are_released_last(kube):
    secret, answers, calls = kube.apply(Secret(), "target"), [RuntimeError("registry down")], []

    async def cleanup(ctx):
        calls.append((ctx.is_finalizing, ctx.data.secret.name))
        if isinstance(answers[0], Exception):
            raise answers[0]
        return answers[0]

    operator = kube.run(cleaning(cleanup, dependencies=managed))
    demo = kube.wait_for_ready(gadget(kube))
    kube.delete(demo)
    kube.apply(Secret(string_data={"not": "ready"}), "target")
    assert kube.wait_for(demo, lambda now: now.status.conditions[0].reason == "CleanupFailed")
    assert ready(kube, demo).message == f"Cleanup {OUTSIDE}: RuntimeError: registry down"
    for answers[0], words in ((RequeueIn(5, "draining"), "draining"), (False, "not done yet")):
        operator.advance(1000)
        assert (ready(kube, demo).reason, words in ready(kube, demo).message) == ("CleanupPending", True)
        assert referrers(kube, secret) == ["demo"]
    answers[0] = None
    operator.advance(30)
    assert (live(kube, demo), referrers(kube, secret), set(calls)) == (None, [], {(True, "target")})


def test_no_mutator_or_custom_step_runs_and_a_missing_dependency_is_none(kube):
    secret, ran = kube.apply(Secret(), "target"), []

    def resources(ctx):
        return [
            ResourceBuilder(ctx, ConfigMap)
            .with_name("child")
            .with_output("config")
            .with_mutator(lambda _: ran.append("mutator") or ConfigMap())
            .build()
        ]

    made = cleaning(
        lambda ctx: ran.append((ctx.data.secret, ctx.data.config.name)),
        Step("custom", lambda _: ran.append("step")),
        dependencies=managed,
        resources=resources,
    )
    first = kube.run(made)
    demo = kube.wait_for_ready(gadget(kube))
    first.stop()
    ran.clear()
    kube.delete(secret)
    kube.delete(demo)
    kube.run(made)
    kube.wait_until_gone(demo)
    assert ran == [(None, "child")]


def test_cleanups_run_in_reverse_and_a_finished_one_is_not_run_again(kube):
    ran = []

    def all_steps(ctx):
        return [
            steps.finalizer("a", lambda _: ran.append("a") or len(ran) > 2),
            steps.finalizer("example.com/b", lambda _: ran.append("b")),
        ]

    operator = kube.run(reconciler(steps=all_steps))
    demo = kube.wait_for_ready(gadget(kube))
    kube.delete(demo)
    operator.advance(30)
    assert (ran, live(kube, demo)) == (["b", "a", "a"], None)


@pytest.mark.parametrize(
    ("later", "cause"), [(lambda _: [], "no longer declares it"), (lambda _: 1 / 0, "ZeroDivisionError")]
)
def test_a_cleanup_that_cannot_be_loaded_holds_the_deletion_and_is_named(kube, later, cause):
    first = kube.run(cleaning(lambda _: None))
    demo = kube.wait_for_ready(gadget(kube))
    first.stop()
    operator = kube.run(reconciler(steps=later))
    operator.settle()
    kube.delete(demo)
    message = kube.wait_for_condition(demo, status=False).message
    assert f"Cleanup {OUTSIDE} cannot be loaded" in message and cause in message
    kube.patch(demo, {"metadata": {"finalizers": None}})
    kube.wait_until_gone(demo)


def test_our_own_cleanup_needs_none_of_the_authors_code_and_leaves_others_finalizers(kube):
    elsewhere, secret = kube.new_namespace(), kube.apply(Secret(), "target")

    def resources(ctx):
        far = ResourceBuilder(ctx, ConfigMap).with_name("far").with_namespace(elsewhere)
        return [far.build(), ResourceBuilder(ctx, ClusterRole).with_name(kube.namespace).build()]

    first = kube.run(reconciler(dependencies=managed, resources=resources))
    demo = kube.wait_for_ready(gadget(kube))
    assert demo.metadata.finalizers == [FINALIZER, "resources.ctrlfwk.com/gadget"]
    assert kube.get(ConfigMap, "far", namespace=elsewhere).metadata.owner_references == []
    first.stop()
    kube.patch(demo, {"metadata": {"finalizers": [*demo.metadata.finalizers, "example.com/theirs"]}})
    kube.delete(demo)
    kube.run(reconciler(steps=lambda _: 1 / 0)).settle()
    assert live(kube, demo).metadata.finalizers == ["example.com/theirs"]
    assert (config_maps(kube, elsewhere), kube.get(ClusterRole, kube.namespace), referrers(kube, secret)) == (
        [],
        None,
        [],
    )


def test_a_child_that_requires_manual_deletion_is_seen_gone_before_the_owner_goes(kube):
    seen = []

    def resources(ctx):
        def child(name, required):
            builder = (
                ResourceBuilder(ctx, ConfigMap).with_name(name).with_require_manual_deletion_for_finalize(required)
            )
            builder.with_after_delete(lambda ctx, obj: seen.append(f"deleted {name}"))
            return builder.with_after_finalize(
                lambda ctx, obj: seen.append(f"finalized {name} {obj and obj.name}")
            ).build()

        return [child("manual", True), child("spared", lambda obj: obj.name != "spared")]

    operator = kube.run(reconciler(resources=resources))
    demo = kube.wait_for_ready(gadget(kube))
    manual = kube.patch(kube.get(ConfigMap, "manual"), {"metadata": {"finalizers": ["example.com/slow"]}})
    kube.delete(demo)
    assert "manual: it is being deleted" in kube.wait_for_condition(demo, status=False).message
    assert seen == ["deleted manual"]
    kube.patch(manual, {"metadata": {"finalizers": None}})
    operator.advance(30)
    assert live(kube, demo) is None
    assert seen == ["deleted manual", "finalized manual None", "finalized spared spared"]


def test_a_failing_finalize_hook_holds_the_deletion(kube):
    faults = [OSError("disk full")]

    def hook(ctx, obj):
        if faults:
            raise faults[0]

    kube.run(
        reconciler(
            resources=lambda ctx: [ResourceBuilder(ctx, ConfigMap).with_name("a").with_after_finalize(hook).build()]
        )
    )
    demo = kube.wait_for_ready(gadget(kube))
    kube.delete(demo)
    assert (
        "after_finalize hook of ConfigMap"
        in kube.wait_for_condition(demo, status=False, reason="CleanupFailed").message
    )
    faults.clear()
    kube.wait_until_gone(demo)


@pytest.mark.parametrize(("cascade", "left"), [("background", []), ("foreground", []), ("orphan", ["manual", "plain"])])
def test_each_cascade_of_kubectl_does_what_its_users_expect(kube, embedded, cascade, left):
    def resources(ctx):
        manual = ResourceBuilder(ctx, ConfigMap).with_name("manual").with_require_manual_deletion_for_finalize()
        return [ResourceBuilder(ctx, ConfigMap).with_name("plain").build(), manual.build()]

    cleaned = []
    operator = kube.run(cleaning(lambda _: cleaned.append(True), resources=resources))
    gadget(kube)
    kubectl, demo = Kubectl(embedded), (f"gadgets.{GROUP}/demo", "-n", kube.namespace, "--timeout=60s")
    kubectl("wait", "--for=condition=Ready", *demo)
    kubectl("delete", f"--cascade={cascade}", *demo)
    if cascade == "background":
        kube.wait_until(lambda: not config_maps(kube), "the garbage collector", timeout=60)
    operator.settle()
    assert (config_maps(kube), bool(cleaned)) == (left, True)
    assert len([call for call in operator.writes if call.verb == "create"]) == 2
    assert all(not each.metadata.owner_references for each in kube.list(ConfigMap))


def test_a_read_that_fails_is_not_taken_for_a_missing_dependency(kube):
    faults, seen = [], []

    async def refuse(request):
        if faults and "/secrets/" in request.target:
            raise faults[0]

    kube.apply(Secret(), "target")
    made = cleaning(lambda ctx: seen.append(ctx.data.secret), dependencies=managed, watch_dependencies=False)
    kube._run([made], {}, Wiretap(refuse).wrap)
    demo = kube.wait_for_ready(gadget(kube))
    faults.append(ApiError(400, "BadRequest", "not now"))
    kube.delete(demo)
    assert f"Cleanup {OUTSIDE}" in kube.wait_for_condition(demo, status=False, reason="RequestFailed").message
    faults.clear()
    kube.wait_until_gone(demo)
    assert [each.name for each in seen] == ["target"]


def test_a_child_that_became_retained_just_before_the_deletion_is_kept(kube):
    elsewhere = kube.new_namespace()

    def resources(ctx):
        far = ResourceBuilder(ctx, ConfigMap).with_name("far").with_namespace(elsewhere)
        return [far.with_retain(ctx.custom_resource.spec.text == "keep").build()]

    first = kube.run(reconciler(resources=resources))
    demo = kube.wait_for_ready(gadget(kube))
    first.stop()
    kube.delete(kube.patch(demo, {"spec": {"text": "keep"}}))
    kube.run(reconciler(resources=resources))
    kube.wait_until_gone(demo)
    assert config_maps(kube, elsewhere) == ["far"]


def test_a_cleanup_may_return_what_the_clients_delete_does(kube):
    kube.run(cleaning(lambda ctx: ctx.client.delete(ConfigMap(metadata={"name": "never-made"}))))
    demo = kube.wait_for_ready(gadget(kube))
    kube.delete(demo)
    kube.wait_until_gone(demo)


def test_a_cleanup_that_trips_over_a_missing_dependency_is_told_which(kube):
    kube.run(cleaning(lambda ctx: ctx.data.secret.text("token") and None, dependencies=managed))
    demo = gadget(kube)
    kube.wait_for_condition(demo, status=False)
    kube.delete(demo)
    message = kube.wait_for_condition(demo, status=False, reason="CleanupFailed").message
    assert message.endswith(f"(Secret {kube.namespace}/target is gone, so ctx.data.secret is None)")


def test_a_finalize_hook_that_answers_like_a_cleanup_is_not_taken_for_done(kube):
    def resources(ctx):
        return [ResourceBuilder(ctx, ConfigMap).with_name("a").with_after_finalize(lambda *_: answers[0]).build()]

    answers = [RequeueIn(5)]
    operator = kube.run(reconciler(resources=resources))
    demo = kube.wait_for_ready(gadget(kube))
    kube.delete(demo)
    operator.settle()
    assert "A hook cannot answer with RequeueIn" in ready(kube, demo).message
    answers[0] = None
    kube.wait_until_gone(demo)


def test_a_finalize_hook_runs_though_its_childs_kind_is_gone(kube):
    def resources(ctx):
        gvk = GVK("gone.ctrlfwk.com", "v1", "Gone") if ctx.is_finalizing else GVK("", "v1", "ConfigMap")
        builder = UntypedResourceBuilder(ctx, gvk).with_name("a")
        return [builder.with_after_finalize(lambda _, obj: called.append(obj)).build()]

    called = []
    kube.run(reconciler(resources=resources))
    demo = kube.wait_for_ready(gadget(kube))
    kube.delete(demo)
    kube.wait_until_gone(demo)
    assert called == [None]


@pytest.mark.parametrize("where", ["before hook", "key function", "after hook", "get_dependencies"])
def test_a_cleanup_never_takes_a_dependency_that_failed_for_a_missing_one(kube, where):
    kube.apply(Secret(), "target")
    broken, seen = [], []

    def act(place):
        if broken and place == where:
            raise OSError("the vault is down")
        return ObjectKey("target")

    def dependencies(ctx):
        act("get_dependencies")
        builder = DependencyBuilder(ctx, Secret).with_key_func(lambda: act("key function")).with_output("secret")
        builder.with_before_reconcile(lambda _: act("before hook")).with_after_reconcile(lambda *_: act("after hook"))
        return [builder.build()]

    operator = kube.run(cleaning(lambda ctx: seen.append(ctx.data.secret.name), dependencies=dependencies))
    demo = kube.wait_for_ready(gadget(kube))
    broken.append(True)
    kube.delete(demo)
    assert "the vault is down" in kube.wait_for_condition(demo, status=False).message
    broken.clear()
    operator.advance(1000)
    assert (seen, live(kube, demo)) == (["target"], None)


def test_a_dependency_that_is_named_by_one_that_is_gone_counts_as_gone_too(kube):
    def dependencies(ctx):
        second = DependencyBuilder(ctx, ConfigMap).with_key_func(lambda: ObjectKey(ctx.data.secret.name))
        return [DependencyBuilder(ctx, Secret).with_name("target").with_output("secret").build(), second.build()]

    secret, _ = kube.apply(Secret(), "target"), kube.apply(ConfigMap(), "target")
    kube.run(cleaning(lambda _: None, dependencies=dependencies))
    demo = kube.wait_for_ready(gadget(kube))
    kube.delete(secret)
    kube.delete(demo)
    kube.wait_until_gone(demo)


def test_children_of_one_kind_name_in_two_groups_are_told_apart(kube):
    class Ours(CustomResource, group=GROUP, version="v1", kind="ConfigMap", plural="ourconfigmaps"):
        pass

    deleted = []

    def resources(ctx):
        return [
            ResourceBuilder(ctx, kind)
            .with_name("twin")
            .with_require_manual_deletion_for_finalize()
            .with_after_delete(lambda _, obj, kind=kind: deleted.append((kind, type(obj), obj.api_version)))
            .build()
            for kind in (ConfigMap, Ours)
        ]

    kube.install(Ours)
    kube.run(reconciler(resources=resources))
    kube.delete(demo := kube.wait_for_ready(gadget(kube)))
    kube.wait_until_gone(demo)
    assert deleted == [(ConfigMap, ConfigMap, "v1"), (Ours, Ours, f"{GROUP}/v1")]


def test_a_before_hook_feeds_its_key_function_in_a_deletion_too(kube):
    finalized = []

    def resources(ctx):
        builder = ResourceBuilder(ctx, ConfigMap).with_before_reconcile(
            lambda ctx: setattr(ctx.data, "anything", "fed")
        )
        builder.with_key_func(lambda: ObjectKey(ctx.data.anything))
        return [builder.with_after_finalize(lambda _, obj: finalized.append(obj.name)).build()]

    kube.run(reconciler(resources=resources))
    kube.delete(demo := kube.wait_for_ready(gadget(kube)))
    kube.wait_until_gone(demo)
    assert finalized == ["fed"]


@pytest.mark.parametrize("kind", [Gadget, ServiceAccount])
def test_a_delete_that_overtakes_the_finalizer_still_runs_the_cleanup_until_it_is_done(kube, kind):
    """The server lets a delete that overlaps a finalizer's write go through. This has the same effect, every time."""

    def work(ctx):
        if not tries:
            kube.delete(kube.patch(owner, {"metadata": {"finalizers": None}}))

    def clean_up(ctx):
        tries.append((ctx.object.name, ctx.is_finalizing))
        return len(tries) > 1 or RequeueIn(0.01)

    kube.install(Gadget)
    tries, owner = [], kube.apply(kind(metadata={"annotations": {"served": "yes"}}), "demo")
    declared = [steps.finalizer("tidy", clean_up), Step("work", work)]
    operator = kube.run(
        reconciler(kind=kind, selector=Selector.annotation("served").equals("yes"), steps=lambda _: declared)
    )
    kube.wait_until(lambda: len(tries) == 2)
    operator.resync()
    assert tries == [("demo", True)] * 2


@pytest.mark.parametrize("reads_what_is_gone", [True, False])
def test_whether_a_deletion_waits_for_a_failed_hook_does_not_depend_on_the_errors_words(kube, reads_what_is_gone):
    def before(ctx):
        if ctx.is_finalizing:
            raise ValueError(
                "it has no use" if reads_what_is_gone and not ctx.data.maybe else "a 'NoneType' of its own"
            )

    def dependencies(ctx):
        gone = DependencyBuilder(ctx, Secret).with_name("gone").with_optional().with_output("maybe")
        second = DependencyBuilder(ctx, Secret).with_name("second").with_optional().with_before_reconcile(before)
        return [gone.build(), second.build()]

    declared = [steps.finalizer("tidy", lambda _: None), steps.resolve_dynamic_dependencies()]
    kube.run(reconciler(dependencies=dependencies, steps=lambda _: declared))
    kube.delete(demo := kube.wait_for_ready(gadget(kube)))
    kube.wait_until_gone(demo) if reads_what_is_gone else kube.wait_for_condition(
        demo, status=False, reason="ReconcileError"
    )
