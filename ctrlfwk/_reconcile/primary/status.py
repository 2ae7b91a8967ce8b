"""Says how a reconcile went: in the status, once and only if it changed, and then in the log and in events."""

from collections.abc import Callable, Iterable

from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.model import Json
from ctrlfwk._reconcile import conditions, inventory
from ctrlfwk._reconcile.blocker import Severity, shorten, summarize
from ctrlfwk._reconcile.conditions import READY, RECONCILED, Verdict
from ctrlfwk._reconcile.events import Event, EventRecorder
from ctrlfwk._reconcile.state import ReconcileState
from ctrlfwk._runtime.log import format_traceback, log


class Report:
    def __init__(self, run: ReconcileState, condition: str, siblings: Callable[[Json], Iterable[str]]) -> None:
        """`siblings` gives the conditions of this process's other reconcilers that select an object."""
        self._run = run
        self._condition = condition
        self._siblings = siblings
        self._before = conditions.by_type(run.owner.wire.get("status")).get(condition, {})
        self._loaded: Json = {}
        self._edited: Json = {}

    def remember_status(self) -> None:
        """Call this before any of the author's code has run."""
        self._loaded = self._edited = self._run.ctx.custom_resource.status.to_wire()

    def verdict(self) -> Verdict:
        run = self._run
        if run.blockers:
            return Verdict(False, *summarize(run.blockers))
        if run.owner.metadata.get("deletionTimestamp"):
            others = inventory.others(run.owner.metadata, run.owner.ownership.reconciler)
            left = [f"; the reconciler {name} has yet to let go. {inventory.if_retired(name)}" for name in others]
            return Verdict(False, "Deleting", "Its cleanup is done" + "".join(left))
        return Verdict(True, "Reconciled", "; ".join(run.warnings))

    async def write(self, *, judged: bool) -> None:
        """Without `judged`, the reconcile was cut short: the author's edits are kept, and Ready is left alone."""
        run = self._run
        if run.owner.is_gone:
            return
        try:
            if run.context:
                self._edited = run.ctx.custom_resource.status.to_wire()
                if self._edited != self._loaded:
                    self._refuse_edits_to_ready()
                elif self._is_still_ready():
                    return
            if await run.owner.save_status(lambda wire: self._patch(wire, self.verdict() if judged else None)):
                self._warn_of_lost_edits()
        except Exception as error:
            if isinstance(error, ApiError) and not error._is_invalid:
                raise
            # What the author put into the status must not keep the condition that says so from being written.
            run.hold(run.explain(error).about("the status"))
            self._edited = self._loaded = {}
            await run.owner.save_status(lambda wire: self._patch(wire, self.verdict()))

    async def withdraw(self) -> None:
        """The object is no longer this reconciler's, so its condition would only go stale."""

        def patch(wire: Json) -> Json:
            stored = conditions.by_type(wire.get("status"))
            kept = {name: each for name, each in stored.items() if name != self._condition}
            if parts := self._parts(wire) - {self._condition}:
                kept[READY] = conditions.sum_up(kept, parts, self._run.owner.generation, stored.get(READY))
            else:
                kept.pop(READY, None)
            return {} if kept == stored else {"conditions": list(kept.values())}

        await self._run.owner.save_status(patch)

    async def tell(self, events: EventRecorder) -> None:
        """Only a change is news, so an object that waits or fails for hours stays quiet."""
        run, verdict = self._run, self.verdict()
        is_news = (verdict.reason, verdict.message) != (self._before.get("reason"), self._before.get("message"))
        gravest = max(run.blockers, key=lambda blocker: blocker.severity, default=None)
        run.enter(gravest.step if gravest else "")
        notices = run.context._notices if run.context else []
        notices = [each._replace(message=shorten(run.scope.redactor.clean(each.message))) for each in notices]
        if gravest and gravest.severity > Severity.WAIT:
            trace = {"traceback": run.scope.redactor.clean(format_traceback(gravest.error))} if gravest.error else {}
            if is_news or gravest.severity is Severity.ERROR:
                log.bind(**trace if is_news else {}).log(
                    "ERROR" if is_news else "WARNING", "Not ready: {}", verdict.message
                )
        elif is_news and run.warnings:
            log.warning("Ready, but {}", verdict.message)
        elif is_news:
            log.info("{}", "Ready" if verdict.is_ready else "Released" if not gravest else verdict.message)
        if is_news and (gravest or (verdict.is_ready and (self._before or run.warnings))):
            is_warning = bool(run.warnings) or (gravest is not None and gravest.severity > Severity.WAIT)
            notices.append(Event(verdict.reason, shorten(verdict.message) or "It is ready", is_warning))
        for notice in notices:
            await events.record(run.owner.wire, notice)

    def _is_still_ready(self) -> bool:
        """As most reconciles find it: all went well, and the stored status says just that already."""
        run, owner = self._run, self._run.owner
        if run.blockers or run.warnings or self._condition != READY or owner.metadata.get("deletionTimestamp"):
            return False
        ready = conditions.to_condition(READY, RECONCILED, owner.generation, self._before)
        return ready == self._before and owner.wire.get("status") == self._edited

    def _warn_of_lost_edits(self) -> None:
        """The server drops a field that its schema lacks, and still answers that all is well."""
        if lost := conditions.fields_patch(self._run.owner.wire.get("status") or {}, self._loaded, self._edited):
            log.warning(
                "The server did not store {} as written. If the CRD is older than the code, apply `ctrlfwk crds` again",
                ", ".join(f"status.{name}" for name in lost),
            )

    def _refuse_edits_to_ready(self) -> None:
        loaded, edited = conditions.by_type(self._loaded), conditions.by_type(self._edited)
        for name in {READY, self._condition}:
            if name in edited and edited[name] != loaded.get(name):
                cure = "Return EarlyReturn(message) or RequeueIn(seconds, message), or raise TerminalError"
                error = UsageError(f"The framework sets the condition {name}. {cure}")
                self._run.hold(self._run.explain(error))
                return

    def _patch(self, wire: Json, verdict: Verdict | None) -> Json:
        status, generation = wire.get("status") or {}, self._run.owner.generation
        stored = conditions.by_type(status)
        patch = conditions.fields_patch(status, self._loaded, self._edited)
        new = conditions.with_edits(stored, self._loaded, self._edited, generation)
        if not new.keys() >= stored.keys():
            # Assigning a new status drops every condition, and nothing would wake a sibling to write its own again.
            kept = {*new, READY, self._condition, *self._parts(wire)}
            new = {name: each for name, each in stored.items() if name in kept} | new
        for name, each in new.items():
            if each is not stored.get(name):
                each["message"] = self._run.scope.redactor.clean(each.get("message", ""))
        if verdict:
            new[self._condition] = conditions.to_condition(
                self._condition, verdict, generation, stored.get(self._condition)
            )
            if self._condition != READY:
                new[READY] = conditions.sum_up(
                    new, self._parts(wire) | {self._condition}, generation, stored.get(READY)
                )
        if new != stored:
            patch["conditions"] = list(new.values())
        return patch

    def _parts(self, wire: Json) -> set[str]:
        others = inventory.others(wire["metadata"], self._run.owner.ownership.reconciler).values()
        parts = {other.condition for other in others if other.condition}
        return parts if wire["metadata"].get("deletionTimestamp") else parts.union(self._siblings(wire))
