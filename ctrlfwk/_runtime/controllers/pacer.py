"""Keeps an author's slow, plain code from taking the whole event loop, and with it the Lease.

A renewal takes several turns of the loop, and one turn runs every reconcile that can go on. So after one has held the
loop for long, all of them pause for a moment, in which everything else gets its turns.
"""

import asyncio
import contextvars
import sys
import threading
import traceback
import types
from collections import Counter
from collections.abc import Awaitable, Generator
from typing import Any, TypeVar

from ctrlfwk._model.collector import collector_paused
from ctrlfwk._runtime.logs.log import log

SLOW_SECONDS = 0.02
_PAUSE_SHARE = 0.1
_LOOK_SECONDS, _WARN_SECONDS = 0.5, 0.25
_WARNING = "{} has held up the whole operator for over {:g} s. Move its slow part into a `def` step."
_NOT_THE_AUTHORS = {"ctrlfwk", "pydantic", "loguru", *sys.stdlib_module_names}
_T = TypeVar("_T")


class Pacer:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._pause: asyncio.Event | None = None
        self._held_since: float | None = None

    @types.coroutine
    def pace(self, work: Awaitable[_T]) -> Generator[Any, None, _T]:
        """As `await work`, except that it goes on only outside a pause. A cancellation does not wait."""
        steps, awaited = work.__await__(), list[object]()
        while True:
            thrown = None
            try:
                yield from awaited
                while self._pause:
                    yield from self._pause.wait().__await__()
            except BaseException as error:
                thrown = error
            started = self._held_since = self._loop.time()
            try:
                awaited = [steps.throw(thrown) if thrown is not None else steps.send(None)]
            except StopIteration as end:
                result: _T = end.value
                return result
            finally:
                self._held_since = thrown = None
                if (held := self._loop.time() - started) > SLOW_SECONDS and not self._pause:
                    self._pause = asyncio.Event()
                    self._loop.call_later(held * _PAUSE_SHARE, self._end_pause, self._pause)

    async def name_slow_code(self) -> None:
        """From a thread, since only that sees the function while it runs."""
        ended, thread, seen = threading.Event(), threading.get_ident(), Counter[str]()

        def look() -> None:
            while not ended.wait(_LOOK_SECONDS):
                since = self._held_since
                is_held = since is not None and self._loop.time() - since > _WARN_SECONDS
                if is_held and (name := _authors_function(thread)):
                    seen[name] += 1
                    if seen[name] == 2:  # Once may be an import.
                        log.warning(_WARNING, name, _WARN_SECONDS)

        threading.Thread(target=look, name="ctrlfwk-pacer", daemon=True).start()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    def _end_pause(self, pause: asyncio.Event) -> None:
        self._pause = None
        pause.set()


current_pacer: contextvars.ContextVar[Pacer] = contextvars.ContextVar("current_pacer")
"""Set for each reconcile."""


def paced(work: Awaitable[_T]) -> Awaitable[_T]:
    return pacer.pace(work) if (pacer := current_pacer.get(None)) else work


def _authors_function(thread: int) -> str:
    """The one that a reconcile has called."""
    name = ""
    with collector_paused():
        for frame, _ in traceback.walk_stack(sys._current_frames()[thread]):
            if (code := frame.f_code) is Pacer.pace.__code__:
                return name
            if frame.f_globals.get("__name__", "").partition(".")[0] not in _NOT_THE_AUTHORS:
                name = f"{code.co_qualname} ({code.co_filename}:{code.co_firstlineno})"
    return ""
