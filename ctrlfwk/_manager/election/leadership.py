"""An election, or a scope, of the author's own."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._runtime.controllers.scheduler import Scheduler
from ctrlfwk._runtime.logs.log import author_log, describe_error
from ctrlfwk._runtime.tasks.supervisor import supervise
from ctrlfwk._runtime.threads import AUTHOR_ERRORS


class Leadership(Protocol):
    """Decides which objects this replica serves, in place of a Lease: `Manager(..., leadership=MyLeadership())`."""

    async def run(self, changed: Callable[[], Awaitable[None]], /) -> None:
        """Take part in the election, and `await changed()` whenever `serves` would answer differently.

        `changed` returns once the work on what was given up has ended, so release a lock only after that. At shutdown
        `run` is cancelled, after the last reconcile and task. If it raises, it is started again, and nothing is served
        until it calls `changed` or returns.
        """

    def serves(self, gvk: GVK, key: ObjectKey, /) -> bool:
        """Whether the object is this replica's. It is asked before each write, from any thread, so it must be quick."""


def check_leadership(leadership: Leadership) -> None:
    run, serves = getattr(leadership, "run", None), getattr(leadership, "serves", None)
    if isinstance(leadership, type) or not (callable(run) and callable(serves)) or inspect.iscoroutinefunction(serves):
        raise UsageError(
            f"{leadership!r} is no Leadership. "
            "Pass an instance with `async def run(self, changed)` and a plain `def serves(self, gvk, key)`."
        )


class LeadershipDriver:
    """Starts and stops the scheduler's work as a `Leadership` says."""

    def __init__(self, leadership: Leadership, scheduler: Scheduler) -> None:
        self.title = f"{type(leadership).__name__}.run"
        self.fault = ""
        self.is_stopping = False
        self._leadership = leadership
        self._scheduler = scheduler
        self._logged: set[type[BaseException]] = set()

    def serves(self, gvk: GVK, key: ObjectKey) -> bool:
        try:
            return not self.fault and bool(self._leadership.serves(gvk, key))
        except AUTHOR_ERRORS as error:
            if type(error) not in self._logged:
                self._logged.add(type(error))
                author_log.exception("Leadership.serves failed, so {} is not served: {}", key, describe_error(error))
            return False

    async def run(self) -> None:
        self._take_over()
        attempt = partial(self._leadership.run, self._changed)
        await supervise(self.title, attempt, lambda: self.is_stopping, self._note_failure)
        await self._changed()

    async def _changed(self) -> None:
        self.fault = ""
        self._scheduler.revoke(self._is_given_up)
        self._take_over()
        await self._scheduler.wait_for(self._is_given_up)

    def _is_given_up(self, gvk: GVK, key: ObjectKey) -> bool:
        return not self.serves(gvk, key)

    def _take_over(self) -> None:
        for controller in self._scheduler.controllers:
            controller.take_over(partial(self.serves, controller.gvk))

    def _note_failure(self, error: BaseException) -> None:
        self.fault = f"{self.title} failed with {type(error).__name__}, and has not called changed() since"
        self._scheduler.revoke(self._is_given_up)
