"""The queue and the scheduler, on a virtual clock."""

import asyncio
import gc
import random
import weakref
from collections import Counter, defaultdict
from contextlib import asynccontextmanager, suppress
from itertools import pairwise

import pytest
from loguru import logger

from ctrlfwk._manager.saturation import warn_of_saturation
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._runtime.backoff import reconnect_delay, retry_delay
from ctrlfwk._runtime.controllers.scheduler import Scheduler
from ctrlfwk._runtime.logs.log import log_scope
from ctrlfwk._runtime.observer import Observer
from ctrlfwk._runtime.queue.order import AFFECTED, EDITED, ROUTINE, PriorityQueue
from ctrlfwk._runtime.queue.retry_limiter import RetryLimiter
from ctrlfwk._runtime.queue.work_queue import Result, WorkQueue

pytestmark = pytest.mark.looptime
A, B = ObjectKey("a"), ObjectKey("b")


def now():
    return asyncio.get_running_loop().time()


class Worker:
    gvk = GVK("example.com", "v1", "Thing")
    edits_pass_lists = False

    def __init__(self, scheduler, reconcile):
        self.name, self.reconcile = reconcile.__name__, reconcile
        self.queue = WorkQueue(PriorityQueue(), scheduler.retries, scheduler.look_for_work)
        self.forget = self.queue.clear
        scheduler.controllers.append(self)

    def take_over(self, chosen):
        """It has no objects but those that a test adds."""


@asynccontextmanager
async def serving(*reconciles, budget=4, **limits):
    scheduler = Scheduler(budget, Observer())
    scheduler.limits = limits
    queues = [Worker(scheduler, reconcile).queue for reconcile in reconciles]
    scheduler.gain(0)
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(work) for work in (scheduler.run(), warn_of_saturation(scheduler))]
        yield queues
        for task in tasks:
            task.cancel()


def recording(times, *results):
    """Gives each of the results in turn, and then the last for ever."""

    async def reconcile(key):
        times.append(now())
        return results[min(len(times), len(results)) - 1]

    return reconcile


def gaps(times):
    return pytest.approx([later - earlier for earlier, later in pairwise(times)], abs=1e-4)


def drain(queue):
    return [item.key for item in iter(queue.take, None)]


def new_queue(order=None):
    return WorkQueue(order or PriorityQueue(), RetryLimiter(), lambda: None)


async def test_duplicates_are_merged_under_the_most_urgent_cause():
    queue = new_queue()
    for priority, cause in ((ROUTINE, "resync"), (EDITED, "edit"), (AFFECTED, "secret")):
        queue.add(A, priority, cause)
    assert len(queue) == 1 and queue.take().cause == "edit" and queue.take() is None


async def test_an_edit_goes_ahead_of_the_first_list():
    queue, keys = new_queue(), [ObjectKey(str(number)) for number in range(1000)]
    for key in keys:
        queue.add(key, ROUTINE, "first list")
    queue.add(keys[-1], EDITED, "edit")
    assert drain(queue) == [keys[-1], *keys[:-1]]


async def test_endless_edits_starve_nothing():
    queue, taken = new_queue(), []
    queue.add(A, ROUTINE, "")
    queue.add(B, AFFECTED, "")
    for number in range(20):
        queue.add(ObjectKey(str(number)), EDITED, "")
        taken.append(queue.take().key)
    assert {A, B} <= set(taken)


async def test_busy_timers_do_not_starve_a_start():
    async def reconcile(key):
        runs[key] += 1
        await asyncio.sleep(0.1)
        if len(runs) == 200:
            all_have_run.set()
        return Result(requeue_after=0.2)

    runs, all_have_run = Counter(), asyncio.Event()
    async with serving(reconcile) as (queue,):
        for number in range(200):
            queue.add(ObjectKey(str(number)), ROUTINE, "first list")
        await all_have_run.wait()
    assert runs.total() <= 2 * 200 + 4


async def test_keys_that_became_more_urgent_leave_nothing_behind():
    queue = new_queue(order := PriorityQueue())
    for _ in range(100):
        queue.add(A, AFFECTED, "")
        queue.add(A, EDITED, "")
        assert drain(queue) == [A]
        queue.finish(A, Result())
    assert order.pop() is None


