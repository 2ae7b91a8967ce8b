"""What a model's annotations say, for code that walks an object's wire form beside them."""

from types import NoneType, UnionType
from typing import Annotated, Any, TypeGuard, Union, get_args, get_origin

from pydantic import BaseModel

from ctrlfwk._model.model import wire_name


def is_model(annotation: object) -> TypeGuard[type[BaseModel]]:
    return isinstance(annotation, type) and issubclass(annotation, BaseModel)


def wire_fields(model: type[BaseModel]) -> dict[str, str]:
    """The Python name of each field, by its wire name. From here on, the fields' annotations are resolved."""
    if not model.__pydantic_fields_complete__:
        model.model_rebuild(_parent_namespace_depth=0)
    return {wire_name(name, field): name for name, field in model.model_fields.items()}


def unwrap(annotation: Any) -> tuple[Any, tuple[object, ...]]:
    """The type within `Annotated` and `| None`, and the markers that were on it."""
    origin, parts = get_origin(annotation), [part for part in get_args(annotation) if part is not NoneType]
    if origin is Annotated or (origin in (Union, UnionType) and len(parts) == 1):
        inner, markers = unwrap(parts[0])
        return inner, (*markers, *parts[1:])
    return annotation, ()


def element_of(annotation: Any) -> Any:
    """The type of a list's items or of a map's values, or `Any`."""
    return get_args(annotation)[-1] if get_origin(annotation) in (list, dict) and get_args(annotation) else Any
