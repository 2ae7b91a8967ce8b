"""Joins metrics and traces to the runtime. What is not turned on is not imported, and costs nothing."""

import sys
from typing import TypeVar

from ctrlfwk._client.errors import ApiError
from ctrlfwk._client.http.transport import Request, Transport
from ctrlfwk._runtime.observer import Observer

_ObserverT = TypeVar("_ObserverT", bound=Observer)


def with_tracing(kind: type[_ObserverT]) -> type[_ObserverT]:
    """Add spans to an observer's class, if the program, or `opentelemetry-instrument`, has set a tracer provider."""
    trace = sys.modules.get("opentelemetry.trace")
    if not trace or isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return kind
    from ctrlfwk._manager.monitoring.tracing import Tracing

    return type("Traced", (Tracing, kind), {})


class ObservedTransport:
    def __init__(self, inner: Transport, observer: Observer) -> None:
        self.stream = inner.stream
        self._inner = inner
        self._observer = observer

    async def send(self, request: Request) -> tuple[int, bytes]:
        code = 0
        with self._observer.request(request):
            try:
                code, body = await self._inner.send(request)
                return code, body
            except ApiError as error:
                code = error.code
                raise
            finally:
                self._observer.answered(request, code)
