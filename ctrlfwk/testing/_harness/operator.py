"""An operator that runs inside the test's process, so that breakpoints and coverage work."""

import asyncio
import contextvars
from collections.abc import Callable

from ctrlfwk._client.errors import GRANT_REFUSED, ApiError
from ctrlfwk._client.http.transport import Transport
from ctrlfwk._engine.outcome.blocker import grant_cure
from ctrlfwk._manager.engine import Engine
from ctrlfwk._manager.manager import Manager
from ctrlfwk._runtime.cache.informer import Informer
from ctrlfwk._runtime.cache.store import key_of, version_of
from ctrlfwk._runtime.clock import Clock
from ctrlfwk._runtime.controllers.controller import Controller
from ctrlfwk.testing._clusters.cluster import Cluster
from ctrlfwk.testing._traffic.address import Address
from ctrlfwk.testing._traffic.recorder import Call, Recorder
from ctrlfwk.testing._traffic.write_log import WriteLog, WriteLogTransport

_LINES = 6
_LISTS = {"create": "`owns`", "patch": "`owns`, `patches` or `annotates`", "delete": "`owns` or `deletes`"}


class MissingRule(AssertionError):
    """The generated RBAC has refused a request of the operator."""


class Operator:
    """What `Kube.run` gives. It stops by itself when the test ends."""

    def __init__(
        self,
        cluster: Cluster,
        write_log: WriteLog,
        clock: Clock,
        wait_until: Callable[..., object],
        manager: Manager,
        wrap: Callable[[Transport], Transport] | None = None,
        *,
        rbac: bool = False,
    ) -> None:
        self._cluster = cluster
        self._clock = clock
        self._recorders: list[Recorder] = []
        self._wait_until = wait_until
        self._manager = manager
        self._calls: list[Call] = []
        self._refusals: list[str] = []
        self._rbac = rbac
        self._has_reported_exit = False

        def record(inner: Transport) -> Transport:
            inner = WriteLogTransport(inner, write_log)
            self._recorders.append(Recorder(wrap(inner) if wrap else inner, self._calls, self._refusals))
            return self._recorders[-1]

        manager._wrap_transport = record
        self._cluster.call(self._start())

    @property
    def calls(self) -> list[Call]:
        """Every request so far, in order."""
        return list(self._calls)

    @property
    def writes(self) -> list[Call]:
        """Every write so far, in order, without events and Leases."""
        writes = (call for call in self.calls if call.verb not in ("get", "list", "watch"))
        kept = (call for call in writes if call.resource != "selfsubjectreviews")
        return [call for call in kept if not Address("", call.resource, name=call.name).is_bookkeeping]

    def clear(self) -> None:
        """Forget the requests so far."""
        self._calls.clear()

    def settle(self, timeout: float | None = None) -> None:
        """Wait until it has seen all that is in the cluster, and has nothing to do but wait."""
        __tracebackhide__ = True
        self._wait_until(lambda: self._cluster.call(self._is_settled()), "the operator to settle", timeout=timeout)

    def advance(self, seconds: float) -> None:
        """Let this much time pass for timers, requeues, retries and `ctx.now()`, and settle. 30 ends a usual wait."""
        __tracebackhide__ = True
        self.settle()
        self._clock.offset += seconds
        self._for_each_controller(lambda controller: controller.queue.advance(seconds))
        self.settle()

    def resync(self) -> None:
        """Reconcile every object once more, and settle."""
        __tracebackhide__ = True
        self.settle()
        self._for_each_controller(lambda controller: controller.enqueue_all("resync"))
        self.settle()

    def stop(self) -> None:
        """Stop it as SIGTERM would."""
        __tracebackhide__ = True
        self._cluster.call(self._finish())
        self._raise_failure()

    def _raise_failure(self) -> None:
        """Fail the test if the operator has died or lacks a rule. Each is told once."""
        __tracebackhide__ = True
        if self._task.done() and not self._has_reported_exit:
            self._has_reported_exit = True
            if error := RuntimeError("It was cancelled.") if self._task.cancelled() else self._task.exception():
                error.add_note("The operator under test died of this.")
                raise error
        if self._rbac and self._refusals:
            self._rbac = False
            names = " or ".join(dict.fromkeys(type(part).__name__ for part in self._manager._parts))
            refusals = dict.fromkeys(list(self._refusals))
            raise MissingRule(
                "The operator's generated RBAC lacks a rule:\n"
                + "".join(f"  {_shorten(refusal)}\n" for refusal in refusals)
                + "\n".join(dict.fromkeys(_cure(refusal, names) for refusal in refusals))
            )

    def _for_each_controller(self, act: Callable[[Controller], None]) -> None:
        async def on_loop() -> None:
            for controller in self._engine.controllers:
                act(controller)

        self._cluster.call(on_loop())

    @property
    def _engine(self) -> Engine:
        if not self._manager._engine:
            self._raise_failure()
            raise RuntimeError("This operator has stopped. Start another with kube.run().")
        return self._manager._engine

    async def _start(self) -> None:
        self._stop, started = asyncio.Event(), asyncio.get_running_loop().create_future()

        async def serve() -> None:
            async with self._manager:
                started.set_result(None)
                await self._stop.wait()

        self._task = asyncio.create_task(serve(), context=contextvars.Context())
        await asyncio.wait([self._task, started], return_when=asyncio.FIRST_COMPLETED)
        if self._task.done():
            self._task.result()

    async def _finish(self) -> None:
        self._stop.set()
        await asyncio.wait([self._task])

    def _is_idle(self) -> bool:
        engine = self._engine
        return (
            engine.has_started
            and not engine.scheduler.in_flight()
            and not any(recorder.awaited for recorder in self._recorders)
            and not any(each.has_work for each in engine.controllers)
        )

    async def _is_settled(self) -> bool:
        if not self._is_idle():
            return False
        mark = len(self.writes)
        for informer in list(self._engine.cache.informers()):  # One by one: most looks end at the first.
            if not (await self._has_caught_up(informer) and self._is_idle()):
                return False
        return mark == len(self.writes)

    async def _has_caught_up(self, informer: Informer) -> bool:
        watcher = informer.watcher
        try:
            endpoint = await self._cluster.cache.discovery.find(watcher.gvk)
            pages = endpoint.pages(watcher.namespace, watcher.selector, whole=False)
            listed = {key_of(item): version_of(item) async for page in pages for item in page["items"]}
        except ApiError as error:
            if error.code != 404:
                raise
            return not informer.is_synced
        if informer.is_synced:
            return informer.store.watched_versions() == listed
        is_refused = isinstance(informer.error, ApiError) and informer.error.code == 403
        if not is_refused:
            watcher.retry_now()
        return is_refused


def _shorten(refusal: str) -> str:
    """A refused grant has a line for each right that is not held: over a hundred for the role `edit`."""
    lines = refusal.splitlines()
    return "\n    ".join(lines[:_LINES] + ([f"and {len(lines) - _LINES} more"] if lines[_LINES:] else []))


def _cure(refusal: str, names: str) -> str:
    if GRANT_REFUSED.search(refusal):
        return grant_cure(names)
    lists = next((text for verb, text in _LISTS.items() if f"cannot {verb} " in refusal), "`reads` or `owns`")
    return f"Add the kind to {lists} of {names}, or a rule to `extra_rules`."
