"""Lets go of an object that has left the selector, or of a foreign one that is gone."""

from ctrlfwk._reconcile.dependencies.references import References
from ctrlfwk._reconcile.inventory import Inventory
from ctrlfwk._reconcile.primary.status_writer import StatusWriter
from ctrlfwk._reconcile.resources import pruner
from ctrlfwk._reconcile.resources.declared import DeclaredChildren
from ctrlfwk._reconcile.results import StepResult
from ctrlfwk._reconcile.state import ReconcileState
from ctrlfwk._runtime.log import log


async def release(
    state: ReconcileState, references: References, status: StatusWriter | None, result: StepResult
) -> None:
    """It loses our fields, references and bookkeeping. No cleanup runs, and by default its children stay."""
    primary = state.primary
    cleanups, had_inventory = primary.inventory.cleanups, primary.inventory != Inventory()
    if state.reconciler.delete_children_on_release is True and not primary.is_gone:
        await pruner.prune(state, DeclaredChildren(primary), (), result)
    else:
        await pruner.give_up_undeclared_fields(state, None, result)
        if primary.ownership.is_foreign:
            await pruner.collect_garbage(state, result)
    result.blockers += await references.release(primary.inventory.dependencies)
    if not result.blockers and not primary.is_gone:
        if status:
            await status.withdraw()
        primary.inventory = Inventory()
        await references.save_inventory()
    if result.blockers or had_inventory or result.resources:
        await state.session.call(_log, result, cleanups, has_effects=True)


async def _log(result: StepResult, cleanups: set[str]) -> None:
    for blocker in result.blockers:
        log.warning("Cannot release it yet: {}", blocker.message)
    if not result.blockers:
        if cleanups:
            log.warning(
                "Outside the selector, so {} will not run. If another deployment serves it, name the two apart",
                ", ".join(sorted(cleanups)),
            )
        log.info("Released: it is gone, or has left the selector")
