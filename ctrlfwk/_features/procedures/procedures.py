"""The procedures of one owner: what becomes of a run when the owner goes, or the procedure is declared no more."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from ctrlfwk._engine.feature import Feature, Removal, Stage, Why
from ctrlfwk._engine.outcome.blocker import Blocker, from_answer
from ctrlfwk._engine.outcome.results import StepResult
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.procedures.progress import PROCEDURES
from ctrlfwk._features.procedures.run import ProcedureStage, run_of
from ctrlfwk._runtime.logs.log import log

_PATIENCE_SECONDS = 10
"""For each `undo` in a deletion."""


class Procedures(Feature):
    section = PROCEDURES
    stage = Stage.CLEANUPS

    def __init__(self) -> None:
        self.declared: dict[str, Mapping[str, ProcedureStage]] = {}

    async def undo(self, state: ReconcileState, why: Why, result: StepResult) -> Sequence[Removal]:
        procedures = state.record.values.get(PROCEDURES) or {} if why == "finalize" else {}
        return [Removal(f"Procedure {name}", partial(self._give_up, state, name)) for name in procedures]

    def undone(self, state: ReconcileState, why: Why) -> None:
        if why == "prune" and PROCEDURES in state.record.values:
            for name, progress in (state.record.values[PROCEDURES] or {}).items():
                if progress.begun and name not in self.declared:
                    state.warn("ProcedureDropped", f"Procedure {name} is declared no more, so its run is left as it is")
            state.record.keep_only(PROCEDURES, self.declared)
            self._measure(state)
        elif why == "release" and PROCEDURES in state.record.values:
            for name, progress in (state.record.values[PROCEDURES] or {}).items():
                if progress.begun:
                    log.warning("Procedure {} is left in its stage {}, and is not undone", name, progress.begun[-1])
            state.services.observer.procedures(state.profile.name, state.primary.key, {})

    async def conclude(self, state: ReconcileState) -> Sequence[Blocker]:
        if PROCEDURES in state.record.values:
            self._measure(state)
        return ()

    async def leftovers(self, state: ReconcileState) -> Sequence[str]:
        return [
            f"LEAVE the procedure {name} in its stage {progress.begun[-1]}: nothing will finish or undo it"
            for name, progress in (state.record.values.get(PROCEDURES) or {}).items()
            if progress.begun
        ]

    def _measure(self, state: ReconcileState) -> None:
        stages = {
            name: (each.begun[-1] if each.begun else "", state.session.clock.now() - each.since)
            for name, each in (state.record.values.get(PROCEDURES) or {}).items()
            if each.phase != "resting"
        }
        state.services.observer.procedures(state.profile.name, state.primary.key, stages)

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
                    answer = undo and await state.door.call(f"the undo of the stage {stage}", undo, state.ctx, run)
                if blocker := from_answer(answer, "it is not done yet", state.session.redactor):
                    trouble = blocker.message
            except Exception as error:
                trouble = state.explain(error).message
            if trouble:
                state.warn("UndoFailed", f"The stage {stage} of {name} is not undone: {trouble}")
            state.record[PROCEDURES] = {**state.record[PROCEDURES], name: replace(progress, begun=progress.begun[:-1])}
