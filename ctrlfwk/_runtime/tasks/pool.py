"""Owns the long tasks that steps start, one set for each object, and ends them when the object is no longer served."""

import asyncio
import contextvars
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ctrlfwk._client.fence import fence
from ctrlfwk._model.errors import TerminalError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._runtime.logs.log import LogScope, log, log_scope
from ctrlfwk._runtime.observer import Observer
from ctrlfwk._runtime.tasks.supervisor import supervise

Chosen = Callable[[GVK, ObjectKey], bool]

# How long a reconcile waits for a cancelled task, which could otherwise hold up a deletion for good.
_UNWIND_SECONDS = 10.0


class Owner(NamedTuple):
    controller: str
    gvk: GVK
    key: ObjectKey


@dataclass(slots=True, eq=False)
class _Entry:
    """It stays after its function has returned, so that it is not started again."""

    pool: "TaskPool"
    owner: Owner
    name: str
    version: object
    function: Callable[[], Awaitable[object]] | None
    task: asyncio.Task[None] | None = None
    is_failing: bool = False
    is_stopping: bool = False
    is_fenced: bool = False
    is_abandoned: bool = False
    """It has ignored its cancellation, and no reconcile waits for it any more."""

    def may_write(self) -> bool:
        return not self.is_fenced and self.pool.may_write(self.owner.gvk, self.owner.key)

    def attempt(self) -> Awaitable[object]:
        assert self.function
        self.is_failing = False
        return self.function()

    def on_done(self, _: object) -> None:
        self.pool._end(self)

    def note_failure(self, error: BaseException) -> None:
        self.pool.observer.task_failed(self.owner.controller, self.name)
        if isinstance(error, TerminalError):
            raise asyncio.CancelledError
        self.is_failing = True


class TaskPool:
    def __init__(self, observer: Observer, admits: Chosen, may_write: Chosen, on_end: Callable[[], None]) -> None:
        self.observer = observer
        self.may_write = may_write
        self._admits = admits
        self._on_end = on_end
        self._entries: dict[Owner, list[_Entry]] = {}
        self._context = contextvars.Context()

    def has_any(self, owner: Owner) -> bool:
        return owner in self._entries

    def has(self, owner: Owner, name: str) -> bool:
        return any(entry.name == name and not entry.is_stopping for entry in self._entries.get(owner, ()))

    def start(
        self, owner: Owner, name: str, version: object, function: Callable[[], Awaitable[object]], scope: LogScope
    ) -> None:
        if not self._admits(owner.gvk, owner.key):  # The reconcile is the last before a handover or a shutdown.
            return
        entry, context = _Entry(self, owner, name, version, function), contextvars.Context()
        context.run(log_scope.set, scope)
        context.run(fence.set, entry.may_write)
        work = supervise("The task", entry.attempt, lambda: entry.is_stopping, entry.note_failure)
        entry.task = asyncio.create_task(work, name=name, context=context)
        entry.task.add_done_callback(entry.on_done, context=self._context)
        self._entries.setdefault(owner, []).append(entry)

    async def keep_only(self, owner: Owner, version: object, names: Collection[str] | None = None) -> None:
        """Cancel an object's tasks of any other version or name, and wait for their end."""
        entries = list(self._entries.get(owner, ()))
        for entry in entries:
            if entry.version != version or (names is not None and entry.name not in names):
                self._cancel(entry)
        if ending := {each.task: each for each in entries if each.task and each.is_stopping and not each.is_abandoned}:
            for task in (await asyncio.wait(ending, timeout=_UNWIND_SECONDS))[1]:
                ending[task].is_fenced = ending[task].is_abandoned = True
                text = "The task {} has ignored its cancellation for {:g} s. Its writes are refused from now on."
                log.warning(text, ending[task].name, _UNWIND_SECONDS)

    def cancel_all_of(self, owner: Owner) -> None:
        for entry in list(self._entries.get(owner, ())):
            self._cancel(entry)

    def cancel(self, chosen: Chosen, *, fenced: bool) -> None:
        """Unless `fenced`, a task may still write while it unwinds."""
        for entry in list(self._select(chosen)):
            entry.is_fenced |= fenced
            self._cancel(entry)

    def is_running(self, chosen: Chosen) -> bool:
        return any(entry.task for entry in self._select(chosen))

    def is_failing(self) -> bool:
        return any(entry.is_failing and entry.task for entry in self._select())

    def count(self) -> Counter[tuple[str, str]]:
        """Those that run, by controller and name."""
        running = (each for each in self._select() if each.task and not each.is_failing)
        return Counter((each.owner.controller, each.name) for each in running)

    def _select(self, chosen: Chosen = lambda *_: True) -> Iterator[_Entry]:
        return (entry for owner, entries in self._entries.items() if chosen(owner.gvk, owner.key) for entry in entries)

    def _cancel(self, entry: _Entry) -> None:
        was_stopping, entry.is_stopping = entry.is_stopping, True
        if entry.task is None:
            self._end(entry)
        elif not was_stopping:
            entry.task.cancel()

    def _end(self, entry: _Entry) -> None:
        entry.task = entry.function = None
        entry.is_fenced = True  # Whatever it has left running is no longer ours to watch.
        if entry.is_stopping:
            self._entries[entry.owner].remove(entry)
            if not self._entries[entry.owner]:
                del self._entries[entry.owner]
        self._on_end()
