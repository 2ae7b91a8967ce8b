"""The running parts of one Manager, and the order in which they start and stop."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from typing import Any

from ctrlfwk._client.api import Api
from ctrlfwk._client.errors import ApiError
from ctrlfwk._manager.election import LeaseElection
from ctrlfwk._manager.lease import Timing
from ctrlfwk._manager.settings import Settings
from ctrlfwk._manager.sharing import shard_of
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.kube_object import gvk_of
from ctrlfwk._reconcile.executor import Executor
from ctrlfwk._reconcile.metadata_keys import OWNER_LABEL
from ctrlfwk._reconcile.reconciler import Reconciler, kind_of, name_of
from ctrlfwk._reconcile.services import ExecutorServices
from ctrlfwk._runtime.backoff import reconnect_delay
from ctrlfwk._runtime.cache import Cache
from ctrlfwk._runtime.controller import Controller
from ctrlfwk._runtime.log import author_log, describe_error, log
from ctrlfwk._runtime.observer import Observer
from ctrlfwk._runtime.order import AFFECTED
from ctrlfwk._runtime.scheduler import Scheduler
from ctrlfwk._runtime.session import Session

# How long cancelled reconciles get to unwind, once the shutdown timeout has passed.
_UNWIND_SECONDS = 1.0


class Engine:
    def __init__(
        self,
        reconcilers: Sequence[Reconciler[Any, Any]],
        settings: Settings,
        api: Api,
        lease_api: Api,
        observer: Observer,
    ) -> None:
        self.settings = settings
        self.cache = Cache(api, namespaces=settings.namespace, tag_prefix=OWNER_LABEL)
        self.scheduler = Scheduler(settings.max_concurrent_reconciles, observer, self._shard_of)
        self.controllers: list[Controller] = []
        self.election: LeaseElection | None = None
        self._reconcilers = reconcilers
        self._services = ExecutorServices(observer, timeout=settings.reconcile_timeout)
        self._loop = asyncio.get_running_loop()
        self._is_stopping = False
        if settings.leader_elect or settings.shards > 1:
            first = min(reconcilers, key=name_of)
            self.election = LeaseElection(
                lease_api,
                self.scheduler,
                namespace=settings.leader_election_namespace or api.login.namespace,
                name=settings.leader_election_id or f"{name_of(first)}.{gvk_of(kind_of(first)).group}",
                shards=settings.shards,
                timing=Timing(
                    settings.leader_election_lease_duration,
                    settings.leader_election_renew_deadline,
                    settings.leader_election_retry_period,
                ),
            )
            self.scheduler.holds = self.election.holds

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        is_idle = False
        try:
            async with self.cache.watching(), asyncio.TaskGroup() as group:
                tasks: list[asyncio.Task[None]] = []

                def start(work: Coroutine[Any, Any, None]) -> None:
                    tasks.append(group.create_task(work, context=contextvars.Context()))

                start(self.scheduler.run())
                start(self._start(start))
                try:
                    yield
                finally:
                    self._is_stopping = True
                    tasks[1].cancel()
                    try:
                        is_idle = await self._drain()
                    finally:
                        for task in tasks:
                            task.cancel()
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

    async def _start(self, start: Callable[[Coroutine[Any, Any, None]], None]) -> None:
        executors = [await self._make_executor(reconciler) for reconciler in self._reconcilers]
        on_server = self.settings.watch_strategy == "server"
        for reconciler, executor in zip(self._reconcilers, executors, strict=True):
            controller = Controller(
                executor, self.cache, self.scheduler, reconciler.get_queue(), filter_on_server=on_server
            )
            self.controllers.append(controller)
            self.scheduler.controllers.append(controller)
            start(controller.run(self.settings.resync_period))
            start(self._listen(reconciler, controller))
            where = ", ".join(self.settings.namespace) or "all namespaces"
            log.bind(controller=controller.name).info("Starting for {} in {}", controller.gvk.kind, where)
        if self.election:
            start(self.election.run())
        else:
            self.scheduler.gain(0)

    async def _make_executor(self, reconciler: Reconciler[Any, Any]) -> Executor:
        failures = 0
        while True:
            try:
                return await Executor.start(reconciler, self._services, Session(self.cache))
            except (ApiError, asyncio.CancelledError) as error:  # The server may be down, or a permission yet to come.
                if self._is_told_to_stop(error):
                    raise asyncio.CancelledError from None
                failures += 1
                cause = str(error) or describe_error(error)
                log.warning("Cannot work out the selector of {}, and will keep trying: {}", name_of(reconciler), cause)
                await asyncio.sleep(reconnect_delay(failures))
            except UsageError as error:
                raise UsageError(f"The selector of {type(reconciler).__name__}: {error}") from None

    async def _listen(self, reconciler: Reconciler[Any, Any], controller: Controller) -> None:
        failures = 0
        while True:
            started = self._loop.time()
            try:
                return await reconciler.listen(lambda key: self.enqueue([controller], key))
            except (Exception, asyncio.CancelledError) as error:
                is_told = self._is_told_to_stop(error)
                if isinstance(error, Exception) or not is_told:
                    author_log.bind(controller=controller.name).exception("listen failed: {}", describe_error(error))
                if is_told:
                    raise asyncio.CancelledError from None
                failures = 1 if self._loop.time() - started > 60 else failures + 1
                await asyncio.sleep(reconnect_delay(failures))

    def _is_told_to_stop(self, error: BaseException) -> bool:
        """An author's code may meet a stray cancellation, or raise an error of its own in place of ours."""
        task = asyncio.current_task()
        return self._is_stopping or (isinstance(error, asyncio.CancelledError) and bool(task and task.cancelling()))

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
                    for shard in range(self.settings.shards):
                        await self.scheduler.drain(shard)
                return True
            log.warning("Giving up on {} reconciles in flight", len(self.scheduler.in_flight()))
            for shard in range(self.settings.shards):
                self.scheduler.lose(shard)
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
