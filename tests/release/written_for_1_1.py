"""Uses each name that 1.1 added, with no cast. `make lint` checks its types, and nothing runs it.

Some methods name their arguments otherwise than the class that they override, which must be allowed.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from decimal import Decimal
from typing import assert_type

from ctrlfwk import (
    GVK,
    AdmissionRequest,
    Client,
    Context,
    Conversion,
    CustomResource,
    Deny,
    DependencyListBuilder,
    Duration,
    Manager,
    Model,
    NewResourceBuilder,
    NewUntypedDependencyBuilder,
    NewUntypedResourceBuilder,
    ObjectKey,
    Reconciler,
    ResourceBuilder,
    Selector,
    Settings,
    Step,
    TaskContext,
    Unstructured,
    Webhook,
    overlay,
    parse_quantity,
    steps,
)
from ctrlfwk.kinds import ConfigMap, LabelSelector, Node, Pod, PodTemplateSpec, Secret, StatefulSet
from ctrlfwk.testing import Kube, check_round_trip

THING = GVK("example.org", "v1", "Thing")


class Spec(Model):
    period: Duration = timedelta(hours=1)
    pods: LabelSelector | None = None
    template: PodTemplateSpec = PodTemplateSpec()


class Fleet(CustomResource, group="example.com", version="v1"):
    spec: Spec


class OldFleet(CustomResource, group="example.com", version="v1alpha1", kind="Fleet", deprecated=True):
    pass


class TheirStatus(Model):
    phase: str


class Theirs(CustomResource[TheirStatus | None], group="example.org", version="v1", external=True):
    pass


class Data:
    pods: list[Pod]


class FleetReconciler(Reconciler[Fleet, Data]):
    patches, deletes = (ConfigMap, THING), (Pod,)
    former_field_managers = ("kopf",)
    max_concurrent_reconciles = 2

    @asynccontextmanager
    async def lifespan(self, client: Client) -> AsyncGenerator[None]:
        assert_type(await client.create(Secret()), Secret)
        yield

    def get_steps(self, ctx: Context[Fleet, Data]) -> list[Step[Context[Fleet, Data]]]:
        spec = assert_type(ctx.object, Fleet).spec
        assert_type(overlay(spec.template, spec.template, {"spec": None}), PodTemplateSpec)
        pods = DependencyListBuilder(ctx, Pod).with_selector(spec.pods).with_all_namespaces().with_at_least(1)
        pods.with_is_ready_func(lambda pod: bool(assert_type(pod, Pod)))
        pods.with_after_reconcile(lambda _, found: assert_type(found, list[Pod] | None))
        things = DependencyListBuilder(ctx, THING).with_is_ready_func(lambda it: bool(assert_type(it, Unstructured)))
        first = NewResourceBuilder(ctx, ConfigMap).with_fields_only().with_mutator(lambda _: ConfigMap()).build()
        second = ResourceBuilder(ctx, StatefulSet).with_depends_on(first).with_recreate_on_immutable_change(orphan=True)
        return [
            pods.with_output("pods").build(),
            things.build(),
            NewUntypedDependencyBuilder(ctx, THING).build(),
            NewUntypedResourceBuilder(ctx, THING).build(),
            steps.reconcile_resources([first, second.build()], concurrency=2),
            steps.every("tick", spec.period, self.tick, timezone="Europe/Paris"),
            steps.every("tock", "@daily", lambda ctx, due: ctx.requeue_after(ctx.object.spec.period.seconds)),
            steps.task("follow", self.follow),
        ]

    async def tick(self, ctx: Context[Fleet, Data], due: datetime) -> None:
        assert_type(ctx.now() - due, timedelta)
        assert_type(parse_quantity("1Gi"), Decimal)
        ctx.object.status.remove_condition("Late")

    async def follow(self, task: TaskContext[Fleet]) -> None:
        assert_type(task.object, Fleet)
        if theirs := await task.client.get(Theirs, "name"):
            assert_type(theirs.status, TheirStatus | None)
        task.log.info("{}", await task.kr8s())
        task.enqueue()


class NodeReconciler(Reconciler[Node]):
    selector = Selector.annotation("a").exists() & Selector.where(lambda meta: meta.name)
    delete_children_on_release = True

    def get_watched_fields(self, obj: Node) -> object:
        return obj.spec


class ThingReconciler(Reconciler[Unstructured]):
    kind = THING


class ThingWebhook(Webhook[Unstructured]):
    kind = THING


class PodWebhook(Webhook[Pod]):
    operations, subresources = ("CREATE", "UPDATE"), ("status",)
    selector, namespace_selector = Selector.label("a").exists(), "team=a"
    failure_policy = "Ignore"
    timeout = 5
    reads = writes = (Fleet,)

    def mutate(self, request: AdmissionRequest[Pod]) -> None:
        assert_type(request.old_object, Pod | None)
        request.warn(f"{request.user.username} {request.operation} {request.subresource} {request.dry_run}")

    async def validate(self, asked: AdmissionRequest[Pod]) -> None:
        if not await asked.client.list(Fleet):
            raise Deny(asked.object.name)


class FleetConversion(Conversion[OldFleet, Fleet]):
    def up(self, old: OldFleet) -> Fleet:
        return Fleet(spec=Spec(period=timedelta(minutes=1)))

    def down(self, fleet: Fleet) -> OldFleet:
        return OldFleet()


class Always:
    async def run(self, changed: Callable[[], Awaitable[None]]) -> None:
        await changed()

    def serves(self, _gvk: GVK, _key: ObjectKey) -> bool:
        return True


def use(kube: Kube) -> None:
    settings = Settings(webhook_url="https://127.0.0.1:9443")
    manager = Manager(FleetReconciler(), PodWebhook(), FleetConversion(), settings=settings, leadership=Always())
    manager.enqueue(THING, ObjectKey("name"))
    kube.run(NodeReconciler(), ThingReconciler(), ThingWebhook(), leadership=Always())
    fleet = kube.apply(Fleet(spec=Spec()), "name", namespace="other")
    kube.check_safety(lambda: [FleetReconciler(), PodWebhook()], fleet, extra_faults=["restore", "gateway_404"])
    check_round_trip(FleetConversion(), count=10)
