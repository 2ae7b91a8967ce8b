"""Opens the reconcilers' lifespans for a plan."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from ctrlfwk._client.api import Api
from ctrlfwk._deploy.plan.overlay import OverlayCache
from ctrlfwk._manager.lifespan import open_lifespan
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.wire import Json
from ctrlfwk._reconciler.reconciler import Reconciler
from ctrlfwk._runtime.logs.log import describe_error
from ctrlfwk._runtime.session import DryRunSession
from ctrlfwk._runtime.threads import AUTHOR_ERRORS


@asynccontextmanager
async def open_lifespans(reconcilers: Sequence[Reconciler[Any, Any]], api: Api) -> AsyncIterator[list[Json]]:
    """Gives the Secrets that they have read. Their clients' writes are dry runs.

    As in the operator, nothing is raised at a lifespan's `yield`.
    """
    session, namespace = DryRunSession(overlay := OverlayCache(api)), api.login.namespace

    async def attempt(reconciler: Reconciler[Any, Any], work: Callable[..., Awaitable[object]], *given: object) -> None:
        try:
            await work(*given)
        except AUTHOR_ERRORS as error:
            cause = session.redactor.clean(describe_error(error))
            raise UsageError(f"{type(reconciler).__name__}.lifespan failed: {cause}") from None

    async with AsyncExitStack() as stack:
        for reconciler in reconcilers:
            opened = AsyncExitStack()
            stack.push_async_callback(attempt, reconciler, opened.aclose)
            await attempt(reconciler, opened.enter_async_context, open_lifespan(reconciler, session, namespace))
        yield [each for each in overlay.seen if each.get("kind") == "Secret"]
