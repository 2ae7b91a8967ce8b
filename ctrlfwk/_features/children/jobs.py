"""Remembers that a Job has completed, so that it is not made again once its TTL has removed it.

A Job that may be removed is held until its outcome is in the record. The hold names the run that it stands for.
"""

from collections.abc import Sequence

import orjson

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._engine.feature import Feature, Why
from ctrlfwk._engine.outcome.blocker import Blocker
from ctrlfwk._engine.primary.metadata_keys import HELD
from ctrlfwk._engine.record.section import names_section
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.children.child import Child
from ctrlfwk._features.children.finder import CHILDREN, find_tagged, read_all
from ctrlfwk._features.children.holds import holds_of, set_holds
from ctrlfwk._features.readiness.rules import usual_rule
from ctrlfwk._model.identity import GVK, ObjectKey, short_digest
from ctrlfwk._model.model import Json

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
        run = self.runs[child.key] = child.resource._runs_once or _run_of(state, child)
        if child.live and state.primary.ownership.has_label(child.live["metadata"]):
            child.live = await _settle(state, child.endpoint, child.live, "")
        if child.live is None and (child.resource._runs_once or TTL in child.wanted(None).get("spec", ())):
            child.hold = _HOLD + run
        is_going = child.live is None or "deletionTimestamp" in child.live["metadata"]
        return is_going and run in state.record[JOBS]

    async def follow(self, state: ReconcileState, child: Child) -> None:
        """After its apply, when the live Job is known to be the declared one. Someone else may have set its TTL."""
        if child.live and (child.resource._runs_once or TTL in child.live.get("spec", ())):
            child.live = await _settle(state, child.endpoint, child.live, self.runs[child.key]) or child.live

    def undone(self, state: ReconcileState, why: Why) -> None:
        if why == "prune":
            state.record.keep_only(JOBS, self.runs.values())

    async def conclude(self, state: ReconcileState) -> Sequence[Blocker]:
        """A pass that stops early still lets a Job go, or it could hold up the deletion of a namespace for ever."""
        if not any(result.blockers for result in state.results) and state.results:
            return ()
        is_held = any(flag and place.gvk == JOB for place, flag in state.record[CHILDREN].items())
        if is_held or (state.profile.is_foreign and JOB in state.profile.owns):
            tag = state.primary.ownership.tag
            found = await find_tagged(state, [JOB], tag, {"labelSelector": tag})
            for each in await read_all(
                state, (each for each in found if each[0] == JOB and not state.is_declared(*each))
            ):
                await _settle(state, *each, "")
        return ()


def stand_in(child: Child) -> Json:
    """For the output of a Job that has completed and is gone."""
    return child.wanted(None) | {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}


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
    template = None if child.resource._create_only else child.wanted(None).get("spec", {}).get("template")
    return short_digest(
        orjson.dumps([str(state.primary.key), str(child.key), template], option=orjson.OPT_SORT_KEYS).decode()
    )
