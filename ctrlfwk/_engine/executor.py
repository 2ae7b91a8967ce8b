"""One reconcile from end to end: the workflow, its report, and what to ask of the queue."""

import contextlib
import math

from ctrlfwk._engine.outcome.blocker import WAIT_SECONDS, to_result
from ctrlfwk._engine.primary.primary import Postponed, Superseded
from ctrlfwk._engine.report.report import Report
from ctrlfwk._engine.workflow import Workflow
from ctrlfwk._runtime.queue.work_queue import Result


async def reconcile(workflow: Workflow, report: Report) -> Result:
    state = workflow.state
    try:
        try:
            outcome = await workflow.execute(report.withdraw)
            if workflow.is_served:
                outcome = await report.publish(outcome)
            else:
                report.announce_release(outcome)
        except Superseded as cause:
            result = await _break_off(workflow, report)
            return Result(cause.seconds) if isinstance(cause, Postponed) else result
        awaited = frozenset(each.gvk for each in state.dependencies if each.is_awaited)
        state.services.observer.waiting(state.profile.name, state.primary.key, awaited)
        delays = (
            state.context._requeue_after if state.context else None,
            max(state.due_at - state.session.clock.now(), 0) if state.due_at < math.inf else None,
            WAIT_SECONDS if outcome.warnings else None,
        )
        return to_result(outcome.blockers, min((each for each in delays if each is not None), default=None))
    finally:
        state.features.clear()  # Their removals refer back to the state, and a cycle would wait for the collector.


async def _break_off(workflow: Workflow, report: Report) -> Result:
    """The object or its record changed under the reconcile. What the pass has done is still stored."""
    state, primary = workflow.state, workflow.state.primary
    with contextlib.suppress(Superseded):
        await report.save_edits()
    state.services.observer.waiting(state.profile.name, primary.key, frozenset())
    # A new generation always wakes an object of our own. Any other change may be one that nothing watches.
    is_woken = not primary.ownership.is_foreign and (primary.is_gone or primary.is_edited)
    return Result(None if is_woken else 0)
