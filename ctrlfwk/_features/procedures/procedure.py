"""Takes one procedure through a reconcile. It makes one move, so that the next pass declares the children anew."""

import asyncio
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from ctrlfwk._engine.feature import Feature, Removal, Stage, Why
from ctrlfwk._engine.outcome.blocker import Blocker, Severity, from_answer
from ctrlfwk._engine.outcome.results import Order, ResourceResult, StepResult
from ctrlfwk._engine.primary.metadata_keys import ABORT
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.steps.graph import declared_as
from ctrlfwk._engine.steps.resource import Resource
from ctrlfwk._engine.steps.resource_step import take_inner_turns
from ctrlfwk._engine.teardown import Skipped
from ctrlfwk._features.procedures.progress import PROCEDURES, Move, Progress, decide, moves_left
from ctrlfwk._features.procedures.rollout import Rollout, is_left_alone
from ctrlfwk._features.procedures.run import ProcedureStage, check_public, plain, run_of
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._runtime.logs.log import log

_PATIENCE_SECONDS = 10
"""For each `undo` in a deletion."""


def new_id() -> str:
    """With a letter first, so that YAML takes it for text."""
    return f"r{secrets.token_hex(5)}"


class Procedure(Resource):
    _stages: Mapping[str, ProcedureStage]
    _target: Any

    @property
    def _is_read_in_deletion(self) -> bool:
        return True

    async def _read(self, state: ReconcileState, key: ObjectKey, result: ResourceResult) -> None:
        state.feature(Procedures).declared[key.name] = self._stages

    def _order_behind(self, state: ReconcileState, result: ResourceResult) -> Order:
        return result.order

    async def _reconcile(self, state: ReconcileState, key: ObjectKey, result: ResourceResult) -> Blocker | None:
        state.declare(self._gvk, key)
        await self._read(state, key, result)
        check_public(self._target, "Its target", state.ctx)
        progress, abort = state.record[PROCEDURES][key.name], state.primary.annotation(ABORT)
        stages = {name: stage.is_final for name, stage in self._stages.items()}
        result.action = "unchanged"
        if (move := decide(progress, stages, self._target, abort, new_id())) is None:
            if progress.is_aborted:
                result.warning = f"{self._describe(key)} was aborted, and rests until its target changes"
            return None
        result.action, result.before, result.after = "update", {"target": progress.source}, {"target": self._target}
        if state.session.dry_run:
            result.note = _forecast(moves_left(progress, stages, self._target, abort))
            return _waiting(key, progress, move, "a plan runs no stage")
        if move.kind not in ("run", "undo", "await"):
            await _store(state, key, progress, move)
            return _waiting(key, state.record[PROCEDURES][key.name], move, "")._replace(again_in=0)
        run = run_of(progress)
        try:
            blocker = await self._work(state, result, move, run)
        except Exception as error:
            blocker = state.explain(error)
        try:
            check_public(memo := plain(run.memo, "Its memo"), "Its memo", state.ctx)
        except UsageError as error:
            blocker, memo = state.explain(error), progress.memo
        after = progress if blocker else move.after
        after = after if after.phase == "resting" else replace(after, memo=memo)
        if after != progress:  # Its edits to the status are part of it.
            state.record.with_status.append((PROCEDURES, lambda procedures: {**procedures, key.name: after}))
        if blocker:
            waiting = _waiting(key, progress, move, blocker.message)
            return blocker._replace(message=waiting.message, reason=blocker.reason.replace("Waiting", waiting.reason))
        if move.kind != "run":
            _announce(state, key, progress, move)
        return _waiting(key, progress, move, "")._replace(again_in=0)

    async def _work(self, state: ReconcileState, result: ResourceResult, move: Move, run: object) -> Blocker | None:
        if move.kind == "await":
            resources = [stage.work for stage in self._stages.values() if isinstance(stage.work, Resource)]
            return await _await(state, result, [each for each in resources if _outlasts_its_stage(state, each)])
        if (stage := self._stages.get(move.stage)) is None:
            state.warn("UndoFailed", f"The stage {move.stage} is declared no more, so it is not undone")
            return None
        if move.kind == "run" and isinstance(stage.work, Resource):
            return await _await(state, result, [stage.work])
        if move.kind == "run":
            return await _call(state, f"the stage {move.stage}", stage.work, run)  # type: ignore[arg-type]
        if isinstance(stage.work, Resource) and not _outlasts_its_stage(state, stage.work):
            # A Job of this run must not work on beside the next.
            skipped = type(stage.work)(**vars(stage.work) | {"_skip": True, "_depends_on": ()})
            if blocker := await _await(state, result, [skipped]):
                return blocker
            if blockers := await state.feature(Skipped).remove(state):
                return blockers[0]
        return stage.undo and await _call(state, f"the undo of the stage {move.stage}", stage.undo, run)


def _outlasts_its_stage(state: ReconcileState, resource: Resource) -> bool:
    return isinstance(resource, Rollout) or declared_as(resource, state.turns) is not None


async def _await(state: ReconcileState, result: ResourceResult, resources: Sequence[Resource]) -> Blocker | None:
    for resource in resources:
        if declared := declared_as(resource, state.turns):
            turn = state.turns[declared]
        else:
            (turn,) = await take_inner_turns([resource], state, result)
        if turn.blockers:
            return Blocker(Severity.WAIT, "Waiting", f"it waits for {resource._describe(turn.key)}", None)
        # A paused child counts as ready, though it has not been given the stage's value.
        child = resource._turn_of_members(state) if isinstance(resource, Rollout) else turn
        if is_left_alone(child):
            return Blocker(Severity.WAIT, "Waiting", f"{resource._describe(turn.key)} is paused", None)
    return None