@pytest.mark.parametrize("seed", range(20))
async def test_no_key_runs_twice_at_once_no_change_is_lost_and_the_budget_holds(seed):
    dice, running, peak = random.Random(seed), set(), 0
    changes, seen, clashes = Counter(), [Counter(), Counter()], []

    def worker(number):
        async def reconcile(key):
            nonlocal peak
            clashes.extend({key} & running)
            running.add(key)
            peak, read = max(peak, len(running)), changes[key]
            await asyncio.sleep(dice.random())
            running.discard(key)
            if dice.random() < 0.2:
                return Result(failed=True)
            seen[number][key] = read
            return Result()

        return reconcile

    async with serving(worker(0), worker(1), budget=3) as queues:
        for _ in range(100):
            changes[key := ObjectKey(str(dice.randrange(8)))] += 1
            for queue in queues:
                queue.add(key, dice.randrange(3), "")
            await asyncio.sleep(dice.random() / 5)
        await asyncio.sleep(1000)
    assert not clashes and peak == 3 and seen == [changes, changes]


async def test_retries_double_from_5_ms_to_1000_s():
    times = []
    async with serving(recording(times, Result(failed=True))) as (queue,):
        queue.add(A, EDITED, "")
        await asyncio.sleep(4000)
    assert gaps(times) == [*(0.005 * 2**n for n in range(18)), 1000, 1000]


async def test_a_success_resets_the_backoff_and_a_terminal_failure_is_not_retried():
    times, failed = [], Result(failed=True)
    results = failed, failed, Result(requeue_after=30), failed, Result(failed=True, retry_within=None)
    async with serving(recording(times, *results)) as (queue,):
        queue.add(A, EDITED, "")
        await asyncio.sleep(4000)
    assert gaps(times) == [0.005, 0.01, 30, 0.005]


async def test_a_change_does_not_wait_for_a_timer_and_ends_it():
    times = []
    async with serving(recording(times, Result(requeue_after=100), Result())) as (queue,):
        queue.add(A, EDITED, "")
        await asyncio.sleep(1)
        queue.add(A, AFFECTED, "")
        await asyncio.sleep(1000)
    assert gaps(times) == [1]


async def test_all_controllers_share_100_retries_at_once_and_then_10_a_second():
    tries, start = defaultdict(list), now()

    async def fail_twice(key):
        tries[key].append(now() - start)
        return Result(failed=True, retry_within=1000 if len(tries[key]) == 1 else None)

    async with serving(fail_twice, fail_twice) as queues:
        for number in range(300):
            queues[number % 2].add(ObjectKey(str(number)), ROUTINE, "")
        await asyncio.sleep(100)
    assert {first for first, _ in tries.values()} == {0}  # First tries are not limited.
    expected = [0.005] * 100 + [0.005 + number / 10 for number in range(1, 201)]
    assert sorted(second for _, second in tries.values()) == pytest.approx(expected, abs=1e-4)


class Outage:
    """Objects whose reconciles take 10 ms, and fail while they are in `broken`."""

    def __init__(self, count):
        self.keys = [ObjectKey(str(number)) for number in range(count)]
        self.broken, self.failures, self.successes = set(self.keys), [], []

    async def reconcile(self, key):
        await asyncio.sleep(0.01)
        (self.failures if key in self.broken else self.successes).append(now())
        return Result(failed=key in self.broken, retry_within=30)

    def wake(self, queue):
        for key in self.keys:
            queue.add(key, AFFECTED, "")


@pytest.mark.parametrize("ending", ["woken", "cleared", "advanced"])
async def test_retries_that_are_no_longer_owed_delay_no_other(ending):
    outage, times = Outage(1000), []
    async with serving(outage.reconcile, recording(times, Result(failed=True), Result()), budget=48) as (queue, other):
        outage.wake(queue)
        await asyncio.sleep(5.05)
        assert len(queue.retrying()) == 1000
        outage.broken.clear()
        {"woken": outage.wake, "cleared": lambda q: q.clear(bool), "advanced": lambda q: q.advance(30)}[ending](queue)
        await asyncio.sleep(1)
        other.add(B, EDITED, "")
        await asyncio.sleep(1000)
    assert times[1] - times[0] <= 0.1 and len(outage.successes) == (0 if ending == "cleared" else 1000)


async def test_once_retries_succeed_the_rest_come_back_about_as_fast_as_a_cold_start():
    outage = Outage(2000)
    async with serving(outage.reconcile, budget=48) as (queue,):
        started = now()
        outage.wake(queue)
        await asyncio.sleep(60)
        cold_start, mended = outage.failures[1999] - started, now()
        assert len(outage.failures) <= 2000 + 100 + 600
        outage.broken.clear()
        await asyncio.sleep(300)
    assert len(outage.successes) == 2000 and outage.successes[-1] - mended < 2 * cold_start


