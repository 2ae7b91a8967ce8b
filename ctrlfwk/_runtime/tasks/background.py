"""Tasks that run beside a block, and end with it."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

Start = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]


@asynccontextmanager
async def background() -> AsyncIterator[Start]:
    """Each task gets a fresh context, since it may outlive the reconcile that starts it."""
    tasks: dict[asyncio.Task[None], None] = {}

    def start(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = group.create_task(work, context=contextvars.Context())
        tasks[task] = None
        task.add_done_callback(tasks.pop, context=contextvars.Context())
        return task

    async with asyncio.TaskGroup() as group:
        try:
            yield start
        finally:
            for task in tasks:
                task.cancel()
