"""The step that takes resources through their turns: each after its prerequisites, and several at once."""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from typing import Any

from ctrlfwk._engine.outcome.blocker import not_ready
from ctrlfwk._engine.outcome.results import Order, ResourceResult, StepResult
from ctrlfwk._engine.record.section import ORDERED
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.steps.builder import check_all_built
from ctrlfwk._engine.steps.graph import Graph, declared_as, to_graph
from ctrlfwk._engine.steps.outputs import await_producers
from ctrlfwk._engine.steps.resource import Resource
from ctrlfwk._engine.steps.step import Step
from ctrlfwk._engine.teardown import Skipped
from ctrlfwk._runtime.controllers.pacer import SLOW_SECONDS, paced


class ResourceStep(Step[Any]):
    """Reconciles these resources, or with `None` all that `get_resources` gives."""

    _role = "resource"

    def __init__(
        self, resources: list[Resource] | None, name: str = "reconcile_resources", concurrency: int = 1
    ) -> None:
        self.name, self._dry_run_safe = name, True
        self._resources = resources
        self._concurrency = concurrency

    def _unreached(self) -> StepResult:
        """Kinds alone: a name may be made from a Secret's value, and may not be known yet."""
        subject = ", ".join(dict.fromkeys(each._describe(None) for each in self._resources or ()))
        return StepResult(self.name, self._role, subject=subject)

    async def _run(self, state: ReconcileState, result: StepResult) -> None:
        resources, skipped = self._declared(state), state.feature(Skipped)
        if has_edges := any(each._depends_on for each in resources):
            state.record[ORDERED] = True
        has_order = has_edges or self._concurrency > 1 or any(each._follows for each in resources)
        graph = to_graph(resources, state.turns) if has_order else {}
        try:
            if self._concurrency > 1:
                result.resources += await _side_by_side(graph, state, self._concurrency)
            else:
                since = time.monotonic()
                for resource in graph or resources:
                    result.resources.append(await _take_turn(resource, graph.get(resource, ()), state, is_alone=True))
                    if time.monotonic() - since > SLOW_SECONDS:  # Unchanged ones never let go of the loop.
                        await asyncio.sleep(0)
                        since = time.monotonic()
        finally:
            if any(each.blockers for each in result.resources):
                result.blockers += await_producers(result.resources)
        if skipped.pending:
            result.blockers += await skipped.remove(state)

    async def _observe(self, state: ReconcileState, result: StepResult) -> None:
        resources = self._declared(state)
        # Before hooks are run only where a key function may need what they work out.
        needs_hooks = any(callable(each._key) and each._is_read_in_deletion for each in resources)
        if any(each._depends_on for each in resources):  # A key function may read the output of a prerequisite.
            resources = list(to_graph(resources, {wanted for each in resources for wanted in each._depends_on}))
        for resource in resources:
            result.resources.append(turn := ResourceResult(resource._gvk, resource=resource, action="unchanged"))
            state.set_output(resource, None)
            state.unknowns.has_met_absence = False
            try:
                await state.call_hook(resource._before if needs_hooks else None)
                if resource._is_read_in_deletion:
                    turn.key = resource._resolve_key()
                    await resource._read(state, turn.key, turn)
                    state.set_output(resource, turn.obj)
            except Exception as error:
                turn.blockers.append(resource._explain(state, error).about(resource._describe(turn.key)))
            result.blockers += turn.blockers

    def _declared(self, state: ReconcileState) -> list[Resource]:
        declared = state.profile.author.get_resources(state.ctx) if self._resources is None else self._resources
        return check_all_built(declared, Resource, "get_resources")


def as_step(step: Step) -> Step:
    """A built dependency or resource stands for the step that has just that one."""
    return ResourceStep([step], "reconcile_resource") if isinstance(step, Resource) else step._as_step()


async def take_inner_turns(
    resources: Sequence[Resource], state: ReconcileState, outer: ResourceResult
) -> list[ResourceResult]:
    """For a resource that is made of others. They come after what it depends on, and show in its step's results."""
    inherited = [each.resource for each in outer.prerequisites if isinstance(each.resource, Resource)]
    if any(each._depends_on for each in resources):
        state.record[ORDERED] = True
    for resource, prerequisites in to_graph(resources, state.turns).items():
        turn = await _take_turn(resource, [*prerequisites, *inherited], state)
        state.results[-1].resources.append(turn)
    return [state.turns[each] for each in resources]


async def _take_turn(
    resource: Resource, prerequisites: Sequence[Resource], state: ReconcileState, *, is_alone: bool = False
) -> ResourceResult:
    """Every failure comes back as a blocker, so that the other resources are still tried."""
    result = ResourceResult(resource._gvk, resource=resource)
    if prerequisites:
        result.prerequisites = [state.turns[each] for each in prerequisites]
        if any(each.blockers for each in result.prerequisites):
            # None of its code runs, since that may read what its prerequisites have yet to give.
            if not callable(resource._key):
                result.key = resource._resolve_key()
                with contextlib.suppress(Exception):  # Its CRD may be one of the prerequisites.
                    result.key = await resource._locate(state, result.key)
            message = f"{resource._describe(result.key)} waits for what it depends on"
            result.action, result.blockers = "waiting", [not_ready(message, None, is_consequence=True)]
            state.turns[resource] = result
            return result
        orders = [each._order_behind(state, state.turns[each]) for each in prerequisites]
        edges = frozenset[str]().union(*(each.edges for each in orders))
        retained = tuple(each.retained for each in orders if each.retained)
        result.order = Order(edges, any(each.is_ours_to_delete for each in orders), retained)
    try:
        await state.call_hook(resource._before)
        result.key = resource._resolve_key()
        if blocker := await resource._reconcile(state, result.key, result):
            result.blockers.append(blocker)
        # With an order, what depends on a skipped one has yet to have its turn.
        if (skipped := state.feature(Skipped)).pending and is_alone and not state.record[ORDERED]:
            result.blockers += await skipped.remove(state)
            skipped.pending.clear()
    except Exception as error:
        result.blockers.append(resource._explain(state, error).about(resource._describe(result.key)))
    try:
        await state.call_hook(resource._after, result.obj)
    except Exception as error:
        result.blockers.append(resource._explain(state, error).about(resource._describe(result.key)))
    state.turns[resource] = result
    return result


async def _side_by_side(graph: Graph, state: ReconcileState, concurrency: int) -> list[ResourceResult]:
    slots = asyncio.Semaphore(concurrency)
    tasks: dict[Resource, asyncio.Task[ResourceResult]] = {}

    async def in_turn(resource: Resource) -> ResourceResult:
        earlier = (*graph[resource], *(declared_as(each, tasks) for each in resource._follows))
        if prerequisites := [tasks[each] for each in earlier if each and each in tasks]:
            await asyncio.wait(prerequisites)
        async with slots:
            await asyncio.sleep(0)  # Or all the unchanged ones would run in a single turn of the loop.
            return await paced(_take_turn(resource, graph[resource], state))

    try:
        async with asyncio.TaskGroup() as group:
            tasks.update({resource: group.create_task(in_turn(resource)) for resource in graph})
    except BaseExceptionGroup as errors:  # Only what ends the whole reconcile gets here.
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks.values()]
