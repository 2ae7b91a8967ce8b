"""The first release: it knows only the old version."""

from ctrlfwk import CustomResource, Model, Reconciler
from ctrlfwk.kinds import ConfigMap
from tests.support.releases.current import config_map


class OldSpec(Model):
    text: str


class OldCard(CustomResource, group="releases.test", version="v1alpha1", kind="Card"):
    spec: OldSpec


class OldReconciler(Reconciler[OldCard]):
    owns = (ConfigMap,)
    selector = "served"

    def get_resources(self, ctx):
        return config_map(ctx, ctx.custom_resource.spec.text)
