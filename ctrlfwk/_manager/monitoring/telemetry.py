"""Joins metrics and traces to the runtime. What is not turned on is not imported, and costs nothing."""

import sys
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing
from typing import TypeVar

from ctrlfwk._client.errors import ApiError
from ctrlfwk._client.http.transport import Request, Transport
from ctrlfwk._runtime.observer import Observer

_ObserverT = TypeVar("_ObserverT", bound=Observer)
_Reply = TypeVar("_Reply", tuple[int, bytes], list[bytes])


def with_tracing(kind: type[_ObserverT]) -> type[_ObserverT]:
    """Add spans to an observer's class, if the program, or `opentelemetry-instrument`, has set a tracer provider."""
    trace = sys.modules.get("opentelemetry.trace")
    if not trace or isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return kind
    from ctrlfwk._manager.monitoring.tracing import Tracing

    return type("Traced", (Tracing, kind), {})


class ObservedTransport:
    def __init__(self, inner: Transport, observer: Observer) -> None:
        self._inner = inner
        self._observer = observer

    async def send(self, request: Request) -> tuple[int, bytes]:
        return await self._observe(request, self._inner.send(request))

    async def stream(self, request: Request) -> AsyncGenerator[list[bytes], None]:
        async with aclosing(self._inner.stream(request)) as batches:
            yield await self._observe(request, anext(batches))
            async for batch in batches:
                yield batch

    async def _observe(self, request: Request, sending: Awaitable[_Reply]) -> _Reply:
        code = 0
        with self._observer.request(request):
            try:
                reply = await sending
                code = reply[0] if isinstance(reply, tuple) else 200
                return reply
            except ApiError as error:
                code = error.code
                raise
            finally:
                self._observer.answered(request, code)
