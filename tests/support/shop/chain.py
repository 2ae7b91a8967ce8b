"""A cluster-scoped operator whose bundle holds every sort of role that the server guards."""

from pathlib import Path

from ctrlfwk import Bundle, CustomResource, Reconciler

BUNDLE = Bundle(Path(__file__).with_suffix(".yaml"))


class Chain(CustomResource, group="chain.ctrlfwk.com", version="v1", scope="Cluster"):
    pass


class ChainReconciler(Reconciler[Chain]):
    owns = (BUNDLE,)

    def get_resources(self, ctx):
        ctx.event("Opened", "The chain is open")
        return BUNDLE.resources(ctx)
