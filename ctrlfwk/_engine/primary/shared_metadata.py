"""Edits the metadata of an object that others write too, and never over a version that has not been seen."""

from collections.abc import Awaitable, Callable
from itertools import count
from typing import Literal, TypeVar

from ctrlfwk._client.api import MERGE
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.wire import Json, key_of
from ctrlfwk._runtime.session import Session

_T = TypeVar("_T")
_MOST_CONFLICTS = 10


async def patch_metadata(
    session: Session, endpoint: Endpoint, wire: Json, changes: Json, wakes: Literal["others", "none"] = "others"
) -> Json:
    patch = {"metadata": changes | {"resourceVersion": wire["metadata"]["resourceVersion"]}}
    return await session.patch(endpoint, key_of(wire), patch, MERGE, {"fieldManager": "ctrlfwk"}, wakes=wakes)


async def until_stored(
    session: Session, endpoint: Endpoint, wire: Json, edit: Callable[[Json], Awaitable[_T]]
) -> _T | None:
    """After a conflict, `edit` is given what now has the object's name. `None` if nothing has."""
    for conflicts in count():
        try:
            return await edit(wire)
        except ApiError as error:
            if error.code not in (404, 409) or conflicts == _MOST_CONFLICTS:
                raise
        if not (wire := await session.read(endpoint, key_of(wire)) or {}):
            break
    return None
