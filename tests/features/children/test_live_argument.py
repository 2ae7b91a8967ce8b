"""A mutator that can see its argument in any way must be given the live object."""

import functools

import pytest

from ctrlfwk._features.children.child import live_argument
from ctrlfwk.kinds import ConfigMap

LIVE = {"metadata": {"name": "it"}}


def beside_another(live):
    other = 1
    return other, live


def in_a_closure(live):
    return lambda: live


class Owner:
    def method(self, live):
        return live


@pytest.mark.parametrize(
    "mutator",
    [
        lambda _: _,
        lambda *args: args,
        lambda live: [live for _ in "a"],
        lambda live: locals(),
        beside_another,
        in_a_closure,
        Owner().method,
        functools.partial(lambda first, live: live, 1),
    ],
)
def test_a_mutator_that_may_look_gets_the_live_object(mutator):
    assert live_argument(mutator, ConfigMap, LIVE).name == "it"


def test_no_model_is_built_for_a_mutator_that_cannot_look():
    assert live_argument(lambda live: ConfigMap(data={"a": "b"}), ConfigMap, LIVE) is None
