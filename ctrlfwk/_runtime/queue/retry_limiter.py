"""Limits the retries of all objects together, so that an outage is not answered with a storm."""

import asyncio
import contextvars
from collections import OrderedDict
from collections.abc import Callable, Hashable

# controller-runtime's figures.
_PER_SECOND, _BURST = 10, 100


class RetryLimiter:
    """A token bucket with a waiting line.

    A retry takes its token only when it leaves the line, so one that is withdrawn leaves no debt. A retry that succeeds
    earns two more, so recovery speeds up as TCP's slow start does, and stops doing so when retries fail again.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._line: OrderedDict[Hashable, Callable[[], None]] = OrderedDict()
        self._tokens: float = _BURST
        self._counted_at = self._loop.time()
        self._timer: asyncio.TimerHandle | None = None

    def request(self, retry: Hashable, start: Callable[[], None]) -> None:
        self._line[retry] = start
        self._release()

    def withdraw(self, retry: Hashable) -> None:
        self._line.pop(retry, None)

    def note_success(self) -> None:
        self._tokens += 2
        self._release()

    def _release(self) -> None:
        now = self._loop.time()
        self._tokens = min(self._tokens + (now - self._counted_at) * _PER_SECOND, _BURST)
        self._counted_at = now
        while self._line and self._tokens > 0.999:  # A timer may fire a rounding error early.
            self._tokens -= 1
            self._line.popitem(last=False)[1]()
        if self._timer:
            self._timer.cancel()
        wait = (1 - self._tokens) / _PER_SECOND
        self._timer = self._loop.call_later(wait, self._release, context=contextvars.Context()) if self._line else None
