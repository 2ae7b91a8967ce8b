"""What a reconciler has done on an owner's behalf, in sections, so that any later version can go on or undo it."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import orjson

from ctrlfwk._engine.outcome.blocker import Blocked, Blocker, Severity
from ctrlfwk._engine.primary.metadata_keys import INVENTORY
from ctrlfwk._engine.record.section import Section, expect
from ctrlfwk._model.wire import Json

_ValueT = TypeVar("_ValueT")
Sections = Callable[[Collection[str] | None], Iterable[Section[Any]]]
"""Gives those that it takes to read a record with these keys, or for `None` all."""
_OWNER = "owner"


class Copy(NamedTuple):
    """The record as it is stored in one place."""

    values: Mapping[Section[Any], Any]
    """Without the empty ones. `None` stands for one that cannot be read."""
    unknown: Json
    """The sections of a later release."""
    owner: object = ""
    """Named only where something is remembered. The rest says where to look, and is harmless on any object."""

    @property
    def remembers(self) -> bool:
        return any(section.is_remembered for section in self.values)

    def finalizers(self, reconciler: str) -> set[str]:
        return {name for each, value in self.values.items() if value for name in each.finalizers(value, reconciler)}

    def encode(self, home: str) -> str | None:
        known = {each.key: value and each.encode(value, home) for each, value in self.values.items()}
        whole = dict(sorted((self.unknown | known).items()))
        return orjson.dumps(({_OWNER: self.owner} if self.owner else {}) | whole).decode() if whole else None


NO_COPY = Copy({}, {})


@functools.lru_cache(maxsize=256)  # The objects of one kind tend to have the same record.
def decode(text: str | None, home: str, sections: Sections) -> Copy:
    if text is None:
        return NO_COPY
    try:
        stored = expect(dict, orjson.loads(text))
    except (ValueError, TypeError):
        return Copy(dict.fromkeys(sections(None)), {})
    owner, values = stored.pop(_OWNER, ""), {}
    for section in sections(stored):
        if section.key in stored:
            try:
                if value := section.decode(stored.pop(section.key), home):
                    values[section] = value
            except (ValueError, TypeError, AttributeError, KeyError, OverflowError):
                values[section] = None
    return Copy(values, stored, owner)


class Record:
    def __init__(self, values: Mapping[Section[Any], Any], reconciler: str) -> None:
        self.values = dict(values)
        self.with_status: list[tuple[Section[Any], Callable[[Any], Any]]] = []
        """Changes that count only once the author's edits to the status are stored."""
        self.was_consulted = False
        """Whether anything may have been decided on the word of a remembered section."""
        self.shapes_children = False
        """Whether declarations were made from it, so that a stale view would turn a child back."""
        self._reconciler = reconciler

    def __getitem__(self, section: Section[_ValueT]) -> _ValueT:
        self.was_consulted |= section.is_remembered
        value: _ValueT | None = self.values.get(section, section.empty)
        if value is None:
            message = (
                f"Its record of {section.key} cannot be read. Put that right in the annotation "
                f"{INVENTORY}{self._reconciler}, or remove {section.key!r} there to start afresh"
            )
            raise Blocked(Blocker(Severity.FAILURE, "RecordUnreadable", message))
        return value

    def __setitem__(self, section: Section[_ValueT], value: _ValueT) -> None:
        if value:
            self.values[section] = value
        else:
            self.values.pop(section, None)

    def keep_only(self, section: Section[Any], names: Collection[str]) -> None:
        """For a set or a map of names. With none to keep, one that cannot be read goes too."""
        if not names:
            self.values.pop(section, None)
        elif isinstance(value := self.values.get(section), dict):
            self[section] = {name: each for name, each in value.items() if name in names}
        elif value:
            self[section] = value.intersection(names)

    @property
    def owes_cleanup(self) -> bool:
        """Whether a deletion undoes something that only the record knows of."""
        return any(each.is_remembered and value and each.finalizers(value, "") for each, value in self.values.items())


def if_retired(reconciler: str) -> str:
    return f"If that one was renamed or removed, run `ctrlfwk release --reconciler {reconciler}`"
