"""The operator that made `stored-2.json`, and must stay as it is."""

from datetime import timedelta
from pathlib import Path

from ctrlfwk import Bundle, Conversion, CustomResource, Model, Reconciler, ResourceBuilder, Webhook, steps
from ctrlfwk.kinds import ConfigMap

JOB = Bundle(Path(__file__).with_name("job.yaml"))


class Spec(Model):
    size: int = 1


class OldSpec(Spec):
    note: str = ""


class Heirloom(CustomResource, group="stored.ctrlfwk.com", version="v1"):
    spec: Spec


class OldHeirloom(CustomResource, group="stored.ctrlfwk.com", version="v1alpha1", kind="Heirloom"):
    spec: OldSpec


class HeirloomConversion(Conversion[OldHeirloom, Heirloom]):
    def up(self, old):
        return Heirloom(spec=Spec(size=old.spec.size))

    def down(self, new):
        return OldHeirloom(spec=OldSpec(size=new.spec.size))


class HeirloomWebhook(Webhook[Heirloom]):
    pass


def config(ctx, name):
    return ResourceBuilder(ctx, ConfigMap).with_name(name).with_mutator(lambda _: ConfigMap(data={ctx.object.name: ""}))


class Curator(Reconciler[Heirloom]):
    owns, patches = (ConfigMap, JOB), (ConfigMap,)

    def __init__(self):
        self.runs = []

    def get_steps(self, ctx):
        timer = steps.every("polish", timedelta(days=36500), lambda _, due: self.runs.append(due))
        return [timer, steps.reconcile_resources()]

    def get_resources(self, ctx):
        base = config(ctx, "base").build()
        top = config(ctx, "top").with_depends_on(base).build()
        return [base, top, config(ctx, "shared").with_fields_only().build(), *JOB.resources(ctx)]


class Mirror(Reconciler[ConfigMap]):
    name = "mirror"
    selector = "mirrored"
    owns = patches = (ConfigMap,)

    def get_resources(self, ctx):
        far = config(ctx, "far").with_namespace("stored-far")
        return [config(ctx, "near").build(), far.build(), config(ctx, "shared").with_fields_only().build()]
