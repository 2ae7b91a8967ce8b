"""Takes the resources of one reconcile through their steps: each after its prerequisites, and several at once."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable, Sequence

from ctrlfwk._engine.blocker import Blocker, Severity
from ctrlfwk._engine.results import ResourceResult, StepResult
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.steps.graph import Graph, to_graph
from ctrlfwk._engine.steps.outputs import await_producers
from ctrlfwk._features.children import lifecycle, pruner
from ctrlfwk._features.children.apply.applier import Applier
from ctrlfwk._features.children.apply.write_loops import Inputs
from ctrlfwk._features.children.builder import Resource
from ctrlfwk._features.children.child import Child
from ctrlfwk._features.children.declared import DeclaredChildren

# Unchanged children involve no waiting, so a long list of them would keep the loop from all else.
_YIELD_EVERY = 50
# Each new entry in the inventory costs a write to the owner. After this many, the rest are looked for at once.
_SINGLE_ENTRIES = 3


class ResourceRunner:
    def __init__(self, state: ReconcileState, declared: DeclaredChildren, applier: Applier) -> None:
        self._state = state
        self._declared = declared
        self._applier = applier
        self._results: dict[Resource, ResourceResult] = {}
        self._look_ahead_at = self._entries() + _SINGLE_ENTRIES
        self._looking_ahead: asyncio.Event | None = None

    async def run(
        self,
        resources: Sequence[Resource],
        concurrency: int,
        step: StepResult,
        inputs: Callable[[], Inputs],
        upcoming: Iterable[Resource],
    ) -> None:
        """`upcoming` are the resources of the later steps, as far as they are known."""
        has_edges = any(each._depends_on for each in resources)
        if has_edges:
            self._declared.note_edges()
        graph = to_graph(resources, self._results) if has_edges or concurrency > 1 else {}

        async def run_one(resource: Resource) -> ResourceResult:
            if self._looking_ahead:
                await self._looking_ahead.wait()
            prerequisites = [self._results[each] for each in graph[resource]] if has_edges else ()
            if prerequisites and any(each.blockers for each in prerequisites):
                result = await self._hold(resource, prerequisites)
            else:
                result = await lifecycle.reconcile(
                    resource, prerequisites, self._state, self._declared, self._applier, inputs
                )
            self._results[resource] = result
            if result.action != "unchanged" and self._entries() >= self._look_ahead_at and not self._looking_ahead:
                await self._look_ahead([*resources, *upcoming])
            return result

        try:
            if concurrency > 1:
                await _side_by_side(graph, concurrency, run_one, step.resources)
            else:
                for count, resource in enumerate(graph or resources, 1):
                    step.resources.append(await run_one(resource))
                    if count % _YIELD_EVERY == 0:
                        await asyncio.sleep(0)
        finally:
            if any(each.blockers for each in step.resources):
                step.blockers += await_producers(step.resources)
        if self._declared.skipped:
            await pruner.delete_skipped(self._state, self._declared, step)

    async def _hold(self, resource: Resource, prerequisites: Sequence[ResourceResult]) -> ResourceResult:
        """None of its code runs, since that may read what its prerequisites have yet to give."""
        result = ResourceResult(resource._gvk, action="waiting", resource=resource, prerequisites=prerequisites)
        if not callable(resource._key):
            result.key = key = resource._resolve_key()
            with contextlib.suppress(Exception):  # Its CRD may be one of the prerequisites.
                result.key = (await self._state.session.locate(resource._gvk, key))[1]
        message = f"{resource._describe(result.key)} waits for what it depends on"
        result.blockers.append(Blocker(Severity.WAIT, "ResourceNotReady", message, None, is_consequence=True))
        return result

    def _entries(self) -> int:
        inventory = self._state.primary.inventory
        return len(inventory.children) + len(inventory.fields)

    async def _look_ahead(self, resources: Iterable[Resource]) -> None:
        """Record where the other children will be. Pruning strikes a wrong guess, so one does no harm."""
        session = self._state.session
        self._looking_ahead = done = asyncio.Event()
        for resource in resources:
            if resource not in self._results:
                with contextlib.suppress(Exception):  # It is met again, and reported, when its turn comes.
                    endpoint, key = await session.locate(resource._gvk, resource._resolve_key())
                    # The read shows that we may list there, which a deletion will have to.
                    child = Child(resource, endpoint, key, await session.read(endpoint, key, watch=True))
                    self._declared.foresee(child, skipped=resource._is_skipped())
        self._look_ahead_at, self._looking_ahead = 2 * self._entries(), None
        done.set()


async def _side_by_side(
    graph: Graph,
    concurrency: int,
    run_one: Callable[[Resource], Awaitable[ResourceResult]],
    results: list[ResourceResult],
) -> None:
    slots = asyncio.Semaphore(concurrency)
    tasks: dict[Resource, asyncio.Task[ResourceResult]] = {}

    async def in_turn(resource: Resource) -> ResourceResult:
        if prerequisites := [tasks[each] for each in graph[resource] if each in tasks]:
            await asyncio.wait(prerequisites)
        async with slots:
            await asyncio.sleep(0)  # Or all the unchanged ones would run in a single turn of the loop.
            return await run_one(resource)

    try:
        async with asyncio.TaskGroup() as group:
            tasks.update({resource: group.create_task(in_turn(resource)) for resource in graph})
    except BaseExceptionGroup as errors:  # Only what ends the whole reconcile gets here.
        raise errors.exceptions[0] from None
    results += [task.result() for task in tasks.values()]
