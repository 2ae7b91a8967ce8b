"""Plans for children from which the operator would take fields away."""

from ctrlfwk.kinds import Deployment
from tests.features.children.test_drift import keeping
from tests.features.children.test_field_managers import kubectl, left_by_kopf, with_spec  # noqa: F401
from tests.support.gadgets import Gadget, gadget, live
from tests.support.manifests import deployment
from tests.support.plans import diff_of, entries, settle


def test_a_default_that_collides_is_shown_as_removed(kube, plan):
    made = keeping(lambda _: deployment())
    kube.install(Gadget)
    settle(kube, made, gadget(kube))
    before = kube.get(Deployment, "target")
    [entry] = entries(plan.json(keeping(lambda _: with_spec(deployment(), strategy={"type": "Recreate"})), code=1))
    assert {path: after for path, (_, after) in diff_of(entry).items()} == {
        "spec.strategy.type": "Recreate",
        "spec.strategy.rollingUpdate.maxSurge": None,
        "spec.strategy.rollingUpdate.maxUnavailable": None,
    }
    assert live(kube, before) == before


def test_what_a_takeover_would_remove_is_shown(kube, kubectl, plan):  # noqa: F811
    _, made = left_by_kopf(kube, kubectl, ["create"])
    made.former_field_managers = ("kopf",)
    [entry] = entries(plan.json(made, code=1))
    assert [before for before, after in diff_of(entry).values() if after is None] == [["--old"], {"name": "OLD"}]
