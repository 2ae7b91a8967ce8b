"""Copies a Secret into the namespaces that ask for it: a built-in kind, and a dependency by selector.

kubectl label namespace shop team=web samples.ctrlfwk.com/accept-copies=
kubectl annotate secret registry samples.ctrlfwk.com/replicate-to=team=web
"""

from ctrlfwk import Context, Dependency, DependencyListBuilder, Reconciler, Resource, ResourceBuilder, Selector
from ctrlfwk.kinds import Namespace, Secret

REPLICATE_TO = "samples.ctrlfwk.com/replicate-to"
ACCEPT_COPIES = "samples.ctrlfwk.com/accept-copies"


class ReplicatorData:
    namespaces: list[Namespace]


class Replicator(Reconciler[Secret, ReplicatorData]):
    name = "replicator"
    selector = Selector.annotation(REPLICATE_TO).exists()
    delete_children_on_release = True
    reads = (Namespace,)
    owns = (Secret,)

    def get_dependencies(self, ctx: Context[Secret, ReplicatorData]) -> list[Dependency]:
        wanted = Selector.label(ACCEPT_COPIES).exists() & ctx.object.metadata.annotations[REPLICATE_TO]
        return [DependencyListBuilder(ctx, Namespace).with_selector(wanted).with_output("namespaces").build()]

    def get_resources(self, ctx: Context[Secret, ReplicatorData]) -> list[Resource]:
        source = ctx.object
        return [
            ResourceBuilder(ctx, Secret)
            .with_name(source.name)
            .with_namespace(namespace.name)
            .with_mutator(lambda _: Secret(type=source.type, data=source.data))
            .with_recreate_on_immutable_change()  # A source that was made again may have another type.
            .build()
            for namespace in ctx.data.namespaces
            # A namespace that is being deleted takes no new object.
            if namespace.name != source.namespace and not namespace.metadata.deletion_timestamp
        ]
