"""When a cron expression is due in the nights in which the clocks change."""

from datetime import datetime

import pytest

from ctrlfwk._features.background.schedule import parse_schedule

EVES = [
    ("Europe/Paris", "2031-03-29T12:00Z"),
    ("Europe/Paris", "2031-10-25T12:00Z"),
    ("America/Havana", "2031-03-08T12:00Z"),  # Its clocks change at midnight,
    ("America/Havana", "2031-11-01T12:00Z"),
    ("Australia/Lord_Howe", "2031-04-05T00:00Z"),  # and these by half an hour.
    ("Australia/Lord_Howe", "2031-10-04T00:00Z"),
]


def runs(expression, zone, eve):
    cron, start = parse_schedule(expression, zone), datetime.fromisoformat(eve).timestamp()
    found = [start - 1]
    while (due := cron.after(found[-1])) < start + 2 * 86400:
        found.append(due)
    return found[1:]


@pytest.mark.parametrize(("zone", "eve"), EVES)
@pytest.mark.parametrize("seconds", ["0", "15,45"])
def test_a_field_of_seconds_does_not_change_in_which_minutes_a_cron_runs(zone, eve, seconds):
    for five in ("30 2 * * *", "15 0,2 * * *", "45 1-3 * * *", "0 0 * * 0", "30 * * * *", "*/20 2 * * *"):
        expected = [minute + int(second) for minute in runs(five, zone, eve) for second in seconds.split(",")]
        assert expected and runs(f"{seconds} {five}", zone, eve) == expected, five


@pytest.mark.parametrize(("zone", "eve"), EVES)
def test_a_cron_with_a_star_for_its_minute_or_hour_runs_whenever_the_clock_shows_its_time(zone, eve):
    clock = parse_schedule("@daily", zone).zone
    start = int(datetime.fromisoformat(eve).timestamp())
    shown = {moment: datetime.fromtimestamp(moment, clock) for moment in range(start, start + 2 * 86400, 300)}
    for expression, matches in {
        "15 * * * *": lambda time: time.minute == 15,
        "0 */2 * * *": lambda time: time.minute == 0 and time.hour % 2 == 0,
        "*/20 0,2 * * *": lambda time: time.minute % 20 == 0 and time.hour in (0, 2),
        "*/20 3 * * *": lambda time: time.minute % 20 == 0 and time.hour == 3,
        "*/20 * * * 0": lambda time: time.minute % 20 == 0 and time.isoweekday() == 7,
    }.items():
        assert runs(expression, zone, eve) == [moment for moment, time in shown.items() if matches(time)], expression


@pytest.mark.parametrize(
    ("eve", "due"), [("2031-03-29T12:00Z", "2031-03-30T03:00+02:00"), ("2031-10-25T12:00Z", "2031-10-26T02:30+02:00")]
)
def test_a_fixed_time_that_is_skipped_or_repeated_comes_at_the_first_chance(eve, due):
    assert runs("0 30 2 * * *", "Europe/Paris", eve)[0] == datetime.fromisoformat(due).timestamp()
