"""The first SIGTERM or SIGINT asks for a clean stop, and the second ends the process."""

import asyncio
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def stop_signals(stop: asyncio.Event) -> Iterator[None]:
    loop = asyncio.get_running_loop()
    was_signalled = False

    # Not the loop's own handlers: the second signal must work while a step blocks the loop.
    def handle(*_: object) -> None:
        nonlocal was_signalled
        if was_signalled:
            os._exit(1)
        was_signalled = True
        loop.call_soon_threadsafe(stop.set)

    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
