"""The data class that outputs go into. A wrong field fails in `build()`, and not far away."""

import dataclasses
import functools
import inspect
import types
from typing import Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from ctrlfwk._model.errors import UsageError


def new_data(data_class: type[Any]) -> object:
    """An instance with its defaults. Its other fields are filled by the outputs, not by a constructor."""
    if issubclass(data_class, BaseModel):
        return data_class.model_construct()
    if not dataclasses.is_dataclass(data_class):
        return data_class()
    data = object.__new__(data_class)
    for field in dataclasses.fields(data_class):
        if field.default_factory is not dataclasses.MISSING:
            setattr(data, field.name, field.default_factory())
        elif field.default is not dataclasses.MISSING:
            setattr(data, field.name, field.default)
    return data


@functools.lru_cache(maxsize=1024)
def check_output(data_class: type, field: str, model: type, may_be_none: str, *, is_list: bool = False) -> None:
    """`may_be_none` says why the output can be `None`, and is empty if it cannot."""
    held = f"list[{model.__name__}]" if is_list else model.__name__
    wanted = f"{field}: {held}{' | None' if may_be_none else ''}"
    if data_class is types.NoneType:
        raise UsageError(
            f"with_output({field!r}) needs a data class. Write one with the field `{wanted}`, "
            "and name it as in Reconciler[MyKind, MyData]."
        )
    where = f"{data_class.__name__}.{field}"
    owner = next((base for base in data_class.__mro__ if field in inspect.get_annotations(base)), None)
    if owner is None:
        raise UsageError(f"with_output({field!r}): {data_class.__name__} has no such field. Add `{wanted}` to it.")
    # Only this one annotation is resolved: another may name a type that is imported for type checkers alone.
    probe = type("Probe", (), {"__annotations__": {field: inspect.get_annotations(owner)[field]}})
    probe.__module__ = owner.__module__
    try:
        hint = get_type_hints(probe, localns={model.__name__: model})[field]
    except NameError as error:
        raise UsageError(f"The annotation of {where} cannot be read: {error}. Import that name at run time.") from None
    options = get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,)
    if Any in options or object in options:
        return
    if not any(_can_hold(option, model, is_list) for option in options):
        raise UsageError(f"with_output({field!r}): {where} cannot hold a {held}. Declare it as `{wanted}`.")
    if may_be_none and types.NoneType not in options:
        raise UsageError(f"with_output({field!r}): {may_be_none}, so {where} can be None. Declare it as `{wanted}`.")


def _can_hold(hint: Any, model: type, is_list: bool) -> bool:
    if not is_list:
        return hint is Any or (isinstance(hint, type) and issubclass(model, hint))
    container = get_origin(hint) or hint
    is_sequence = isinstance(container, type) and issubclass(list, container)
    return is_sequence and all(_can_hold(item, model, False) for item in get_args(hint))
