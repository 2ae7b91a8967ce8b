"""The one way for a feature to have an effect, in the cluster or outside it.

The record is stored first, so that whatever happens next can be found again. Nothing passes once this replica has
lost the object, or in a plan.
"""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from ctrlfwk._client.fence import check_fence
from ctrlfwk._engine.record.keeper import Keeper
from ctrlfwk._runtime import threads
from ctrlfwk._runtime.session import Session

_T = TypeVar("_T")


class Door:
    def __init__(self, keeper: Keeper, session: Session) -> None:
        self.was_opened = False
        self._keeper = keeper
        self._session = session

    async def write(self, send: Callable[[], Awaitable[_T]], *, confirm: bool = True) -> _T:
        """For requests to the API server. In a plan the session tries them out, and each is a crash point as it is.

        Leave out `confirm` only where the next reconcile would set right what a stale cache has led to.
        """
        await self.open(confirm=confirm)
        return await send()

    async def call(
        self, subject: str, function: Callable[..., Any], *args: object, confirm: bool = True, in_plan: bool = False
    ) -> Any:
        """For any other effect. `subject` names its crash point, and is the same for all owners."""
        if self._session.dry_run and not in_plan:
            return None
        await self.open(confirm=confirm)
        answer = await threads.call(function, *args)
        await self._session.note_effect(subject)
        return answer

    async def open(self, *, confirm: bool = True) -> None:
        self.was_opened = True
        await self._keeper.save()
        if confirm or self._keeper.record.shapes_children:
            await self._keeper.confirm()
        check_fence()
