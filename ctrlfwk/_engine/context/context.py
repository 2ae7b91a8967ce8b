"""What an author's code is handed for one reconcile."""

import asyncio
from collections.abc import Coroutine
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

from typing_extensions import TypeVar

from ctrlfwk._client.auth.login import Login
from ctrlfwk._engine.context.client import Client
from ctrlfwk._engine.outcome.blocker import check_delay
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._runtime.clock import Clock
from ctrlfwk._runtime.logs.log import author_log

if TYPE_CHECKING:
    from loguru import Logger

    from ctrlfwk._client.auth.kr8s_api import Kr8sApi

_KindT = TypeVar("_KindT", bound=KubeObject, default=Any)
_DataT = TypeVar("_DataT", default=None)
_T = TypeVar("_T")


class Event(NamedTuple):
    reason: str
    message: str
    warning: bool = False


class Context(Generic[_KindT, _DataT]):
    """One reconcile of one object. The framework makes it; name its type as `Context[Widget, WidgetData]`."""

    __slots__ = (
        "_clock",
        "_events",
        "_login",
        "_loop",
        "_record",
        "_requeue_after",
        "client",
        "custom_resource",
        "data",
        "dry_run",
    )

    custom_resource: _KindT
    """The same as `object`."""
    data: _DataT
    """An instance of the reconciler's data class, which `with_output` fills."""
    client: Client
    """For requests that no dependency or resource can express."""
    dry_run: bool
    """True under `ctrlfwk plan`, where nothing may be changed."""

    def __init__(
        self, custom_resource: _KindT, data: _DataT, client: Client, login: Login, dry_run: bool, clock: Clock
    ) -> None:
        self.custom_resource = custom_resource
        self.data = data
        self.client = client
        self.dry_run = dry_run
        self._login = login
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self._events: list[Event] = []
        self._record: Any = None  # For a builder that declares from it.
        self._requeue_after: float | None = None

    @property
    def object(self) -> _KindT:
        """The reconciled object. Edits to its `status` are written once, at the end. Other edits are not saved."""
        return self.custom_resource

    @property
    def log(self) -> "Logger":
        """A loguru logger. Its lines name the controller, object and step, and Secret values are masked."""
        return author_log

    @property
    def is_finalizing(self) -> bool:
        """Whether the object is being deleted."""
        return self.custom_resource.metadata.deletion_timestamp is not None

    def now(self) -> datetime:
        """The time, in UTC. Unlike `datetime.now`, it moves with `operator.advance` in a test."""
        # The safety check stops the timers' clock, but this one is compared with the API server's, which runs on.
        return datetime.now(UTC) + timedelta(seconds=self._clock.offset)

    def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        """Record a Kubernetes event on the object. Repeats are merged, and each object's events are rate-limited."""
        self._events.append(Event(reason, message, warning))

    def requeue_after(self, seconds: float) -> None:
        """Go on, and reconcile again after this long. The soonest of several calls holds."""
        check_delay(seconds)
        self._requeue_after = seconds if self._requeue_after is None else min(seconds, self._requeue_after)

    def block_on(self, call: Coroutine[Any, Any, _T]) -> _T:
        """Await something from a plain `def`, which runs in a thread: `ctx.block_on(ctx.client.get(Pod, "web"))`."""
        try:
            on_loop = asyncio.get_running_loop() is self._loop
        except RuntimeError:
            on_loop = False
        if on_loop:
            call.close()
            raise UsageError("ctx.block_on would freeze the event loop here. Use `await`, in a hook or a step.")
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()

    async def kr8s(self) -> "Kr8sApi":
        """A logged-in `kr8s.asyncio.Api`, for exec, logs and port-forward.

        Its requests bypass the cache and the retries, so use `client` for all that it can do.
        """
        if self.dry_run:
            raise UsageError("ctx.kr8s() could make real writes, so a dry run refuses it. Check ctx.dry_run first.")
        return await self._login.kr8s_api()
