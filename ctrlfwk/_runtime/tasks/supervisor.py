"""Starts an author's long-running code again when it fails."""

import asyncio
from collections.abc import Awaitable, Callable

from ctrlfwk._client.fence import Fenced
from ctrlfwk._runtime.backoff import reconnect_delay
from ctrlfwk._runtime.logs.log import author_log, describe_error
from ctrlfwk._runtime.threads import AUTHOR_ERRORS

# Code that ran this long before it failed starts again without the backoff of its earlier failures.
_SOUND_SECONDS = 60


async def supervise(
    title: str,
    attempt: Callable[[], Awaitable[object]],
    is_stopping: Callable[[], bool],
    note_failure: Callable[[BaseException], None] = lambda _: None,
) -> None:
    """Attempt it until it returns, or fails once it is stopping.

    A cancellation alone does not tell that it is to stop: the author's code may meet a stray one, or raise an error of
    its own in place of ours.
    """
    failures, loop = 0, asyncio.get_running_loop()
    while True:
        started = loop.time()
        try:
            await attempt()
            return
        except (*AUTHOR_ERRORS, asyncio.CancelledError, Fenced, BaseExceptionGroup) as error:
            is_cancelled = isinstance(error, asyncio.CancelledError)
            is_over = is_stopping() or (is_cancelled and _is_cancelling())
            if not (is_over and isinstance(error, asyncio.CancelledError | Fenced)):
                author_log.exception("{} failed: {}", title, describe_error(error))
            if is_over:
                raise asyncio.CancelledError from None
            note_failure(error)
        failures = 1 if loop.time() - started > _SOUND_SECONDS else failures + 1
        await asyncio.sleep(reconnect_delay(failures))


def _is_cancelling() -> bool:
    """Apart, since the task keeps its error and that the frame: a variable there would close a cycle."""
    return bool((task := asyncio.current_task()) and task.cancelling())
