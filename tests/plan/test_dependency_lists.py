"""Plans for dependencies by selector."""

import pytest

from ctrlfwk import DependencyListBuilder
from ctrlfwk.kinds import ConfigMap, ObjectMeta
from tests.support.gadgets import Gadget, gadget, reconciler
from tests.support.plans import entries


@pytest.mark.parametrize(("at_least", "state"), [(0, "empty"), (1, "waiting")])
def test_a_list_that_finds_nothing_is_shown_as_a_list_and_otherwise_as_its_objects(kube, plan, at_least, state):
    kube.install(Gadget)
    gadget(kube)
    made = reconciler(
        steps=lambda ctx: [DependencyListBuilder(ctx, ConfigMap).with_selector("a=b").with_at_least(at_least).build()]
    )
    assert f"{state:<9} ConfigMap list\n" in plan(made).stdout
    assert f'"ConfigMap list<br/>{state}"' in plan(made, "-o", "mermaid").stdout
    assert [(each["name"], each["state"]) for each in entries(plan.json(made, code=0))] == [("", state)]

    kube.apply(ConfigMap(metadata=ObjectMeta(labels={"a": "b"})), "found")
    assert f"ready     ConfigMap {kube.namespace}/found\n" in plan(made).stdout
