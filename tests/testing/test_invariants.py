"""An invariant is looked at between any two effects, where no comparison of states at rest can see."""

from typing import get_args

import pytest

from ctrlfwk import OutsideResourceBuilder, ResourceBuilder, Step, steps
from ctrlfwk.kinds import ConfigMap
from ctrlfwk.testing import crash_point
from ctrlfwk.testing._safety.plan import Kind
from tests.support.gadgets import Gadget, config_maps, reconciler
from tests.support.systems import Account, Accounts, System


def check(kube, make, invariant, *kinds):
    skip = [kind for kind in get_args(Kind) if kind not in kinds]
    return kube.check_safety(make, Gadget(), invariants=[invariant], skip=skip)


def chain(*names):
    def resources(ctx):
        first = ResourceBuilder(ctx, ConfigMap).with_name(names[0]).build()
        return [first, ResourceBuilder(ctx, ConfigMap).with_name(names[1]).with_depends_on(first).build()]

    return lambda: reconciler(resources=resources)


def link_has_its_target(trial):
    assert config_maps(trial) != ["link"], "the link dangles"


def test_a_wrong_order_of_writes_fails_with_the_writes_that_led_to_it(kube):
    assert check(kube, chain("target", "link"), link_has_its_target, "restart", "restore")
    with pytest.raises(AssertionError) as failure:
        check(kube, chain("link", "target"), link_has_its_target)
    told = str(failure.value)
    assert "The invariant link_has_its_target does not hold after `apply configmaps link`" in told
    assert "the link dangles" in told
    assert told.endswith("(the creation)\n  `patch gadgets demo`\n  `apply configmaps link`")


@pytest.mark.parametrize("where", ["the end of the step open", 'the crash point "open"'])
def test_it_is_looked_at_after_an_outside_effect_of_a_step(kube, where):
    doors = set()

    async def open_door(ctx):
        doors.add(ctx.object.namespace)

    def open_and_shut(ctx):
        doors.add(ctx.object.namespace)
        crash_point("open")
        doors.clear()

    def declared(ctx):
        opening = Step("open", open_door if "step" in where else open_and_shut)
        return [opening, Step("shut", lambda ctx: doors.clear()), steps.reconcile_resources()]

    with pytest.raises(AssertionError, match=f"invariant number 1 does not hold after {where}: it gave False"):
        check(kube, lambda: reconciler(steps=declared), lambda trial: trial.namespace not in doors)


def test_it_is_looked_at_after_a_providers_call_and_excused_while_the_trial_has_broken_it(kube):
    def make():
        def resources(ctx):
            account = OutsideResourceBuilder(ctx, provider).with_name(ctx.object.namespace)
            account = account.with_mutator(lambda _: Account()).build()
            return [account, ResourceBuilder(ctx, ConfigMap).with_name("login").with_depends_on(account).build()]

        provider = Accounts(system)
        return reconciler(resources=resources, owns=(provider, ConfigMap))

    system = System()
    assert check(kube, make, lambda trial: not config_maps(trial) or trial.namespace in system.names(), "drift")
    with pytest.raises(AssertionError, match=r"does not hold after `Accounts\.create`"):
        check(kube, make, lambda trial: bool(config_maps(trial)) or trial.namespace not in system.names())


def test_one_that_never_holds_fails_at_rest(kube):
    with pytest.raises(AssertionError, match="does not hold at rest after the creation"):
        check(kube, reconciler, lambda trial: False)
