"""Runs the reconciles of all controllers: under one budget, one at a time for an object, and only for our objects."""

import asyncio
import contextvars
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from ctrlfwk._client.errors import ApiError
from ctrlfwk._client.fence import Fenced, fence
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._runtime.backoff import LONGEST_RECONNECT
from ctrlfwk._runtime.controllers.pacer import Pacer, current_pacer
from ctrlfwk._runtime.logs.log import LogScope, author_log, log, log_scope
from ctrlfwk._runtime.observer import Observer
from ctrlfwk._runtime.queue.order import LONG_BACKLOG
from ctrlfwk._runtime.queue.retry_limiter import RetryLimiter
from ctrlfwk._runtime.queue.work_queue import Item, Result, WorkQueue
from ctrlfwk._runtime.tasks.overdue import warn_if_overdue
from ctrlfwk._runtime.tasks.pool import Chosen, TaskPool
from ctrlfwk._runtime.threads import AUTHOR_ERRORS, running_threads, step_aside

# Behind a long backlog, the last of at least this many slots is kept for edits. After a start, all the others
# may be waiting for the first list of a large kind.
_LEAST_SLOTS = 8


class Scheduled(Protocol):
    name: str
    gvk: GVK
    queue: WorkQueue

    @property
    def edits_pass_lists(self) -> bool:
        """Whether its edits wait for no kind's first list. Only those may take the slot that is kept for edits."""

    async def reconcile(self, key: ObjectKey) -> Result: ...

    def take_over(self, chosen: Callable[[ObjectKey], bool]) -> None: ...

    def forget(self, chosen: Callable[[ObjectKey], bool]) -> None: ...


@dataclass(slots=True)
class ActiveReconcile:
    """One reconcile, from when it leaves its queue until its last thread has ended."""

    controller: Scheduled
    item: Item
    lock: tuple[str, str, ObjectKey]
    """The group, kind and key. By name, which also keeps an object apart from an earlier one of its name."""
    task: asyncio.Task[None] | None = None
    scope: LogScope | None = None
    started_at: float = 0.0
    is_running: bool = False
    is_revoked: bool = False
    has_worker: bool = True
    threads: list[asyncio.Future[Any]] = field(default_factory=list)


