"""The one walker of steps: forwards to reconcile, and backwards to finalize.

A deletion walks forwards first, only reading, so that the cleanups find in `ctx.data` what the steps found there. Our
own part of a deletion works from the inventory, so nothing in the spec or in the author's code can hold it up.
"""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable

from ctrlfwk._model.errors import UsageError
from ctrlfwk._reconcile.answer import RequeueIn
from ctrlfwk._reconcile.background.declarations import TaskStep, TimerStep, check_names, names_of
from ctrlfwk._reconcile.background.task import keep_tasks, start_task
from ctrlfwk._reconcile.background.timers import Timers
from ctrlfwk._reconcile.blocker import WAIT_SECONDS, Blocker, Severity, from_answer
from ctrlfwk._reconcile.declarations.builder import check_all_built
from ctrlfwk._reconcile.declarations.dependency import Dependency
from ctrlfwk._reconcile.declarations.object_steps import DependencyStep, ResourceStep, as_step
from ctrlfwk._reconcile.declarations.resource import Resource
from ctrlfwk._reconcile.declarations.step import FinalizerStep, Step
from ctrlfwk._reconcile.dependencies.references import References
from ctrlfwk._reconcile.dependencies.resolver import resolve
from ctrlfwk._reconcile.inventory import Inventory
from ctrlfwk._reconcile.metadata_keys import DEPENDENCIES_FINALIZER, INVENTORY, RESOURCES_FINALIZER
from ctrlfwk._reconcile.outputs import await_producers
from ctrlfwk._reconcile.primary.status_writer import StatusWriter
from ctrlfwk._reconcile.reconciler import Reconciler
from ctrlfwk._reconcile.release import release
from ctrlfwk._reconcile.resources import finalization, finder, pruner
from ctrlfwk._reconcile.resources.declared import DeclaredChildren
from ctrlfwk._reconcile.resources.runner import ResourceRunner
from ctrlfwk._reconcile.resources.write_loops import Inputs
from ctrlfwk._reconcile.results import DependencyResult, StepResult
from ctrlfwk._reconcile.services import ExecutorServices
from ctrlfwk._reconcile.state import ReconcileState
from ctrlfwk._reconcile.unknowns import Unknowns, find_unknowns
from ctrlfwk._runtime.backoff import LONGEST_RETRY
from ctrlfwk._runtime.log import log
from ctrlfwk._runtime.threads import AUTHOR_ERRORS


