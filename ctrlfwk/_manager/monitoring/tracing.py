"""OpenTelemetry spans for each reconcile, step and request."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from opentelemetry import trace

from ctrlfwk._client.http.transport import Request
from ctrlfwk._manager.monitoring.telemetry import Instrument, Reply
from ctrlfwk._runtime.logs.log import log_scope
from ctrlfwk._runtime.queue.work_queue import Item, Result


class Tracing(Instrument):
    def __init__(self) -> None:
        self._tracer = trace.get_tracer("ctrlfwk")

    @contextmanager
    def reconcile(self, controller: str, item: Item) -> Iterator[None]:
        attributes = {"ctrlfwk.controller": controller, "ctrlfwk.object": str(item.key), "ctrlfwk.cause": item.cause}
        with self._span(f"reconcile {controller}", attributes) as span:
            if span.is_recording() and (scope := log_scope.get()):
                scope.fields["trace_id"] = trace.format_trace_id(span.get_span_context().trace_id)
            yield

    def reconciled(self, controller: str, result: Result) -> None:
        if result.failed:
            trace.get_current_span().set_status(trace.StatusCode.ERROR)

    def step(self, controller: str, name: str) -> AbstractContextManager[object]:
        return self._span(f"step {name}", {"ctrlfwk.controller": controller, "ctrlfwk.step": name})

    @contextmanager
    def provider_call(self, controller: str, provider: str, call: str) -> Iterator[None]:
        attributes = {"ctrlfwk.controller": controller, "ctrlfwk.provider": provider}
        with self._span(f"{provider}.{call}", attributes, trace.SpanKind.CLIENT) as span:
            try:
                yield
            except Exception:
                span.set_status(trace.StatusCode.ERROR)
                raise

    @contextmanager
    def request(self, request: Request, reply: Reply) -> Iterator[None]:
        if not trace.get_current_span().is_recording():  # Watches and Leases would bury the reconciles.
            yield
            return
        attributes = {"http.request.method": request.method, "url.path": request.target.partition("?")[0]}
        with self._span(request.method, attributes, trace.SpanKind.CLIENT) as span:
            try:
                yield
            finally:
                if reply.code:
                    span.set_attribute("http.response.status_code", reply.code)
                if not 200 <= reply.code < 400:
                    span.set_status(trace.StatusCode.ERROR)

    def _span(
        self, name: str, attributes: dict[str, str], kind: trace.SpanKind = trace.SpanKind.INTERNAL
    ) -> AbstractContextManager[trace.Span]:
        # An exception's text could hold a Secret's value.
        return self._tracer.start_as_current_span(
            name, kind=kind, attributes=attributes, record_exception=False, set_status_on_exception=False
        )
