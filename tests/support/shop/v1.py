"""Version 1 of an operator: it annotates a Secret, and owns ConfigMaps, one of them in another namespace."""

from pathlib import Path

from ctrlfwk import Bundle, CustomResource, DependencyBuilder, Model, Reconciler, ResourceBuilder, steps
from ctrlfwk.kinds import ConfigMap, Secret

BUNDLE = Bundle(Path(__file__).with_suffix(".yaml"))


class Shelf(Model):
    label: str
    size: int = 1


class ShopSpec(Model):
    owner: str
    shelves: list[Shelf] = []


class Shop(CustomResource, group="upgrade.ctrlfwk.com", version="v1"):
    spec: ShopSpec


class ShopReconciler(Reconciler[Shop]):
    annotates = (Secret,)
    owns = (ConfigMap, BUNDLE)

    def get_dependencies(self, ctx):
        return [DependencyBuilder(ctx, Secret).with_name("till").with_add_managed_by_annotation().build()]

    def get_resources(self, ctx):
        name = ctx.custom_resource.namespace
        return [
            ResourceBuilder(ctx, ConfigMap).with_name("stock").build(),
            ResourceBuilder(ctx, ConfigMap).with_name(f"sign-{name}").with_namespace("default").build(),
            *BUNDLE.resources(ctx),
        ]

    def get_steps(self, ctx):
        return [steps.finalizer("ledger", close_ledger), *super().get_steps(ctx)]


def close_ledger(ctx):
    ctx.log.info("The ledger is closed")