class Workflow:
    def __init__(
        self, state: ReconcileState, services: ExecutorServices, invalid: Blocker | None, *, is_served: bool
    ) -> None:
        """`invalid` says why the object could not be loaded."""
        self.state = state
        self.is_served = is_served
        """False for an object that is only to be released."""
        self.steps: list[Step] = []
        self.results: list[StepResult] = []
        """One for each step that was begun, in order."""
        self.blockers: list[Blocker] = []
        self.timers = Timers(state, services)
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
        # The author's finalizers come first, wherever they stand, so that no side effect can go unrecorded.
        if cleanups := self._cleanups():
            self.state.primary.inventory.cleanups.update(cleanups)
            await self.state.inventory_writer.save()
        await self._walk(self.steps, self._run)

    async def prune(self) -> None:
        """Only a full pass shows what is declared no more. A child that is in the way does not cut one short."""
        unreached = (
            step
            for step in self.steps[len(self.results) :]
            if not isinstance(step, FinalizerStep | TimerStep | TaskStep)
        )
        is_full = not any(unreached) and all(blocker.reason == "ResourceInTheWay" for blocker in self.blockers)
        if is_full and any(isinstance(step, ResourceStep) for step in self.steps):
            in_the_way = [each for result in self.results for each in result.resources if each.blockers]
            self._end(await pruner.prune(self.state, self._children, in_the_way, self._begin("prune")))

    async def finalize(self, references: References) -> None:
        """Let a deleted object go: the author's cleanups, last first, then our children, then our references."""
        state, primary = self.state, self.state.primary
        await self._recover_inventory()
        self._load_steps()
        await self._walk(self.steps, self._run, only_reading=True)
        unknowns = find_unknowns(self._unloaded, self.results)
        resources = [each for result in self.results for each in result.resources]
        self._take_on_finalizers()
        if await self._run_cleanups(unknowns):
            result = self._begin("finalize")
            await finalization.finalize_children(state, resources, unknowns, result)
            if not result.blockers:
                primary.inventory.children, primary.inventory.has_finalize_hooks = {}, False
                result.blockers += await references.release(primary.inventory.dependencies)
            if self._end(result):
                primary.inventory = Inventory()
        await references.save_inventory()

    async def release(self, references: References, status: StatusWriter | None) -> None:
        await release(self.state, references, status, result := self._begin("release"))
        self._end(result)

    @contextlib.asynccontextmanager
    async def deadline(self, seconds: float) -> AsyncIterator[None]:
        """Cut the block short after this long, and blame the step that was running."""
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(None) as timeout:
                # The loop may keep a cancelled timer, and its context, until its time. So a short one comes first.
                arming = loop.call_later(min(seconds, 1), timeout.reschedule, loop.time() + seconds)
                try:
                    yield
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

    def declared_dependencies(self) -> tuple[list[DependencyResult], list[Dependency] | None]:
        """Those that were tried, and those that were not reached: `None` if that takes a call that was not made."""
        complete = sum(result.is_complete for result in self.results[: len(self.steps)])
        unreached = [step._dependency for step in self.steps[complete:] if isinstance(step, DependencyStep)]
        is_known = not self._unloaded and all(unreached)
        return self.dependencies, list(filter(None, unreached)) if is_known else None

    def warn_of_unused_declarations(self) -> None:
        """Overriding `get_steps` to add one step is an easy way to lose the default two."""
        for method, kind, step in (
            ("get_dependencies", DependencyStep, "resolve_dynamic_dependencies"),
            ("get_resources", ResourceStep, "reconcile_resources"),
        ):
            is_overridden = getattr(type(self.state.reconciler), method) is not getattr(Reconciler, method)
            if is_overridden and not any(isinstance(each, kind) for each in self.steps):
                log.warning("{} is never called, since get_steps lacks steps.{}()", method, step)

    async def _walk(
        self,
        steps: Iterable[Step],
        visit: Callable[[Step, StepResult], Awaitable[None]],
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

    # Forwards.

    async def _recover_inventory(self) -> None:
        """`kubectl replace` wipes the annotation, and a foreign object needs one only for its deletion."""
        primary = self.state.primary
        is_unrecorded = primary.annotation(INVENTORY + primary.ownership.reconciler) is None
        if primary.is_deleted if primary.ownership.is_foreign else is_unrecorded:
            await finder.recover_inventory(self.state)

    def _load_steps(self) -> None:
        if self._unloaded:
            return
        try:
            declared = check_all_built(self.state.reconciler.get_steps(self.state.ctx), Step, "get_steps")
            self.steps = list(map(as_step, declared))
            for name in (cleanups := self._cleanups()) if not self.state.primary.is_deleted else ():
                if cleanups.count(name) > 1:
                    raise UsageError(
                        f"The finalizer {name} is declared twice, and one cleanup would not run. Rename one."
                    )
            if not self.state.primary.is_deleted:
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

    # Backwards.

    def _cleanups(self) -> list[str]:
        """The finalizers that the steps declare."""
        return [self._finalizer(step) for step in self.steps if isinstance(step, FinalizerStep)]

    def _finalizer(self, step: FinalizerStep) -> str:
        return step._qualified(self.state.primary.ownership.gvk.group)

    def _take_on_finalizers(self) -> None:
        """Name those that this deletion is to remove, also where the inventory that listed them is lost."""
        state, primary = self.state, self.state.primary
        ours = state.inventory_writer.finalizers
        ours.update(self._cleanups(), [RESOURCES_FINALIZER + primary.ownership.reconciler])
        if primary.inventory.dependencies or not state.reconciler.name:  # Go ctrlfwk may have put it there.
            ours.add(DEPENDENCIES_FINALIZER)
        primary.inventory.cleanups = primary.inventory.cleanups.union(self._cleanups()).intersection(primary.finalizers)

    async def _run_cleanups(self, unknowns: Unknowns) -> bool:
        """True once none is left."""
        pending = self.state.primary.inventory.cleanups

        async def clean_up(step: Step, result: StepResult) -> None:
            assert isinstance(step, FinalizerStep)
            name = self._finalizer(step)
            if blocker := unknowns.unread or await self._call_cleanup(step, unknowns):
                result.blockers.append(blocker.about(f"Cleanup {name}"))
            else:
                pending.discard(name)

        owed = [step for step in self.steps if isinstance(step, FinalizerStep) and self._finalizer(step) in pending]
        if not await self._walk(reversed(owed), clean_up):
            return False
        missing = "get_steps no longer declares it. Declare it again, or remove the finalizer"
        cause = self._unloaded or Blocker(Severity.FAILURE, "CleanupMissing", missing)
        self.blockers += [cause.about(f"Cleanup {name} cannot be loaded") for name in sorted(pending)]
        return not pending

    async def _call_cleanup(self, step: FinalizerStep, unknowns: Unknowns) -> Blocker | None:
        state = self.state
        await state.primary.confirm()
        try:
            answer = await state.session.call(step._fn, state.ctx, has_effects=not step._dry_run_safe)
            if isinstance(answer, bool):
                answer = None if answer else RequeueIn(WAIT_SECONDS)
            blocker = from_answer(answer, "it is not done yet", state.session.redactor)
        except Exception as error:
            return unknowns.explain(state.explain(error))
        # An outside system sends no event, so even a cleanup that names no time is tried again.
        return blocker and blocker._replace(reason="CleanupPending", again_in=blocker.again_in or WAIT_SECONDS)
