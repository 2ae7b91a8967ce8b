"""Spares an outside system, and keeps a slow one from taking the workers that other objects need."""

import asyncio
import contextlib
import math
from collections import deque
from collections.abc import AsyncIterator

from cachetools import LRUCache

from ctrlfwk._engine.outcome.blocker import Blocked, not_ready
from ctrlfwk._engine.primary.primary import Postponed
from ctrlfwk._runtime import threads

_MOST_CALLERS = 8
# A call that takes longer gives its worker back.
_QUICK_SECONDS = 0.5
_SILENT_SECONDS = 10
# A thread may start late, and its call then falls into the next second.
_MARGIN = 1.05


class Gate:
    """The calls on one connection."""

    def __init__(self) -> None:
        self.closed_until = 0.0
        """By the session's clock."""
        self._callers = 0
        self._starts: deque[float] = deque()
        self._turn = asyncio.Lock()
        self._heard_at = self._next_visit = 0.0

    def admit(self, rate: float, calls: int) -> None:
        """Turn a reconcile away while others queue here. Thousands that waited would each keep their memory."""
        if self._callers >= _MOST_CALLERS:
            now = asyncio.get_running_loop().time()
            if now - self._heard_at > _SILENT_SECONDS:
                raise Blocked(not_ready("its system does not answer", _SILENT_SECONDS))
            # Each that comes back before there is room for all its calls costs a reconcile for nothing.
            self._next_visit = max(self._next_visit, now) + _MARGIN * calls / rate
            raise Postponed(self._next_visit - now)

    @contextlib.asynccontextmanager
    async def passing(self, rate: float) -> AsyncIterator[None]:
        loop, burst = asyncio.get_running_loop(), max(int(rate), 1) if rate < math.inf else 0
        if not self._callers:
            self._heard_at = loop.time()
        self._callers += 1
        slow = loop.call_later(_QUICK_SECONDS, threads.step_aside.get())
        try:
            async with self._turn:
                if burst and len(self._starts) >= burst:
                    await asyncio.sleep(self._starts[-burst] + _MARGIN * burst / rate - loop.time())
                self._starts.append(loop.time())
                while self._starts[0] < self._starts[-1] - _MARGIN * max(1, 1 / rate):
                    self._starts.popleft()
            yield
            self._heard_at = loop.time()
        finally:
            self._callers -= 1
            slow.cancel()


def gates() -> LRUCache[str, Gate]:
    """By connection, or by provider where there is none."""
    return LRUCache(16384)
