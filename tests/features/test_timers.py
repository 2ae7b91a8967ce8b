"""`steps.every`: a timer runs when it is due, at least once, and remembers that it did."""

import json
import time
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from ctrlfwk import ApiError, Reconciler, RequeueIn, Step, TerminalError, steps
from ctrlfwk._features.background.schedule import parse_schedule
from ctrlfwk.kinds import ConfigMap
from tests.support.gadgets import gadget, live, ready, reconciler
from tests.support.leaderships import Names
from tests.support.replica import PORTS, QUICK_LEASE, Pages
from tests.support.wiretap import Wiretap

HOUR = 3600
INVENTORY = "inventory.ctrlfwk.com/gadget"


def ticking(dues, period=HOUR, before=(), after=(), **keywords):
    async def tick(ctx, due):
        dues.append(due)
        ctx.custom_resource.status.seen += 1

    return reconciler(steps=lambda ctx: [*before, steps.every("tick", period, tick, **keywords), *after])


def gaps(dues):
    return [round((later - earlier).total_seconds()) for earlier, later in pairwise(dues)]


def test_a_period_runs_at_once_then_when_due_and_the_later_steps_go_on_meanwhile(kube):
    dues, later = [], []
    operator = kube.run(ticking(dues, timedelta(hours=1), after=[Step("later", later.append)]), **PORTS)
    demo = kube.wait_for_ready(gadget(kube))
    assert len(dues) == 1 and abs(dues[0].timestamp() - time.time()) < 60

    later.clear()
    kube.wait_for_ready(kube.patch(demo, {"spec": {"count": 2}}))
    operator.advance(HOUR - 100)
    operator.clear()
    operator.resync()
    assert len(dues) == 1 and len(later) >= 2 and not operator.writes

    operator.advance(100)
    operator.advance(HOUR)
    assert gaps(dues) == [HOUR, HOUR] and live(kube, demo).status.seen == 3
    pages = Pages("\n".join(kube.log))
    assert pages.total("ctrlfwk_timer_runs_total", controller="gadget", step="tick", result="success") == 3
    assert pages.total("ctrlfwk_timer_delay_seconds_count", step="tick") == 3


@pytest.mark.parametrize("period", [0.2, "* * * * * *"])
def test_it_comes_due_by_the_real_clock(kube, period):
    dues = []
    kube.run(ticking(dues, period))
    gadget(kube)
    kube.wait_until(lambda: len(dues) >= 2)
    assert dues[0] < dues[1] <= datetime.now(UTC)


def test_a_restart_neither_repeats_nor_skips_a_run_and_many_missed_make_one(kube):
    dues = []
    operator = kube.run(ticking(dues))
    kube.wait_for_ready(gadget(kube))
    operator.stop()
    operator = kube.run(ticking(dues))
    operator.settle()
    assert len(dues) == 1 and not operator.writes

    operator.stop()
    kube._clock.offset += 10.95 * HOUR
    operator = kube.run(ticking(dues))
    operator.advance(HOUR / 2)
    assert gaps(dues) == [HOUR]
    operator.advance(HOUR / 2)
    assert len(dues) == 3


def test_a_run_that_was_not_recorded_is_repeated_with_the_same_due_however_late(kube):
    dues = []

    async def refuse(request):
        if dues and request.method == "PATCH":
            raise ApiError(403, "Forbidden", "not now")

    operator = kube._run([ticking(dues)], {}, Wiretap(refuse).wrap)
    demo = gadget(kube)
    kube.wait_until(lambda: sum(call.code == 403 for call in operator.writes) > 2)
    operator.stop()

    runs = len(dues)
    kube._clock.offset += 5 * HOUR
    kube.run(ticking(dues)).settle()
    assert len(dues) == runs + 1 and len(set(dues)) == 1 and live(kube, demo).status.seen >= 1


