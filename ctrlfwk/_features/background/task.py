"""What the function of a `steps.task` is handed, and how it is started."""

import asyncio
import contextlib
import inspect
import zlib
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import orjson

from ctrlfwk._engine.context.client import Client, load
from ctrlfwk._engine.feature import Feature
from ctrlfwk._engine.outcome.results import StepResult
from ctrlfwk._engine.primary.ownership import client_manager
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.steps.step import Step, names_of
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._model.wire import Json, canonical, key_of
from ctrlfwk._runtime.logs.log import LogScope, author_log
from ctrlfwk._runtime.tasks.pool import Owner, TaskPool

if TYPE_CHECKING:
    from loguru import Logger

    from ctrlfwk._client.auth.kr8s_api import Kr8sApi

_KindT = TypeVar("_KindT", bound=KubeObject)


class TaskContext(Generic[_KindT]):
    """One object's long task. The framework makes it; name its type as `TaskContext[Widget]`."""

    __slots__ = ("_controller", "_endpoint", "_fn", "_loop", "_model", "_owner", "_session", "_started_with")

    def __init__(self, state: ReconcileState, step: "TaskStep", owner: Owner) -> None:
        primary, session = state.primary, state.session
        # Nothing else of the reconcile is kept, since there may be a task for each of thousands of objects.
        self._session = session.detach(LogScope(session.redactor, **session.scope.fields))
        self._controller = session.reader[0] if session.reader else None
        self._fn: Callable[..., Any] = step._fn
        self._owner = owner
        self._loop = asyncio.get_running_loop()
        self._model: type[_KindT] = type(state.ctx.object)
        self._endpoint = primary.endpoint
        wire = {**primary.wire, "metadata": {**primary.metadata, "managedFields": None}}
        self._started_with = zlib.compress(orjson.dumps(wire), 1, -zlib.MAX_WBITS)

    @property
    def client(self) -> Client:
        """As `ctx.client`. Its writes stop when this replica no longer serves the object."""
        key = self._owner.key
        return Client(self._session, key.namespace, client_manager(self._owner.controller), key)

    @property
    def object(self) -> _KindT:
        """The object as the cache now has it, in a new copy each time. Edits to it are not saved."""
        wire = self._session.peek(self._endpoint, self._owner.key)
        first = orjson.loads(zlib.decompress(self._started_with, -zlib.MAX_WBITS))
        # A task that is about to be cancelled must not meet a spec that it was not started for, or none.
        if wire is None or (wire["apiVersion"], version_of(wire)) != (first["apiVersion"], version_of(first)):
            wire = first
        return load(self._model, wire)

    @property
    def log(self) -> "Logger":
        """As `ctx.log`."""
        return author_log

    def enqueue(self) -> None:
        """Have the object reconciled, as when the task has learnt something for its status. Any thread may call it."""
        if self._controller:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._controller.wake, self._owner.key, "its task")

    async def kr8s(self) -> "Kr8sApi":
        """As `ctx.kr8s()`, for following a log."""
        return await self._session.api.login.kr8s_api()

    def _run(self) -> Awaitable[Any]:
        return self._session.start(self._fn, self)


def version_of(wire: Json) -> tuple[str, int, int]:
    """A task lives for as long as this stays the same. After a restore of etcd, a generation can have another spec."""
    generation = wire["metadata"].get("generation", 0)
    spec = generation and hash(canonical(wire.get("spec")))
    return wire["metadata"]["uid"], generation, spec


class TaskStep(Step[Any]):
    _is_background = True

    def __init__(self, name: str, fn: Callable[..., Any]) -> None:
        super().__init__(name, fn)
        plain = inspect.unwrap(fn)
        if inspect.isroutine(plain) and plain.__name__ != "<lambda>" and not inspect.iscoroutinefunction(plain):
            raise UsageError(f"The task {name} must be an `async def`, since a thread cannot be cancelled.")

    async def _run(self, state: ReconcileState, result: StepResult) -> None:
        if (pool := state.services.tasks) and not pool.has(owner := _owner_of(state), self.name):
            await state.door.open(confirm=state.record.owes_cleanup)
            context: TaskContext[Any] = TaskContext(state, self, owner)
            pool.start(owner, self.name, version_of(state.primary.wire), context._run, context._session.scope)


class Tasks(Feature):
    async def begin(self, state: ReconcileState, steps: Sequence[object]) -> None:
        declared = names_of(steps, TaskStep, "tasks")
        if (pool := state.services.tasks) and pool.has_any(owner := _owner_of(state)):
            await pool.keep_only(owner, version_of(state.primary.wire), declared)


async def end_outdated_tasks(pool: TaskPool | None, reconciler: str, gvk: GVK, wire: Json, *, is_served: bool) -> None:
    if pool and pool.has_any(owner := Owner(reconciler, gvk, key_of(wire))):
        is_wanted = is_served and not wire["metadata"].get("deletionTimestamp")
        await pool.keep_only(owner, version_of(wire) if is_wanted else None)


def _owner_of(state: ReconcileState) -> Owner:
    ownership, reader = state.primary.ownership, state.session.reader
    # The queue's key is kept anyway, and the primary's would be one more copy for each task.
    return Owner(ownership.reconciler, ownership.gvk, reader[1] if reader else ownership.key)
