"""Takes out of a stored status what the model refuses, such as a field whose type has changed since it was written."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._model.objects.status import authors_status
from ctrlfwk._model.patches.merge import without_nulls
from ctrlfwk._model.wire import Json


def fitting_status(model: type[KubeObject], wire: Json) -> Json:
    """A copy of the status that the model takes."""
    status: Json = without_nulls(authors_status(wire))
    while status and (locations := _refused(model, wire | {"status": without_nulls(status)})):
        # Each place is found before any is emptied, and a list's last goes first, since the later indexes shift.
        places = {(id(parent), key): (parent, key) for at in locations for parent, key in _find(status, at)}
        for parent, key in sorted(places.values(), key=lambda place: -place[1] if isinstance(place[1], int) else 0):
            del parent[key]
    return status


def _refused(model: type[KubeObject], wire: Json) -> list[Sequence[str | int]]:
    try:
        model.from_wire(wire)
    except ValidationError as error:
        locations = (problem["loc"] for problem in error.errors(include_input=False))
        return [location[1:] for location in locations if location[:1] == ("status",)]
    return []


def _find(status: Json, location: Sequence[str | int]) -> list[tuple[Any, Any]]:
    """The innermost stored value on the way to an error, as its parent and its key."""
    places: list[tuple[Any, Any]] = []
    value: Any = status
    for step in location:  # It may end in a field that is missing, or in the name of a union's member.
        if not (step in value if isinstance(value, dict) else isinstance(value, list) and isinstance(step, int)):
            break
        places, value = [(value, step)], value[step]
    # A validator of the whole status names no field. Others may have written conditions, so those go last.
    return places or [(status, name) for name in status.keys() - {"conditions"} or status]
