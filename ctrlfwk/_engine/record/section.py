"""One part of the record, and how it is written. Whoever declares a section is the only one to touch it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ctrlfwk._engine.primary.metadata_keys import RESOURCES_FINALIZER

_ValueT = TypeVar("_ValueT")


@dataclass(frozen=True, eq=False)
class Section(Generic[_ValueT]):
    """Its value is never edited in place, but replaced. An empty one is not stored."""

    key: str
    empty: _ValueT
    decode: Callable[[Any, str], _ValueT]
    """Takes the stored value and the owner's namespace, and raises for one that it cannot read."""
    encode: Callable[[_ValueT, str], object] = lambda value, _: value
    is_remembered: bool = False
    """Whether it cannot be found again by looking. Only an owner with such a section pays for a second copy."""
    is_backed_up: bool = True
    """False for one that is only in the second copy, which no user can write, and which a restore loses."""
    lists_resources: bool = False
    """Whether it names what only a resource step can prune."""
    finalizers: Callable[[_ValueT, str], Iterable[str]] = lambda *_: ()
    """Those that a value calls for, given the reconciler's name."""


def expect(kind: type[_ValueT], value: object) -> _ValueT:
    if not isinstance(value, kind):
        raise TypeError
    return value


def names_section(key: str, **options: Any) -> Section[frozenset[str]]:
    def decode(names: object, _: str) -> frozenset[str]:
        return frozenset(expect(str, each) for each in expect(list, names))

    return Section(key, frozenset(), decode, lambda names, _: sorted(names), **options)


def map_section(key: str, kind: type[_ValueT], **options: Any) -> Section[Mapping[str, _ValueT]]:
    def decode(entries: object, _: str) -> Mapping[str, _ValueT]:
        return {name: expect(kind, value) for name, value in expect(dict, entries).items()}

    return Section(key, {}, decode, lambda entries, _: dict(sorted(entries.items())), **options)


def flag_section(key: str, **options: Any) -> Section[bool]:
    return Section(key, False, lambda value, _: expect(bool, value), **options)


def own_finalizer(is_needed: object, reconciler: str) -> list[str]:
    """The one that serves every feature with something to undo before the owner goes."""
    return [RESOURCES_FINALIZER + reconciler] if is_needed else []


CONDITION = Section("condition", "", lambda value, _: expect(str, value))
"""A named reconciler's own condition, for the owner's other reconcilers to sum up."""
ORDERED = flag_section("ordered")
"""Whether a resource may have stored edges, which a removal must then look for."""
