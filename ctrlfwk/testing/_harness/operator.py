"""An operator that runs inside the test's process, so that breakpoints and coverage work."""

import asyncio
import contextvars
import textwrap
from collections.abc import Callable

from ctrlfwk._client.errors import GRANT_REFUSED, ApiError
from ctrlfwk._engine.outcome.blocker import grant_cure
from ctrlfwk._manager.engine import Engine
from ctrlfwk._manager.manager import Manager
from ctrlfwk._model.wire import key_of, version_of
from ctrlfwk._runtime.cache.informer import Informer
from ctrlfwk._runtime.clock import Clock
from ctrlfwk.testing._clusters.address import Address
from ctrlfwk.testing._clusters.cluster import Cluster
from ctrlfwk.testing._harness.traffic import Call, Recorder

__tracebackhide__ = True
# A refused grant names each right that is not held: over a hundred for the role `edit`.
_LONGEST_REFUSAL = 700
_LISTS = {"create": "`owns`", "patch": "`owns`, `patches` or `annotates`", "delete": "`owns` or `deletes`"}


class MissingRule(AssertionError):
    """The generated RBAC has refused a request of the operator."""


class Operator:
    """What `Kube.run` gives. It stops by itself when the test ends."""

    def __init__(
        self, cluster: Cluster, manager: Manager, clock: Clock, wait_until: Callable[..., object], *, rbac: bool
    ) -> None:
        self._cluster = cluster
        self._manager = manager
        self._clock = clock
        self._wait_until = wait_until
        self._rbac = rbac
        self._has_reported_exit = False
        self._recorder, wrap = Recorder(), manager._wrap_transport
        manager._wrap_transport = lambda inner: self._recorder.wrap(wrap(inner))
        cluster.call(self._start())

    @property
    def calls(self) -> list[Call]:
        """Every request so far, in order."""
        return list(self._recorder.calls)

    @property
    def writes(self) -> list[Call]:
        """Every write so far, in order, without events and Leases."""
        writes = (call for call in self.calls if call.verb not in ("get", "list", "watch"))
        kept = (call for call in writes if call.resource != "selfsubjectreviews")
        return [call for call in kept if not Address("", call.resource, name=call.name).is_bookkeeping]

    def clear(self) -> None:
        """Forget the requests so far."""
        self._recorder.calls.clear()

    def settle(self, timeout: float | None = None) -> None:
        """Wait until it has seen all that is in the cluster, and has nothing to do but wait."""
        self._wait_until(lambda: self._cluster.call(self._is_settled()), "the operator to settle", timeout=timeout)

    def advance(self, seconds: float) -> None:
        """Let this much time pass for timers, requeues, retries and `ctx.now()`, and settle. 30 ends a usual wait."""
        self.settle()
        self._clock.offset += seconds
        self._cluster.call(self._advance(seconds))
        self.settle()

    def resync(self) -> None:
        """Reconcile every object once more, and settle."""
        self.settle()
        self._cluster.call(self._resync())
        self.settle()

    def stop(self) -> None:
        """Stop it as SIGTERM would."""
        self._cluster.call(self._finish())
        self._raise_failure()

    def _raise_failure(self) -> None:
        """Fail the test if the operator has died or lacks a rule. Each is told once."""
        if self._task.done() and not self._has_reported_exit:
            self._has_reported_exit = True
            if error := RuntimeError("It was cancelled.") if self._task.cancelled() else self._task.exception():
                error.add_note("The operator under test died of this.")
                raise error
        if self._rbac and self._recorder.refusals:
            self._rbac = False
            names = " or ".join(dict.fromkeys(type(part).__name__ for part in self._manager._parts))
            refusals = dict.fromkeys(list(self._recorder.refusals))
            raise MissingRule(
                "The operator's generated RBAC lacks a rule:\n"
                + "".join(f"  {textwrap.shorten(refusal, _LONGEST_REFUSAL)}\n" for refusal in refusals)
                + "\n".join(dict.fromkeys(_cure(refusal, names) for refusal in refusals))
            )

    async def _advance(self, seconds: float) -> None:
        for controller in self._engine.controllers:
            controller.queue.advance(seconds)

    async def _resync(self) -> None:
        for controller in self._engine.controllers:
            controller.enqueue_all("resync")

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
            and not self._recorder.awaited
            and not any(each.has_work for each in engine.controllers)
        )

    async def _is_settled(self) -> bool:
        if not self._is_idle():
            return False
        mark, informers = len(self.writes), list(self._engine.cache.informers())
        for informer in informers:  # One by one: most looks end at the first.
            if not (await self._has_caught_up(informer) and self._is_idle()):
                return False
        # One that has started meanwhile may yet bring work.
        return mark == len(self.writes) and informers == list(self._engine.cache.informers())

    async def _has_caught_up(self, informer: Informer) -> bool:
        watcher = informer.watcher
        try:
            endpoint = await self._cluster.cache.discovery.find(watcher.gvk)
            items = await endpoint.items(watcher.namespace, watcher.selector, whole=False)
        except ApiError as error:
            if error.code != 404:
                raise
            return not informer.is_synced
        if informer.is_synced:
            return informer.store.watched_versions() == {key_of(item): version_of(item) for item in items}
        is_refused = isinstance(informer.error, ApiError) and informer.error.code == 403
        if not is_refused:
            watcher.retry_now()
        return is_refused


def _cure(refusal: str, names: str) -> str:
    if GRANT_REFUSED.search(refusal):
        return grant_cure(names)
    lists = next((text for verb, text in _LISTS.items() if f"cannot {verb} " in refusal), "`reads` or `owns`")
    return f"Add the kind to {lists} of {names}, or a rule to `extra_rules`."
