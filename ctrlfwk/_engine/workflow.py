"""The one walker of steps: forwards to reconcile, and backwards to finalize.

A deletion walks forwards first, only reading, so that the cleanups find in `ctx.data` what the steps found there. Our
own part of a deletion works from the inventory, so nothing in the spec or in the author's code can hold it up.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Iterable
from typing import Self, TypeVar

from ctrlfwk._engine.blocker import Blocker, Severity, from_answer
from ctrlfwk._engine.primary.metadata_keys import INVENTORY
from ctrlfwk._engine.record.record import Inventory
from ctrlfwk._engine.report.status_writer import StatusWriter
from ctrlfwk._engine.results import DependencyResult, StepResult
from ctrlfwk._engine.services import ExecutorServices
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.steps.builder import check_all_built
from ctrlfwk._engine.steps.outputs import await_producers
from ctrlfwk._engine.steps.resource_step import DependencyStep, ResourceStep, as_step
from ctrlfwk._engine.steps.runner import ResourceRunner
from ctrlfwk._engine.steps.step import FinalizerStep, Step
from ctrlfwk._engine.steps.unknowns import find_unknowns
from ctrlfwk._features.background.declarations import TaskStep, TimerStep, check_names, names_of
from ctrlfwk._features.background.task import keep_tasks, start_task
from ctrlfwk._features.background.timers import Timers
from ctrlfwk._features.children import finalization, finder, pruner
from ctrlfwk._features.children.apply.write_loops import Inputs
from ctrlfwk._features.children.builder import Resource
from ctrlfwk._features.children.declared import DeclaredChildren
from ctrlfwk._features.dependencies.dependency import Dependency
from ctrlfwk._features.dependencies.references import References
from ctrlfwk._features.dependencies.resolver import resolve
from ctrlfwk._features.finalizers import cleanups
from ctrlfwk._reconciler.reconciler import member_of
from ctrlfwk._runtime.backoff import LONGEST_RETRY
from ctrlfwk._runtime.threads import AUTHOR_ERRORS

_StepT = TypeVar("_StepT", bound=Step)


class Workflow:
    def __init__(
        self,
        state: ReconcileState,
        services: ExecutorServices,
        status_writer: StatusWriter | None,
        invalid: Blocker | None,
        *,
        is_served: bool,
    ) -> None:
        """`invalid` says why the object could not be loaded."""
        self.state = state
        self.status_writer = status_writer
        """`None` for a foreign object, which gets no condition of ours."""
        self.is_served = is_served
        """False for an object that is only to be released."""
        self.steps: list[Step] = []
        self.results: list[StepResult] = []
        """One for each step that was begun, in order."""
        self.blockers: list[Blocker] = []
        self.timers = Timers(state, services)
        self.references = References(state, services.annotator)
        self._services = services
        self._unloaded = invalid
        """Why the steps are not known."""
        self._children = DeclaredChildren(state.primary)
        self._runner = ResourceRunner(state, self._children, services.applier)

    @property
    def dependencies(self) -> list[DependencyResult]:
        return [each for result in self.results for each in result.dependencies]

    @property
    def warnings(self) -> list[str]:
        return [
            each.warning for result in self.results for each in result.resources if each.warning and not each.blockers
        ]

    async def reconcile(self) -> None:
        """Run the steps until one is blocked."""
        await self._recover_inventory()
        self._load_steps()
        if self._unloaded:
            self.blockers.append(self._unloaded)
            return
        self.timers.keep_only(names_of(self.steps, TimerStep))
        await keep_tasks(names_of(self.steps, TaskStep), self.state, self._services.tasks)
        await cleanups.add_finalizers(self.steps, self.state)
        await self._walk(self.steps, self._run)

    async def prune(self) -> None:
        """Only a full pass shows what is declared no more. A child that is in the way does not cut one short."""
        if self.state.session.is_early:  # With no cache, the server would have to search a very large kind.
            return
        unreached = (
            step
            for step in self.steps[len(self.results) :]
            if not isinstance(step, FinalizerStep | TimerStep | TaskStep)
        )
        is_full = not any(unreached) and all(blocker.reason == "ResourceInTheWay" for blocker in self.blockers)
        if is_full and any(isinstance(step, ResourceStep) for step in self.steps):
            in_the_way = [each for result in self.results for each in result.resources if each.blockers]
            self._end(await pruner.prune(self.state, self._children, in_the_way, self._begin("prune")))

    async def update_references(self) -> list[Blocker]:
        """A pass that stops early may still know all dependencies, and so which managed-by references to release."""
        complete = sum(result.is_complete for result in self.results[: len(self.steps)])
        unreached = [step._dependency for step in self.steps[complete:] if isinstance(step, DependencyStep)]
        is_known = not self._unloaded and all(unreached)
        return await self.references.update(self.dependencies, list(filter(None, unreached)) if is_known else None)

    async def finalize(self) -> None:
        """Let a deleted object go: the author's cleanups, last first, then our children, then our references."""
        state, primary = self.state, self.state.primary
        await self._recover_inventory()
        self._load_steps()
        await self._walk(self.steps, self._run, only_reading=True)
        unknowns = find_unknowns(self._unloaded, self.results)
        resources = [each for result in self.results for each in result.resources]

        async def clean_up(step: FinalizerStep, result: StepResult) -> None:
            result.blockers += await cleanups.clean_up(step, state, unknowns)

        if await self._walk(reversed(cleanups.take_on_finalizers(self.steps, state)), clean_up):
            self.blockers += cleanups.undeclared_cleanups(state, self._unloaded)
        if not self.blockers:
            await finalization.finalize_children(state, resources, unknowns, result := self._begin("finalize"))
            if not result.blockers:
                primary.inventory.children, primary.inventory.has_finalize_hooks = {}, False
                result.blockers += await self.references.release(primary.inventory.dependencies)
            if self._end(result):
                primary.inventory = Inventory()
        await self.references.save_inventory()

    async def release(self) -> None:
        """Let go of an object that has left the selector, or of a foreign one that is gone. No cleanup runs."""
        state, primary, result = self.state, self.state.primary, self._begin("release")
        if member_of(state.reconciler, "delete_children_on_release") is True and not primary.is_gone:
            await pruner.prune(state, self._children, (), result)
        else:
            await pruner.give_up_undeclared_fields(state, None, result)
            if primary.ownership.is_foreign:
                await pruner.collect_garbage(state, result)
        result.blockers += await self.references.release(primary.inventory.dependencies)
        if self._end(result) and not primary.is_gone:
            if self.status_writer:
                await self.status_writer.withdraw()
            primary.inventory = Inventory()
            await self.references.save_inventory()

    async def within_deadline(self, work: Callable[[Self], Awaitable[None]]) -> None:
        """Cut the work short at the reconcile timeout, and blame the step that was running."""
        seconds = self._services.timeout
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(None) as timeout:
                # The loop may keep a cancelled timer, and its context, until its time. So a short one comes first.
                arming = loop.call_later(min(seconds, 1), timeout.reschedule, loop.time() + seconds)
                try:
                    await work(self)
                finally:
                    arming.cancel()
        except TimeoutError:
            if not timeout.expired():
                raise
            step = self.results[-1].name if self.results else ""
            message = f"Step {step} did not end within {seconds:g} s (--reconcile-timeout)"
            self.blockers.append(Blocker(Severity.ERROR, "Timeout", message, LONGEST_RETRY, step=step))
        finally:
            self.state.session.scope.fields["step"] = ""

    async def _walk(
        self,
        steps: Iterable[_StepT],
        visit: Callable[[_StepT, StepResult], Awaitable[None]],
        *,
        only_reading: bool = False,
    ) -> bool:
        """Visit the steps until one is blocked. While only reading, none blocks. True if all were visited."""
        for step in steps:
            result = self._begin(step.name, step)
            with self._services.observer.step(self.state.primary.ownership.reconciler, step.name):
                try:
                    await visit(step, result)
                    result.is_complete = True
                except AUTHOR_ERRORS as error:
                    result.blockers.append(self.state.explain(error).about(f"Step {step.name}"))
            if not (only_reading or self._end(result)):
                return False
        return True

    def _begin(self, name: str, step: Step | None = None) -> StepResult:
        self.state.session.scope.fields["step"] = name
        self.results.append(result := StepResult(name, step))
        return result

    def _end(self, result: StepResult) -> bool:
        """True if the step is not blocked."""
        self.blockers += [blocker._replace(step=result.name) for blocker in result.blockers]
        return not result.blockers

    async def _recover_inventory(self) -> None:
        """`kubectl replace` wipes the annotation and keeps the status. A foreign object needs it only to be deleted."""
        primary = self.state.primary
        is_lost = primary.annotation(INVENTORY + primary.ownership.reconciler) is None and "status" in primary.wire
        if primary.is_deleted if primary.ownership.is_foreign else is_lost:
            await finder.recover_inventory(self.state)

    def _load_steps(self) -> None:
        if self._unloaded:
            return
        try:
            declared = check_all_built(self.state.reconciler.get_steps(self.state.ctx), Step, "get_steps")
            self.steps = list(map(as_step, declared))
            if not self.state.primary.is_deleted:
                cleanups.check_finalizers(self.steps, self.state)
                check_names(self.steps)
        except AUTHOR_ERRORS as error:
            self._unloaded = self.state.explain(error).about("get_steps")

    async def _run(self, step: Step, result: StepResult) -> None:
        if isinstance(step, DependencyStep):
            await self._resolve_dependencies(step, result)
        elif isinstance(step, ResourceStep):
            await self._reconcile_resources(step, result)
        elif isinstance(step, FinalizerStep) or self.state.primary.is_deleted:
            return
        elif isinstance(step, TimerStep):
            result.blockers += await self.timers.run(step)
        elif isinstance(step, TaskStep):
            await start_task(step, self.state, self._services.tasks)
        else:
            await self._run_authors_step(step, result)

    async def _resolve_dependencies(self, step: DependencyStep, result: StepResult) -> None:
        state = self.state
        declared = [step._dependency] if step._dependency else state.reconciler.get_dependencies(state.ctx)
        for dependency in check_all_built(declared, Dependency, "get_dependencies"):
            result.dependencies.append(resolved := await resolve(dependency, state))
            result.blockers += resolved.blockers
        if result.blockers and not state.primary.is_deleted:
            result.blockers = await_producers(result.dependencies)
        # In the inventory by now, they are stored by the same write as the children, and need none of their own.
        state.primary.inventory.dependencies.update(References.annotated(result.dependencies))

    async def _reconcile_resources(self, step: ResourceStep, result: StepResult) -> None:
        state = self.state
        declared = state.reconciler.get_resources(state.ctx) if step._resources is None else step._resources
        resources = check_all_built(declared, Resource, "get_resources")
        if state.primary.is_deleted:
            await finalization.observe_all(resources, state, self._children, result)
            return
        later = (
            each for each in itertools.islice(self.steps, len(self.results), None) if isinstance(each, ResourceStep)
        )
        upcoming = (resource for each in later for resource in each._resources or ())
        await self._runner.run(resources, step._concurrency, result, self._inputs, upcoming)

    def _inputs(self) -> Inputs:
        read = [wire for each in self.dependencies for wire in (each.wire, *each.items) if wire]
        versions = [wire["metadata"].get("resourceVersion") for wire in read]
        return Inputs(self.state.primary.hash_of_edits(), hash(tuple(versions)))

    async def _run_authors_step(self, step: Step, result: StepResult) -> None:
        state = self.state
        if state.primary.inventory.cleanups:  # A stale cache could show an object whose cleanup has already run.
            await state.primary.confirm()
        answer = await state.session.call(step._fn, state.ctx, has_effects=not step._dry_run_safe)
        if blocker := from_answer(answer, f"Waiting in step {step.name}", state.session.redactor):
            result.blockers.append(blocker)
