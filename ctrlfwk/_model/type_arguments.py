"""Finds the models that a class names, as in `Webhook[Backup]` or `Conversion[Old, New]`."""

from typing import Any, TypeVar, get_args, get_origin


def type_arguments(cls: type, generic: type) -> tuple[Any, ...]:
    """What stands for each parameter of `generic`, through any base classes between. An open one stays a TypeVar."""
    if cls is generic:
        parameters: tuple[Any, ...] = vars(generic)["__parameters__"]
        return parameters
    found: list[tuple[Any, ...]] = []
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        if issubclass(parent := get_origin(base) or base, generic):
            given = dict(zip(vars(parent)["__parameters__"], get_args(base), strict=False))
            arguments = tuple(given.get(each, each) for each in type_arguments(parent, generic))
            found.insert(0 if given else len(found), arguments)  # What the class itself says comes first.
    # A mixin may be a subclass too, and name no model.
    return min(found, key=lambda arguments: arguments[0] is Any or isinstance(arguments[0], TypeVar))
