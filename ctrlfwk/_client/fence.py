"""The last check before a write leaves: may the work that sends it still write?"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

fence: ContextVar[Callable[[], bool] | None] = ContextVar("fence", default=None)
"""Set for each reconcile. It follows the reconcile into the tasks and threads that it starts."""


class Fenced(BaseException):
    """This replica no longer serves the object. Like a cancellation, no `except Exception` may swallow it."""


def check_fence() -> None:
    may_write = fence.get()
    if may_write is not None and not may_write():
        raise Fenced


is_planning = ContextVar("is_planning", default=False)


@contextmanager
def planning() -> Iterator[None]:
    """Guards every `Api` that is made or used in this block, such as a second Manager's for another cluster."""
    token = is_planning.set(True)
    try:
        yield
    finally:
        is_planning.reset(token)
