"""A reconciler's `lifespan`: it is entered before the first reconcile, and left after the last."""

import asyncio
import inspect
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager
from functools import partial
from typing import Any

from ctrlfwk._client.fence import fence
from ctrlfwk._engine.context.client import Client
from ctrlfwk._engine.primary.ownership import client_manager
from ctrlfwk._model.errors import UsageError
from ctrlfwk._reconciler.members import name_of
from ctrlfwk._reconciler.reconciler import Reconciler
from ctrlfwk._runtime.cache.cache import Cache
from ctrlfwk._runtime.controllers.scheduler import Scheduler
from ctrlfwk._runtime.logs.log import LogScope, log, log_scope
from ctrlfwk._runtime.session import Session
from ctrlfwk._runtime.tasks.overdue import warn_if_overdue
from ctrlfwk._runtime.tasks.supervisor import supervise


@asynccontextmanager
async def open_lifespan(reconciler: Any, session: Session, namespace: str) -> AsyncIterator[None]:
    method, client = reconciler.lifespan, Client(session, namespace, client_manager(name_of(reconciler)))
    opened = (asynccontextmanager(method) if inspect.isasyncgenfunction(method) else method)(client)
    if not isinstance(opened, AbstractAsyncContextManager):
        if inspect.iscoroutine(opened):
            opened.close()
        raise UsageError(
            f"{type(reconciler).__name__}.lifespan is no async context manager. "
            "Make it an `async def` with one `yield`, under @contextlib.asynccontextmanager."
        )
    with ExitStack() as waiting:
        waiting.enter_context(warn_if_overdue(f"{type(reconciler).__name__}.lifespan to open"))
        async with opened:
            waiting.close()
            try:
                yield
            finally:
                waiting.enter_context(warn_if_overdue(f"{type(reconciler).__name__}.lifespan to close"))


class Lifespan:
    """One task enters it and leaves it, as task groups and anyio's cancel scopes demand.

    One that holds a task group can fail at any time. Its reconciles then pause until it has been entered again.
    """

    def __init__(self, reconciler: Reconciler[Any, Any], scheduler: Scheduler) -> None:
        self.title = f"{type(reconciler).__name__}.lifespan"
        self.entered = asyncio.Event()
        self.fault = f"{self.title} has not been entered"
        """For `/readyz`, which anyone may read, so it has no error's text. Empty while it is open."""
        self._reconciler = reconciler
        self._scheduler = scheduler
        self._closing = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def run(self, cache: Cache, namespace: str) -> None:
        self._task = asyncio.current_task()
        log_scope.set(scope := LogScope(controller=name_of(self._reconciler)))
        fence.set(lambda: True)  # It runs on a standby too.
        attempt = partial(self._hold_open, Session(cache).detach(scope), namespace)
        await supervise(self.title, attempt, self._closing.is_set, self._note_failure)

    async def close(self, timeout: float) -> None:
        """Nothing is raised at its `yield`, so the code after that runs without a `finally`."""
        self._closing.set()
        if self._task is None:
            return
        if self.fault:
            self._task.cancel()
        if (await asyncio.wait([self._task], timeout=timeout))[1]:
            log.warning("Giving up on {}, which did not end within {:g} s", self.title, timeout)

    async def _hold_open(self, session: Session, namespace: str) -> None:
        async with open_lifespan(self._reconciler, session, namespace):
            self.fault = ""
            self.entered.set()
            self._scheduler.paused.discard(name_of(self._reconciler))
            self._scheduler.look_for_work()
            try:
                await self._closing.wait()
            finally:
                self.fault = f"{self.title} is closing"
                self._scheduler.paused.add(name_of(self._reconciler))
        if not self._closing.is_set():
            raise RuntimeError("It ended while the operator was running.")

    def _note_failure(self, error: BaseException) -> None:
        self.fault = f"{self.title} failed with {type(error).__name__}, and will be tried again"
