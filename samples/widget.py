"""Dependencies: a Widget waits for a Secret, reads optional settings, and keeps a ConfigMap made from both."""

from ctrlfwk import (
    Context,
    CustomResource,
    Dependency,
    DependencyBuilder,
    Model,
    Reconciler,
    Resource,
    ResourceBuilder,
    child_name,
)
from ctrlfwk.kinds import ConfigMap, Secret


class Ref(Model):
    """An object in the Widget's namespace."""

    name: str


class Config(Model):
    """The ConfigMap that the Widget keeps."""

    enabled: bool = True
    name: str | None = None
    """The default is the Widget's name, followed by -config."""
    data: dict[str, str] = {}


class WidgetSpec(Model):
    secret_ref: Ref
    """A Secret with a username and a password."""
    settings_ref: Ref | None = None
    """A ConfigMap with shared settings, which need not exist."""
    config: Config = Config()


class Widget(CustomResource, group="samples.ctrlfwk.com", version="v1"):
    """Keeps a ConfigMap made from a Secret and from shared settings."""

    spec: WidgetSpec


class WidgetData:
    credentials: Secret
    settings: ConfigMap | None = None


class WidgetReconciler(Reconciler[Widget, WidgetData]):
    annotates = (Secret,)
    reads = (ConfigMap,)
    owns = (ConfigMap,)

    def get_dependencies(self, ctx: Context[Widget, WidgetData]) -> list[Dependency]:
        spec = ctx.object.spec
        dependencies = [
            DependencyBuilder(ctx, Secret)
            .with_name(spec.secret_ref.name)
            .with_wait_for_ready()
            .with_is_ready_func(lambda secret: bool(secret.text("username") and secret.text("password")))
            .with_output("credentials")
            .with_add_managed_by_annotation()
            .build()
        ]
        if spec.settings_ref:
            settings = DependencyBuilder(ctx, ConfigMap).with_name(spec.settings_ref.name)
            dependencies.append(settings.with_optional().with_watch().with_output("settings").build())
        return dependencies

    def get_resources(self, ctx: Context[Widget, WidgetData]) -> list[Resource]:
        config = ctx.object.spec.config

        def config_map(_: ConfigMap | None) -> ConfigMap:
            shared = ctx.data.settings.data if ctx.data.settings else None
            return ConfigMap(data={**(shared or {}), **config.data, "username": ctx.data.credentials.text("username")})

        return [
            ResourceBuilder(ctx, ConfigMap)
            .with_name(config.name or child_name(ctx.object.name, "-config"))
            .with_mutator(config_map)
            .with_skip_and_delete_on_condition(lambda: not config.enabled)
            .build()
        ]
