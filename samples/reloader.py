"""Rolls a Deployment when a ConfigMap or Secret that it uses changes: one field of someone else's object.

kubectl annotate deployment shop samples.ctrlfwk.com/reload=true
"""

from collections.abc import Iterator

from ctrlfwk import (
    Context,
    Dependency,
    DependencyBuilder,
    KubeObject,
    Reconciler,
    Resource,
    ResourceBuilder,
    Selector,
    roll_on_change,
)
from ctrlfwk.kinds import ConfigMap, Deployment, DeploymentSpec, ObjectMeta, PodSpec, PodTemplateSpec, Secret

RELOAD = "samples.ctrlfwk.com/reload"


class ReloaderData:
    def __init__(self) -> None:
        self.sources: list[KubeObject | None] = []


class Reloader(Reconciler[Deployment, ReloaderData]):
    name = "reloader"
    selector = Selector.annotation(RELOAD).equals("true")
    reads = (ConfigMap, Secret)
    patches = (Deployment,)

    def get_watched_fields(self, obj: Deployment) -> object:
        return sources_of(obj)

    def get_dependencies(self, ctx: Context[Deployment, ReloaderData]) -> list[Dependency]:
        return [
            DependencyBuilder(ctx, ConfigMap if kind == "ConfigMap" else Secret)
            .with_name(name)
            .with_optional()
            .with_watch()
            .with_after_reconcile(lambda ctx, source: ctx.data.sources.append(source))
            .build()
            for kind, name in sources_of(ctx.object)
        ]

    def get_resources(self, ctx: Context[Deployment, ReloaderData]) -> list[Resource]:
        template = PodTemplateSpec(metadata=ObjectMeta(annotations=roll_on_change(*ctx.data.sources)))
        return [
            ResourceBuilder(ctx, Deployment)
            .with_name(ctx.object.name)
            .with_fields_only()
            .with_adopt()  # `kubectl rollout undo` writes an old value of the annotation, and so becomes its manager.
            .with_mutator(lambda _: Deployment(spec=DeploymentSpec(template=template)))
            .build()
        ]


def sources_of(deployment: Deployment) -> list[tuple[str, str]]:
    """The kind and name of each ConfigMap and Secret that its pods use."""
    pod = deployment.spec and deployment.spec.template and deployment.spec.template.spec
    return sorted({(kind, name) for kind, name in _references(pod or PodSpec()) if name})


def _references(pod: PodSpec) -> Iterator[tuple[str, str | None]]:
    for volume in pod.volumes or ():
        yield "ConfigMap", volume.config_map.name if volume.config_map else None
        yield "Secret", volume.secret.secret_name if volume.secret else None
        for source in (volume.projected and volume.projected.sources) or ():
            yield "ConfigMap", source.config_map.name if source.config_map else None
            yield "Secret", source.secret.name if source.secret else None
    for container in (*(pod.init_containers or ()), *(pod.containers or ())):
        for whole in container.env_from or ():
            yield "ConfigMap", whole.config_map_ref.name if whole.config_map_ref else None
            yield "Secret", whole.secret_ref.name if whole.secret_ref else None
        for one in (variable.value_from for variable in container.env or () if variable.value_from):
            yield "ConfigMap", one.config_map_key_ref.name if one.config_map_key_ref else None
            yield "Secret", one.secret_key_ref.name if one.secret_key_ref else None
