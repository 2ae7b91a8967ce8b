"""Finds the models that a class names, as in `Webhook[Backup]` or `Conversion[Old, New]`."""

from typing import Any, get_args, get_origin


def type_arguments(cls: type, generic: type) -> tuple[Any, ...]:
    """What stands for each parameter of `generic`, through any base classes between. An open one stays a TypeVar."""
    if cls is generic:
        parameters: tuple[Any, ...] = vars(generic)["__parameters__"]
        return parameters
    base = next(
        base for base in vars(cls).get("__orig_bases__", cls.__bases__) if issubclass(get_origin(base) or base, generic)
    )
    parent = get_origin(base) or base
    given = dict(zip(vars(parent)["__parameters__"], get_args(base), strict=False))
    return tuple(given.get(argument, argument) for argument in type_arguments(parent, generic))
