"""Remembers that a Job has completed, so that it is not made again once its TTL has removed it.

A Job that may be removed is held until its outcome is in the record. The hold names the run that it stands for.
"""

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._engine.feature import Feature, Why
from ctrlfwk._engine.primary.metadata_keys import HELD, OWNER_LABEL
from ctrlfwk._engine.profile import Profile
from ctrlfwk._engine.record.section import names_section
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.children.child import Child
from ctrlfwk._features.children.finder import CHILDREN, find_children, read_all
from ctrlfwk._features.children.removal import holds_of, patch_holds, set_holds
from ctrlfwk._features.readiness.rules import usual_rule
from ctrlfwk._model.identity import GVK, ObjectKey, short_digest
from ctrlfwk._model.wire import Json, canonical, key_of
from ctrlfwk._runtime.session import Session

JOB = GVK("batch", "v1", "Job")
TTL = "ttlSecondsAfterFinished"
JOBS = names_section("jobs", is_remembered=True)
_HOLD = HELD + "job-"


class Jobs(Feature):
    section = JOBS

    def __init__(self) -> None:
        self.runs: dict[ObjectKey, str] = {}
        """What stands for each declared Job in the record."""

    async def has_run(self, state: ReconcileState, child: Child) -> bool:
        """Whether it has completed, and is gone or going."""
        if child.live and state.primary.ownership.has_label(child.live["metadata"]):
            child.live = await _settle(state, child.endpoint, child.live, "")
        run = self.runs[child.key] = child.resource._runs_once or _run_of(state, child)
        if child.live and "deletionTimestamp" not in child.live["metadata"]:
            return False
        # A reconciler that was renamed finds it under the old name. The digest is of this very run.
        others = state.keeper.others().values()
        if run in state.record[JOBS] or any(run in (each.values.get(JOBS) or ()) for each in others):
            state.record[JOBS] |= {run}
            return True
        if child.live is None and (child.resource._runs_once or TTL in child.wanted(None).get("spec", ())):
            child.hold = _HOLD + run
        return False

    async def follow(self, state: ReconcileState, child: Child) -> None:
        """After its apply, when the live Job is known to be the declared one. Someone else may have set its TTL."""
        resource, live = child.resource, child.live
        if live and not resource._is_paused(live) and (resource._runs_once or TTL in live.get("spec", ())):
            child.live = await _settle(state, child.endpoint, live, self.runs[child.key]) or live

    def undone(self, state: ReconcileState, why: Why) -> None:
        if why == "prune":
            state.record.keep_only(JOBS, self.runs.values())

    async def tend(self, state: ReconcileState) -> None:
        """A held Job could keep a namespace from going, or a cleanup that waits for it from ending."""
        is_held = any(flag and place.gvk == JOB for place, flag in (state.record.values.get(CHILDREN) or {}).items())
        if is_held or (state.profile.is_foreign and JOB in state.profile.owns):
            jobs = [each for each in await find_children(state, [JOB]) if each[0] == JOB]
            for endpoint, live in await read_all(state, jobs):
                if state.primary.is_deleted:
                    others = [name for name in holds_of(live) if not name.startswith(_HOLD)]
                    await set_holds(state, endpoint, live, others)
                else:
                    await _settle(state, endpoint, live, "")


async def free_orphans(profile: Profile, session: Session) -> None:
    """The held Jobs of owners that went unseen, and with no finalizer of ours."""
    owners, jobs = await session.discovery.find(profile.gvk), await session.discovery.find(JOB)
    for namespace in session.namespaces_of(jobs):
        for job in await session.search(jobs, namespace, {"labelSelector": OWNER_LABEL + profile.name}, whole=False):
            references = job["metadata"].get("ownerReferences") or () if holds_of(job) else ()
            for reference in (each for each in references if each["kind"] == profile.gvk.kind):
                owner = await session.read(owners, owners.key(reference["name"], key_of(job).namespace))
                if owner is None or owner["metadata"]["uid"] != reference["uid"]:
                    await patch_holds(session, jobs, job, ())


async def _settle(state: ReconcileState, endpoint: Endpoint, live: Json, run: str) -> Json | None:
    """Hold the Job while it runs, and record how it has ended. With no `run`, only one that is held counts."""
    holds = holds_of(live)
    run = next((name.removeprefix(_HOLD) for name in holds if name.startswith(_HOLD)), run)
    if not run:
        return live
    others = [name for name in holds if name != _HOLD + run]
    unfinished = usual_rule(JOB, {**live, "metadata": {}}, expects_ready=True)
    if unfinished and not (unfinished.has_failed or live["metadata"].get("deletionTimestamp")):
        return await set_holds(state, endpoint, live, [*others, _HOLD + run]) if others == holds else live
    state.record[JOBS] = state.record[JOBS] - {run} if unfinished else state.record[JOBS] | {run}
    return await set_holds(state, endpoint, live, others)


def _run_of(state: ReconcileState, child: Child) -> str:
    """A Job with other pods is another run. With the owner in it, a record that is copied counts for nothing."""
    template, again = (
        None if child.resource._create_only else child.wanted(None).get("spec", {}).get("template") for _ in range(2)
    )
    template = template if template == again else None  # It holds a random value, so only the name can count.
    run = [str(state.primary.key), str(child.key), template]
    return short_digest(canonical(run).decode())
