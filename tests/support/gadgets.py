"""A custom resource with a loose spec, and a way to make a reconciler for it from plain functions."""

import json
from typing import Any

from ctrlfwk import Context, CustomResource, Model, Reconciler, Status
from ctrlfwk.kinds import ConfigMap, Secret

GROUP = "tests.ctrlfwk.com"
MANAGED_BY = "dependencies.ctrlfwk.com/managed-by"
FINALIZER = "dependencies.ctrlfwk.com/cleanup-dependencies-managed-by"


class GadgetSpec(Model):
    target: str = "target"
    count: int = 1
    text: str = ""


class GadgetStatus(Status):
    note: str | None = None
    seen: int = 0


class Gadget(CustomResource[GadgetStatus], group=GROUP, version="v1"):
    spec: GadgetSpec = GadgetSpec()


class GlobalGadget(CustomResource[GadgetStatus], group=GROUP, version="v1", scope="Cluster"):
    spec: GadgetSpec = GadgetSpec()


class Data:
    secret: Secret
    maybe: Secret | None
    config: ConfigMap | None
    anything: Any


def reconciler(*, dependencies=None, resources=None, steps=None, kind=Gadget, **attributes):
    """Each function takes the context. The instance's `passes` lists the name of each object that it reconciled."""

    class Made(Reconciler[kind, Data]):
        def get_dependencies(self, ctx):
            return dependencies(ctx) if dependencies else []

        def get_resources(self, ctx):
            return resources(ctx) if resources else []

        def get_steps(self, ctx):
            self.passes.append(ctx.custom_resource.name)
            return steps(ctx) if steps else super().get_steps(ctx)

    made = Made()
    made.passes = []
    vars(made).update(attributes)
    return made


def gadget(kube, name="demo", labels=None, **spec):
    wanted = Gadget(spec=GadgetSpec(**spec))
    wanted.metadata.labels = labels or {}
    return kube.apply(wanted, name)


def live(kube, obj):
    return kube.get(type(obj), obj.name, namespace=obj.namespace or None)


def ready(kube, obj, type="Ready"):
    return live(kube, obj).status.get_condition(type)


def referrers(kube, obj):
    return [entry["name"] for entry in json.loads(live(kube, obj).metadata.annotations.get(MANAGED_BY, "[]"))]


def config_maps(kube, namespace=None):
    return [each.name for each in kube.list(ConfigMap, namespace=namespace)]


def offline_context(data=None):
    """Enough of a context for a builder, which does no I/O."""
    ctx = Context.__new__(Context)
    ctx.custom_resource = Gadget.from_wire({"metadata": {"name": "demo", "namespace": "home"}})
    ctx.data = data
    return ctx
