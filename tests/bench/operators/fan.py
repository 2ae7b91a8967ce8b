"""One owner with many children that do not depend on each other."""

from ctrlfwk import CustomResource, Model, Reconciler, ResourceBuilder, steps
from ctrlfwk.kinds import ConfigMap


class FanSpec(Model):
    children: int
    concurrency: int


class Fan(CustomResource, group="bench.ctrlfwk.com", version="v1"):
    spec: FanSpec


class FanReconciler(Reconciler[Fan]):
    owns = (ConfigMap,)

    def get_steps(self, ctx):
        fan = ctx.custom_resource
        builders = (ResourceBuilder(ctx, ConfigMap).with_name(f"{fan.name}-{n}") for n in range(fan.spec.children))
        children = [builder.with_mutator(lambda _: ConfigMap(data={"a": "b"})).build() for builder in builders]
        return [steps.reconcile_resources(children, concurrency=fan.spec.concurrency)]
