"""Overriding `get_steps` to add one step is an easy way to lose the default two, and pruning with them.

Such a list is refused, and not made whole: a resource step that the author left out on purpose would prune every child.
"""

from collections.abc import Sequence

from ctrlfwk._engine.outcome.blocker import Blocker
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.steps.step import Step
from ctrlfwk._model.errors import UsageError


def refuse_unread_dependencies(state: ReconcileState, steps: Sequence[Step]) -> None:
    if not any(step._role == "dependency" for step in steps) and state.profile.author.get_dependencies(state.ctx):
        raise UsageError("No step resolves what get_dependencies gives. Add steps.resolve_dynamic_dependencies().")


def unkept_resources(state: ReconcileState) -> list[Blocker]:
    """After a full pass with no resource step, since `get_resources` may read what the steps have put in `ctx.data`."""
    is_needed = any(value and section.lists_resources for section, value in state.record.values.items())
    try:
        is_needed = is_needed or bool(state.profile.author.get_resources(state.ctx))
    except Exception:  # The step will report it.
        is_needed = True
    message = "No step applies or prunes its resources. Add steps.reconcile_resources() to get_steps."
    return [state.explain(UsageError(message))] if is_needed else []
