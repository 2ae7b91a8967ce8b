"""The running parts of one Manager, and the order in which they start and stop."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import Any

from ctrlfwk._client.api import Api
from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.primary.tags import tags_of
from ctrlfwk._engine.services import ExecutorServices
from ctrlfwk._manager.election.election import LeaseElection
from ctrlfwk._manager.election.leadership import Leadership, LeadershipDriver
from ctrlfwk._manager.election.lease import Timing
from ctrlfwk._manager.election.sharing import shard_of
from ctrlfwk._manager.lifespan import Lifespan
from ctrlfwk._manager.saturation import warn_of_saturation
from ctrlfwk._manager.settings import Settings
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._reconciler.handler import ReconcileHandler
from ctrlfwk._reconciler.members import name_of, overrides
from ctrlfwk._reconciler.reconciler import Reconciler
from ctrlfwk._runtime.backoff import reconnect_delay
from ctrlfwk._runtime.cache.cache import Cache
from ctrlfwk._runtime.cache.related import Reader
from ctrlfwk._runtime.controllers.controller import Controller
from ctrlfwk._runtime.controllers.foreign_controller import ForeignController
from ctrlfwk._runtime.controllers.scheduler import Scheduler
from ctrlfwk._runtime.logs.log import describe_error, log
from ctrlfwk._runtime.observer import Observer
from ctrlfwk._runtime.queue.order import AFFECTED
from ctrlfwk._runtime.session import Session
from ctrlfwk._runtime.tasks.background import Start, background
from ctrlfwk._runtime.tasks.overdue import warn_if_overdue
from ctrlfwk._runtime.tasks.supervisor import supervise

# How long cancelled reconciles get to unwind, once the shutdown timeout has passed.
_UNWIND_SECONDS = 1.0
# How long a lifespan gets to close, though the drain has used up that timeout.
_LIFESPAN_EXIT_SECONDS = 5.0


class Engine:
    def __init__(
        self,
        reconcilers: Sequence[Reconciler[Any, Any]],
        settings: Settings,
        api: Api,
        lease_api: Api,
        observer: Observer,
        name: str,
        leadership: Leadership | None,
        new_session: Callable[[Cache, Reader], Session],
    ) -> None:
        self.name = name
        self.has_started = False
        self.settings = settings
        self.cache = Cache(api, namespaces=settings.namespace, tags_of=tags_of)
        self.scheduler = Scheduler(settings.max_concurrent_reconciles, observer, self._shard_of)
        self.handlers: list[ReconcileHandler] = []
        self.controllers: list[Controller] = []
        self.election: LeaseElection | None = None
        self.driver = LeadershipDriver(leadership, self.scheduler) if leadership is not None else None
        self.namespace = settings.leader_election_namespace or api.login.namespace
        """The operator's own."""
        self.lifespans: list[Lifespan] = []
        self._reconcilers = reconcilers
        self._services = ExecutorServices(
            observer, timeout=settings.reconcile_timeout, tasks=self.scheduler.tasks, namespace=self.namespace
        )
        self._new_session = new_session
        self._loop = asyncio.get_running_loop()
        self._is_stopping = False
        self._listeners: list[asyncio.Task[None]] = []
        self.scheduler.limits = {name_of(each): each.max_concurrent_reconciles or math.inf for each in reconcilers}
        if self.driver:
            if settings.leader_elect or settings.shards > 1:
                raise UsageError(
                    "The Manager has a leadership of its own, and Leases too. Drop --leader-elect and --shards, "
                    "or their CTRLFWK_* variables."
                )
            self.scheduler.serves = self.driver.serves
        elif settings.leader_elect or settings.shards > 1:
            timing = Timing(
                settings.leader_election_lease_duration,
                settings.leader_election_renew_deadline,
                settings.leader_election_retry_period,
            )
            self.election = LeaseElection(lease_api, self.scheduler, self.namespace, name, settings.shards, timing)
            self.scheduler.holds = self.election.holds

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        is_idle = False
        try:
            async with self.cache.watching(), background() as start:
                start(self.scheduler.run())
                start(self.scheduler.pacer.name_slow_code())
                start(warn_of_saturation(self.scheduler))
                starting = start(self._start(start))
                try:
                    yield
                finally:
                    self._is_stopping = True
                    starting.cancel()
                    try:
                        deadline = self._loop.time() + self.settings.graceful_shutdown_timeout
                        is_idle = await self._drain()
                        await self._close_lifespans(deadline)
                    finally:
                        if self.driver:
                            self.driver.is_stopping = True
        finally:
            # While a thread of ours may still be at work, the next leader had better wait for the Lease to run out.
            if self.election and is_idle:
                await self.election.release()

    def enqueue(self, controllers: Sequence[Controller], key: ObjectKey) -> bool:
        """For any thread."""
        takers = [controller for controller in controllers if controller.accepts(key)]
        for controller in takers:
            self._loop.call_soon_threadsafe(controller.enqueue, key, AFFECTED, "an outside event")
        return bool(takers)

    async def _start(self, start: Start) -> None:
        # A replica whose lifespan fails must leave the Lease to one that can work.
        for reconciler in self._reconcilers:
            if overrides(reconciler, "lifespan"):
                self.lifespans.append(lifespan := Lifespan(reconciler, self.scheduler))
                start(lifespan.run(self.cache, self.namespace))
                await lifespan.entered.wait()
        self.handlers = [await self._make_handler(reconciler) for reconciler in self._reconcilers]
        if self.cache.api.is_dry_run:  # It was started in a plan, for its clients. Its steps could do anything.
            return
        on_server = self.settings.watch_strategy == "server"
        for reconciler, handler in zip(self._reconcilers, self.handlers, strict=True):
            make, queue = ForeignController if handler.is_foreign else Controller, reconciler.get_queue()
            controller = make(
                handler, self.cache, self.scheduler, queue, filter_on_server=on_server, new_session=self._new_session
            )
            self.controllers.append(controller)
            self.scheduler.controllers.append(controller)
            start(controller.run(self.settings.resync_period))
            self._listeners.append(start(self._listen(reconciler, controller)))
            where = (", ".join(self.settings.namespace) or "all namespaces") if handler.namespaced else "the cluster"
            log.bind(controller=controller.name).info("Starting for {} in {}", controller.gvk.kind, where)
        self.has_started = True
        if self.election:
            start(self.election.run())
        else:
            self.scheduler.gain(0)
        if self.driver:
            start(self.driver.run())

    async def _listen(self, reconciler: Reconciler[Any, Any], controller: Controller) -> None:
        listen = partial(reconciler.listen, partial(self.enqueue, [controller]))
        with log.contextualize(controller=controller.name):
            await supervise("listen", listen, lambda: self._is_stopping)

    async def _make_handler(self, reconciler: Reconciler[Any, Any]) -> ReconcileHandler:
        failures = 0
        while True:
            try:
                with warn_if_overdue(f"the selector of {type(reconciler).__name__}"):
                    return await ReconcileHandler.start(reconciler, self._services, self.cache, self.namespace)
            except (ApiError, asyncio.CancelledError) as error:  # The server may be down, or a permission yet to come.
                task = asyncio.current_task()
                if self._is_stopping or (isinstance(error, asyncio.CancelledError) and task and task.cancelling()):
                    raise asyncio.CancelledError from None
                failures += 1
                cause = str(error) or describe_error(error)
                log.warning("Cannot work out the selector of {}, and will keep trying: {}", name_of(reconciler), cause)
                await asyncio.sleep(reconnect_delay(failures))
            except UsageError as error:
                raise UsageError(f"The selector of {type(reconciler).__name__}: {error}") from None
            except (SystemExit, KeyboardInterrupt) as error:
                raise UsageError(f"The selector of {type(reconciler).__name__} raised {error!r}.") from None

    async def _close_lifespans(self, deadline: float) -> None:
        if listening := [task for task in self._listeners if task.cancel()]:  # They may use what a lifespan holds.
            await asyncio.wait(listening, timeout=_UNWIND_SECONDS)
        for lifespan in reversed(self.lifespans):
            await lifespan.close(max(deadline - self._loop.time(), _LIFESPAN_EXIT_SECONDS))

    async def _drain(self) -> bool:
        """Stop intake, and let the reconciles in flight end. False if some would not."""
        if self.election:
            self.election.stop_campaigning()
        self.scheduler.stop_intake()
        if running := len(self.scheduler.in_flight()):
            log.info("Waiting for {} reconciles in flight", running)
        for patience in (self.settings.graceful_shutdown_timeout, _UNWIND_SECONDS):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    await self.scheduler.wait_for(lambda *_: True)
                return True
            tasks = self.scheduler.tasks.count().total()
            left = len(self.scheduler.in_flight())
            log.warning("Giving up on {} reconciles in flight{}", left, f", and {tasks} tasks" * bool(tasks))
            self.scheduler.revoke(lambda *_: True)
        return False

    def _shard_of(self, key: ObjectKey) -> int:
        if self.settings.shards == 1:
            return 0
        scope = key.namespace or key.name
        if self.settings.shard_scope:
            try:
                scope = str(self.settings.shard_scope(key))
            except Exception as error:  # It fails alike on every replica, so they still agree.
                log.warning("shard_scope failed for {}, so its namespace is used: {}", key, describe_error(error))
        return shard_of(scope, self.settings.shards)
