"""The author's finalizers: their names, and the cleanup that each waits for."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ctrlfwk._engine.feature import Feature, Removal, Stage, Why
from ctrlfwk._engine.outcome.blocker import WAIT_SECONDS, Blocker, RequeueIn, Severity, from_answer
from ctrlfwk._engine.outcome.results import StepResult
from ctrlfwk._engine.record.section import names_section
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.steps.step import Step
from ctrlfwk._model.errors import UsageError
from ctrlfwk._runtime.logs.log import log

_FINALIZER = re.compile(r"([a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", re.ASCII)

CLEANUPS = names_section("cleanups", is_remembered=True, finalizers=lambda names, _: names)


class FinalizerStep(Step[Any]):
    _role = "cleanup"
    _is_background = True

    def __init__(self, name: str, cleanup: Callable[[Any], Any], *, dry_run_safe: bool) -> None:
        super().__init__(name, cleanup, dry_run_safe=dry_run_safe)
        if not _FINALIZER.fullmatch(name):
            raise UsageError(f'{name!r} cannot name a finalizer. Use a form like "registry" or "example.com/registry".')

    async def _run(self, state: ReconcileState, result: StepResult) -> None:
        """Its finalizer was added before the first step."""

    async def _observe(self, state: ReconcileState, result: StepResult) -> None:
        state.feature(Finalizers).declared[self._qualified(state)] = self

    def _qualified(self, state: ReconcileState) -> str:
        return self.name if "/" in self.name else f"{state.primary.ownership.finalizer_domain}/{self.name}"

    async def _clean_up(self, state: ReconcileState) -> Blocker | None:
        await state.door.open()
        try:
            answer = await state.door.call(f"the cleanup {self.name}", self._fn, state.ctx, in_plan=self._dry_run_safe)
            if isinstance(answer, bool):
                answer = None if answer else RequeueIn(WAIT_SECONDS)
            blocker = from_answer(answer, "it is not done yet", state.session.redactor)
        except Exception as error:
            return state.unknowns.explain(state.explain(error))
        # An outside system sends no event, so even a cleanup that names no time is tried again.
        return blocker and blocker._replace(reason="CleanupPending", again_in=blocker.again_in or WAIT_SECONDS)


class Finalizers(Feature):
    section = CLEANUPS
    stage = Stage.CLEANUPS

    def __init__(self) -> None:
        self.declared: dict[str, FinalizerStep] = {}
        """In a deletion, by finalizer."""
        self._done: set[str] = set()

    async def recover(self, state: ReconcileState) -> object:
        """Any other might be someone else's. The steps name those again."""
        domain = f"{state.profile.name}.ctrlfwk.com/"
        return frozenset(name for name in state.primary.finalizers if name.startswith(domain))

    async def begin(self, state: ReconcileState, steps: Sequence[object]) -> None:
        """They come before the first step, wherever they stand, so that no side effect can go unrecorded."""
        names = [step._qualified(state) for step in steps if isinstance(step, FinalizerStep)]
        if twice := [name for name in names if names.count(name) > 1]:
            raise UsageError(f"The finalizer {twice[0]} is declared twice, and one cleanup would not run. Rename one.")
        if names:
            state.record[CLEANUPS] = state.record[CLEANUPS].union(names)

    async def undo(self, state: ReconcileState, why: Why, result: StepResult) -> Sequence[Removal]:
        if why == "release" and not state.profile.is_retired:
            for line in await self.leftovers(state):
                log.warning("Releasing it: {}", line)
        if why != "finalize":
            return ()
        state.keeper.finalizers.update(self.declared)
        owed = state.record[CLEANUPS] = state.record[CLEANUPS].union(self.declared) & set(state.primary.finalizers)
        removals: list[Removal] = []
        # The last goes first. One that is declared no more waits to be reported until all others have run.
        for name in (*sorted(owed - self.declared.keys()), *filter(owed.__contains__, self.declared)):
            earlier = frozenset(each.name for each in removals if name in self.declared)
            own = self.declared[name]._unreached() if name in self.declared else result
            removals.append(Removal(f"Cleanup {name}", partial(self._run, state, name, own), name, earlier, result=own))
        state.results += [each.result for each in reversed(removals) if each.result and each.result is not result]
        return removals

    def undone(self, state: ReconcileState, why: Why) -> None:
        if self._done:
            state.record[CLEANUPS] = state.record[CLEANUPS] - self._done

    async def leftovers(self, state: ReconcileState) -> Sequence[str]:
        shared = (other.values.get(CLEANUPS) or () for other in state.keeper.others().values())
        owed = sorted(state.record[CLEANUPS].intersection(state.primary.finalizers).difference(*shared))
        return [f"SKIP the cleanup {name}: what it would undo must be undone by hand" for name in owed]

    async def _run(self, state: ReconcileState, name: str, own: StepResult, *_: object) -> Blocker | None:
        if name not in self.declared:
            missing = "get_steps no longer declares it. Declare it again, or remove the finalizer"
            cause = state.unknowns.unloaded or Blocker(Severity.FAILURE, "CleanupMissing", missing)
            return cause.about(f"Cleanup {name} cannot be loaded")
        with state.running(own):
            if blocker := state.unknowns.unread or await self.declared[name]._clean_up(state):
                return blocker.about(f"Cleanup {name}")
            self._done.add(name)
        return own.blockers.pop() if own.blockers else None
