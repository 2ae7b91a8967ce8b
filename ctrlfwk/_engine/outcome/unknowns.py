"""What a pass could not find out before it began, and so which of the author's code must not run yet."""

import contextlib
import functools
import types
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from ctrlfwk._engine.outcome.blocker import Blocker
from ctrlfwk._engine.outcome.results import StepResult


class Unknowns:
    unloaded: Blocker | None = None
    """Why the steps are not known."""
    unread: Blocker | None = None
    """Why an object was not read. The author's code must not take it for missing."""
    resources: Blocker | None = None
    """Why the resources, and so their hooks, are not all known."""
    absent = ""
    """Names the outputs that are `None` in spite of their type."""
    has_met_absence = False
    """Whether the code that now runs has read a field of `ctx.data` that is `None`, or not set."""

    @contextlib.contextmanager
    def watching(self, data: object) -> Iterator[None]:
        """Keep `has_met_absence` up to date inside this block."""
        if data is None or type(data) is SimpleNamespace:
            yield
            return
        plain: Any = type(data)
        token = _watcher.set(self)
        object.__setattr__(data, "__class__", _watched(plain))
        try:
            yield
        finally:
            object.__setattr__(data, "__class__", plain)
            _watcher.reset(token)

    def gather(self, results: Sequence[StepResult]) -> None:
        """`results` come from the walk that only reads."""
        self.resources = self.unloaded
        for each in (each for result in results for each in result.dependencies):
            if each.is_gone and each.is_required and (output := each.dependency._output):
                self.absent += f" ({each.dependency._describe(each.key)} is gone, so ctx.data.{output} is None)"
        for result in results:
            self.unread = self.unread or next(_unread(result), None)
            if result.role == "resource" and result.blockers:
                self.resources = self.explain(result.blockers[-1])

    def explain(self, failure: Blocker) -> Blocker:
        """The author's code failed, and a required dependency that is gone is the usual cause."""
        return failure._replace(reason="CleanupFailed", message=failure.message + self.absent)


_watcher: ContextVar[Unknowns] = ContextVar("watcher")


@functools.lru_cache(maxsize=64)
def _watched(plain: Any) -> type:
    def get(data: object, name: str) -> object:
        value = None
        try:
            return (value := plain.__getattribute__(data, name))
        finally:
            if value is None and not name.startswith("_") and (watcher := _watcher.get(None)):
                watcher.has_met_absence = True

    members = {"__slots__": (), "__module__": plain.__module__, "__getattribute__": get}
    return types.new_class(plain.__name__, (plain,), exec_body=lambda body: body.update(members))


def _unread(result: StepResult) -> Iterator[Blocker]:
    """The failures that leave an output `None` though its object may exist."""
    yield from (blocker for blocker in result.blockers if blocker.reason in ("RequestFailed", "Forbidden"))
    for each in result.dependencies:
        for blocker in () if each.is_gone else each.blockers:
            # With a key, a terminal error says that nothing can have this name. With none, a hook or a selector failed.
            if _may_pass(blocker) or (each.key is None and blocker.reason == "TerminalError"):
                yield blocker
    for child in result.resources:
        if child.resource and child.resource._output:
            yield from filter(_may_pass, child.blockers)
    if result.role == "dependency" and not result.is_complete:
        yield from filter(_may_pass, result.blockers[-1:])


def _may_pass(blocker: Blocker) -> bool:
    """True if a retry could succeed."""
    return blocker.error is not None and not blocker.lacks_data