def test_an_edit_during_a_run_does_not_repeat_it(kube):
    dues = []

    def tick(ctx, due):
        dues.append(due)
        kube.patch(ctx.custom_resource, {"spec": {"count": 2}})

    operator = kube.run(reconciler(steps=lambda ctx: [steps.every("tick", HOUR, tick)]))
    gadget(kube)
    operator.settle()
    operator.stop()
    kube.run(ticking(dues)).settle()
    assert len(dues) == 1


def test_a_run_that_fails_or_waits_is_tried_again_with_the_same_due(kube):
    dues, answers = [], [None, TerminalError("no"), RequeueIn(5, "busy"), ConnectionError()]

    async def tick(ctx, due):
        dues.append(due)
        if isinstance(answer := answers.pop(), Exception):
            raise answer
        return answer

    operator = kube.run(reconciler(steps=lambda ctx: [steps.every("tick", HOUR, tick)]), **PORTS)
    demo = gadget(kube)
    kube.wait_for_condition(demo, status=False, reason="Waiting")
    operator.advance(5)
    assert ready(kube, demo).reason == "TerminalError"
    operator.advance(HOUR)
    assert ready(kube, demo).status == "True" and dues == dues[:1] * 4
    assert Pages("\n".join(kube.log)).total("ctrlfwk_timer_runs_total", result="error") == 2


def test_a_cron_waits_for_its_time_in_its_zone_also_across_a_restart(kube):
    dues, zoned = [], {"period": "30 2 * * *", "timezone": "Asia/Kolkata"}
    kube._clock.offset = datetime(2031, 1, 1, 12, tzinfo=UTC).timestamp() - time.time()
    operator = kube.run(ticking(dues, **zoned))
    kube.wait_for_ready(gadget(kube))
    operator.stop()
    assert not dues

    kube._clock.offset += 72 * HOUR
    kube.run(ticking(dues, **zoned)).advance(24 * HOUR)
    assert [due.isoformat() for due in dues] == ["2031-01-02T02:30:00+05:30", "2031-01-05T02:30:00+05:30"]


def test_the_longest_period_runs_at_once_though_it_is_counted_from_before_1970(kube):
    dues = []
    kube.run(reconciler(steps=lambda ctx: [steps.every("tick", 36500 * 86400, lambda _, due: dues.append(due))]))
    kube.wait_for_ready(gadget(kube))
    assert len(dues) == 1


def test_a_bad_schedule_is_reported_on_the_object_and_holds_up_no_deletion(kube):
    cleaned = []

    def declared(ctx):
        timer = steps.every("tick", ctx.custom_resource.spec.text, lambda *_: None)
        return [steps.finalizer("outside", cleaned.append), timer]

    kube.run(reconciler(steps=declared))
    demo = gadget(kube, text="61 * * * *")
    message = kube.wait_for_condition(demo, status=False, reason="InvalidSchedule").message
    assert message.startswith("Step tick: '61 * * * *' is no cron expression (bad minute). Write five fields")
    kube.wait_for_ready(kube.patch(demo, {"spec": {"text": "@daily"}}))
    kube.patch(demo, {"spec": {"text": ""}})
    kube.delete(demo)
    kube.wait_until_gone(demo)
    assert cleaned


def test_two_timers_of_one_name_are_refused(kube):
    kube.run(ticking([], after=[steps.every("tick", 1, print)]))
    assert "are named tick" in kube.wait_for_condition(gadget(kube), status=False, reason="UsageError").message


def test_the_record_goes_with_its_timer_and_a_forged_one_does_no_harm(kube):
    dues = []
    operator = kube.run(ticking(dues))
    demo = kube.wait_for_ready(gadget(kube))
    operator.settle()
    (last,) = json.loads(live(kube, demo).metadata.annotations[INVENTORY])["timers"].values()
    assert datetime.fromisoformat(last) == dues[0]

    for forged in ("9999-12-31T23:59:59Z", "0001-01-01T00:00:00Z", "soon", 5):
        kube.patch(demo, {"metadata": {"annotations": {INVENTORY: json.dumps({"timers": {"tick": forged}})}}})
        operator.settle()
        assert ready(kube, demo).status == "True" and len(dues) == 1, forged
    operator.stop()
    kube.run(reconciler(steps=lambda ctx: [])).settle()
    assert not live(kube, demo).metadata.annotations


