"""Says how a reconcile went: in the status, and then in the log and in events."""

from cachetools import LRUCache

from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.context.context import Event
from ctrlfwk._engine.outcome.blocker import Severity, shorten, summarize
from ctrlfwk._engine.outcome.results import Outcome
from ctrlfwk._engine.record.record import if_retired
from ctrlfwk._engine.report.conditions import RECONCILED, Verdict, by_type, with_others
from ctrlfwk._engine.report.events import EventRecorder
from ctrlfwk._engine.report.status_writer import StatusWriter
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.model import Model
from ctrlfwk._model.patches import field_set
from ctrlfwk._model.patches.merge import without_nulls
from ctrlfwk._model.secrets import to_plain
from ctrlfwk._model.wire import Json, entries_of
from ctrlfwk._runtime.logs.log import format_traceback, log

_VERDICTS_REMEMBERED = 10_000


class Reporter:
    """What the reports of one reconciler share."""

    def __init__(self, events: EventRecorder) -> None:
        self.events = events
        self._verdicts: LRUCache[str, Verdict] = LRUCache(_VERDICTS_REMEMBERED)
        """By UID, what was last said of each foreign object that is not just Ready."""

    def ready_of(self, wire: Json) -> Json:
        """A foreign object's Ready condition, as it would be if we could set one."""
        verdict = self._verdicts.get(wire["metadata"]["uid"], RECONCILED)
        return {"status": str(verdict.is_ready), "reason": verdict.reason, "message": verdict.message}

    def remember(self, uid: str, verdict: Verdict) -> None:
        if verdict == RECONCILED:
            self._verdicts.pop(uid, None)
        else:
            self._verdicts[uid] = verdict


