"""The session of a reconcile under test: its timers go by the test's clock, and its crash points are noticed."""

from collections.abc import Awaitable, Callable
from typing import Any

from ctrlfwk._runtime.cache.cache import Cache
from ctrlfwk._runtime.cache.related import Reader
from ctrlfwk._runtime.clock import Clock
from ctrlfwk._runtime.session import Session
from ctrlfwk.testing._crash_point import EFFECT, on_crash_point


class SandboxSession(Session):
    def __init__(
        self,
        cache: Cache,
        reader: Reader,
        clock: Clock,
        reached: Callable[[str], None] | None,
        intercept: Callable[[Any], Awaitable[Any]] | None,
    ) -> None:
        super().__init__(cache, reader)
        self.clock = clock
        self._reached = reached
        self._intercept = intercept
        on_crash_point.set(reached)  # A reconcile makes its session first, in a context of its own.

    def call_outside(self, call: Any) -> Awaitable[Any]:
        return (self._intercept or super().call_outside)(call)

    def note_effect(self, subject: str) -> None:
        if self._reached:
            self._reached(EFFECT + subject)

    def start(self, function: Callable[..., Awaitable[object]], *args: object) -> Awaitable[object]:
        on_crash_point.set(self._reached)  # A task has a context of its own.
        return super().start(function, *args)
