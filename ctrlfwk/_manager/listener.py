"""Keeps a reconciler's `listen` running."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from ctrlfwk._runtime.logs.log import log
from ctrlfwk._runtime.tasks.supervisor import supervise


@dataclass
class Listener:
    controller: str
    attempt: Callable[[], Awaitable[None]]
    title: str = "listen"
    is_stopping: bool = False
    task: asyncio.Task[None] | None = None

    async def run(self) -> None:
        self.task = asyncio.current_task()
        with log.contextualize(controller=self.controller):
            await supervise(self)

    def note_failure(self, error: BaseException) -> None:
        """Reconciles do not depend on it, so the log's line is all."""

    async def stop(self, timeout: float) -> None:
        self.is_stopping = True
        if self.task:
            self.task.cancel()
            await asyncio.wait([self.task], timeout=timeout)
