"""Runs an owner's timers, and records when each last ran.

A run is recorded with the status. So a crash in between repeats the run, and loses none of its edits.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, ClassVar

from ctrlfwk._engine.feature import Feature
from ctrlfwk._engine.outcome.blocker import Blocker, Severity
from ctrlfwk._engine.outcome.results import StepResult
from ctrlfwk._engine.record.section import Section, map_section
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.steps.step import Step, names_of
from ctrlfwk._features.background.schedule import Cron, Period, parse_schedule
from ctrlfwk._model.identity import short_digest
from ctrlfwk._model.wire import Json

# The record keeps milliseconds, and a sum of two such times can be off by a rounding error.
_PRECISION = 3
# No clock is wrong by this much, so a run that lies further ahead was forged, and would stop its timer.
_FURTHEST_AHEAD = 86400
# Other times might not fit a `datetime`. A timer is first recorded as one period ago, which may be before 1970.
_EARLIEST, _LATEST = -1e10, 1e11


def _encode(times: Mapping[str, float], _: str) -> Json:
    texts = {name: datetime.fromtimestamp(last, UTC).isoformat(timespec="milliseconds") for name, last in times.items()}
    return {name: text.replace("+00:00", "Z") for name, text in sorted(texts.items())}


def _decode(entries: Json, _: str) -> Mapping[str, float]:
    times = {name: round(datetime.fromisoformat(text).timestamp(), _PRECISION) for name, text in entries.items()}
    return {name: seconds for name, seconds in times.items() if _EARLIEST <= seconds < _LATEST}


TIMERS = Section[Mapping[str, float]]("timers", {}, _decode, _encode, is_remembered=True)
SCHEDULES = map_section("schedules", str, is_remembered=True, is_backed_up=False)
"""A digest of each timer's schedule, so that an edit of it is noticed."""


class Timers(Feature):
    section: ClassVar[Section[Any]] = TIMERS

    async def begin(self, state: ReconcileState, steps: Sequence[object]) -> None:
        state.record.keep_only(self.section, names_of(steps, TimerStep, "timers"))


class Schedules(Timers):
    section = SCHEDULES

    async def recover(self, state: ReconcileState) -> object:
        return {}


class TimerStep(Step[Any]):
    """Its schedule is parsed only when it is reached, so that a bad one cannot hold up other steps or a deletion."""

    _section = TIMERS.key
    _is_background = True

    def __init__(self, name: str, period: object, fn: Callable[..., Any], timezone: object, dry_run_safe: bool) -> None:
        super().__init__(name, fn, dry_run_safe=dry_run_safe)
        self._period = period
        self._timezone = timezone

    async def _run(self, state: ReconcileState, result: StepResult) -> None:
        try:
            schedule = parse_schedule(self._period, self._timezone)
        except ValueError as error:
            message = state.session.redactor.clean(f"Step {self.name}: {error}")
            result.blockers.append(Blocker(Severity.TERMINAL, "InvalidSchedule", message, None))
            return
        due = round(schedule.after(self._last_run(state, schedule)), _PRECISION)
        now = round(state.session.clock.now(), _PRECISION)
        if due > now:
            state.due_at = min(state.due_at, due)
            return
        # Set before the run, so that one which fails for good is still tried again when the next is due.
        last = round(schedule.ran(due, now), _PRECISION)
        state.due_at = min(state.due_at, schedule.after(last))
        await state.door.open()  # A run that a stale record called for must not be counted.
        with state.services.observer.timer(state.profile.name, self.name, now - due):
            await self._call(state, result, datetime.fromtimestamp(due, schedule.zone), confirm=True)
        if not result.blockers:
            state.record.with_status.append((TIMERS, lambda times: {**times, self.name: last}))

    def _last_run(self, state: ReconcileState, schedule: Period | Cron) -> float:
        """A start is recorded before the first run, which so has the same `due` after a crash."""
        record, clock = state.record, state.session.clock
        offsets = [datetime(2020, month, 1, tzinfo=schedule.zone).utcoffset() for month in (1, 7)]
        digest = short_digest(f"{schedule[0]} {offsets}")[:8]
        last = record[TIMERS].get(self.name, math.inf)
        # A time that has passed under another schedule was never due.
        is_edited = isinstance(schedule, Cron) and record[SCHEDULES].get(self.name, digest) != digest
        if is_edited or last > clock.now() + _FURTHEST_AHEAD:
            # Where the clock stands still, a cron's time would never come.
            start = 0 if clock.stopped_at and isinstance(schedule, Cron) else schedule.start(clock.now())
            last = math.floor(start * 10**_PRECISION) / 10**_PRECISION
            record[TIMERS] = {**record[TIMERS], self.name: last}
        record[SCHEDULES] = {**record[SCHEDULES], self.name: digest}
        return last
