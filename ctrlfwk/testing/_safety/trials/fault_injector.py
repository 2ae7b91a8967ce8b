"""Stands between one operator and the server, and does to it what a trial's plan says."""

import asyncio
import threading
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from functools import partial
from urllib.parse import parse_qsl

import orjson

from ctrlfwk._client.api import parse, target
from ctrlfwk._client.errors import ApiError, from_reply
from ctrlfwk._client.fence import fence
from ctrlfwk._client.http.transport import Request, Transport
from ctrlfwk._engine.record.holder import is_holder
from ctrlfwk.testing._clusters.address import Address, parse_target
from ctrlfwk.testing._clusters.sweep import ignoring
from ctrlfwk.testing._crash_point import EFFECT
from ctrlfwk.testing._harness.traffic import Wire, describe
from ctrlfwk.testing._safety.plan import Fault, Point, Visit
from ctrlfwk.testing._safety.trials.invariants import Invariants


class FaultSchedule:
    """The points that the operators of one trial pass, through all restarts."""

    def __init__(self, fault: Fault | None) -> None:
        self.stage: int | None = None
        """`None` between stages, where no fault is due."""
        self.visits: list[Visit] = []
        self.resources: set[str] = set()
        """Those that were asked for."""
        self.sought: set[str] = set()
        self.has_fired = False
        self._fault = fault
        self._counts: Counter[object] = Counter()
        self._lock = threading.Lock()

    def visit(self, kind: str, label: str, *, is_write: bool) -> str | None:
        """When, if at all, the fault strikes at this point."""
        with self._lock:
            if (stage := self.stage) is None:
                return None
            # How often a step runs, or a thing is read, is a matter of timing.
            if (kind.startswith(EFFECT) or kind.endswith(".read")) and self._counts[stage, kind, label]:
                return None
            self._counts.update([(stage, kind), (stage, kind, label)])
            point, repeat = Point(stage, kind, self._counts[stage, kind]), self._counts[stage, kind, label]
            self.visits.append(Visit(point, label + f" (#{repeat})" * (repeat > 1), is_write))
            if self._fault is None or self._fault.point != point:
                return None
            self.has_fired = True
            return self._fault.when


