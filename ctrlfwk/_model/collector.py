"""In Python 3.11 a garbage collection can let another thread run in the middle of C code that does not expect it.

A parse of source then fails, and a walk over that thread's frames can crash.
"""

import contextlib
import gc
import threading
from collections.abc import Iterator

_PAUSING = threading.Lock()


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    with _PAUSING:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()
