"""Version 2: it has one more field, and has never heard of the kinds that version 1 annotates and owns."""

from pathlib import Path

from ctrlfwk import Bundle, CustomResource, DependencyBuilder, Model, Reconciler, ResourceBuilder, steps
from ctrlfwk.kinds import LimitRange, ServiceAccount
from tests.support.shop.v1 import Shelf, close_ledger

BUNDLE = Bundle(Path(__file__).with_suffix(".yaml"))


class ShopSpec(Model):
    owner: str
    shelves: list[Shelf] = []
    motto: str | None = None


class Shop(CustomResource, group="upgrade.ctrlfwk.com", version="v1"):
    spec: ShopSpec


class ShopReconciler(Reconciler[Shop]):
    annotates = (LimitRange,)
    owns = (ServiceAccount, BUNDLE)
    watch_dependencies = False

    def get_dependencies(self, ctx):
        return [DependencyBuilder(ctx, LimitRange).with_name("budget").with_add_managed_by_annotation().build()]

    def get_resources(self, ctx):
        return [ResourceBuilder(ctx, ServiceAccount).with_name("clerk").build(), *BUNDLE.resources(ctx)]

    def get_steps(self, ctx):
        return [steps.finalizer("ledger", close_ledger), *super().get_steps(ctx)]
