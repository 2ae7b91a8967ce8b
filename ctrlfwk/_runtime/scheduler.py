"""Runs the reconciles of all controllers: under one budget, one at a time for an object, and only in our shards."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from ctrlfwk._client.errors import ApiError
from ctrlfwk._client.fence import Fenced, fence
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._runtime.backoff import LONGEST_RECONNECT, RetryBucket
from ctrlfwk._runtime.log import LogScope, author_log, log, log_scope
from ctrlfwk._runtime.observer import Observer
from ctrlfwk._runtime.queue import Item, Result, WorkQueue
from ctrlfwk._runtime.threads import running_threads


class Scheduled(Protocol):
    name: str
    gvk: GVK
    queue: WorkQueue

    async def reconcile(self, key: ObjectKey) -> Result: ...

    def take_over(self, chosen: Callable[[ObjectKey], bool]) -> None: ...

    def forget(self, chosen: Callable[[ObjectKey], bool]) -> None: ...


@dataclass(slots=True)
class ActiveReconcile:
    """One reconcile, from when it leaves its queue until its last thread has ended."""

    controller: Scheduled
    item: Item
    shard: int
    lock: tuple[str, str, ObjectKey]
    """The group, kind and key. By name, which also keeps an object apart from an earlier one of its name."""
    task: asyncio.Task[None] | None = None
    started_at: float = 0.0
    is_running: bool = False
    is_revoked: bool = False
    threads: list[asyncio.Future[Any]] = field(default_factory=list)


class Scheduler:
    def __init__(self, budget: int, observer: Observer, shard_of: Callable[[ObjectKey], int] = lambda _: 0) -> None:
        self.budget = budget
        self.observer = observer
        self.controllers: deque[Scheduled] = deque()
        self.retries = RetryBucket()
        self.holds: Callable[[int], bool] = lambda _: True
        """Whether a shard's Lease is still good."""
        self._shard_of = shard_of
        self._open: set[int] = set()
        self._locks: dict[tuple[str, str, ObjectKey], list[ActiveReconcile]] = {}
        """The reconcile that holds each object, then those of other controllers that wait for it."""
        self._next_in_line: deque[ActiveReconcile] = deque()
        self._busy = 0
        self._is_stopping = False
        self._runner: asyncio.Task[None] | None = None
        self._work = asyncio.Event()
        self._unlocked = asyncio.Event()

    def in_flight(self) -> list[ActiveReconcile]:
        return [active for line in self._locks.values() for active in line]

    def admits(self, key: ObjectKey) -> bool:
        return self._shard_of(key) in self._open

    def look_for_work(self) -> None:
        self._work.set()

    async def run(self) -> None:
        self._runner = asyncio.current_task()
        async with asyncio.TaskGroup() as group:
            while True:
                await self._work.wait()
                self._work.clear()
                while self._busy < self.budget and (active := self._take_next()):
                    self._busy += 1
                    group.create_task(self._run_one(active), name="reconcile", context=contextvars.Context())

    def gain(self, shard: int) -> None:
        if self._is_stopping:
            return
        self._open.add(shard)
        for controller in self.controllers:
            controller.take_over(lambda key: self._shard_of(key) == shard)

    def stop_intake(self) -> None:
        self._is_stopping = True
        for shard in list(self._open):
            self._close(shard)

    def _close(self, shard: int) -> None:
        """Take no more work for a shard, and drop what is pending. Reconciles in flight go on."""
        self._open.discard(shard)
        for controller in self.controllers:
            controller.queue.clear(lambda key: self._shard_of(key) == shard)

    async def drain(self, shard: int) -> None:
        self._close(shard)
        while any(active.shard == shard for active in self.in_flight()):
            self._unlocked.clear()
            await self._unlocked.wait()

    def lose(self, shard: int) -> None:
        self._open.discard(shard)
        for active in self.in_flight():
            if active.shard == shard:
                active.is_revoked = True
                if active.task and active.is_running:
                    active.task.cancel()
        for controller in self.controllers:
            controller.forget(lambda key: self._shard_of(key) == shard)

    def _take_next(self) -> ActiveReconcile | None:
        if self._next_in_line:
            return self._next_in_line.popleft()
        for _ in range(len(self.controllers)):
            self.controllers.rotate(-1)
            controller = self.controllers[0]
            while item := controller.queue.take():
                lock = controller.gvk.group, controller.gvk.kind, item.key
                active = ActiveReconcile(controller, item, self._shard_of(item.key), lock)
                line = self._locks.setdefault(lock, [])
                line.append(active)
                if len(line) == 1:
                    return active
        return None

    async def _run_one(self, active: ActiveReconcile) -> None:
        result = Result()
        try:
            try:
                if active.shard in self._open and not active.is_revoked:
                    result = await self._reconcile(active)
            finally:
                active.is_running = False
                self._busy -= 1
                self._work.set()
            if stuck := [thread for thread in active.threads if not thread.done()]:
                await asyncio.wait(stuck)
        finally:
            self._unlock(active, result)

    async def _reconcile(self, active: ActiveReconcile) -> Result:
        controller, key = active.controller, active.item.key
        active.task = asyncio.current_task()
        active.is_running, active.started_at = True, asyncio.get_running_loop().time()
        log_scope.set(LogScope(controller=controller.name, object=str(key), step=""))
        running_threads.set(active.threads)
        fence.set(lambda: active.is_running and not active.is_revoked and self.holds(active.shard))
        try:
            if not self.holds(active.shard):
                raise Fenced
            with self.observer.reconcile(controller.name, active.item):
                log.debug("Reconciling: {}", active.item.cause)
                try:
                    result = await controller.reconcile(key)
                except ApiError as error:
                    author_log.warning("Will try again: {}", error)
                    result = Result(failed=True, retry_within=LONGEST_RECONNECT)
                except Exception:
                    log.exception("The reconcile failed outside its steps, and will be tried again")
                    result = Result(failed=True)
                self.observer.reconciled(controller.name, result)
                return result
        except (Fenced, BaseExceptionGroup) as error:  # A step's own task group wraps it.
            if isinstance(error, BaseExceptionGroup) and not error.subgroup(Fenced):
                raise
            log.warning("Stopped: this replica's Lease has run out")
            return Result(failed=True, retry_within=LONGEST_RECONNECT)
        except asyncio.CancelledError:
            # Not this task's own count: before Python 3.13, a step's task group that fails leaves that raised.
            if self._runner and self._runner.cancelling():
                raise
            if active.is_revoked:
                return Result()
            log.error("The reconcile raised CancelledError though nothing cancelled it, and will be tried again")
            return Result(failed=True)

    def _unlock(self, active: ActiveReconcile, result: Result) -> None:
        key = active.item.key
        active.controller.queue.finish(key, result if active.shard in self._open else Result())
        if active.is_revoked and active.shard not in self._open:
            active.controller.forget(key.__eq__)
        line = self._locks[active.lock]
        del line[0]
        if line:
            self._next_in_line.append(line[0])
        else:
            del self._locks[active.lock]
        self._work.set()
        self._unlocked.set()
