"""The last of an operator's three releases: it knows only the new version of its kind."""

from ctrlfwk import CustomResource, Model, Reconciler, ResourceBuilder
from ctrlfwk.kinds import ConfigMap


class Greeting(Model):
    text: str


class CardSpec(Model):
    greeting: Greeting
    copies: int = 1


class Card(CustomResource, group="releases.test", version="v1"):
    spec: CardSpec


def config_map(ctx, text):
    builder = ResourceBuilder(ctx, ConfigMap).with_name(ctx.custom_resource.name)
    return [builder.with_mutator(lambda _: ConfigMap(data={"text": text})).build()]


class CardReconciler(Reconciler[Card]):
    owns = (ConfigMap,)
    selector = "served"

    def get_resources(self, ctx):
        return config_map(ctx, ctx.custom_resource.spec.greeting.text)
