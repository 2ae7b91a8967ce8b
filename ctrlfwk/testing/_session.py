"""The session of a reconcile under test: its timers go by the test's clock, and its crash points are noticed."""

from collections.abc import Callable
from typing import Any

from ctrlfwk._runtime.cache import Cache
from ctrlfwk._runtime.clock import Clock
from ctrlfwk._runtime.related import Reader
from ctrlfwk._runtime.session import Session
from ctrlfwk.testing._crash_point import on_crash_point


class SandboxSession(Session):
    def __init__(self, cache: Cache, reader: Reader, clock: Clock, reached: Callable[[str], None] | None) -> None:
        super().__init__(cache, reader)
        self.clock = clock
        self._reached = reached
        on_crash_point.set(reached)  # A reconcile makes its session first, in a context of its own.

    async def call(self, function: Callable[..., Any], *args: object, has_effects: bool) -> Any:
        on_crash_point.set(self._reached)  # A task has a context of its own.
        return await super().call(function, *args, has_effects=has_effects)