async def _call(state: ReconcileState, subject: str, function: Callable[..., object], run: object) -> Blocker | None:
    answer = await state.door.call(subject, function, state.ctx, run)
    return from_answer(answer, "it is not done yet", state.session.redactor)


async def _store(state: ReconcileState, key: ObjectKey, before: Progress, move: Move) -> None:
    """A final stage cannot be left, so a move counts only if the spec that it was made for still stands."""
    await state.door.open()
    record, since = state.record, 0 if move.after.phase == "resting" else round(state.session.clock.now())
    record[PROCEDURES] = {**record[PROCEDURES], key.name: replace(move.after, since=since)}
    try:
        await state.keeper.save()
    except BaseException:
        record[PROCEDURES] = {**record[PROCEDURES], key.name: before}
        raise
    _announce(state, key, before, move)


def _announce(state: ReconcileState, key: ObjectKey, before: Progress, move: Move) -> None:
    after = move.after
    if after.phase == "resting":
        reason = "ProcedureAborted" if after.is_aborted else "ProcedureFinished"
        deed = "is aborted" if after.is_aborted else f"rests at {after.source}"
    elif move.kind == "start":
        reason, deed = "ProcedureStarted", f"goes from {after.source} to {after.target}"
    elif move.stage:
        reason, verb = ("StageStarted", "enters") if move.kind == "enter" else ("StageUndone", "has undone")
        deed = f"{verb} the stage {move.stage}"
    else:
        return
    log.info("{}", message := f"Procedure {key.name} (run {after.id}) {deed}")
    state.ctx.event(reason, message, warning=reason == "ProcedureAborted")


def _waiting(key: ObjectKey, progress: Progress, move: Move, detail: str) -> Blocker:
    if move.stage:
        doing = f"is {'undoing' if move.kind == 'undo' else 'in'} the stage {move.stage}"
    else:
        doing = "is going back" if move.kind in ("turn", "await") else f"is about to {move.kind}"
    if progress.since:
        doing += f" since {datetime.fromtimestamp(progress.since, UTC):%Y-%m-%dT%H:%M:%SZ}"
    message = f"Procedure {key.name}{f' (run {progress.id})' * (progress.phase != 'resting')} {doing}"
    return Blocker(Severity.WAIT, "ProcedureRunning", f"{message}: {detail}" if detail else message, None)


def _forecast(moves: Sequence[Move]) -> str:
    stages = {kind: [move.stage for move in moves if move.kind == kind] for kind in ("undo", "run")}
    parts = [f"{kind} {', '.join(names)}" for kind, names in stages.items() if names]
    return f"It would {', and then '.join(parts) or 'come to rest'}."


class Procedures(Feature):
    section = PROCEDURES
    stage = Stage.CLEANUPS

    def __init__(self) -> None:
        self.declared: dict[str, Mapping[str, ProcedureStage]] = {}

    async def undo(self, state: ReconcileState, why: Why, result: StepResult) -> Sequence[Removal]:
        for line in await self.leftovers(state) if why == "release" and not state.profile.is_retired else ():
            log.warning("Releasing it: {}", line)
        names = _recorded(state) if why == "finalize" else ()
        return [Removal(f"Procedure {name}", partial(self._give_up, state, name)) for name in names]

    def undone(self, state: ReconcileState, why: Why) -> None:
        if why == "prune":
            for name, progress in _recorded(state).items():
                if progress.begun and name not in self.declared:
                    state.warn("ProcedureDropped", f"Procedure {name} is declared no more, so its run is left as it is")
            state.record.keep_only(PROCEDURES, self.declared)
        elif why == "release":
            state.services.observer.procedures(state.profile.name, state.primary.key, {})

    async def conclude(self, state: ReconcileState) -> None:
        stages = {
            name: (each.begun[-1] if each.begun else "", state.session.clock.now() - each.since)
            for name, each in _recorded(state).items()
            if each.phase != "resting"
        }
        state.services.observer.procedures(state.profile.name, state.primary.key, stages)

    async def leftovers(self, state: ReconcileState) -> Sequence[str]:
        left = ((name, each.begun[-1]) for name, each in _recorded(state).items() if each.begun)
        return [f"LEAVE the procedure {name} in its stage {at}: nothing will finish or undo it" for name, at in left]

    async def _give_up(self, state: ReconcileState, name: str, *_: object) -> None:
        """Each `undo` is tried once, and none holds the deletion up."""
        stages = self.declared.get(name)
        while (progress := state.record[PROCEDURES][name]).undoable:
            stage, run = progress.begun[-1], run_of(progress)
            undo = stages[stage].undo if stages and stage in stages else None
            trouble = "" if stages else "its procedure cannot be loaded"
            await state.door.open()
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    if undo and (blocker := await _call(state, f"the undo of the stage {stage}", undo, run)):
                        trouble = blocker.message
            except Exception as error:
                trouble = state.explain(error).message
            if trouble:
                state.warn("UndoFailed", f"The stage {stage} of {name} is not undone: {trouble}")
            state.record[PROCEDURES] = {**state.record[PROCEDURES], name: replace(progress, begun=progress.begun[:-1])}


def _recorded(state: ReconcileState) -> Mapping[str, Progress]:
    """A section that cannot be read has none."""
    return state.record.values.get(PROCEDURES) or {}
