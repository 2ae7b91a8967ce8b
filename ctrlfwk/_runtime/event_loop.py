"""Keeps the event loop running when a task that a step started calls `sys.exit()`."""

import asyncio
import inspect
import traceback
from collections.abc import Callable
from typing import Any

from ctrlfwk._runtime.logs.log import log


def run_until_done(loop: asyncio.AbstractEventLoop, main: asyncio.Future[Any], stop: Callable[[], object]) -> None:
    """asyncio raises a task's `SystemExit` out of the loop, besides giving it to whoever awaits that task.

    The loop is then entered again, so that it is that task's error and no more. An exit from outside any task, such as
    from a handler of `add_signal_handler`, is meant: `stop` is called, and the exit is raised once `main` has ended.
    """
    meant: BaseException | None = None
    while not main.done():
        try:
            loop.run_until_complete(main)
        except (SystemExit, KeyboardInterrupt) as error:
            frames = traceback.walk_tb(error.__traceback__)
            if any(frame.f_code.co_flags & inspect.CO_COROUTINE for frame, _ in frames):
                log.warning("A task raised {}, which ends that task and not the operator", type(error).__name__)
            else:
                meant = error
                stop()
    if meant:
        raise meant
    main.result()
