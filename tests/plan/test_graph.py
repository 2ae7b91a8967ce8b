"""Plans for resources that depend on each other."""

from tests.engine.test_graph import chain, gated, leaving, running
from tests.support.gadgets import Gadget, gadget
from tests.support.plans import entries, settle, states


def test_each_form_shows_the_edges_and_a_first_plan_looks_past_the_waits(kube, plan):
    kube.install(Gadget)
    gadget(kube)
    made = running(lambda ctx: chain(ctx, lambda builder, _: gated(builder)), concurrency=2)
    found = entries(plan.json(made, code=1))
    assert [(each["name"], each["state"], [other["name"] for other in each["dependsOn"]]) for each in found] == [
        ("a", "create", []),
        ("b", "create", ["a"]),
        ("c", "create", ["b"]),
    ]
    assert f"ConfigMap {kube.namespace}/c (after ConfigMap b)\n" in plan(made).stdout
    chart = plan(made, "-o", "mermaid").stdout
    assert "n1 ==>|before| n2" in chart and "n2 ==>|before| n3" in chart


def test_what_waits_behind_a_child_that_is_not_ready_is_shown_as_waiting(kube, plan):
    made = running(lambda ctx: chain(ctx, lambda builder, _: gated(builder)))
    operator = kube.run(made)
    kube.wait_for_condition(gadget(kube), status=False)
    operator.stop()
    form = plan.json(made, code=0)
    assert states(form) == {"ConfigMap/a": "unchanged", "ConfigMap/b": "waiting", "ConfigMap/c": "waiting"}
    assert form["objects"][0]["messages"] == [f"Waiting for ConfigMap {kube.namespace}/a: it is not ready"]


def test_deletions_are_planned_in_their_order(kube, plan):
    kube.install(Gadget)
    settle(kube, made := leaving("a skipped, the rest pruned"), demo := gadget(kube))
    kube.patch(demo, {"spec": {"count": 0}})
    found = entries(plan.json(made, code=1))
    assert [(each["name"], each["state"]) for each in found] == [("a", "delete"), ("c", "prune"), ("b", "prune")]
