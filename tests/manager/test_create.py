"""`client.create`, live and in a plan, and what a plan makes of lifespans, timers and tasks."""

import pytest

from ctrlfwk import ApiError, Step, UsageError, steps
from ctrlfwk.kinds import (
    ConfigMap,
    Container,
    Eviction,
    ObjectMeta,
    Pod,
    PodSpec,
    Secret,
    SelfSubjectReview,
    ServiceAccount,
    TokenRequest,
    TokenRequestSpec,
)
from tests.plan.conftest import plan  # noqa: F401
from tests.support.gadgets import Gadget, config_maps, gadget, reconciler
from tests.support.plans import entries, step_states


def create(kube, obj):
    return kube._cluster.call(kube._client.create(obj))


def pod(kube):
    return kube.apply(Pod(spec=PodSpec(containers=[Container(name="web", image="web")])), "web")


def test_it_makes_an_object_with_a_generated_name_and_never_overwrites_one(kube):
    wanted = ConfigMap(metadata=ObjectMeta(generate_name="run-"), data={"a": "1"})
    first, second = create(kube, wanted), create(kube, wanted)
    assert config_maps(kube) == sorted([first.name, second.name]) and first.data == {"a": "1"} and not wanted.name
    with pytest.raises(ApiError) as refusal:
        create(kube, ConfigMap(metadata=ObjectMeta(name=first.name)))
    assert refusal.value.reason == "AlreadyExists" and kube.get(ConfigMap, first.name) == first


def test_it_evicts_a_pod_and_asks_for_a_review(kube):
    web = pod(kube)
    create(kube, Eviction(metadata=ObjectMeta(name="web")))
    kube.wait_until_gone(web)
    assert create(kube, SelfSubjectReview()).status.user_info.username == "admin"
    with pytest.raises(UsageError, match="name of its Pod"):
        create(kube, Eviction())


def test_a_token_that_it_requests_is_masked(kube):
    async def leak(ctx):
        request = TokenRequest(metadata=ObjectMeta(name="robot"), spec=TokenRequestSpec(audiences=["vault"]))
        raise ValueError(f"refused {(await ctx.client.create(request)).status.token}")

    kube.apply(ServiceAccount(), "robot")
    kube.run(reconciler(steps=lambda ctx: [Step("leak", leak)]))
    assert kube.wait_for_condition(gadget(kube), status=False).message == "Step leak: ValueError: refused ***"


def test_a_plan_shows_creations_and_evictions_and_makes_none(kube, plan):  # noqa: F811
    async def act(ctx):
        await ctx.client.create(ConfigMap(metadata=ObjectMeta(generate_name="run-"), data={"a": "1"}))
        await ctx.client.create(Eviction(metadata=ObjectMeta(name="web")))

    kube.install(Gadget)
    gadget(kube)
    web = pod(kube)
    form = plan.json(reconciler(steps=lambda ctx: [Step("act", act, dry_run_safe=True)]), code=1)
    shown = [(each["kind"], each["name"][:4], each["state"]) for each in entries(form)]
    assert shown == [("ConfigMap", "run-", "create"), ("Pod", "web", "delete")]
    assert not config_maps(kube) and kube.get(Pod, "web") == web


def test_a_plan_opens_the_lifespan_and_runs_only_the_timers_that_are_safe_and_due(kube, plan):  # noqa: F811
    story = []

    async def lifespan(client):
        await client.apply(ConfigMap(metadata=ObjectMeta(name="opened", namespace=kube.namespace)))
        story.append("opened")
        yield
        story.append("closed")

    async def follow(task):
        story.append("task")

    declared = [
        steps.every("unsafe", 60, lambda *_: story.append("unsafe")),
        steps.every("safe", 60, lambda *_: story.append("safe"), dry_run_safe=True),
        steps.every("not due", "@yearly", lambda *_: story.append("not due"), dry_run_safe=True),
        steps.task("follow", follow),
    ]
    kube.install(Gadget)
    demo = gadget(kube)
    form = plan.json(reconciler(steps=lambda ctx: declared, lifespan=lifespan), code=0)
    assert step_states(form) == [("unsafe", "not-run"), ("safe", "done"), ("not due", "done"), ("follow", "not-run")]
    assert story == ["opened", "safe", "closed"] and not config_maps(kube) and kube.get(Gadget, "demo") == demo

    assert "InvalidSchedule" in plan(reconciler(steps=lambda ctx: [steps.every("bad", "soon", print)])).output


def test_a_plan_whose_lifespan_fails_says_so_without_the_secret(kube, plan):  # noqa: F811
    async def lifespan(client):
        raise ConnectionError((await client.get(Secret, "dsn", namespace=kube.namespace)).text("dsn"))
        yield

    kube.install(Gadget)
    kube.apply(Secret(string_data={"dsn": "correct-horse"}), "dsn")
    result = plan(reconciler(lifespan=lifespan))
    assert result.returncode == 2 and "Made.lifespan failed: ConnectionError: ***" in result.output
    assert "correct-horse" not in result.output
