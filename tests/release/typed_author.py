"""What an author's type checker must accept and refuse. It is never run: `make lint` gives it to mypy.

Each `type: ignore` marks a mistake, and `--strict` fails on one that is not needed.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from typing import assert_type

from ctrlfwk import (
    Client,
    Context,
    CredentialBuilder,
    DependencyBuilder,
    DependencyListBuilder,
    OutsideObject,
    OutsideRef,
    OutsideResourceBuilder,
    ProcedureBuilder,
    ProcedureRun,
    Provider,
    Reconciler,
    RequeueIn,
    Resource,
    ResourceBuilder,
    RolloutBuilder,
    Step,
    TaskContext,
    steps,
)
from ctrlfwk.kinds import ConfigMap, Node, Pod, Secret, StatefulSet
from samples.widget import Widget, WidgetData

Ours = Context[Widget, WidgetData]


async def step(ctx: Ours) -> RequeueIn | None: ...
async def cleanup(ctx: Ours) -> bool | RequeueIn:
    return True


async def timer(ctx: Ours, due: datetime) -> None: ...
async def task(task: TaskContext[Widget]) -> None: ...
async def stage(ctx: Ours, run: ProcedureRun) -> RequeueIn | None: ...
async def gate(ctx: Ours, pod: Pod) -> bool:
    return True


async def node_step(ctx: Context[Node]) -> None: ...
async def node_timer(ctx: Context[Node], due: datetime) -> None: ...
async def node_task(task: TaskContext[Node]) -> None: ...
async def node_stage(ctx: Context[Node], run: ProcedureRun) -> None: ...
async def node_gate(ctx: Context[Node], pod: Pod) -> bool:
    return True


class Role(OutsideObject):
    limit: int | None = None


class Roles(Provider[Role]):
    holds_data = False

    def read(self, ctx: Ours, ref: OutsideRef) -> Role | None: ...
    async def create(self, ctx: Ours, ref: OutsideRef, desired: Role) -> None: ...
    async def update(self, ctx: Ours, ref: OutsideRef, desired: Role, live: Role) -> None: ...
    def delete(self, ctx: Ours, ref: OutsideRef) -> None: ...


class Right(Reconciler[Widget, WidgetData]):
    roles = Roles()
    owns = (roles, StatefulSet)

    @asynccontextmanager
    async def lifespan(self, client: Client) -> AsyncIterator[None]:
        assert_type(await client.get(Secret, "login"), Secret | None)
        yield

    def get_steps(self, ctx: Ours) -> list[Step[Ours]]:
        return [
            Step("step", step),
            Step("lambda", lambda ctx: ctx.event("Seen", ctx.object.spec.secret_ref.name)),
            steps.finalizer("cleanup", cleanup),
            steps.every("timer", 60, timer),
            steps.task("task", task),
            DependencyBuilder(ctx, Secret).with_name("login").build(),
            DependencyListBuilder(ctx, Secret).build(),
            steps.reconcile_resources(),
        ]

    def get_resources(self, ctx: Ours) -> list[Resource]:
        members = ResourceBuilder(ctx, StatefulSet).with_name("members").build()
        assert_type(members.name, str)
        rollout = RolloutBuilder(ctx, members).with_gate("gate", gate).build()
        return [
            OutsideResourceBuilder(ctx, self.roles).with_name("role").with_mutator(lambda _: Role(limit=1)).build(),
            CredentialBuilder(ctx).with_name("login").with_data(lambda version: {"key": version.value}).build(),
            ProcedureBuilder(ctx, "up").with_target(1).with_stage("call", stage).with_stage("roll", rollout).build(),
        ]


class Wrong(Reconciler[Widget, WidgetData]):
    patches = 3  # type: ignore[assignment]

    async def lifespan(self, client: Client) -> AsyncIterator[None]:  # type: ignore[override]
        yield

    def get_steps(self, ctx: Ours) -> list[Step[Ours]]:
        return [
            Step("step", node_step),  # type: ignore[arg-type]
            steps.finalizer("cleanup", node_step),  # type: ignore[arg-type]
            steps.every("timer", 60, node_timer),  # type: ignore[arg-type]
            steps.task("task", node_task),  # type: ignore[arg-type]
            Step("answer", cleanup),  # type: ignore[arg-type]
            ResourceBuilder(ctx, ConfigMap).with_name("unbuilt"),  # type: ignore[list-item]
        ]

    def get_resources(self, ctx: Ours) -> list[Resource]:
        members = ResourceBuilder(ctx, StatefulSet).with_name("members")
        members.with_mutator(lambda _: ConfigMap())  # type: ignore[arg-type, return-value]
        members.with_before_reconcile(node_step)  # type: ignore[arg-type]
        RolloutBuilder(ctx, members.build()).with_gate("gate", node_gate)  # type: ignore[arg-type]
        ProcedureBuilder(ctx, "up").with_stage("call", node_stage)  # type: ignore[arg-type]
        OutsideResourceBuilder(ctx, Roles()).with_mutator(lambda _: Secret())  # type: ignore[arg-type, return-value]
        return []
