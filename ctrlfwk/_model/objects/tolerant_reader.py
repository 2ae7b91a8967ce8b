"""Reads another project's object. Its own CRD has passed it, so where it does not fit, our model is what is behind."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_origin

from pydantic import BaseModel, Field, TypeAdapter, ValidationError, create_model

from ctrlfwk._model.annotations import element_of, is_model, unwrap, wire_fields
from ctrlfwk._model.model import wire_name
from ctrlfwk._model.objects.status import Condition
from ctrlfwk._model.secrets import announce, secrets_in
from ctrlfwk._model.wire import Json

_ModelT = TypeVar("_ModelT", bound=BaseModel)


def read_tolerantly(model: type[_ModelT], data: Mapping[str, Any]) -> _ModelT:
    """A value that does not fit its field is kept as it came, and all round it is read as usual.

    Raises:
        ValidationError: A required field is missing, or one of the author's validators refuses.
    """
    announce(secrets_in(model, data))
    try:
        return model.model_validate(data, by_name=False)
    except ValidationError as error:
        try:
            return _read_misfit(model, data, error)
        except ValidationError:
            raise error from None  # This one has the whole path of each field.


def _read_misfit(model: type[_ModelT], data: Mapping[str, Any], error: ValidationError) -> _ModelT:
    failed = {problem["loc"][0] for problem in error.errors(include_url=False) if problem["loc"]}
    data, loose = dict(data), []
    for key, name in wire_fields(model).items():
        # No author chose what a Condition requires, and some projects write theirs with no status or type.
        if key in failed and (key in data or model is Condition):
            data[key] = read_value(model.model_fields[name].rebuild_annotation(), data.get(key), read_tolerantly)
            loose.append(name)
    read: _ModelT = _loosened(model, tuple(loose)).model_validate(data, by_name=False)
    object.__setattr__(read, "__class__", model)
    return read


def read_value(annotation: Any, value: Any, read_model: Callable[[Any, Any], Any]) -> Any:
    """`read_model` reads each model inside it. Any other value that does not fit is kept as it came."""
    type = unwrap(annotation)[0]
    if is_model(type) and isinstance(value, dict):
        return read_model(type, value)
    if get_origin(type) is list and isinstance(value, list):
        return [read_value(element_of(type), item, read_model) for item in value]
    if get_origin(type) is dict and isinstance(value, dict):
        return {key: read_value(element_of(type), item, read_model) for key, item in value.items()}
    try:
        return TypeAdapter(annotation).validate_python(value, by_name=False)
    except ValidationError:
        return value


@functools.lru_cache(maxsize=256)
def _loosened(model: type[_ModelT], names: tuple[str, ...]) -> type[_ModelT]:
    """A subclass, so that the author's validators still run, in which these fields take anything."""
    fields: dict[str, Any] = {
        name: (Any, Field(validation_alias=wire_name(name, model.model_fields[name]))) for name in names
    }
    return create_model(model.__name__, __base__=model, __module__=model.__module__, **fields)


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
