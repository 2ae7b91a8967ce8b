"""Reads a stored object that today's model refuses. It must still be possible to correct it, and to delete it."""

from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError

from ctrlfwk._model.model import Json, wire_name

_ModelT = TypeVar("_ModelT", bound=BaseModel)


def read_unchecked(model: type[_ModelT], wire: Json) -> _ModelT:
    """A required field that is missing is `None`, and a value of the wrong type is kept as it came."""
    values = {}
    for name, field in model.model_fields.items():
        if (key := wire_name(name, field)) in wire or field.is_required():
            values[name] = _read_value(field.annotation, wire.get(key))
    return model.model_construct(**values)


def _read_value(annotation: Any, value: Any) -> Any:
    try:
        return TypeAdapter(annotation).validate_python(value, by_name=False)
    except ValidationError:
        origin, parts = get_origin(annotation), [part for part in get_args(annotation) if part is not NoneType]
    if isinstance(annotation, type) and issubclass(annotation, BaseModel) and isinstance(value, dict):
        return read_unchecked(annotation, value)
    if origin is list and isinstance(value, list):
        return [_read_value(parts[0], item) for item in value]
    if origin is dict and isinstance(value, dict):
        return {key: _read_value(parts[1], item) for key, item in value.items()}
    return _read_value(parts[0], value) if origin in (Annotated, Union, UnionType) else value
