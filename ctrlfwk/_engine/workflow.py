"""One pass over an owner: its steps and then pruning, or its deletion, or its release.

A deletion walks the steps first, only reading, so that the cleanups find in `ctx.data` what the steps found there. The
rest of it works from the record, so nothing in the spec or in the author's code can hold it up.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial

from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.feature import Feature, Why
from ctrlfwk._engine.outcome.blocker import Blocker, Severity
from ctrlfwk._engine.outcome.results import Outcome, StepResult
from ctrlfwk._engine.primary.metadata_keys import RESOURCES_FINALIZER
from ctrlfwk._engine.primary.ownership import has_own_finalizer
from ctrlfwk._engine.record.section import CONDITION, ORDERED
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.steps.builder import check_all_built
from ctrlfwk._engine.steps.resource_step import as_step
from ctrlfwk._engine.steps.step import Step
from ctrlfwk._engine.teardown import Skipped, undo
from ctrlfwk._model.errors import UsageError
from ctrlfwk._runtime.backoff import LONGEST_RETRY
from ctrlfwk._runtime.logs.log import log
from ctrlfwk._runtime.threads import AUTHOR_ERRORS

_Features = Callable[[Collection[str]], Sequence[type[Feature]]]
"""Gives those that have to act on a record with sections of these keys."""


class Workflow:
    def __init__(self, state: ReconcileState, features: _Features, *, is_served: bool) -> None:
        self.state = state
        self.is_served = is_served
        """False for an object that is only to be released."""
        self.steps: list[Step] = []
        self._features_for = features
        self._kinds: Sequence[type[Feature]] | None = None
        self._blockers: list[Blocker] = []
        """Those of no step."""
        self._features()

    async def execute(self, on_release: Callable[[], Awaitable[None]] | None = None) -> Outcome:
        """All of a reconcile but its report. `on_release` is the last to be done while the record is still there."""
        state = self.state
        is_live = self.is_served and not state.primary.is_deleted
        try:
            await self._within_deadline(self._reconcile if is_live else partial(self._let_go, on_release))
            if is_live and self._all_blockers():
                await self.tend()
            for feature in self._features() if is_live else ():
                await feature.conclude(state)
            await state.keeper.save()
        except (ApiError, UsageError) as error:
            blocker = state.explain(error)
            if not any(each.message.endswith(blocker.message) for each in self._all_blockers()):
                self._blockers.append(blocker)
        resources = [each for result in state.results for each in result.resources]
        warnings = [each.warning for each in resources if each.warning and not each.blockers]
        return Outcome(state.results, self._all_blockers(), warnings + state.troubles)

    async def tend(self) -> None:
        for feature in self._features():
            await feature.tend(self.state)

    async def leftovers(self) -> list[str]:
        await self._recover()
        return [line for feature in self._features() for line in await feature.leftovers(self.state)]

    def _features(self) -> list[Feature]:
        """Brings in those that the record and the steps have come to call for."""
        state = self.state
        kinds = self._features_for([each.key for each in state.record.values] + [each._section for each in self.steps])
        if kinds is not self._kinds:
            self._kinds = kinds
            ordered: list[type[Feature]] = [Skipped, *kinds]
            state.features = {kind: state.feature(kind) for kind in ordered} | state.features
        return list(state.features.values())

    async def _reconcile(self) -> None:
        state = self.state
        await self._recover()
        self._load_steps()
        try:
            for feature in () if state.unknowns.unloaded else self._features():
                await feature.begin(state, self.steps)
        except UsageError as error:
            state.unknowns.unloaded = state.explain(error).about("get_steps")
        if state.unknowns.unloaded:
            self._blockers.append(state.unknowns.unloaded)
            return
        if state.record.owes_cleanup:  # Any hook may have an effect, though it passes no door.
            await state.keeper.save()
        steps = iter(self.steps)
        for step in steps:
            state.results.append(result := step._result())
            with state.running(result):
                await step._run(state, result)
            if result.blockers:
                break
        unreached = list(steps)
        state.results += [step._unreached() for step in unreached]
        # Only a full pass shows what is declared no more. A resource that is in the way does not cut one short.
        is_full = all(each.reason == "ResourceInTheWay" for each in self._all_blockers())
        is_full &= all(step._is_background for step in unreached)
        if is_full and not any(step._role == "resource" for step in self.steps):
            self._blockers += _unkept_resources(state)
        # An early pass has no cache, so the server would have to search a very large kind. Another pass follows it.
        elif is_full and not state.session.is_early:
            await self._undo("prune")
            if not self._all_blockers():
                state.record[ORDERED] = any(each.prerequisites for each in state.turns.values())

    async def _let_go(self, on_release: Callable[[], Awaitable[None]] | None) -> None:
        state = self.state
        await self._recover()
        if self.is_served:
            await self.tend()
            await self.observe()
        state.keeper.finalizers.add(RESOURCES_FINALIZER + state.profile.name)
        if await self._undo("finalize" if self.is_served else "release"):
            if on_release and not (self.is_served or state.primary.is_gone):
                await on_release()
            state.keeper.forget()

    async def observe(self) -> None:
        """Walk the steps, only reading."""
        state = self.state
        self._load_steps()
        with state.unknowns.watching(state.context and state.context.data):
            for step in self.steps:
                state.results.append(result := step._result())
                result.is_only_read = True
                with state.running(result):
                    await step._observe(state, result)
        state.unknowns.gather(state.results)

    async def _undo(self, why: Why) -> bool:
        self.state.session.scope.fields["step"] = why
        self._features()
        result = StepResult(why, is_reached=True)
        try:
            return await undo(self.state, why, result)
        finally:
            self.state.results.append(result)

    async def _recover(self) -> None:
        """An owner that has been served before and has no record may have lost it, as to `kubectl replace`."""
        state, primary, values = self.state, self.state.primary, self.state.record.values
        has_marks = "status" in primary.wire and not primary.ownership.is_foreign
        is_lost = state.keeper.is_absent and (has_marks or has_own_finalizer(primary.metadata, state.profile.name))
        if not (is_lost or None in values.values()):
            return
        state.keeper.is_absent = False
        if unreadable := [section.key for section, value in values.items() if value is None]:
            log.warning("Cannot read these parts of its record: {}", ", ".join(unreadable))
        for feature in self._features():
            is_missing = feature.section and values.get(feature.section, None if is_lost else True) is None
            if feature.section and is_missing and (value := await feature.recover(state)) is not None:
                state.record[feature.section] = value
                state.keeper.finalizers.update(feature.section.finalizers(value, state.profile.name))
        if values.get(ORDERED, False) is None or (is_lost and values.keys() - {CONDITION}):
            values[ORDERED] = True  # It only costs a look, and the next full pass sets it right.
        state.record[CONDITION] = values.get(CONDITION) or ""

    def _load_steps(self) -> None:
        """A list that lacks a default step is refused, and not made whole: that could prune every child."""
        state = self.state
        if not state.unknowns.unloaded:
            try:
                declared = check_all_built(state.profile.author.get_steps(state.ctx), Step, "get_steps")
                self.steps = list(map(as_step, declared))
                is_needless = state.primary.is_deleted or any(step._role == "dependency" for step in self.steps)
                if not is_needless and state.profile.author.get_dependencies(state.ctx):
                    cure = "Add steps.resolve_dynamic_dependencies()."
                    raise UsageError(f"No step resolves what get_dependencies gives. {cure}")
            except AUTHOR_ERRORS as error:
                state.unknowns.unloaded = state.explain(error).about("get_steps")

    def _all_blockers(self) -> list[Blocker]:
        results = [result for result in self.state.results if result.blockers and not result.is_only_read]
        return [each._replace(step=result.name) for result in results for each in result.blockers] + self._blockers

    async def _within_deadline(self, work: Callable[[], Awaitable[None]]) -> None:
        """Cut the work short at the reconcile timeout, and blame the step that was running."""
        seconds, fields = self.state.services.timeout, self.state.session.scope.fields
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(None) as timeout:
                # The loop may keep a cancelled timer, and its context, until its time. So a short one comes first.
                arming = loop.call_later(min(seconds, 1), timeout.reschedule, loop.time() + seconds)
                try:
                    await work()
                finally:
                    arming.cancel()
        except TimeoutError:
            if not timeout.expired():
                raise
            message = f"Step {fields['step']} did not end within {seconds:g} s (--reconcile-timeout)"
            self._blockers.append(Blocker(Severity.ERROR, "Timeout", message, LONGEST_RETRY, step=str(fields["step"])))
        finally:
            fields["step"] = ""


def _unkept_resources(state: ReconcileState) -> list[Blocker]:
    """After a full pass with no resource step, since `get_resources` may read what the steps have put in `ctx.data`."""
    is_needed = any(value and section.lists_resources for section, value in state.record.values.items())
    try:
        is_needed = is_needed or bool(state.profile.author.get_resources(state.ctx))
    except Exception:  # The step will report it.
        is_needed = True
    message = "No step applies or prunes its resources. Add steps.reconcile_resources() to get_steps."
    return [state.explain(UsageError(message))] if is_needed else []
