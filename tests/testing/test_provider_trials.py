"""The safety check passes a sound provider of each identity, and catches each fault that is planted in one."""

import dataclasses
from typing import get_args

import pytest

from ctrlfwk import OutsideResourceBuilder, ResourceBuilder
from ctrlfwk.kinds import ConfigMap
from ctrlfwk.testing import crash_point
from ctrlfwk.testing._safety.plan import Kind
from tests.support.gadgets import Gadget, GadgetSpec, reconciler
from tests.support.systems import Account, Accounts, System


def check(kube, kind=Accounts, *changes, **attributes):
    def make():
        def resources(ctx):
            builder = OutsideResourceBuilder(ctx, provider).with_name(
                f"{ctx.object.namespace}-{ctx.object.spec.target}"
            )
            return [builder.with_mutator(lambda _: Account(quota=ctx.object.spec.count)).build()]

        provider = kind(system, **attributes)
        return reconciler(resources=resources, owns=(provider,))

    (system := System()).add("from-before")
    try:
        return kube.check_safety(make, Gadget(), *changes, timeout=8)
    finally:
        assert "from-before" in system.names() and (kind is not Accounts or system.names() == ["from-before"])


@pytest.mark.parametrize(
    "identity", ["token", *(pytest.param(each, marks=pytest.mark.soak) for each in ("name", "mark", "none"))]
)
def test_a_sound_provider_passes(kube, identity):
    trials = "\n".join(check(kube, identity=identity))
    for fault in ("a crash before", "a crash after", "a lost reply to", "a refusal of"):
        assert f"{fault} `Accounts.create`" in trials and f"{fault} `Accounts.delete`" in trials
    assert "shows late" in trials and "deleted by someone else" in trials


@pytest.mark.soak
@pytest.mark.parametrize("identity", ["name", "token", "mark", "none"])
def test_a_sound_provider_passes_through_an_update_and_a_rename(kube, identity):
    changes = Gadget(spec=GadgetSpec(count=2)), Gadget(spec=GadgetSpec(target="other"))
    assert check(kube, Accounts, *changes, identity=identity)


@pytest.mark.soak
def test_what_is_retained_passes_and_is_removed_by_the_check(kube):
    assert check(kube, holds_data=True)


def test_a_retained_thing_passes_with_an_id_that_is_published(kube):
    def make():
        def resources(ctx):
            thing = (
                OutsideResourceBuilder(ctx, provider).with_name(ctx.object.namespace).with_output("anything").build()
            )
            config = ResourceBuilder(ctx, ConfigMap).with_name("id").with_depends_on(thing)
            return [thing, config.with_mutator(lambda _: ConfigMap(data={"id": ctx.data.anything.id})).build()]

        provider = Accounts(system, identity="token", holds_data=True)
        return reconciler(resources=resources, owns=(provider, ConfigMap))

    system, others = System(), set(get_args(Kind)) - {"drift"}
    trials = kube.check_safety(make, Gadget(), Gadget(spec=GadgetSpec(count=2)), skip=sorted(others), timeout=8)
    assert any("deleted by someone else" in each for each in trials)


class Remembers(Accounts):
    seen = None

    async def read(self, ctx, ref):
        self.seen = await super().read(ctx, ref) or (None if ctx.is_finalizing else self.seen)
        return self.seen


class HidesTheMark(Accounts):
    async def read(self, ctx, ref):
        live = await super().read(ctx, ref)
        return live and live.model_copy(update={"mark": ref.mark})


class DeletesWhatTheSpecNames(Accounts):
    async def delete(self, ctx, ref):
        self.system.rows.pop(f"{ctx.object.namespace}-{ctx.object.spec.target}", None)


class NeverMarks(Accounts):
    """Its `create` marks in a second statement, and its `update` does not."""

    async def create(self, ctx, ref, desired):
        self.system.add(ref.name, quota=desired.quota)
        crash_point("before the comment")
        self.system.rows[ref.name]["mark"] = ref.mark

    async def update(self, ctx, ref, desired, live):
        self.system.rows[ref.id]["quota"] = desired.quota


class IgnoresTheToken(Accounts):
    async def create(self, ctx, ref, desired):
        return await super().create(ctx, dataclasses.replace(ref, token=object()), desired)


@pytest.mark.parametrize(
    ("kind", "options", "finding"),
    [
        (Remembers, {}, "was deleted, and was not made again"),
        pytest.param(HidesTheMark, {}, "which has another owner's mark", marks=pytest.mark.soak),
        pytest.param(NeverMarks, {}, "before the comment", marks=pytest.mark.soak),
        pytest.param(
            IgnoresTheToken,
            {"identity": "token"},
            r"things.IgnoresTheToken.<namespace>-target.1",
            marks=pytest.mark.soak,
        ),
    ],
)
def test_a_planted_fault_is_caught(kube, kind, options, finding):
    with pytest.raises(AssertionError, match=finding):
        check(kube, kind, **options)


def test_a_delete_that_goes_by_the_spec_is_caught_at_a_rename(kube):
    with pytest.raises(AssertionError, match="In change 1 it sends"):
        check(kube, DeletesWhatTheSpecNames, Gadget(spec=GadgetSpec(target="other")))


@pytest.mark.soak
def test_what_was_retained_may_stay_if_the_operator_never_sees_that_end(kube):
    def make():
        def resources(ctx):
            spec = ctx.object.spec
            thing = OutsideResourceBuilder(ctx, provider).with_name(f"{ctx.object.namespace}-{spec.target}")
            child = ResourceBuilder(ctx, ConfigMap).with_name(spec.target)
            return [
                each.with_retain(spec.count == 1).build() for each in (thing.with_mutator(lambda _: Account()), child)
            ]

        provider = Accounts(system)
        return reconciler(resources=resources, owns=(provider, ConfigMap))

    system, changes = System(), [{"spec": {"target": "renamed"}}, {"spec": {"count": 2}}]
    skip = [kind for kind in get_args(Kind) if kind not in ("history", "missed_events")]
    assert "change 2 and the deletion while the operator was down" in kube.check_safety(
        make, Gadget(), *changes, skip=skip
    )