def test_it_moves_with_the_lease(kube):
    first, second = [], []
    leader = kube.run(ticking(first), leader_elect=True, **QUICK_LEASE)
    kube.wait_for_ready(gadget(kube))
    heir = ticking(second)
    standby = kube.run(heir, leader_elect=True, **QUICK_LEASE)
    leader.advance(HOUR)
    leader.stop()
    kube.wait_until(lambda: heir.passes)
    standby.advance(HOUR)
    assert (len(first), len(second)) == (2, 1) and gaps(first + second) == [HOUR, HOUR]


def test_a_replica_whose_cache_lags_does_not_repeat_the_run_of_another(proxy, kube):
    first, second, names = [], [], Names()
    leader = kube.run(ticking(first))
    kube.wait_for_ready(gadget(kube))
    leader.settle()
    heir = ticking(second)
    standby = kube.run(heir, leadership=names, kubeconfig=proxy.kubeconfig)
    standby.settle()
    held = proxy.hold_events("/gadgets")
    leader.advance(HOUR)
    leader.stop()
    names.set(kube, "demo")
    kube.wait_until(lambda: heir.passes and not standby._engine.scheduler.in_flight())
    held.lift()
    standby.advance(HOUR)
    assert gaps(first + second) == [HOUR, HOUR]


def test_a_foreign_object_is_not_written_to_and_its_last_run_is_kept_in_memory(kube):
    dues = []

    class Watcher(Reconciler[ConfigMap]):
        def get_steps(self, ctx):
            return [steps.every("tick", HOUR, lambda ctx, due: dues.append(due))]

    operator = kube.run(Watcher())
    config = kube.apply(ConfigMap(), "demo")
    operator.resync()
    operator.advance(HOUR)
    assert gaps(dues) == [HOUR] and not operator.writes

    kube.delete(config)
    kube.apply(ConfigMap(), "demo")
    operator.settle()
    assert len(dues) == 3


@pytest.mark.parametrize(
    ("period", "zone", "said"),
    [
        *((period, None, "is no period") for period in (0, -1, float("nan"), 1e30, True, None, timedelta(0))),
        *(
            (period, None, "is no cron expression")
            for period in ("", "60", "0 0 30 2 *", "@reboot", "9" * 5000 + " * * * *")
        ),
        *(("@daily", zone, "is no known time zone") for zone in ("Mars/Olympus", "../../etc/passwd", "Europe", "\0")),
    ],
)
def test_a_bad_schedule_names_what_is_wrong(period, zone, said):
    with pytest.raises(ValueError, match=said):
        parse_schedule(period, zone)


@pytest.mark.parametrize("start", ["2031-03-28T12:00Z", "2031-10-24T12:00Z"])
@pytest.mark.parametrize("lateness", [0, 2700])
def test_a_nightly_cron_runs_once_in_each_night_when_summer_time_begins_or_ends(start, lateness):
    cron, last, days = parse_schedule("30 2 * * *", "Europe/Paris"), datetime.fromisoformat(start).timestamp(), []
    for _ in range(4):
        due = cron.after(last)
        last = cron.ran(due, due + lateness)
        days.append(datetime.fromtimestamp(due, cron.zone).toordinal())
    assert days == list(range(days[0], days[0] + 4))


def test_an_edited_cron_expression_counts_from_the_edit(kube):
    def in_hours(hours):
        return f"0 {(start + timedelta(hours=hours)).hour} * * *"

    dues, start = [], datetime.now(UTC)
    operator = kube.run(
        reconciler(steps=lambda ctx: [steps.every("tick", ctx.object.spec.text, lambda _, due: dues.append(due))])
    )
    kube.wait_for_ready(gadget(kube, text=in_hours(12)))
    operator.advance(6 * HOUR)
    kube.wait_for_ready(gadget(kube, text=in_hours(3)))
    assert dues == []
    operator.advance(24 * HOUR)
    assert [due.hour for due in dues] == [(start.hour + 3) % 24]
