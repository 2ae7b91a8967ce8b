"""Runs an author's blocking code off the loop."""

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Callable
from typing import Any

AUTHOR_ERRORS = (Exception, SystemExit, KeyboardInterrupt)
"""What to catch round an author's code. asyncio lets the last two out of the loop, which leaves all tasks hanging."""

running_threads: contextvars.ContextVar[list[asyncio.Future[Any]] | None] = contextvars.ContextVar(
    "running_threads", default=None
)
"""Set for each reconcile. A thread cannot be cancelled, so its object stays locked until these are done."""

step_aside: contextvars.ContextVar[Callable[[], None]] = contextvars.ContextVar("step_aside", default=lambda: None)
"""Gives the reconcile's worker back while it goes on, for one that waits for something slow."""


async def call(function: Callable[..., Any], *args: object) -> Any:
    """Await an `async def`, or run anything else in a thread and await what it may give back."""
    try:
        result = function(*args) if inspect.iscoroutinefunction(function) else await _in_thread(function, args)
        return await result if inspect.isawaitable(result) else result
    except (SystemExit, KeyboardInterrupt) as error:
        raise RuntimeError(f"The callback raised {error!r}.") from error


async def _in_thread(function: Callable[..., Any], args: tuple[object, ...]) -> Any:
    loop = asyncio.get_running_loop()
    done: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def run() -> None:
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = function(*args), None
        except BaseException as error:
            outcome = None, error
        with contextlib.suppress(RuntimeError):  # The loop closed while the thread was stuck.
            loop.call_soon_threadsafe(done.set_result, outcome)

    # No pool: stuck threads would starve one, and the default pool, which resolves host names, is joined at exit.
    threading.Thread(target=contextvars.copy_context().run, args=(run,), name="ctrlfwk-callback", daemon=True).start()
    if (threads := running_threads.get()) is not None:
        threads.append(done)
    result, raised = await asyncio.shield(done)
    if isinstance(raised, StopIteration):
        raise RuntimeError(f"The callback raised {raised!r}.") from raised
    if raised is not None:
        raise raised
    return result
