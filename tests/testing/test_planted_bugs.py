"""Each reconciler here has one bug of its own kind, which the safety check must find and name."""

import secrets
from dataclasses import dataclass, field

import pytest

from ctrlfwk import (
    ApiError,
    CustomResource,
    DependencyBuilder,
    Model,
    Reconciler,
    RequeueIn,
    ResourceBuilder,
    Status,
    Step,
    UsageError,
    steps,
)
from ctrlfwk.kinds import ClusterRole, ConfigMap, Namespace, ObjectMeta, Secret
from ctrlfwk.testing import crash_point
from ctrlfwk.testing._safety import check


class PlotSpec(Model):
    crop: str = "beans"


class PlotStatus(Status):
    child: str = ""
    registered: bool = False


class Plot(CustomResource[PlotStatus], group="safety.test.ctrlfwk.com", version="v1"):
    spec: PlotSpec = PlotSpec()


@dataclass
class World:
    """An outside system. Its entries are kept apart by namespace."""

    entries: dict = field(default_factory=dict)

    def of(self, ctx):
        return self.entries.setdefault(ctx.custom_resource.namespace, {})

    def seen_by(self, trial):
        return self.entries.get(trial.namespace, {})


def child(ctx, name, kind=ConfigMap, **content):
    return ResourceBuilder(ctx, kind).with_name(name).with_mutator(lambda _: kind(**content))


def password(ctx, value):
    return child(ctx, "login", Secret, string_data={"password": value})


def named(name, kind=ConfigMap, **content):
    return kind(metadata=ObjectMeta(name=name), **content)


@pytest.fixture
def only(monkeypatch):
    """Play just the trials with this text in their names. All of them together take too long for each bug."""

    def choose(text):
        plan_trials = check.plan_trials
        monkeypatch.setattr(
            check, "plan_trials", lambda *args, **kw: [plan for plan in plan_trials(*args, **kw) if text in plan.title]
        )

    return choose


def failure_of(kube, *args, **keywords):
    with pytest.raises(AssertionError) as failure:
        kube.check_safety(*args, **keywords)
    return str(failure.value)


def test_a_child_that_is_named_at_random_on_each_pass_does_not_settle(kube):
    class Buggy(Reconciler[Plot]):
        def get_resources(self, ctx):
            return [child(ctx, f"bed-{secrets.token_hex(4)}").build()]

    failure = failure_of(kube, Buggy, Plot())
    assert "It does not settle" in failure and "configmaps bed-" in failure


def test_a_password_that_is_made_anew_on_each_pass_is_caught_and_not_shown(kube):
    made = []

    class Buggy(Reconciler[Plot]):
        def get_resources(self, ctx):
            made.append(secrets.token_hex(8))
            return [password(ctx, made[-1]).build()]

    failure = failure_of(kube, Buggy, Plot())
    assert "After the creation, one more reconcile wrote again: update secrets login" in failure
    assert "secrets.login.data.password\n    before: ***\n    after:  ***" in failure
    assert not any(value in failure for value in made)


def test_a_password_that_is_kept_in_memory_does_not_survive_a_restart(kube, only):
    class Buggy(Reconciler[Plot]):
        def __init__(self):
            self.password = secrets.token_hex(8)

        def get_resources(self, ctx):
            return [password(ctx, self.password).build()]

    only("a restart after each stage")
    failure = failure_of(kube, Buggy, Plot())
    assert "a restart changed the state" in failure and "secrets.login.data.password" in failure


def test_a_random_name_that_is_recorded_after_its_use_is_created_twice(kube, only):
    class Buggy(Reconciler[Plot]):
        def get_resources(self, ctx):
            status = ctx.custom_resource.status
            status.child = status.child or f"bed-{secrets.token_hex(4)}"
            return [child(ctx, status.child).build()]

    only("a crash after")
    failure = failure_of(kube, Buggy, Plot())
    assert "a crash after `apply configmaps bed-" in failure
    assert "creates.configmaps.<generated 2>\n    clean run:  0\n    this trial: 1" in failure


def test_a_side_effect_before_its_finalizer_is_left_behind(kube, only):
    world = World()

    class Buggy(Reconciler[Plot]):
        def get_steps(self, ctx):
            cleanup = [steps.finalizer("registry", lambda ctx: world.of(ctx).clear())]
            return [*cleanup * ctx.custom_resource.status.registered, Step("register", self.register)]

        def register(self, ctx):
            world.of(ctx)["key"] = "taken"
            status = ctx.custom_resource.status
            was_registered, status.registered = status.registered, True
            return None if was_registered else RequeueIn(30)

    only("no restart until it is deleted")
    failure = failure_of(kube, Buggy, Plot(), outside=world.seen_by)
    assert "a crash at the end of the step register in the creation, and no restart until it is deleted" in failure
    assert "outside.key\n    clean run:  absent\n    this trial: 'taken'" in failure


