"""The `after_finalize` hooks, which hold up their owner's deletion until they have succeeded."""

from collections.abc import Sequence
from functools import partial

from ctrlfwk._engine.feature import Feature, Removal, Stage, Why
from ctrlfwk._engine.outcome.blocker import Blocker
from ctrlfwk._engine.outcome.results import ResourceResult, StepResult
from ctrlfwk._engine.primary.metadata_keys import RESOURCES_FINALIZER
from ctrlfwk._engine.record.section import flag_section, own_finalizer
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.children.child import ChildDeclaration

FINALIZE_HOOKS = flag_section("finalizeHooks", finalizers=own_finalizer)


class FinalizeHooks(Feature):
    section = FINALIZE_HOOKS
    stage = Stage.HOOKS

    async def recover(self, state: ReconcileState) -> object:
        return RESOURCES_FINALIZER + state.profile.name in state.primary.finalizers

    async def undo(self, state: ReconcileState, why: Why, result: StepResult) -> Sequence[Removal]:
        if why != "finalize" or not await self.recover(state):
            return ()
        if state.record[FINALIZE_HOOKS] and (cause := state.unknowns.resources or state.unknowns.unread):
            result.blockers.append(cause.about("The after_finalize hooks cannot be loaded"))
            return ()
        hooked = [(each, of) for each, of in observed(state) if of._after_finalize and not each.blockers]
        state.record[FINALIZE_HOOKS] |= bool(hooked)
        return [Removal("", partial(_call_finalize_hook, state, *each)) for each in hooked]

    def undone(self, state: ReconcileState, why: Why) -> None:
        if why == "prune" and state.record[FINALIZE_HOOKS]:
            children = (each for each in state.turns if isinstance(each, ChildDeclaration))
            state.record[FINALIZE_HOOKS] = any(each._after_finalize for each in children)

    async def leftovers(self, state: ReconcileState) -> Sequence[str]:
        return [f"SKIP the after_finalize hooks of the reconciler {state.profile.name}"] * state.record[FINALIZE_HOOKS]


def observed(state: ReconcileState) -> list[tuple[ResourceResult, ChildDeclaration]]:
    """The declared children, as a deletion has read them."""
    results = (each for result in state.results if result.is_only_read for each in result.resources)
    return [(each, each.resource) for each in results if isinstance(each.resource, ChildDeclaration)]


async def _call_finalize_hook(
    state: ReconcileState, read: ResourceResult, resource: ChildDeclaration, *_: object
) -> Blocker | None:
    try:
        await state.call_hook(resource._after_finalize, read.obj, effect=f"the after_finalize hook of {read.gvk.kind}")
    except Exception as error:
        subject = f"The after_finalize hook of {resource._describe(read.key)}"
        return state.unknowns.explain(state.explain(error)).about(subject)
    return None
