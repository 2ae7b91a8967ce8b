"""The session of a reconcile under test: its timers go by the test's clock, and its crash points are noticed."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._model.selectors.selector import Selector
from ctrlfwk._runtime.cache.cache import Cache
from ctrlfwk._runtime.cache.related import Reader
from ctrlfwk._runtime.clock import Clock
from ctrlfwk._runtime.session import Session
from ctrlfwk.testing._crash_point import EFFECT, on_crash_point


class Onlooker(Protocol):
    """The safety check, as a session knows it."""

    sought: set[str]
    """What the reconciles have looked for."""

    def pass_mark(self, name: str) -> None: ...
    async def end_effect(self, name: str) -> None: ...
    async def call_outside(self, call: Any) -> Any: ...


class SandboxSession(Session):
    def __init__(self, cache: Cache, reader: Reader, clock: Clock, onlooker: Onlooker | None) -> None:
        super().__init__(cache, reader)
        self.clock = clock
        self._onlooker = onlooker
        self._reached = onlooker.pass_mark if onlooker else None
        on_crash_point.set(self._reached)  # A reconcile makes its session first, in a context of its own.

    async def locate(self, gvk: GVK, key: ObjectKey, *, watch: bool = False) -> tuple[Endpoint, ObjectKey]:
        if self._onlooker:
            self._onlooker.sought.add(f"{gvk} {key}")
        return await super().locate(gvk, key, watch=watch)

    async def select(self, endpoint: Endpoint, namespace: str, selector: Selector) -> list[Json]:
        if self._onlooker:
            self._onlooker.sought.add(f"{endpoint.gvk} {namespace} {selector}")
        return await super().select(endpoint, namespace, selector)

    def call_outside(self, call: Any) -> Awaitable[Any]:
        return self._onlooker.call_outside(call) if self._onlooker else super().call_outside(call)

    async def note_effect(self, subject: str) -> None:
        if self._onlooker:
            await self._onlooker.end_effect(EFFECT + subject)

    def start(self, function: Callable[..., Awaitable[object]], *args: object) -> Awaitable[object]:
        on_crash_point.set(self._reached)  # A task has a context of its own.
        return super().start(function, *args)