@pytest.mark.parametrize("is_async", [False, True], ids=["in a thread", "on the loop"])
def test_two_outside_effects_behind_one_guard_fail_at_the_marked_point(kube, only, is_async):
    world = World()

    def provision(ctx):
        if "database" not in world.of(ctx):
            world.of(ctx)["database"] = "made"
            crash_point("database made")
            world.of(ctx)["user"] = "made"

    async def on_the_loop(ctx):
        provision(ctx)

    class Buggy(Reconciler[Plot]):
        def get_steps(self, ctx):
            return [Step("provision", on_the_loop if is_async else provision)]

    only("crash point")
    failure = failure_of(kube, Buggy, Plot(), outside=world.seen_by)
    assert 'a crash at the crash point "database made" in the creation.' in failure
    assert "outside.user\n    clean run:  'made'\n    this trial: absent" in failure


def test_a_generated_password_that_parts_from_its_outside_copy_is_caught(kube, only):
    world = World()

    class Buggy(Reconciler[Plot]):
        def get_resources(self, ctx):
            def login(_):
                fresh = secrets.token_hex(8)
                world.of(ctx).setdefault("password", fresh)
                return Secret(string_data={"password": fresh})

            return [ResourceBuilder(ctx, Secret).with_name("login").with_mutator(login).with_create_only().build()]

        def get_steps(self, ctx):
            return [steps.finalizer("account", lambda ctx: world.of(ctx).clear()), steps.reconcile_resources()]

    only("a crash before `apply secrets")
    failure = failure_of(kube, Buggy, Plot(), outside=world.seen_by)
    assert "secrets.login.data.password\n    clean run:  the value first seen at outside.password" in failure


def test_a_conflict_that_is_taken_for_a_rival_fails_on_a_lost_reply(kube, only):
    class Buggy(Reconciler[Plot]):
        def get_steps(self, ctx):
            return [Step("claim", self.claim)]

        async def claim(self, ctx):
            deed = await ctx.client.get(ConfigMap, "deed")
            if not deed.data:
                version = {"resourceVersion": deed.metadata.resource_version}
                try:
                    await ctx.client.patch(deed, {"metadata": version, "data": {"holder": "demo"}})
                except ApiError:
                    ctx.custom_resource.status.child = "lost to a rival"

    only("a lost reply")
    failure = failure_of(kube, Buggy, Plot(), given=[named("deed")])
    assert "a lost reply to `patch configmaps deed` in the creation" in failure and "'lost to a rival'" in failure


def test_a_step_that_trusts_a_stale_status_does_its_work_twice(kube, only):
    world = World()

    class Buggy(Reconciler[Plot]):
        def get_steps(self, ctx):
            return [Step("order", self.order)]

        def order(self, ctx):
            if not ctx.custom_resource.status.registered:
                world.of(ctx)["orders"] = world.of(ctx).get("orders", 0) + 1
                ctx.custom_resource.status.registered = True

    only("as stale as")
    failure = failure_of(kube, Buggy, Plot(), outside=world.seen_by)
    assert "a restart after the creation, with a cache as stale as the start of the creation" in failure
    assert "outside.orders\n    clean run:  1\n    this trial: 2" in failure


def test_a_deletion_by_name_hits_the_next_object_of_that_name_under_a_stale_cache(kube, only):
    class Buggy(Reconciler[Plot]):
        def get_steps(self, ctx):
            return [Step("harvest", self.harvest)]

        async def harvest(self, ctx):
            if ctx.custom_resource.spec.crop == "none":
                await ctx.client.delete(named("field"))
            elif not await ctx.client.get(ConfigMap, "field"):
                await ctx.client.apply(named("field"))

    only("after the second creation")
    failure = failure_of(kube, Buggy, Plot(), Plot(spec=PlotSpec(crop="none")))
    assert "a restart after the second creation, with a cache as stale as the end of change 1" in failure
    assert "deletes.configmaps.field\n    clean run:  1\n    this trial: 2" in failure


