"""Runs the steps in order, until one does not succeed, and prunes after a full pass."""

import asyncio

from ctrlfwk._model.errors import UsageError
from ctrlfwk._reconcile.blocker import Blocker, from_answer
from ctrlfwk._reconcile.declarations.builder import check_all_built
from ctrlfwk._reconcile.declarations.dependency import Dependency
from ctrlfwk._reconcile.declarations.resource import Resource
from ctrlfwk._reconcile.declarations.step import DependencyStep, FinalizerStep, ResourceStep, Step
from ctrlfwk._reconcile.dependencies.resolver import resolve
from ctrlfwk._reconcile.reconciler import Reconciler
from ctrlfwk._reconcile.resources.applier import Applier
from ctrlfwk._reconcile.resources.lifecycle import reconcile_resource
from ctrlfwk._reconcile.resources.pruner import prune
from ctrlfwk._reconcile.state import ReconcileState
from ctrlfwk._runtime import threads
from ctrlfwk._runtime.log import log
from ctrlfwk._runtime.observer import Observer

# Unchanged children involve no waiting, so a long list of them would keep the loop from all else.
_YIELD_EVERY = 50


async def run_steps(run: ReconcileState, applier: Applier, observer: Observer) -> None:
    if not await _prepare(run):
        return
    resolved = 0
    try:
        for step in run.steps:
            run.enter(step.name)
            run.steps_run += 1
            with observer.step(run.owner.ownership.reconciler, step.name):
                try:
                    blockers = await _run_step(run, applier, step)
                    resolved = run.steps_run
                except Exception as error:
                    blockers = [run.explain(error).about(f"Step {step.name}")]
            for blocker in blockers:
                run.hold(blocker)
            if blockers:
                return
    finally:
        _account_for_dependencies(run, run.steps[resolved:])
    if any(isinstance(step, ResourceStep) for step in run.steps):
        run.enter("prune")
        for blocker in await prune(run):
            run.hold(blocker)


def warn_of_unused_declarations(run: ReconcileState) -> None:
    """Overriding `get_steps` to add one step is an easy way to lose the default two."""
    for method, kind, step in (
        ("get_dependencies", DependencyStep, "resolve_dynamic_dependencies"),
        ("get_resources", ResourceStep, "reconcile_resources"),
    ):
        is_overridden = getattr(type(run.reconciler), method) is not getattr(Reconciler, method)
        if is_overridden and not any(isinstance(each, kind) for each in run.steps):
            log.warning("{} is never called, since get_steps lacks steps.{}()", method, step)


async def _prepare(run: ReconcileState) -> bool:
    owner = run.owner
    try:
        run.steps = check_all_built(run.reconciler.get_steps(run.ctx), Step, "get_steps")
        cleanups = [step._qualified(owner.ownership.gvk.group) for step in run.steps if isinstance(step, FinalizerStep)]
        for name in cleanups:
            if cleanups.count(name) > 1:
                raise UsageError(f"The finalizer {name} is declared twice, and one cleanup would not run. Rename one.")
    except Exception as error:
        run.hold(run.explain(error).about("get_steps"))
        return False
    # The author's finalizers come first, wherever they stand, so that no side effect can go unrecorded.
    if cleanups:
        owner.inventory.cleanups.update(cleanups)
        await owner.save_inventory()
    return True


async def _run_step(run: ReconcileState, applier: Applier, step: Step) -> list[Blocker]:
    blockers: list[Blocker] = []
    if isinstance(step, DependencyStep):
        dependencies = [step._dependency] if step._dependency else run.reconciler.get_dependencies(run.ctx)
        for dependency in check_all_built(dependencies, Dependency, "get_dependencies"):
            blockers += await resolve(run, dependency)
        run.owner.inventory.dependencies.update(run.annotated)
    elif isinstance(step, ResourceStep):
        resources = run.reconciler.get_resources(run.ctx) if step._resources is None else step._resources
        for count, resource in enumerate(check_all_built(resources, Resource, "get_resources"), 1):
            blockers += await reconcile_resource(run, applier, resource)
            if count % _YIELD_EVERY == 0:
                await asyncio.sleep(0)
    elif not isinstance(step, FinalizerStep) and (step._dry_run_safe or not run.dry_run):
        if run.owner.inventory.cleanups:  # A stale cache could show an object whose cleanup has already run.
            await run.owner.confirm()
        answer = await threads.call(step._fn, run.ctx)
        if blocker := from_answer(answer, f"Waiting in step {step.name}", run.scope.redactor):
            blockers.append(blocker)
    return blockers


def _account_for_dependencies(run: ReconcileState, unreached: list[Step]) -> None:
    """A pass that stops early may still know all that is declared, and so what to release."""
    declared = [step._dependency for step in unreached if isinstance(step, DependencyStep)]
    run.knows_dependencies = all(declared)
    run.unread += [dependency for dependency in declared if dependency and dependency._managed_by]
