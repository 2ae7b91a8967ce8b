"""What an author's code is handed for one reconcile."""

import asyncio
import contextlib
from collections.abc import Coroutine
from dataclasses import dataclass, field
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


@dataclass(slots=True, eq=False, repr=False)
class Context(Generic[_KindT, _DataT]):
    """One reconcile of one object. The framework makes it; name its type as `Context[Widget, WidgetData]`."""

    custom_resource: _KindT
    """The same as `object`."""
    data: _DataT
    """An instance of the reconciler's data class, which `with_output` fills."""
    client: Client
    """For requests that no dependency or resource can express."""
    _login: Login
    dry_run: bool
    """True under `ctrlfwk plan`, where nothing may be changed."""
    _clock: Clock
    _loop: asyncio.AbstractEventLoop = field(init=False, default_factory=asyncio.get_running_loop)
    _events: list[Event] = field(init=False, default_factory=list)
    _delays: list[float] = field(init=False, default_factory=list)
    _record: Any = field(init=False, default=None)  # For a builder that declares from it.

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
        self._delays.append(seconds)

    def block_on(self, call: Coroutine[Any, Any, _T]) -> _T:
        """Await something from a plain `def`, which runs in a thread: `ctx.block_on(ctx.client.get(Pod, "web"))`."""
        with contextlib.suppress(RuntimeError):  # A thread has no loop.
            if asyncio.get_running_loop() is self._loop:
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
