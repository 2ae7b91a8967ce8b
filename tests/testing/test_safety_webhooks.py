"""The safety check of an operator that has webhooks and conversions."""

import pytest

from ctrlfwk import Conversion, CustomResource, Model, Reconciler, TerminalError, Webhook
from ctrlfwk.testing._safety import check

GROUP = "safety-webhooks.test.ctrlfwk.com"


class OldSpec(Model):
    width: int


class OldTile(CustomResource, group=GROUP, version="v1alpha1", kind="Tile"):
    spec: OldSpec


class TileSpec(Model):
    size: int


class Tile(CustomResource, group=GROUP, version="v1"):
    spec: TileSpec


class TileConversion(Conversion[OldTile, Tile]):
    def up(self, old):
        return Tile(spec=TileSpec(size=old.spec.width))

    def down(self, new):
        return OldTile(spec=OldSpec(width=new.spec.size))


class Stamp(Webhook[Tile]):
    def mutate(self, request):
        request.object.metadata.labels["stamped"] = "yes"


@pytest.mark.soak
def test_they_serve_every_trial_also_while_the_reconciler_is_down_and_end_with_the_check(kube, monkeypatch):
    plan_trials, sizes = check.plan_trials, set()
    monkeypatch.setattr(check, "plan_trials", lambda *a, **k: [p for p in plan_trials(*a, **k) if "down" in p.title])

    class TileReconciler(Reconciler[Tile]):
        def get_resources(self, ctx):
            if "stamped" not in ctx.object.metadata.labels:
                raise TerminalError("The webhook was not called")
            sizes.add(ctx.object.spec.size)
            return []

    trials = kube.check_safety(
        lambda: [TileReconciler(), Stamp(), TileConversion()],
        Tile(spec=TileSpec(size=1)),
        lambda trial: trial.apply(OldTile(spec=OldSpec(width=2)), "demo"),
        rbac=True,
    )
    assert "change 1 while the operator was down" in trials and sizes == {1, 2}
    assert kube.apply(Tile(spec=TileSpec(size=3)), "later").metadata.labels == {}
