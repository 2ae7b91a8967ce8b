"""Says what the operator is waiting for, where no timeout would be right for every author."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ctrlfwk._runtime.logs.log import log

_FIRST_SECONDS, _REPEAT_SECONDS = 10.0, 60.0


@contextmanager
def warn_if_overdue(awaited: str) -> Iterator[None]:
    """From a thread, since what hangs may be a blocking call that holds up the event loop too."""
    ended, started = threading.Event(), time.monotonic()

    def warn() -> None:
        pause = _FIRST_SECONDS
        while not ended.wait(pause):
            text = "Still waiting for {}, after {:.0f} s. If it hangs, give its calls timeouts."
            log.warning(text, awaited, time.monotonic() - started)
            pause = _REPEAT_SECONDS

    threading.Thread(target=warn, name="ctrlfwk-overdue", daemon=True).start()
    try:
        yield
    finally:
        ended.set()
