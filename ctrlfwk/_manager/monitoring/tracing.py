"""OpenTelemetry spans for each reconcile, step and request."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property

from opentelemetry import trace

from ctrlfwk._client.http.transport import Request
from ctrlfwk._runtime.logs.log import log_scope
from ctrlfwk._runtime.observer import Observer
from ctrlfwk._runtime.queue.work_queue import Item, Result


class Tracing(Observer):
    """Is mixed in before another observer, whose metrics go on counting."""

    @cached_property
    def _tracer(self) -> trace.Tracer:
        return trace.get_tracer("ctrlfwk")

    @contextmanager
    def reconcile(self, controller: str, item: Item) -> Iterator[None]:
        attributes = {"ctrlfwk.controller": controller, "ctrlfwk.object": str(item.key), "ctrlfwk.cause": item.cause}
        with super().reconcile(controller, item), self._span(f"reconcile {controller}", attributes) as span:
            if span.is_recording() and (scope := log_scope.get()):
                scope.fields["trace_id"] = trace.format_trace_id(span.get_span_context().trace_id)
            yield

    def reconciled(self, controller: str, result: Result) -> None:
        super().reconciled(controller, result)
        if result.failed:
            trace.get_current_span().set_status(trace.StatusCode.ERROR)

    @contextmanager
    def step(self, controller: str, name: str) -> Iterator[None]:
        attributes = {"ctrlfwk.controller": controller, "ctrlfwk.step": name}
        with super().step(controller, name), self._span(f"step {name}", attributes):
            yield

    @contextmanager
    def provider_call(self, controller: str, provider: str, call: str) -> Iterator[None]:
        attributes = {"ctrlfwk.controller": controller, "ctrlfwk.provider": provider}
        counted = super().provider_call(controller, provider, call)
        with counted, self._span(f"{provider}.{call}", attributes, trace.SpanKind.CLIENT) as span:
            try:
                yield
            except Exception:
                span.set_status(trace.StatusCode.ERROR)
                raise

    def request(self, request: Request) -> AbstractContextManager[object]:
        if not trace.get_current_span().is_recording():  # Lists and Leases would bury the reconciles.
            return super().request(request)
        attributes = {"http.request.method": request.method, "url.path": request.target.partition("?")[0]}
        return self._span(request.method, attributes, trace.SpanKind.CLIENT)

    def answered(self, request: Request, code: int) -> None:
        super().answered(request, code)
        if code:
            trace.get_current_span().set_attribute("http.response.status_code", code)
        if not 200 <= code < 400:
            trace.get_current_span().set_status(trace.StatusCode.ERROR)

    def _span(
        self, name: str, attributes: dict[str, str], kind: trace.SpanKind = trace.SpanKind.INTERNAL
    ) -> AbstractContextManager[trace.Span]:
        # An exception's text could hold a Secret's value.
        return self._tracer.start_as_current_span(
            name, kind=kind, attributes=attributes, record_exception=False, set_status_on_exception=False
        )
