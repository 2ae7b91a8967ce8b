"""Reads a stored object that today's model refuses. It must still be possible to correct it, and to delete it."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from ctrlfwk._engine.context.client import Client
from ctrlfwk._model.model import Json, wire_name
from ctrlfwk._model.objects.kube_object import gvk_of
from ctrlfwk._model.objects.tolerant_reader import read_value

_ModelT = TypeVar("_ModelT", bound=BaseModel)


def read_unchecked(model: type[_ModelT], wire: Json) -> _ModelT:
    """A required field that is missing is `None`, and a value that does not fit is kept as it came."""
    try:
        return model.model_validate(wire, by_name=False)
    except Exception:  # An author's validator may raise anything.
        values = {}
        for name, field in model.model_fields.items():
            if (key := wire_name(name, field)) in wire or field.is_required():
                values[name] = read_value(field.rebuild_annotation(), wire.get(key), read_unchecked)
        return model.model_construct(**values)


class UncheckedClient(Client):
    """A webhook that compares an object with the others must not fail for one of them, least of all for its mending."""

    async def list(self, kind: Any, **options: Any) -> Any:
        try:
            return await super().list(kind, **options)
        except ValidationError:
            return [read_unchecked(kind, each.to_wire()) for each in await super().list(gvk_of(kind), **options)]
