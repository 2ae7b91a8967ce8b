"""What the function of a `steps.task` is handed, and how it is started."""

import asyncio
import contextlib
import zlib
from collections.abc import Awaitable, Callable, Collection
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import orjson

from ctrlfwk._engine.context.client import Client, load
from ctrlfwk._engine.primary.ownership import client_manager
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.background.declarations import TaskStep
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.model import Json
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._runtime.cache.store import key_of
from ctrlfwk._runtime.logs.log import LogScope, author_log
from ctrlfwk._runtime.tasks.pool import Owner, TaskPool

if TYPE_CHECKING:
    from loguru import Logger

    from ctrlfwk._client.auth.kr8s_api import Kr8sApi

_KindT = TypeVar("_KindT", bound=KubeObject)


class TaskContext(Generic[_KindT]):
    """One object's long task. The framework makes it; name its type as `TaskContext[Widget]`."""

    __slots__ = ("_controller", "_endpoint", "_fn", "_loop", "_model", "_owner", "_session", "_started_with")

    def __init__(self, state: ReconcileState, step: TaskStep, owner: Owner) -> None:
        primary, session = state.primary, state.session
        # Nothing else of the reconcile is kept, since there may be a task for each of thousands of objects.
        self._session = session.detach(LogScope(session.redactor, **session.scope.fields))
        self._controller = session.reader[0] if session.reader else None
        self._fn: Callable[..., Any] = step._fn
        self._owner = owner
        self._loop = asyncio.get_running_loop()
        self._model: type[Any] = type(state.ctx.object)
        self._endpoint = primary.endpoint
        wire = {**primary.wire, "metadata": {**primary.metadata, "managedFields": None}}
        self._started_with = zlib.compress(orjson.dumps(wire), 1, -zlib.MAX_WBITS)

    @property
    def client(self) -> Client:
        """As `ctx.client`. Its writes stop when this replica no longer serves the object."""
        return Client(self._session, self._owner.key.namespace, client_manager(self._owner.controller))

    @property
    def object(self) -> _KindT:
        """The object as the cache now has it, in a new copy each time. Edits to it are not saved."""
        wire = self._session.peek(self._endpoint, self._owner.key)
        first = orjson.loads(zlib.decompress(self._started_with, -zlib.MAX_WBITS))
        # A task that is about to be cancelled must not meet a spec that it was not started for, or none.
        if wire is None or (wire["apiVersion"], version_of(wire)) != (first["apiVersion"], version_of(first)):
            wire = first
        obj: _KindT = load(self._model, wire)
        return obj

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


def version_of(wire: Json) -> tuple[str, int]:
    """A task lives for as long as this stays the same."""
    return wire["metadata"]["uid"], wire["metadata"].get("generation", 0)


async def start_task(step: TaskStep, state: ReconcileState, pool: TaskPool | None) -> None:
    primary, owner = state.primary, _owner_of(state)
    if pool and not pool.has(owner, step.name):
        if primary.inventory.cleanups:  # A stale cache could show an object whose cleanup has already run.
            await primary.confirm()
        context: TaskContext[Any] = TaskContext(state, step, owner)
        pool.start(owner, step.name, version_of(primary.wire), context._run, context._session.scope)


async def end_outdated_tasks(pool: TaskPool | None, reconciler: str, gvk: GVK, wire: Json, *, is_served: bool) -> None:
    if pool:
        is_wanted = is_served and not wire["metadata"].get("deletionTimestamp")
        await pool.keep_only(Owner(reconciler, gvk, key_of(wire)), version_of(wire) if is_wanted else None)


async def keep_tasks(declared: Collection[str], state: ReconcileState, pool: TaskPool | None) -> None:
    if pool:
        await pool.keep_only(_owner_of(state), version_of(state.primary.wire), declared)


def _owner_of(state: ReconcileState) -> Owner:
    ownership, reader = state.primary.ownership, state.session.reader
    # The queue's key is kept anyway, and the primary's would be one more copy for each task.
    return Owner(ownership.reconciler, ownership.gvk, reader[1] if reader else ownership.key)
