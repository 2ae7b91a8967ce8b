"""One controller's waiting work: each object waits once, runs once at a time, and loses no change."""

import asyncio
import contextvars
from collections.abc import Callable
from typing import NamedTuple

from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._runtime.backoff import LONGEST_RETRY, RetryBucket, retry_delay
from ctrlfwk._runtime.order import AFFECTED, Queue


class Item(NamedTuple):
    key: ObjectKey
    priority: int
    cause: str
    since: float


class Result(NamedTuple):
    """What a reconcile asks of the queue."""

    requeue_after: float | None = None
    failed: bool = False
    retry_within: float | None = LONGEST_RETRY
    """The longest backoff for a failure; `None` for one that is not retried."""


class WorkQueue:
    def __init__(self, order: Queue, bucket: RetryBucket, on_added: Callable[[], None]) -> None:
        self._order = order
        self._bucket = bucket
        self._on_added = on_added
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.Context()
        self._waiting: dict[ObjectKey, Item] = {}
        self._running: set[ObjectKey] = set()
        self._timers: dict[ObjectKey, tuple[asyncio.TimerHandle, str]] = {}
        self._failures: dict[ObjectKey, tuple[int, float]] = {}
        """How many in a row, and when the object's turn in the bucket comes."""

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, key: ObjectKey, priority: int, cause: str) -> None:
        waiting = self._waiting.get(key)
        if waiting is None or priority < waiting.priority:
            self._waiting[key] = Item(key, priority, cause, waiting.since if waiting else self._loop.time())
            if key not in self._running:
                self._order.push(key, priority)
            if waiting is None:
                self._on_added()

    def take(self) -> Item | None:
        while (key := self._order.pop()) is not None:
            if key in self._waiting and key not in self._running:
                self._running.add(key)
                self._cancel_timer(key)
                return self._waiting.pop(key)
        return None

    def finish(self, key: ObjectKey, result: Result) -> None:
        """The one place where a reconcile's outcome becomes a queue action."""
        self._running.discard(key)
        delay, cause = result.requeue_after, "requeue"
        if result.failed and result.retry_within is not None:
            now = self._loop.time()
            failures, turn = self._failures.get(key, (0, now))
            # An object that was woken before its turn keeps it. A new one each time would run up a debt without bound.
            if turn <= now:
                turn = now + self._bucket.reserve(now)
            self._failures[key] = failures + 1, turn
            delay, cause = max(retry_delay(failures + 1, result.retry_within), turn - now), "retry"
        else:
            self._failures.pop(key, None)
        if waiting := self._waiting.get(key):
            self._order.push(key, waiting.priority)
        elif delay is not None:
            self._start_timer(key, delay, cause)

    def clear(self, chosen: Callable[[ObjectKey], bool]) -> None:
        for key in [key for key in self._timers if chosen(key)]:
            self._cancel_timer(key)
        for table in (self._waiting, self._failures):
            for key in [key for key in table if chosen(key)]:
                del table[key]

    def advance(self, seconds: float) -> None:
        """Let this much time pass for the timers alone, so that tests need not wait."""
        for key, (timer, cause) in list(self._timers.items()):
            self._cancel_timer(key)
            remaining = timer.when() - self._loop.time() - seconds
            if remaining > 0:
                self._start_timer(key, remaining, cause)
            else:
                self.add(key, AFFECTED, cause)

    def retrying(self) -> list[ObjectKey]:
        return [key for key, (_, cause) in self._timers.items() if cause == "retry"]

    def _start_timer(self, key: ObjectKey, delay: float, cause: str) -> None:
        self._timers[key] = self._loop.call_later(delay, self._fire, key, context=self._context), cause

    def _fire(self, key: ObjectKey) -> None:
        self.add(key, AFFECTED, self._timers.pop(key)[1])

    def _cancel_timer(self, key: ObjectKey) -> None:
        if timer := self._timers.pop(key, None):
            timer[0].cancel()