class Report:
    def __init__(self, state: ReconcileState, condition: str, reporter: Reporter) -> None:
        """Make it before any step runs: it takes note of the status, to tell the author's edits later."""
        self._state = state
        self._reporter = reporter
        self.status = StatusWriter(state, condition)
        wire = state.primary.wire
        self._before = by_type(wire.get("status")).get(condition, {}) if self.status.ours else reporter.ready_of(wire)
        self._loaded = self._read_status()
        self._given = self._model_status
        self._had_record = not state.keeper.is_absent

    async def publish(self, outcome: Outcome, *, is_served: bool) -> Outcome:
        """Gives the outcome back, with whatever went wrong in writing the status."""
        if not is_served:  # The object is the reconciler's no more, so only the log hears of it.
            self._reporter.remember(self._state.primary.ownership.uid, RECONCILED)
            for blocker in outcome.blockers:
                log.warning("Cannot release it yet: {}", blocker.message)
            if not outcome.blockers and (self._had_record or any(result.resources for result in outcome.steps)):
                log.info("Released: it {}", "is gone" if self._state.primary.is_gone else "has left the selector")
            return outcome
        try:
            outcome = await self._write_status(outcome)
        except (ApiError, UsageError) as error:
            outcome = outcome.with_blocker(self._state.explain(error).about("the status"))
        await self._announce(outcome)
        return outcome

    async def save_edits(self) -> None:
        """For a reconcile that was cut short: what it has done is kept, and Ready is left alone."""
        await self._save(self._loaded, await self._edited_status(), None)
        if self._state.door.was_opened and not self._state.primary.is_gone:
            await self._state.keeper.save(whatever_the_spec=True)

    @property
    def _model_status(self) -> object:
        return getattr(self._state.context.object, "status", None) if self._state.context else None

    async def _edited_status(self) -> Json:
        """A status that was assigned whole drops only what we wrote. The cache does not say who wrote what."""
        edited, loaded, primary = self._read_status(), self._loaded, self._state.primary
        if self._model_status is self._given:
            return edited
        status, framework = self._model_status, self.status.ours
        given = status.model_dump(exclude_unset=True, warnings=False) if isinstance(status, Model) else edited
        if with_others(loaded, edited, given, framework, {}) == edited:
            return edited
        wire = await self._state.session.refresh(primary.endpoint, primary.wire) or primary.wire
        ours = (each for each in entries_of(wire) if each.get("manager") == primary.ownership.manager)
        return with_others(loaded, edited, given, framework, field_set.owned(ours).get("f:status", {}))

    def _read_status(self) -> Json:
        status = self._model_status
        # An `Unstructured` has a plain dict, and so may a model that has just been assigned one.
        return status.to_wire() if isinstance(status, Model) else without_nulls(to_plain(status)) or {}

    async def _save(self, loaded: Json, edited: Json, verdict: Verdict | None) -> None:
        """What counts only with the author's edits goes into the record now, and out again if they are refused."""
        state, record = self._state, self._state.record
        before, staged, record.with_status = dict(record.values), record.with_status, []
        for section, change in staged:
            record[section] = change(record[section])
        try:
            await self.status.save(loaded, edited, verdict, with_record=bool(staged))
        except BaseException:
            record.values = before
            raise
        if staged:
            await state.keeper.save(whatever_the_spec=True)

    async def _write_status(self, outcome: Outcome) -> Outcome:
        try:
            if context := self._state.context:
                await self.status.drop_misfits(type(context.object), self._loaded)
            edited = await self._edited_status()
            before, after = by_type(self._loaded), by_type(edited)
            if names := [name for name in self.status.ours if name in after and after[name] != before.get(name)]:
                cure = "Return EarlyReturn(message) or RequeueIn(seconds, message), or raise TerminalError"
                refusal = UsageError(f"The framework sets the condition {names[0]}. {cure}")
                outcome = outcome.with_blocker(self._state.explain(refusal))
            await self._save(self._loaded, edited, self._verdict(outcome))
        except Exception as error:
            if isinstance(error, ApiError) and not (error._is_invalid or error._is_denied):
                raise
            # What the author put into the status must not keep the condition that says so from being written.
            outcome = outcome.with_blocker(self._state.explain(error).about("the status"))
            await self._save({}, {}, self._verdict(outcome))
        return outcome

    def _verdict(self, outcome: Outcome) -> Verdict:
        primary = self._state.primary
        if outcome.blockers:
            return Verdict(False, *summarize(outcome.blockers))
        if primary.metadata.get("deletionTimestamp"):
            others = self._state.keeper.others()
            left = [f"; the reconciler {name} has yet to let go. {if_retired(name)}" for name in others]
            return Verdict(False, "Deleting", "Its cleanup is done" + "".join(left))
        return Verdict(True, "Reconciled", "; ".join(outcome.warnings))

    async def _announce(self, outcome: Outcome) -> None:
        """Only a change is news, so an object that waits or fails for hours stays quiet."""
        state, verdict, before = self._state, self._verdict(outcome), self._before
        clean = state.session.redactor.clean
        if not self.status.ours:
            self._reporter.remember(state.primary.ownership.uid, verdict)
        is_news = (verdict.reason, verdict.message) != (before.get("reason"), before.get("message"))
        gravest = max(outcome.blockers, key=lambda blocker: blocker.severity, default=None)
        has_failed = gravest is not None and gravest.severity > Severity.WAIT
        state.session.scope.fields["step"] = gravest.step if gravest else ""
        if gravest and has_failed:
            trace = {"traceback": clean(format_traceback(gravest.error))} if gravest.error and is_news else {}
            if is_news or gravest.severity is Severity.ERROR:
                log.bind(**trace).log("ERROR" if is_news else "WARNING", "Not ready: {}", verdict.message)
        elif is_news and outcome.warnings:
            log.warning("Ready, but {}", verdict.message)
        elif is_news:
            log.info("{}", "Ready" if verdict.is_ready else "Released" if not gravest else verdict.message)
        events = [each._replace(message=shorten(clean(each.message))) for each in state.events]
        if is_news and (gravest or (verdict.is_ready and (before or outcome.warnings))):
            message = shorten(verdict.message) or "It is ready"
            events.append(Event(verdict.reason, message, has_failed or bool(outcome.warnings)))
        for event in events:
            await self._reporter.events.record(state.primary.wire, event)