def test_a_change_that_leaves_the_old_cluster_scoped_object_behind_is_not_like_a_creation(kube, only):
    class Buggy(Reconciler[Plot]):
        def get_steps(self, ctx):
            return [Step("grant", self.grant)]

        async def grant(self, ctx):
            name = f"planted-{ctx.custom_resource.spec.crop}"
            if not await ctx.client.get(ClusterRole, name):
                await ctx.client.apply(named(name, ClusterRole))

    only("in place of changing it")
    failure = failure_of(kube, Buggy, Plot(), Plot(spec=PlotSpec(crop="peas")))
    assert "creating it as it is after change 1, in place of changing it" in failure
    assert "clusterroles.planted-beans\n    clean run:  exists\n    this trial: absent" in failure
    assert kube.get(ClusterRole, "planted-beans") is None and kube.get(ClusterRole, "planted-peas") is None


@pytest.mark.soak
def test_an_operator_that_needs_to_see_every_change_fails_when_its_watch_misses_one(kube, only):
    world = World()

    class Buggy(Reconciler[Plot]):
        def get_steps(self, ctx):
            return [Step("sow", lambda ctx: world.of(ctx).update({ctx.custom_resource.spec.crop: "sown"}))]

    only("change 1 and change 2 while its watches lost")
    crops = [Plot(spec=PlotSpec(crop=crop)) for crop in ("peas", "corn")]
    assert "outside.peas\n" in failure_of(kube, Buggy, Plot(), *crops, outside=world.seen_by)
    assert len(kube.check_safety(Buggy, Plot(), *crops, outside=world.seen_by, ignore=["outside.p*"])) == 1


@pytest.mark.soak
def test_a_sound_operator_with_generated_names_and_objects_in_other_namespaces_passes(kube, only):
    class Sound(Reconciler[Plot]):
        def get_resources(self, ctx):
            annex = child(ctx, "annex", Namespace).build()
            inside = child(ctx, f"bed-{ctx.custom_resource.metadata.uid[:8]}").with_namespace("annex").build()
            return [annex, inside, password(ctx, secrets.token_hex(8)).with_create_only().build()]

    only("a crash after `apply")
    assert len(kube.check_safety(Sound, Plot())) == 3
    assert kube.get(Namespace, "annex") is None


def test_a_failure_names_an_object_that_the_trials_share_and_given_cures_it(kube, only):
    class Sound(Reconciler[Plot]):
        annotates = (Secret,)

        def get_dependencies(self, ctx):
            seed = DependencyBuilder(ctx, Secret).with_name("seed").with_namespace(kube.namespace)
            return [seed.with_add_managed_by_annotation().build()]

    seed = Secret(metadata=ObjectMeta(name="seed", namespace=kube.namespace))
    live = kube.apply(seed)
    only("before `patch plots demo` in the creation, and no restart")
    failure = failure_of(kube, Sound, Plot())
    assert f"secrets.{kube.namespace}/seed" in failure and "`given`" in failure.splitlines()[-1]
    kube.delete(live)
    assert kube.check_safety(Sound, Plot(), given=[seed])


def test_a_scenario_that_never_becomes_ready_proves_nothing(kube):
    class Failing(Reconciler[Plot]):
        def get_steps(self, ctx):
            return [Step("divide", lambda ctx: 1 / 0)]

    failure = failure_of(kube, Failing, Plot())
    assert "It never became Ready" in failure and "ZeroDivisionError" in failure


class Idle(Reconciler[Plot]):
    pass


IDLE = Idle()


@pytest.mark.parametrize(
    ("arguments", "keywords", "advice"),
    [
        ((IDLE, Plot()), {}, "Pass the class"),
        ((lambda: IDLE, Plot()), {}, "Pass the class"),
        ((Idle, named("other")), {}, "must be a Plot"),
        ((Idle, Plot(), PlotSpec()), {}, "A PlotSpec is no change"),
        ((Idle, Plot()), {"given": [Secret()]}, "The Secret has no name"),
        ((Idle, Plot()), {"invariants": print}, "is no list"),
        ((Idle, Plot()), {"given": named("one")}, "is no list"),
        ((Idle, Plot(metadata=ObjectMeta(name="demo", uid="1"))), {}, "is a live object"),
        ((Idle, Plot()), {"outside": lambda _: object()}, "cannot be compared"),
    ],
)
def test_a_mistake_in_the_scenario_is_named(kube, arguments, keywords, advice):
    with pytest.raises(UsageError, match=advice):
        kube.check_safety(*arguments, **keywords)
