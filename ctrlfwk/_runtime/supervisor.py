"""Starts an author's long-running code again when it fails."""

import asyncio
from collections.abc import Awaitable, Callable

from ctrlfwk._client.fence import Fenced
from ctrlfwk._runtime.backoff import reconnect_delay
from ctrlfwk._runtime.log import author_log, describe_error
from ctrlfwk._runtime.threads import AUTHOR_ERRORS

# Code that ran this long before it failed starts again without the backoff of its earlier failures.
_SOUND_SECONDS = 60


async def supervise(
    name: str,
    run: Callable[[], Awaitable[object]],
    is_stopping: Callable[[], bool],
    on_failure: Callable[[BaseException], object] | None = None,
) -> None:
    """Await `run` until it returns, or fails once `is_stopping`.

    A cancellation alone does not tell that it is to stop: the author's code may meet a stray one, or raise an error of
    its own in place of ours.
    """
    failures, clock = 0, asyncio.get_running_loop().time
    while True:
        started = clock()
        try:
            await run()
            return
        except (*AUTHOR_ERRORS, asyncio.CancelledError, Fenced, BaseExceptionGroup) as error:
            task = asyncio.current_task()
            is_cancelled = isinstance(error, asyncio.CancelledError)
            is_over = is_stopping() or (is_cancelled and bool(task and task.cancelling()))
            if not (is_over and isinstance(error, asyncio.CancelledError | Fenced)):
                author_log.exception("{} failed: {}", name, describe_error(error))
            if is_over:
                raise asyncio.CancelledError from None
            if on_failure:
                on_failure(error)
        failures = 1 if clock() - started > _SOUND_SECONDS else failures + 1
        await asyncio.sleep(reconnect_delay(failures))
