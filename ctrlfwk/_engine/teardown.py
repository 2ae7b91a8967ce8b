"""The one graph of removals, for pruning, a deletion and a release: each goes before those that must outlast it."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ctrlfwk._engine.feature import Feature, Removal, Stage, Why
from ctrlfwk._engine.outcome.blocker import Blocker, Severity
from ctrlfwk._engine.outcome.results import StepResult
from ctrlfwk._engine.record.section import ORDERED
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._runtime.threads import AUTHOR_ERRORS

# Failures tend to have one cause, such as a missing right, so the rest are left for the retry.
_MOST_FAILURES = 20
# How long each removal of an abandoned owner may take.
_PATIENCE_SECONDS = 10


class Skipped(Feature):
    """The removals of resources that are declared, and are not to exist."""

    def __init__(self) -> None:
        self.pending: list[Removal] = []

    async def undo(self, state: ReconcileState, why: Why, result: StepResult) -> Sequence[Removal]:
        return self.pending

    async def remove(self, state: ReconcileState) -> list[Blocker]:
        """What has not been declared so far may be about to be, so it stays, and so does what must outlast it."""
        features = [each for each in state.features.values() if each is not self and each.stage is Stage.RESOURCES]
        ended = StepResult("")
        others = await _gather(state, features, "prune", ended) if state.record[ORDERED] else []
        if not ended.blockers:
            await tear_down(state, [*self.pending, *(replace(each, run=None) for each in others)], ended)
        self.pending = [each for each in self.pending if not each.is_done]
        # One that waits for its dependents holds up no later step: pruning comes back to it.
        return [blocker for blocker in ended.blockers if blocker.severity is not Severity.WAIT]


async def undo(state: ReconcileState, why: Why, result: StepResult) -> bool:
    """True if all is undone."""
    asked: list[Feature] = []
    through: list[Feature] = []
    try:
        for stage in Stage:
            asked += (features := [each for each in state.features.values() if each.stage is stage])
            removals = await _gather(state, features, why, result)
            result.blockers = [each for each in result.blockers if not _is_given_up(state, each)]
            if state.record[ORDERED] and result.blockers:  # A dependent may have gone unseen.
                return False
            if (removals and not await tear_down(state, removals, result) and why != "prune") or result.blockers:
                return False
            through += features
        return True
    finally:  # Not earlier, or each removal would cost a write of the record.
        for feature in asked:
            feature.undone(state, why)
            if feature.section and why == "finalize" and feature in through:
                state.record[feature.section] = feature.section.empty


async def tear_down(state: ReconcileState, removals: Sequence[Removal], result: StepResult) -> bool:
    """True if none is left."""
    needed = _needed(removals)
    dependents = Counter(edge for each in needed for edge in each.edges)
    pending = [each for each in needed if each.run]
    names, is_held, failures = {each.name for each in pending}, len(pending) < len(needed), 0
    while pending:
        free = [each for each in pending if not dependents[each.name]]
        if not free and is_held:
            break
        # With none free and nothing to wait for, the edges form a cycle: a crash can leave one half turned round.
        free, pending = free or pending, [each for each in pending if free and dependents[each.name]]
        for each in free:
            if blocker := await _run(state, each, result, is_awaited=not names.isdisjoint(each.edges)):
                is_held, failures = True, failures + (blocker.severity is not Severity.WAIT)
                if all(blocker.message != other.message for other in result.blockers[-_MOST_FAILURES:]):
                    (each.result or result).blockers.append(blocker)
                if failures == _MOST_FAILURES:
                    return False
            else:
                each.is_done = True
                dependents.subtract(each.edges)
    return not is_held


async def _gather(state: ReconcileState, features: Iterable[Feature], why: Why, result: StepResult) -> list[Removal]:
    removals: list[Removal] = []
    for feature in features:
        try:
            removals += await feature.undo(state, why, result)
        except AUTHOR_ERRORS as error:
            result.blockers.append(state.explain(error))
    return removals


def _needed(removals: Sequence[Removal]) -> list[Removal]:
    """An optional one that depends on another must go before it, and the garbage collector comes only afterwards."""
    added = needed = [each for each in removals if not each.is_optional]
    optional = [each for each in removals if each.is_optional]
    while names := {each.name for each in added}:
        added = [each for each in optional if each.edges & names]
        optional = [each for each in optional if not each.edges & names]
        needed = needed + added
    return needed


async def _run(state: ReconcileState, removal: Removal, result: StepResult, *, is_awaited: bool) -> Blocker | None:
    assert removal.run
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS if state.is_abandoned else None):
            blocker = await removal.run(result, is_awaited)
    except AUTHOR_ERRORS as error:
        blocker = state.explain(error, *removal.rbac).about(removal.subject)
    return None if blocker and _is_given_up(state, blocker) else blocker


def _is_given_up(state: ReconcileState, blocker: Blocker) -> bool:
    if state.is_abandoned:
        state.warn("Abandoned", f"Left undone: {blocker.message}")
    return state.is_abandoned
