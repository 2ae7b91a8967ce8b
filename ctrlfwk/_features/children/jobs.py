"""Remembers in the inventory that a Job has run, so that it is not made again once its TTL has removed it."""

from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.children.child import Child
from ctrlfwk._features.readiness.rules import NotReady, usual_rule
from ctrlfwk._model.model import Json


def has_run(child: Child, state: ReconcileState) -> bool:
    """Whether it has run, and is gone or going."""
    if child.resource._runs_once not in state.primary.inventory.jobs:
        return False
    if child.live is None:
        return True
    unfinished = _unfinished(child, child.live)
    return bool(child.live["metadata"].get("deletionTimestamp")) and not (unfinished and unfinished.has_failed)


async def record(child: Child, state: ReconcileState, *, is_applied: bool) -> None:
    """Note what the live Job shows. Unless `is_applied`, it may be an earlier release's, of the same name."""
    digest, live, jobs = child.resource._runs_once, child.live, state.primary.inventory.jobs
    if not (digest and live):
        return
    unfinished = _unfinished(child, live)
    if unfinished and unfinished.has_failed:
        jobs.discard(digest)  # It runs again once it is gone.
    # A short TTL can remove a Job before any reconcile has seen it complete, so one with a TTL counts from its start.
    elif is_applied and (unfinished is None or "ttlSecondsAfterFinished" in live["spec"]):
        jobs.add(digest)
    await state.inventory_writer.save()


def _unfinished(child: Child, live: Json) -> NotReady | None:
    """By its status alone, whether or not it is being deleted."""
    return usual_rule(child.endpoint.gvk, {**live, "metadata": {}}, expects_ready=True)
