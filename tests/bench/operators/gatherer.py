"""Each ConfigMap with the label `gathers` depends on the Secrets that name it, and does nothing with them."""

from ctrlfwk import Context, DependencyListBuilder, Reconciler
from ctrlfwk.kinds import ConfigMap, Secret


class Gatherer(Reconciler[ConfigMap]):
    selector = "gathers"
    reads = (Secret,)

    def get_dependencies(self, ctx: Context[ConfigMap]):
        return [DependencyListBuilder(ctx, Secret).with_selector(f"app=bench,owner={ctx.object.name}").build()]
