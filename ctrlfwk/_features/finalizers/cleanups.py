"""The author's finalizers: their names, and the cleanup that each waits for."""

from collections.abc import Sequence

from ctrlfwk._engine.blocker import WAIT_SECONDS, Blocker, Severity, from_answer
from ctrlfwk._engine.context.answer import RequeueIn
from ctrlfwk._engine.primary.metadata_keys import DEPENDENCIES_FINALIZER, RESOURCES_FINALIZER
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.steps.step import FinalizerStep, Step
from ctrlfwk._engine.steps.unknowns import Unknowns
from ctrlfwk._model.errors import UsageError


def check_finalizers(steps: Sequence[Step], state: ReconcileState) -> None:
    for name in (names := _names(steps, state)):
        if names.count(name) > 1:
            raise UsageError(f"The finalizer {name} is declared twice, and one cleanup would not run. Rename one.")


async def add_finalizers(steps: Sequence[Step], state: ReconcileState) -> None:
    """They come before the first step, wherever they stand, so that no side effect can go unrecorded."""
    if names := _names(steps, state):
        state.primary.inventory.cleanups.update(names)
        await state.inventory_writer.save()


def take_on_finalizers(steps: Sequence[Step], state: ReconcileState) -> list[FinalizerStep]:
    """Name those that a deletion is to remove, also where the inventory is lost. Gives the cleanups that are owed."""
    primary, ours, declared = state.primary, state.inventory_writer.finalizers, _names(steps, state)
    ours.update(declared, [RESOURCES_FINALIZER + primary.ownership.reconciler])
    if primary.inventory.dependencies or not state.reconciler.name:  # Go ctrlfwk may have put this one there.
        ours.add(DEPENDENCIES_FINALIZER)
    owed = primary.inventory.cleanups = primary.inventory.cleanups.union(declared).intersection(primary.finalizers)
    return [step for step in steps if isinstance(step, FinalizerStep) and _name(step, state) in owed]


async def clean_up(step: FinalizerStep, state: ReconcileState, unknowns: Unknowns) -> list[Blocker]:
    """Run a cleanup, and strike it from the inventory once it is done."""
    if blocker := unknowns.unread or await _call(step, state, unknowns):
        return [blocker.about(f"Cleanup {_name(step, state)}")]
    state.primary.inventory.cleanups.discard(_name(step, state))
    return []


def undeclared_cleanups(state: ReconcileState, unloaded: Blocker | None) -> list[Blocker]:
    """Those that are still owed when every declared one has run."""
    missing = "get_steps no longer declares it. Declare it again, or remove the finalizer"
    cause = unloaded or Blocker(Severity.FAILURE, "CleanupMissing", missing)
    return [cause.about(f"Cleanup {name} cannot be loaded") for name in sorted(state.primary.inventory.cleanups)]


def _name(step: FinalizerStep, state: ReconcileState) -> str:
    return step._qualified(state.primary.ownership.finalizer_domain)


def _names(steps: Sequence[Step], state: ReconcileState) -> list[str]:
    return [_name(step, state) for step in steps if isinstance(step, FinalizerStep)]


async def _call(step: FinalizerStep, state: ReconcileState, unknowns: Unknowns) -> Blocker | None:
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
