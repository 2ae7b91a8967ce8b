"""Joins metrics and traces to the runtime. What is not turned on is not imported, and costs nothing."""

import sys
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, aclosing, contextmanager, nullcontext
from dataclasses import dataclass

from ctrlfwk._client.errors import ApiError
from ctrlfwk._client.http.transport import Request, Transport
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._runtime.observer import Observer
from ctrlfwk._runtime.queue.work_queue import Item, Result


@dataclass
class Reply:
    code: int = 0
    """0 if none came."""


class Instrument(Observer):
    """An observer that sees requests too."""

    def request(self, request: Request, reply: Reply) -> AbstractContextManager[object]:
        """Surrounds each try of a request. `reply` is filled in by the end."""
        return nullcontext()

    def webhook_answered(self, path: str, code: int, seconds: float) -> None:
        """A request to one of our webhooks has its answer."""


def is_tracing_set_up() -> bool:
    """Whether the program, or `opentelemetry-instrument`, has installed a tracer provider."""
    if (trace := sys.modules.get("opentelemetry.trace")) is None:
        return False
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)


class Telemetry(Instrument):
    def __init__(self, instruments: Sequence[Instrument]) -> None:
        self._instruments = instruments

    def enqueued(self, controller: str) -> None:
        for each in self._instruments:
            each.enqueued(controller)

    def reconcile(self, controller: str, item: Item) -> AbstractContextManager[object]:
        return _nested([each.reconcile(controller, item) for each in self._instruments])

    def reconciled(self, controller: str, result: Result) -> None:
        for each in self._instruments:
            each.reconciled(controller, result)

    def step(self, controller: str, name: str) -> AbstractContextManager[object]:
        return _nested([each.step(controller, name) for each in self._instruments])

    def waiting(self, controller: str, key: ObjectKey, kinds: frozenset[GVK]) -> None:
        for each in self._instruments:
            each.waiting(controller, key, kinds)

    def timer(self, controller: str, name: str, lateness: float) -> AbstractContextManager[object]:
        return _nested([each.timer(controller, name, lateness) for each in self._instruments])

    def provider_call(self, controller: str, provider: str, call: str) -> AbstractContextManager[object]:
        return _nested([each.provider_call(controller, provider, call) for each in self._instruments])

    def credentials(self, controller: str, owner: ObjectKey, ages: Mapping[ObjectKey, tuple[float, float]]) -> None:
        for each in self._instruments:
            each.credentials(controller, owner, ages)

    def procedures(self, controller: str, owner: ObjectKey, stages: Mapping[str, tuple[str, float]]) -> None:
        for each in self._instruments:
            each.procedures(controller, owner, stages)

    def task_failed(self, controller: str, name: str) -> None:
        for each in self._instruments:
            each.task_failed(controller, name)

    def request(self, request: Request, reply: Reply) -> AbstractContextManager[object]:
        return _nested([each.request(request, reply) for each in self._instruments])

    def webhook_answered(self, path: str, code: int, seconds: float) -> None:
        for each in self._instruments:
            each.webhook_answered(path, code, seconds)


@contextmanager
def _nested(managers: list[AbstractContextManager[object]]) -> Iterator[None]:
    with ExitStack() as stack:
        for manager in managers:
            stack.enter_context(manager)
        yield


class ObservedTransport:
    def __init__(self, inner: Transport, instrument: Instrument) -> None:
        self._inner = inner
        self._instrument = instrument

    async def send(self, request: Request) -> tuple[int, bytes]:
        with self._observe(request) as reply:
            reply.code, body = await self._inner.send(request)
            return reply.code, body

    async def stream(self, request: Request) -> AsyncGenerator[list[bytes], None]:
        async with aclosing(self._inner.stream(request)) as batches:
            with self._observe(request) as reply:
                opened = await anext(batches)
                reply.code = 200
            yield opened
            async for batch in batches:
                yield batch

    @contextmanager
    def _observe(self, request: Request) -> Iterator[Reply]:
        reply = Reply()
        with self._instrument.request(request, reply):
            try:
                yield reply
            except ApiError as error:
                reply.code = error.code
                raise
