"""One controller's waiting work: each object waits once, runs once at a time, and loses no change."""

import asyncio
import contextvars
from collections.abc import Callable
from typing import NamedTuple

from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._runtime.backoff import LONGEST_RETRY, retry_delay
from ctrlfwk._runtime.queue.order import AFFECTED, EDITED, Queue
from ctrlfwk._runtime.queue.retry_limiter import RetryLimiter

RETRY = "retry"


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
    def __init__(self, order: Queue, limiter: RetryLimiter, on_added: Callable[[], None]) -> None:
        self._order = order
        self._limiter = limiter
        self._on_added = on_added
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.Context()
        self._waiting: dict[ObjectKey, Item] = {}
        self._edits: dict[ObjectKey, None] = {}
        """Those of them that were edited."""
        self.running: dict[ObjectKey, Item] = {}
        """Those that run, wait for their object's lock, or have a thread left."""
        self._timers: dict[ObjectKey, tuple[asyncio.TimerHandle, str]] = {}
        """A retry whose backoff is over stays here while it waits in the limiter's line."""
        self._failures: dict[ObjectKey, int] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    def find_due(self, key: ObjectKey) -> ObjectKey | None:
        """The key, if its reconcile is waiting or running. It is the queue's own copy, which costs nothing to keep."""
        item = self._waiting.get(key) or self.running.get(key)
        return item.key if item else None

    def add(self, key: ObjectKey, priority: int, cause: str) -> None:
        waiting = self._waiting.get(key)
        if waiting is None or priority < waiting.priority:
            self._waiting[key] = Item(key, priority, cause, waiting.since if waiting else self._loop.time())
            if priority == EDITED:
                self._edits[key] = None
            if key not in self.running:
                self._order.push(key, priority)
            if waiting is None:
                self._on_added()

    def take(self, *, edits_only: bool = False) -> Item | None:
        for key in self._edits if edits_only else iter(self._order.pop, None):
            if key in self._waiting and key not in self.running:
                self._edits.pop(key, None)
                self.running[key] = self._waiting[key]
                self._cancel_delay(key)
                return self._waiting.pop(key)
        return None

    def finish(self, key: ObjectKey, result: Result) -> None:
        """The one place where a reconcile's outcome becomes a queue action."""
        was_retry = self.running.pop(key).cause == RETRY
        delay, cause = result.requeue_after, "requeue"
        if result.failed and result.retry_within is not None:
            self._failures[key] = failures = self._failures.get(key, 0) + 1
            delay, cause = retry_delay(failures, result.retry_within), RETRY
        else:
            self._failures.pop(key, None)
        if waiting := self._waiting.get(key):
            self._order.push(key, waiting.priority)
        elif delay is not None:
            self._start_timer(key, delay, cause)
        if was_retry and not result.failed:
            self._limiter.note_success()

    def clear(self, chosen: Callable[[ObjectKey], bool]) -> None:
        for key in [key for key in self._timers if chosen(key)]:
            self._cancel_delay(key)
        for table in (self._waiting, self._edits, self._failures):
            for key in [key for key in table if chosen(key)]:
                del table[key]

    def advance(self, seconds: float) -> None:
        """Let this much time pass for the timers alone, so that tests need not wait."""
        for key, (timer, cause) in list(self._timers.items()):
            delay = timer.when() - self._loop.time()
            self._cancel_delay(key)
            if delay > seconds:
                self._start_timer(key, delay - seconds, cause)
            else:
                self.add(key, AFFECTED, cause)

    def retrying(self) -> list[ObjectKey]:
        return [key for key, (_, cause) in self._timers.items() if cause == RETRY]

    def _start_timer(self, key: ObjectKey, delay: float, cause: str) -> None:
        fire = self._join_line if cause == RETRY else self._end_delay
        self._timers[key] = self._loop.call_later(delay, fire, key, context=self._context), cause

    def _join_line(self, key: ObjectKey) -> None:
        self._limiter.request((self, key), lambda: self._end_delay(key))

    def _end_delay(self, key: ObjectKey) -> None:
        self.add(key, AFFECTED, self._timers.pop(key)[1])

    def _cancel_delay(self, key: ObjectKey) -> None:
        if timer := self._timers.pop(key, None):
            timer[0].cancel()
            self._limiter.withdraw((self, key))
