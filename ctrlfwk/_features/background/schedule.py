"""When a timer is due: after each period, or by a cron expression. Times are seconds since the epoch."""

import math
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

_SHORTEST, _LONGEST = 0.001, 100 * 365 * 86400
# A run that starts within this share of its period is on time, and the next is counted from when it was due.
_ON_TIME = 0.1
_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class Period(NamedTuple):
    seconds: float
    zone: tzinfo

    def start(self, now: float) -> float:
        """What stands for the last run of a timer that has had none."""
        return now - self.seconds

    def after(self, last: float) -> float:
        return last + self.seconds

    def ran(self, due: float, now: float) -> float:
        """What to record as the last run, for one that started `now`. Those that were missed are not made up for."""
        return due if now - due < self.seconds * _ON_TIME else now


class Cron(NamedTuple):
    expression: str
    zone: tzinfo

    def start(self, now: float) -> float:
        return now

    def after(self, last: float) -> float:
        # cronsim only reads the clock face. Its own summer time differs for six fields, and errs on half hours.
        start = datetime.fromtimestamp(last - 60, self.zone)
        first, second = self._instants(start)
        face = start.replace(tzinfo=None) - timedelta(seconds=second - first)  # What the clock will show again.
        seconds, due = CronSim(self.expression, face).seconds, math.inf
        for minute in CronSim(" ".join(self.expression.split()[-5:]), face):
            starts = self._starts(minute)
            if starts and starts[0] >= due:
                break
            due = min([due, *(each + offset for each in starts for offset in seconds if each + offset > last)])
        return due

    def ran(self, due: float, now: float) -> float:
        return max(due, now)

    def _starts(self, minute: datetime) -> tuple[float, ...]:
        """As in Debian's cron, a fixed time comes once a day, and one with a star whenever the clock shows it."""
        first, second = self._instants(minute)
        if any(field.startswith("*") for field in self.expression.split()[-5:-3]):
            return (first, second) if first <= second else ()
        while first > second:
            first, second = self._instants(minute := minute + timedelta(minutes=1))
        return (first,)

    def _instants(self, face: datetime) -> tuple[float, float]:
        """They differ for a time that the clock shows twice, and are in the wrong order for one that it skips."""
        return face.replace(tzinfo=self.zone, fold=0).timestamp(), face.replace(tzinfo=self.zone, fold=1).timestamp()


def parse_schedule(period: object, timezone: object) -> Period | Cron:
    """Both may come from a user's spec. Raises `ValueError`."""
    zone = _parse_zone(timezone)
    if isinstance(period, str):
        expression = _MACROS.get(period.strip().lower(), period)
        try:
            CronSim(expression, datetime.now(zone))
        except (CronSimError, ValueError) as error:
            example = 'Write five fields, as in "30 2 * * *" for 02:30 each day'
            raise ValueError(f"{period[:100]!r} is no cron expression ({str(error).lower()}). {example}") from None
        return Cron(expression, zone)
    seconds = period.total_seconds() if isinstance(period, timedelta) else period
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not _SHORTEST <= seconds <= _LONGEST:
        raise ValueError(f"{period!r} is no period. Give seconds or a timedelta, from 1 ms to 100 years")
    return Period(seconds, zone)


def _parse_zone(timezone: object) -> tzinfo:
    if isinstance(timezone, tzinfo):
        return timezone
    try:
        return ZoneInfo(str(timezone)) if timezone and timezone != "UTC" else UTC
    except (KeyError, ValueError, OSError):
        cure = 'Give a name like "Europe/Paris". If it is one, install tzdata in the operator\'s image'
        raise ValueError(f"{str(timezone)[:100]!r} is no known time zone. {cure}") from None
