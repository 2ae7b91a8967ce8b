"""Wakes an object only when the part of it that its reconciler watches has changed.

The check runs beside the queue, since it may have to fetch the object, and since taking an object from the queue would
cancel its pending requeue.
"""

import asyncio
from collections.abc import Awaitable, Callable

from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.wire import Json


class WatchedFields:
    def __init__(self, value_of: Callable[[Json], object]) -> None:
        self._value_of = value_of
        self._reconciled: dict[ObjectKey, object] = {}
        """The value that each object's last reconcile began with."""
        self._changed: dict[ObjectKey, None] = {}
        self._has_work = asyncio.Event()

    @property
    def is_busy(self) -> bool:
        return self._has_work.is_set()

    def remember(self, key: ObjectKey, wire: Json) -> None:
        self._reconciled[key] = self._value_of(wire)

    def forget(self, key: ObjectKey) -> None:
        self._reconciled.pop(key, None)

    def check(self, key: ObjectKey) -> None:
        self._changed[key] = None
        self._has_work.set()

    async def run(self, read: Callable[[ObjectKey], Awaitable[Json | None]], wake: Callable[[ObjectKey], None]) -> None:
        while True:
            await self._has_work.wait()
            while self._changed:
                changed, self._changed = self._changed, {}
                for key in changed:
                    try:
                        wire = await read(key)
                        if wire and (key not in self._reconciled or self._reconciled[key] != self._value_of(wire)):
                            wake(key)
                    except ApiError:  # The reconcile reads it again, and is retried until it can.
                        wake(key)
                    await asyncio.sleep(0)
            self._has_work.clear()