class Scheduler:
    def __init__(self, budget: int, observer: Observer, shard_of: Callable[[ObjectKey], int] = lambda _: 0) -> None:
        self.budget = budget
        self.observer = observer
        self.controllers: deque[Scheduled] = deque()
        self.retries = RetryLimiter()
        self.holds: Callable[[int], bool] = lambda _: True
        """Whether a shard's Lease is still good."""
        self.serves: Callable[[GVK, ObjectKey], bool] = lambda gvk, key: True
        """Whether the author's own leadership gives an object to this replica. Any thread may ask."""
        self.limits: dict[str, float] = {}
        """The most reconciles at once, by controller, within the budget."""
        self.paused: set[str] = set()
        self._shard_of = shard_of
        self._open: set[int] = set()
        self._locks: dict[tuple[str, str, ObjectKey], list[ActiveReconcile]] = {}
        """The reconcile that holds each object, then those of other controllers that wait for it."""
        self._next_in_line: deque[ActiveReconcile] = deque()
        self._busy = 0
        self._is_stopping = False
        self._runner: asyncio.Task[None] | None = None
        self.pacer = Pacer()
        self._work = asyncio.Event()
        self._unlocked = asyncio.Event()
        self.tasks = TaskPool(observer, self.admits, self.may_write, self._unlocked.set)

    @property
    def open_slots(self) -> int:
        """Those of the budget that any reconcile may take."""
        has_backlog = any(len(each.queue) > LONG_BACKLOG and each.edits_pass_lists for each in self.controllers)
        return self.budget - 1 if has_backlog and self.budget >= _LEAST_SLOTS else self.budget

    def in_flight(self) -> list[ActiveReconcile]:
        return [active for line in self._locks.values() for active in line]

    def admits(self, gvk: GVK, key: ObjectKey) -> bool:
        return self._shard_of(key) in self._open and self.serves(gvk, key)

    def may_write(self, gvk: GVK, key: ObjectKey) -> bool:
        return self.holds(self._shard_of(key)) and self.serves(gvk, key)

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
        """Take no more work for a shard, drop what is pending, and cancel its tasks. Reconciles in flight go on."""
        self._open.discard(shard)
        for controller in self.controllers:
            controller.queue.clear(lambda key: self._shard_of(key) == shard)
        self.tasks.cancel(lambda _, key: self._shard_of(key) == shard, fenced=False)

    async def drain(self, shard: int) -> None:
        self._close(shard)
        await self.wait_for(lambda _, key: self._shard_of(key) == shard)

    async def wait_for(self, chosen: Chosen) -> None:
        """Return once no work on these objects is left."""
        with warn_if_overdue("a reconcile or a task to end, so that its object can be given up"):
            while self.tasks.is_running(chosen) or any(
                chosen(each.controller.gvk, each.item.key) for each in self.in_flight()
            ):
                self._unlocked.clear()
                await self._unlocked.wait()

    def lose(self, shard: int) -> None:
        self._open.discard(shard)
        self.revoke(lambda _, key: self._shard_of(key) == shard)

    def revoke(self, chosen: Chosen) -> None:
        """Cancel the work on these objects, and drop all that is held for them."""
        self.tasks.cancel(chosen, fenced=True)
        for active in self.in_flight():
            if chosen(active.controller.gvk, active.item.key):
                active.is_revoked = True
                if active.task and active.is_running:
                    active.task.cancel()
        for controller in self.controllers:
            controller.forget(partial(chosen, controller.gvk))

    def _take_next(self) -> ActiveReconcile | None:
        if self._next_in_line:
            return self._next_in_line.popleft()
        edits_only = self._busy >= self.open_slots
        for _ in range(len(self.controllers)):
            self.controllers.rotate(-1)
            controller = self.controllers[0]
            if controller.name in self.paused or (edits_only and not controller.edits_pass_lists):
                continue
            limit = self.limits.get(controller.name, math.inf)
            while len(controller.queue.running) < limit and (item := controller.queue.take(edits_only=edits_only)):
                lock = controller.gvk.group, controller.gvk.kind, item.key
                active = ActiveReconcile(controller, item, lock)
                line = self._locks.setdefault(lock, [])
                line.append(active)
                if len(line) == 1:
                    return active
        return None

    async def _run_one(self, active: ActiveReconcile) -> None:
        result = Result()
        try:
            try:
                if not active.is_revoked and self.admits(active.controller.gvk, active.item.key):
                    result = await self._reconcile(active)
            finally:
                active.is_running = False
                self._free_worker(active)
            if stuck := [thread for thread in active.threads if not thread.done()]:
                await asyncio.wait(stuck)
        finally:
            self._unlock(active, result)

    def _free_worker(self, active: ActiveReconcile) -> None:
        self._busy -= active.has_worker
        active.has_worker = False
        self._work.set()

    async def _reconcile(self, active: ActiveReconcile) -> Result:
        controller, key = active.controller, active.item.key
        active.task = asyncio.current_task()
        active.is_running, active.started_at = True, asyncio.get_running_loop().time()
        active.scope = LogScope(controller=controller.name, object=str(key), step="")
        log_scope.set(active.scope)
        current_pacer.set(self.pacer)
        running_threads.set(active.threads)
        step_aside.set(lambda: self._free_worker(active))
        fence.set(lambda: active.is_running and not active.is_revoked and self.may_write(controller.gvk, key))
        try:
            if not self.may_write(controller.gvk, key):
                raise Fenced
            with self.observer.reconcile(controller.name, active.item):
                log.debug("Reconciling: {}", active.item.cause)
                try:
                    result = await self.pacer.pace(controller.reconcile(key))
                except ApiError as error:
                    author_log.warning("Will try again: {}", error)
                    result = Result(failed=True, retry_within=LONGEST_RECONNECT)
                except AUTHOR_ERRORS:
                    log.exception("The reconcile failed outside its steps, and will be tried again")
                    result = Result(failed=True)
                self.observer.reconciled(controller.name, result)
                return result
        except (Fenced, BaseExceptionGroup) as error:  # A step's own task group wraps it.
            if isinstance(error, BaseExceptionGroup) and not error.subgroup(Fenced):
                raise
            log.warning("Stopped: this replica no longer serves the object")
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
        active.task = None  # Its context refers back to `active`, and a cycle would wait for the garbage collector.
        key = active.item.key
        is_ours = self.admits(active.controller.gvk, key)
        active.controller.queue.finish(key, result if is_ours else Result())
        if not is_ours:
            active.controller.forget(key.__eq__)
        line = self._locks[active.lock]
        del line[0]
        if line:
            self._next_in_line.append(line[0])
        else:
            del self._locks[active.lock]
        self._work.set()
        self._unlocked.set()
