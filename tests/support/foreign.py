"""A way to make a reconciler for a kind that is someone else's, from plain functions."""

from typing import Any

from ctrlfwk import Reconciler, ResourceBuilder, Selector
from ctrlfwk.kinds import ConfigMap, ObjectMeta, Secret

COPY_TO = "tests.ctrlfwk.com/copy-to"


class Data:
    found: list[Any]
    anything: Any


def foreign(kind, *, dependencies=None, resources=None, steps=None, **attributes):
    """Each function takes the context. The instance's `passes` lists the name of each object that it reconciled."""

    class Made(Reconciler[kind, Data]):
        name = "visitor"

        def get_dependencies(self, ctx):
            return dependencies(ctx) if dependencies else []

        def get_resources(self, ctx):
            return resources(ctx) if resources else []

        def get_steps(self, ctx):
            self.passes.append(ctx.object.name)
            return steps(ctx) if steps else super().get_steps(ctx)

    made = Made()
    made.passes = []
    vars(made).update(attributes)
    return made


def copier(**attributes):
    """Makes a ConfigMap, named as the Secret is, in each namespace that the Secret's annotation lists."""

    def copies(ctx):
        places = ctx.object.metadata.annotations[COPY_TO].split()
        return [
            ResourceBuilder(ctx, ConfigMap).with_name(ctx.object.name).with_namespace(each).build() for each in places
        ]

    defaults = {"selector": Selector.annotation(COPY_TO).exists(), "owns": (ConfigMap,), "resources": copies}
    return foreign(Secret, **defaults | attributes)


def source(*namespaces, name="source", labels=None):
    return Secret(metadata=ObjectMeta(name=name, labels=labels or {}, annotations={COPY_TO: " ".join(namespaces)}))


def deselect(kube, obj):
    return kube.patch(obj, {"metadata": {"annotations": {COPY_TO: None}, "labels": None}})
