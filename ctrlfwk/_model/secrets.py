"""pydantic's `SecretStr` and its kin, which it writes as asterisks. The wire needs their values, and no log may."""

import contextlib
import functools
from collections import UserList
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic.alias_generators import to_camel
from pydantic_core import to_jsonable_python
from typing_extensions import is_typeddict

from ctrlfwk._model.errors import UsageError

ASTERISKS = "**********"
listeners: list[Callable[[list[str]], None]] = []
"""Each is told the values of the secrets that are read or written."""

_SECRETS = (SecretStr, SecretBytes, Secret)
_Path = tuple[str | None, ...]
"""Wire names, and `None` for every item of a list or map."""


def revealed(held: Any, wire: Any, path: tuple[str, ...] = ()) -> Any:
    """`wire` with the value of each secret. `held` has the same shape, and has the secrets themselves."""
    if isinstance(held, _SECRETS):
        if path[-3:-1] == ("metadata", "annotations"):
            raise UsageError(f"{'.'.join(path)} holds a secret, which an annotation would show. Put it into a Secret.")
        value = to_jsonable_python(held.get_secret_value())
        announce(list(_texts(value)))
        return value if wire in (held, str(held), ASTERISKS) else wire  # Or else the author's serializer has spoken.
    if isinstance(held, BaseModel) and isinstance(wire, dict):
        held = held.model_dump(exclude_none=True, warnings=False)
    if isinstance(held, dict) and isinstance(wire, dict):
        held = dict(zip(wire, held.values(), strict=False)) | held  # By position where JSON has made text of a key.
        return {name: revealed(held.get(name), part, (*path, str(name))) for name, part in wire.items()}
    if isinstance(held, set | frozenset | UserList) and ASTERISKS in repr(wire):
        return sorted(map(to_plain, held), key=repr)
    if isinstance(held, list | tuple) and isinstance(wire, list | tuple) and len(held) == len(wire):
        return [revealed(*pair, path) for pair in zip(held, wire, strict=True)]
    return wire


def to_plain(value: Any) -> Any:
    """Any value as plain JSON values, with those of its secrets."""
    return revealed(value, to_jsonable_python(value, exclude_none=True))


def announce(texts: list[str]) -> None:
    for listener in listeners if texts else ():
        listener(texts)


def secrets_in(model: type[BaseModel], wire: Any) -> list[str]:
    """The values at the model's secret fields. The wire form need not be valid."""
    return [text for path in secret_paths(model) for text in _texts(wire, path)]


@functools.lru_cache(maxsize=1024)
def secret_paths(model: type[BaseModel]) -> tuple[_Path, ...]:
    return tuple(_paths(model, ()))


def _paths(annotation: Any, within: tuple[object, ...]) -> Iterator[_Path]:
    origin = get_origin(annotation) or annotation
    if isinstance(origin, type) and issubclass(origin, _SECRETS):
        yield ()
    elif annotation not in within:
        for steps, inner in _parts(origin, get_args(annotation)):
            yield from ((*steps, *rest) for rest in _paths(inner, (*within, annotation)))


def _parts(origin: Any, arguments: tuple[Any, ...]) -> Iterator[tuple[_Path, Any]]:
    if origin in (Annotated, Union, UnionType):
        yield from (((), each) for each in arguments[: 1 if origin is Annotated else None])
    elif hasattr(origin, "__value__"):  # A `type` statement.
        yield from (((), each) for each in (origin.__value__, *arguments))
    elif isinstance(origin, type) and issubclass(origin, BaseModel):
        if not origin.__module__.startswith("ctrlfwk.kinds."):
            if not origin.__pydantic_fields_complete__:
                origin.model_rebuild(raise_errors=False, _parent_namespace_depth=0)
            yield from (((it.serialization_alias or name,), it.annotation) for name, it in origin.model_fields.items())
    elif is_dataclass(origin) or is_typeddict(origin):
        with contextlib.suppress(NameError):  # Only pydantic knows the names that are local to a function.
            yield from (((key,), it) for name, it in get_type_hints(origin).items() for key in {name, to_camel(name)})
    else:
        yield from (((None,), each) for each in arguments)


def _texts(wire: Any, path: _Path = ()) -> Iterator[str]:
    if path and path[0] is not None:
        yield from _texts(wire.get(path[0]) if isinstance(wire, dict) else None, path[1:])
    elif isinstance(wire, dict | list):
        for inner in wire.values() if isinstance(wire, dict) else wire:
            yield from _texts(inner, path[1:])
    elif wire and not path:
        yield str(wire)
