"""What a real operator looks like: a generated Secret, a Deployment that rolls with its database's, and a Service."""

from typing import Any

from pydantic import Field

from ctrlfwk import (
    GVK,
    Context,
    CredentialBuilder,
    CustomResource,
    Dependency,
    DependencyBuilder,
    Model,
    Reconciler,
    Resource,
    ResourceBuilder,
    Status,
    Unstructured,
    UntypedDependencyBuilder,
    child_name,
    overlay,
    roll_on_change,
)
from ctrlfwk.kinds import (
    Container,
    ContainerPort,
    Deployment,
    DeploymentSpec,
    EnvVar,
    EnvVarSource,
    LabelSelector,
    ObjectMeta,
    PodSpec,
    PodTemplateSpec,
    Secret,
    SecretKeySelector,
    Service,
    ServicePort,
    ServiceSpec,
)

SERVICE_MONITOR = GVK("monitoring.coreos.com", "v1", "ServiceMonitor")


class DatabaseRef(Model):
    name: str
    """A Secret with the key dsn."""


class WebAppSpec(Model):
    image: str
    replicas: int = Field(default=1, ge=0)
    database_ref: DatabaseRef
    pod_template: dict[str, Any] | None = None
    """Overrides of the pods' template, merged as by kubectl patch. The application's container is named app."""


class WebAppStatus(Status):
    monitored: bool = False
    """Whether the ServiceMonitor named after the WebApp, followed by -metrics, exists."""


class WebApp(CustomResource[WebAppStatus], group="samples.ctrlfwk.com", version="v1"):
    """A web application with a database."""

    spec: WebAppSpec


class WebAppData:
    database: Secret


WebAppContext = Context[WebApp, WebAppData]


class WebAppReconciler(Reconciler[WebApp, WebAppData]):
    annotates = (Secret,)
    reads = (SERVICE_MONITOR,)
    owns = (Secret, Deployment, Service)

    def get_dependencies(self, ctx: WebAppContext) -> list[Dependency]:
        app = ctx.object
        return [
            DependencyBuilder(ctx, Secret)
            .with_name(app.spec.database_ref.name)
            .with_user_identifier("the database")
            .with_wait_for_ready()
            .with_is_ready_func(lambda secret: bool(secret.text("dsn")))
            .with_output("database")
            .with_add_managed_by_annotation()
            .build(),
            UntypedDependencyBuilder(ctx, SERVICE_MONITOR)
            .with_name(child_name(app.name, "-metrics"))
            .with_optional()
            .with_watch()
            .with_after_reconcile(report_monitoring)
            .build(),
        ]

    def get_resources(self, ctx: WebAppContext) -> list[Resource]:
        app = ctx.object
        session = CredentialBuilder(ctx).with_name(session_name(app)).with_data(lambda it: {"key": it.value}).build()
        return [
            session,
            # Its pods read the session key, so they must not start on a Secret of that name that is someone else's.
            ResourceBuilder(ctx, Deployment)
            .with_name(app.name)
            .with_mutator(lambda _: deployment(ctx))
            .with_depends_on(session)
            .build(),
            ResourceBuilder(ctx, Service).with_name(app.name).with_mutator(lambda _: service(app)).build(),
        ]


async def report_monitoring(ctx: WebAppContext, monitor: Unstructured | None) -> None:
    ctx.object.status.monitored = monitor is not None


def session_name(app: WebApp) -> str:
    return child_name(app.name, "-session")


def pod_labels(app: WebApp) -> dict[str, str]:
    return {"samples.ctrlfwk.com/webapp": child_name(app.name, limit=63)}


def from_secret(variable: str, secret: str, key: str) -> EnvVar:
    return EnvVar(name=variable, value_from=EnvVarSource(secret_key_ref=SecretKeySelector(name=secret, key=key)))


def deployment(ctx: WebAppContext) -> Deployment:
    app = ctx.object
    container = Container(
        name="app",
        image=app.spec.image,
        ports=[ContainerPort(name="http", container_port=8080)],
        env=[
            from_secret("DATABASE_DSN", app.spec.database_ref.name, "dsn"),
            from_secret("SESSION_KEY", session_name(app), "key"),
        ],
    )
    template = overlay(
        PodTemplateSpec(spec=PodSpec(containers=[container])),
        app.spec.pod_template,
        # Last, so that no override takes the pods out of the selector, or stops them rolling.
        PodTemplateSpec(metadata=ObjectMeta(labels=pod_labels(app), annotations=roll_on_change(ctx.data.database))),
    )
    return Deployment(
        spec=DeploymentSpec(
            replicas=app.spec.replicas,
            selector=LabelSelector(match_labels=pod_labels(app)),
            template=template,
        )
    )


def service(app: WebApp) -> Service:
    return Service(
        spec=ServiceSpec(selector=pod_labels(app), ports=[ServicePort(name="http", port=80, target_port="http")])
    )