class FaultInjector:
    """One life of the operator. Only `pass_mark` is for other threads than the cluster's."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, schedule: FaultSchedule, past: str | None, invariants: Invariants
    ) -> None:
        """With `past`, a resourceVersion, the operator's cache shows that moment until `release`."""
        self.is_dead = False
        self.halt: Callable[[], None] = lambda: None
        """Cancels the operator's reconciles, and lets no other begin."""
        self.invariants = invariants
        self.schedule = schedule
        self._past = past
        self._loop = loop
        self._flowing = asyncio.Event()
        self._gaps = 0
        self._behind_gateway = ""
        self._watches: dict[asyncio.Timeout, Address] = {}
        self._in_flight: set[asyncio.Task[tuple[int, bytes]]] = set()

    def wrap(self, inner: Transport) -> Transport:
        return Wire(partial(self._send, inner), partial(self._stream, inner))

    async def hold(self) -> None:
        """Keep back all that the watches bring."""
        self._flowing.clear()

    async def release(self, *, lose: bool = False) -> None:
        """With `lose`, what was kept back is dropped, and each watch ends as too old, so that it must list again."""
        self._past = None
        self._gaps += lose
        self._flowing.set()

    async def fail_at_gateway(self, resource: str) -> None:
        """Have a gateway answer discovery and this resource with its own 404, and cut their watches. `""` ends that."""
        self._behind_gateway = resource
        for timeout, address in self._watches.items():
            if address.resource == resource and not timeout.expired():
                timeout.reschedule(self._loop.time())
        await asyncio.sleep(0.01)  # The watchers meet the cut before anything is reconciled.

    async def kill(self) -> None:
        """A write that has left lands all the same, so it is waited for."""
        self._die()
        await asyncio.gather(*self._in_flight, return_exceptions=True)

    def pass_mark(self, name: str) -> None:
        label = name if name.startswith(EFFECT) else f'the crash point "{name}"'
        if not self.is_dead and self.schedule.visit(name, label, is_write=False):
            self._loop.call_soon_threadsafe(self._die)
            self.is_dead = True
        if self.is_dead:
            if asyncio._get_running_loop() is self._loop:
                self._die()
            raise asyncio.CancelledError

    async def _send(self, inner: Transport, request: Request) -> tuple[int, bytes]:
        address, part = parse_target(request.target)
        self._pass_gateway(address)
        when, send = None, partial(inner.send, request)
        if not self.is_dead and request.method != "GET" and (not address.is_bookkeeping or is_holder(address.name)):
            label = str(describe(request, 0)).replace("update", "apply", request.method == "PATCH")
            when = self.schedule.visit(f"{request.method} {address.resource}/{part}", f"`{label}`", is_write=True)
            send = partial(self.invariants.around, f"`{label}`", send)
        if self.is_dead or when == "before":
            await self.crash()
        if request.method == "GET":
            return await (self._read_the_past(inner, request, address) if self._past else inner.send(request))
        write = asyncio.create_task(send())
        self._in_flight.add(write)
        await asyncio.wait([write])
        self._in_flight.discard(write)
        if when:
            write.exception()  # The operator is never to learn how it went.
        if when == "lost":
            raise _with_no_pause(ApiError(0, "Interrupted", "the connection to the API server broke"))
        if when == "after":
            await self.crash()
        return write.result()

    async def _stream(self, inner: Transport, request: Request) -> AsyncGenerator[list[bytes], None]:
        gaps, address = self._gaps, parse_target(request.target)[0]
        self._pass_gateway(address)
        async with aclosing(inner.stream(request)) as batches:
            while (batch := await self._next_batch(batches, address)) is not None:
                if batch:
                    await self._flowing.wait()
                if gaps != self._gaps:
                    raise ApiError(410, "Expired", "too old resource version")
                yield batch

    async def _next_batch(self, batches: AsyncIterator[list[bytes]], address: Address) -> list[bytes] | None:
        cut = asyncio.timeout(None)
        try:
            async with cut:
                self._watches[cut] = address
                return await anext(batches, None)
        except TimeoutError:
            if not cut.expired():
                raise
            raise _gateway_404() from None
        finally:
            del self._watches[cut]

    def _pass_gateway(self, address: Address) -> None:
        if address.resource and not address.is_bookkeeping:
            self.schedule.resources.add(address.resource)
        if self._behind_gateway and address.resource in ("", self._behind_gateway):
            raise _gateway_404()

    def _die(self) -> None:
        self.is_dead = True
        halt, self.halt = self.halt, lambda: None
        halt()

    async def crash(self) -> None:
        self._die()
        if fence.get():  # A reconcile, or a task that one has started and that nothing else would cancel.
            raise asyncio.CancelledError
        await self._loop.create_future()  # The operator's stop cancels its other tasks.

    async def _read_the_past(self, inner: Transport, request: Request, address: Address) -> tuple[int, bytes]:
        """Answer as a lagging server would, where the request fills the cache. Other reads ask for the present."""
        assert self._past
        params = dict(parse_qsl(request.target.partition("?")[2]))
        exactly = {"resourceVersion": self._past, "resourceVersionMatch": "Exact"}
        collection = address._replace(name="").path
        with ignoring(410):  # That moment has been compacted away, so no server could show it.
            if address.resource and not address.name and not fence.get() and "continue" not in params:
                return await inner.send(request._replace(target=target(collection, params | exactly)))
            if address.name and 0 < int(params.get("resourceVersion", 0)) <= int(self._past):
                by_name = {"fieldSelector": f"metadata.name={address.name}"}
                page = parse((await inner.send(request._replace(target=target(collection, by_name | exactly))))[1])
                for item in page["items"]:
                    kind = {"apiVersion": page["apiVersion"], "kind": page["kind"].removesuffix("List")}
                    return 200, orjson.dumps(kind | item)
        return await inner.send(request)


def _gateway_404() -> ApiError:
    return _with_no_pause(from_reply(404, b"404 page not found", None))


def _with_no_pause(error: ApiError) -> ApiError:
    """The client's pauses between its tries would slow each trial, and make a task that is at work look idle."""
    error._retry_after = 1e-6
    return error
