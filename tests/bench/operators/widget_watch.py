"""The Widget sample with `with_watch` alone: like the peers, it writes no annotation and no finalizer."""

from ctrlfwk import Context, Dependency, DependencyBuilder
from ctrlfwk.kinds import ConfigMap, Secret
from samples.widget import Widget, WidgetData, WidgetReconciler


class WatchingReconciler(WidgetReconciler):
    annotates = ()
    reads = (Secret, ConfigMap)

    def get_dependencies(self, ctx: Context[Widget, WidgetData]) -> list[Dependency]:
        spec = ctx.custom_resource.spec
        dependencies = [
            DependencyBuilder(ctx, Secret)
            .with_name(spec.secret_ref.name)
            .with_wait_for_ready()
            .with_is_ready_func(lambda secret: bool(secret.text("username") and secret.text("password")))
            .with_output("credentials")
            .with_watch()
            .build()
        ]
        if spec.settings_ref:
            settings = DependencyBuilder(ctx, ConfigMap).with_name(spec.settings_ref.name)
            dependencies.append(settings.with_optional().with_watch().with_output("settings").build())
        return dependencies