async def test_a_few_that_recover_do_not_lift_the_limit_for_those_that_still_fail():
    outage = Outage(1000)
    async with serving(outage.reconcile, budget=48) as (queue,):
        outage.wake(queue)
        await asyncio.sleep(20)
        before = len(outage.failures)
        outage.broken -= set(outage.keys[::20])
        await asyncio.sleep(200)
    assert len(outage.successes) == 50 and len(outage.failures) - before <= 2000 + 2 * 50


async def test_a_controller_keeps_to_its_own_limit_and_leaves_the_rest_of_the_budget_to_others():
    running, peaks = Counter(), Counter()

    async def work(name):
        running.update([name, "all"])
        peaks.update({each: max(0, count - peaks[each]) for each, count in running.items()})
        await asyncio.sleep(1)
        running.subtract([name, "all"])
        return Result()

    def limited(key):
        return work("limited")

    def free(key):
        return work("free")

    async with serving(limited, free, budget=6, limited=2) as queues:
        for number in range(40):
            queues[number % 2].add(ObjectKey(str(number)), ROUTINE, "")
        await asyncio.sleep(10.5)
        assert not any(map(len, queues))
    assert peaks == {"limited": 2, "free": 4, "all": 6}


@pytest.mark.parametrize(
    ("seconds", "limits", "expected"),
    [
        (200, {}, ["All 4 workers", "in: backup upload (4)", "--max-concurrent-reconciles"]),
        (4, {"backup": 2}, []),
        (0.3, {}, []),
    ],
)
async def test_slow_steps_that_keep_every_worker_busy_are_named_once(seconds, limits, expected):
    async def backup(key):
        log_scope.get().fields["step"] = "upload"
        await asyncio.sleep(seconds)
        return Result()

    lines = []
    sink = logger.add(lines.append, level="WARNING")
    async with serving(backup, **limits) as (queue,):
        for number in range(1000):
            queue.add(ObjectKey(str(number)), ROUTINE, "")
        await asyncio.sleep(29)
        assert not lines
        await asyncio.sleep(100)
    logger.remove(sink)
    assert len(lines) == bool(expected) and all(part in lines[0] for part in expected)


@pytest.mark.parametrize("seconds", [0, 0.03])
async def test_a_failing_object_that_is_woken_all_the_time_does_not_spend_the_retries_of_others(seconds):
    """Each wake-up comes after its reconcile has ended, or while that runs."""
    times = []
    fail_once = recording(times, Result(failed=True), Result())

    async def fail(key):
        await asyncio.sleep(seconds)
        return Result(failed=True)

    async with serving(fail, fail_once) as (busy, other):
        for _ in range(600):
            busy.add(A, AFFECTED, "")
            await asyncio.sleep(0.02)
        other.add(B, EDITED, "")
        await asyncio.sleep(1000)
    assert times[1] - times[0] < 1


async def test_a_reconcile_that_times_out_after_a_task_group_failed_is_tried_again():
    """Before Python 3.13 the group leaves its task marked as cancelled, so the timeout ends as a cancellation."""
    tries = []

    async def fail():
        raise ConnectionError

    async def reconcile(key):
        tries.append(key)
        async with asyncio.timeout(1):
            with suppress(ExceptionGroup):
                async with asyncio.TaskGroup() as group:
                    group.create_task(fail())
            await asyncio.sleep(2 if len(tries) == 1 else 0)
        return Result()

    async with serving(reconcile) as (queue,):
        queue.add(A, EDITED, "")
        await asyncio.sleep(10)
    assert tries == [A, A]


async def test_clearing_drops_what_waits_and_its_timers():
    queue = new_queue()
    queue.add(A, EDITED, "")
    queue.finish(queue.take().key, Result(requeue_after=5))
    queue.add(B, EDITED, "")
    queue.clear(lambda _: True)
    await asyncio.sleep(10)
    assert drain(queue) == []


async def test_delays_stay_within_their_bounds_however_many_the_failures():
    assert retry_delay(10**6) == 1000 and retry_delay(10**6, 30) == 30
    assert all(0.8 <= reconnect_delay(1) <= 1.2 and 20 <= reconnect_delay(10**6) <= 30 for _ in range(100))


async def test_a_reconcile_that_has_ended_leaves_nothing_to_the_garbage_collector():
    tasks = []

    async def reconcile(key):
        tasks.append(weakref.ref(asyncio.current_task()))
        return Result()

    gc.disable()
    try:
        async with serving(reconcile) as [queue]:
            queue.add(ObjectKey("it"), EDITED, "a test")
            await asyncio.sleep(1)
            assert [task() for task in tasks] == [None]
    finally:
        gc.enable()
