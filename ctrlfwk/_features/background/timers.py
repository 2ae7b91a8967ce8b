"""Runs the timers of one reconcile, and records when each last ran.

A run is recorded only after the status is stored. So a crash in between repeats the run, and loses none of its edits.
"""

import math
from collections.abc import Collection
from datetime import datetime

from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.blocker import Blocker, Severity, from_answer
from ctrlfwk._engine.primary.metadata_keys import INVENTORY
from ctrlfwk._engine.primary.primary import Superseded
from ctrlfwk._engine.record import record as inventory
from ctrlfwk._engine.results import Outcome
from ctrlfwk._engine.services import ExecutorServices
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.background.declarations import TimerStep
from ctrlfwk._features.background.schedule import Cron, Period, parse_schedule
from ctrlfwk._runtime.logs.log import log

# The inventory keeps milliseconds, and a sum of two such times can be off by a rounding error.
_PRECISION = 3
# No clock is wrong by this much, so a run that lies further ahead was forged, and would stop its timer.
_FURTHEST_AHEAD = 86400


class Timers:
    def __init__(self, state: ReconcileState, services: ExecutorServices) -> None:
        self._state = state
        self._memory = services.last_runs
        self._observer = services.observer
        primary, latest = state.primary, state.session.clock.now() + _FURTHEST_AHEAD
        self._owner = primary.ownership.reconciler, primary.key
        uid, remembered = self._memory.get(self._owner, ("", {}))
        self._stored = primary.inventory.timers
        self._last = {name: last for name, last in self._stored.items() if last < latest}
        for name, last in remembered.items() if uid == primary.ownership.uid else ():
            self._last[name] = max(last, self._last.get(name, last))
        self._finished: dict[str, float] = {}
        self._next_due = math.inf

    @property
    def next_in(self) -> float | None:
        return None if self._next_due == math.inf else max(self._next_due - self._state.session.clock.now(), 0)

    def keep_only(self, declared: Collection[str]) -> None:
        self._last = {name: last for name, last in self._last.items() if name in declared}

    async def run(self, step: TimerStep) -> list[Blocker]:
        session = self._state.session
        try:
            schedule = parse_schedule(step._period, step._timezone)
        except ValueError as error:
            message = session.redactor.clean(f"Step {step.name}: {error}")
            return [Blocker(Severity.TERMINAL, "InvalidSchedule", message, None)]
        if step.name not in self._last:
            await self._start(step.name, schedule)
        due, now = round(schedule.after(self._last[step.name]), _PRECISION), round(session.clock.now(), _PRECISION)
        if due > now:
            self._next_due = min(self._next_due, due)
            return []
        # Set before the run, so that one which fails for good is still tried again when the next is due.
        last = round(schedule.ran(due, now), _PRECISION)
        self._next_due = min(self._next_due, schedule.after(last))
        await self._confirm()
        with self._observer.timer(self._state.primary.ownership.reconciler, step.name, now - due):
            when = datetime.fromtimestamp(due, schedule.zone)
            answer = await session.call(step._fn, self._state.ctx, when, has_effects=not step._dry_run_safe)
        if blocker := from_answer(answer, f"Waiting in step {step.name}", session.redactor):
            return [blocker]
        self._finished[step.name] = last
        return []

    async def record(self, outcome: Outcome) -> Outcome:
        """Call it once the status is stored. Gives the outcome back, with whatever went wrong."""
        self.remember()
        try:
            await self._store()
        except ApiError as error:
            blocker = self._state.explain(error).about("the record of its timers")
            log.warning("Will try again: {}", blocker.message)
            return outcome._replace(blockers=[*outcome.blockers, blocker])
        return outcome

    def remember(self) -> None:
        """This process then repeats no run, though the object may not have its record yet."""
        primary = self._state.primary
        self._last |= self._finished
        if self._last == self._stored:
            self._memory.pop(self._owner, None)
        else:
            self._memory[self._owner] = primary.ownership.uid, dict(self._last)

    async def _store(self) -> None:
        primary = self._state.primary
        if self._last != self._stored and not (primary.is_deleted or primary.ownership.is_foreign):
            primary.inventory.timers = dict(self._last)
            await self._state.inventory_writer.save()
            self._stored = primary.inventory.timers
            self._memory.pop(self._owner, None)

    async def _start(self, name: str, schedule: Period | Cron) -> None:
        """Recorded before the first run, which so has the same `due` after a crash."""
        clock, primary = self._state.session.clock, self._state.primary
        await self._confirm()
        # Where the clock stands still, a cron's time would never come.
        start = 0 if clock.stopped_at and isinstance(schedule, Cron) else schedule.start(clock.now())
        self._last[name] = math.floor(start * 10**_PRECISION) / 10**_PRECISION
        self._memory[self._owner] = primary.ownership.uid, dict(self._last)
        await self._store()

    async def _confirm(self) -> None:
        """The cache may not yet show a run that another replica has recorded."""
        primary = self._state.primary
        await primary.confirm()
        stored = inventory.decode(primary.annotation(INVENTORY + primary.ownership.reconciler), primary.key.namespace)
        if stored.timers != self._stored and not self._state.session.dry_run:
            raise Superseded
