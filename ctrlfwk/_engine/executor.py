"""One reconcile from end to end: load the object, walk the steps, prune, and report."""

import contextlib

from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.blocker import WAIT_SECONDS, to_result
from ctrlfwk._engine.primary.primary import Superseded
from ctrlfwk._engine.report.report import Report
from ctrlfwk._engine.results import Outcome
from ctrlfwk._engine.workflow import Workflow
from ctrlfwk._features.background.task import end_outdated_tasks
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._reconciler.registration import Registration
from ctrlfwk._runtime.cache.store import key_of
from ctrlfwk._runtime.queue.work_queue import Result
from ctrlfwk._runtime.session import Session


async def reconcile(registration: Registration, wire: Json, session: Session) -> Result:
    workflow, tasks = await registration.load(wire, session), registration.services.tasks
    is_served = bool(workflow and workflow.is_served)
    await end_outdated_tasks(tasks, registration.name, registration.gvk, wire, is_served=is_served)
    if workflow is None:
        return _idle(registration, key_of(wire))
    report = Report(workflow.state, workflow.status_writer, registration.reporter)
    try:
        outcome = await execute(workflow)
        if is_served:
            published = await report.publish(outcome)
            # A timer's edits to the status are part of its run, so the run counts only if they were stored.
            outcome = await workflow.timers.record(outcome) if published == outcome else published
        else:
            report.announce_release(workflow.results, outcome)
    except Superseded:
        return await _abandon(registration, workflow, report)
    return _to_result(registration, workflow, outcome)


async def execute(workflow: Workflow) -> Outcome:
    """All of a reconcile but its report."""
    is_deleted, troubles = workflow.state.primary.is_deleted, []
    try:
        await workflow.within_deadline(_pass)
        if workflow.is_served and not is_deleted:
            troubles = await workflow.update_references()
    except ApiError as error:
        return Outcome([*workflow.blockers, workflow.state.explain(error)])
    return Outcome(workflow.blockers, [*workflow.warnings, *(trouble.message for trouble in troubles)])


async def _pass(workflow: Workflow) -> None:
    if not workflow.is_served:
        await workflow.release()
    elif workflow.state.primary.is_deleted:
        await workflow.finalize()
    else:
        await workflow.reconcile()
        await workflow.prune()


async def let_go(registration: Registration, key: ObjectKey, session: Session) -> Result:
    """For a foreign object that is gone, and has left children or fields behind."""
    workflow = await registration.load_gone(key, session)
    outcome = await execute(workflow)
    Report(workflow.state, workflow.status_writer, registration.reporter).announce_release(workflow.results, outcome)
    return _to_result(registration, workflow, outcome)


async def _abandon(registration: Registration, workflow: Workflow, report: Report) -> Result:
    """The object changed under the reconcile."""
    primary = workflow.state.primary
    with contextlib.suppress(Superseded):
        await report.save_edits()
        workflow.timers.remember()
    if primary.is_gone:
        await workflow.references.take_back(workflow.dependencies)
    # A new generation always wakes an object of our own. A foreign one may have changed where nothing watches.
    return _idle(registration, primary.key)._replace(requeue_after=0 if registration.is_foreign else None)


def _idle(registration: Registration, key: ObjectKey) -> Result:
    registration.services.observer.waiting(registration.name, key, frozenset())
    return Result()


def _to_result(registration: Registration, workflow: Workflow, outcome: Outcome) -> Result:
    state, awaited = workflow.state, (each.dependency._gvk for each in workflow.dependencies if each.is_awaited)
    registration.services.observer.waiting(registration.name, state.primary.key, frozenset(awaited))
    if not state.primary.is_deleted:
        registration.warn_of_unused_declarations(workflow.steps)
    asked = state.context._requeue_after if state.context else None
    delays = asked, workflow.timers.next_in, WAIT_SECONDS if outcome.warnings else None
    return to_result(outcome.blockers, min((each for each in delays if each is not None), default=None))
