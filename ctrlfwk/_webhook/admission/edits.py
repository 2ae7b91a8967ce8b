"""Tells what `mutate` did to a model from what reading it did.

A model's dump differs from the object in more than the edits: it has defaults, lacks nulls, and respells times. So the
dump is compared with an earlier one, and only the differences are carried over to the object.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic import BaseModel

from ctrlfwk._model.annotations import wire_fields
from ctrlfwk._model.model import Model
from ctrlfwk._model.wire import Json

_ABSENT: Any = object()
_names = functools.cache(wire_fields)


class _Part(NamedTuple):
    """One place of the object, before the edits."""

    value: Any
    dump: Any
    wire: Any
    given: frozenset[str]
    """A model's fields that were set."""
    parts: "dict[Any, _Part]"


def track_edits(model: Model, wire: Json) -> Callable[[Model], Json]:
    """For a model just read from `wire`, and sharing nothing with it. It gives `wire` with what was edited since."""
    before = _note(model, model.to_wire(), wire)
    return lambda edited: _edit(before, edited, edited.to_wire())


def _note(value: Any, dump: Any, wire: Any) -> _Part:
    inner, wires = _inside(value, dump), wire if isinstance(wire, dict) else {}
    if isinstance(dump, list) and isinstance(wire, list):  # A validator may have sorted it.
        places = _pair(wire, dump, {})
        if len(wire) == len(dump):  # The rest are only spelled differently.
            left = sorted(set(range(len(wire))) - set(places.values()))
            places |= zip([at for at in range(len(dump)) if at not in places], left, strict=True)
        wires = {at: wire[place] for at, place in places.items()}
    if isinstance(value, BaseModel) and isinstance(wire, dict):  # What a validator has filled in is yet to be assigned.
        value.model_fields_set.difference_update(name for key, name in _names(type(value)).items() if key not in wire)
    parts = {key: _note(each, dump[key], wires.get(key, _ABSENT)) for key, each in inner.items()}
    return _Part(value, dump, wire, _given(value), parts)


def _edit(before: _Part | None, value: Any, dump: Any) -> Any:
    """What is to be stored here. That is nothing for a default which nobody has touched."""
    if before is None or type(dump) is not type(before.dump):
        return dump
    if isinstance(dump, dict):
        return _edit_fields(before, value, dump)
    if isinstance(dump, list):
        return _edit_items(before, value, dump)
    return before.wire if dump == before.dump else dump


def _edit_fields(before: _Part, value: Any, dump: Json) -> Any:
    is_model, is_stored = isinstance(value, BaseModel), isinstance(before.wire, dict)
    given = _given(value) if is_model else dump.keys()
    assigned = given - before.given if is_model else set()
    edits = {key: _edit(before.parts.get(key), each, dump[key]) for key, each in _inside(value, dump).items()}
    if dump == before.dump and not assigned & dump.keys() and _is_unedited(before, edits):
        return before.wire
    # Where the object had a default, what that default sets must be spelled out too.
    needed = assigned if is_stored else given
    edited = {key: each for key, each in (before.wire if is_stored else {}).items() if key not in before.dump}
    edited |= {key: dump[key] for key in needed if key in dump}
    return edited | {key: each for key, each in edits.items() if each is not _ABSENT}


def _edit_items(before: _Part, value: Any, dump: list[Any]) -> Any:
    inner = _inside(value, dump)
    places = {id(part.value): at for at, part in before.parts.items() if isinstance(part.value, BaseModel | dict)}
    same = {at: places.pop(id(each)) for at, each in inner.items() if id(each) in places}
    found = _pair(before.dump, dump, same)
    edits = {at: _edit(before.parts.get(found.get(at)), each, dump[at]) for at, each in inner.items()}
    if dump == before.dump and _is_unedited(before, edits):
        return before.wire
    return [dump[at] if each is _ABSENT else each for at, each in edits.items()]


def _is_unedited(before: _Part, edits: dict[Any, Any]) -> bool:
    return all(each is before.parts[key].wire for key, each in edits.items())


def _pair(old: list[Any], new: list[Any], found: dict[int, int]) -> dict[int, int]:
    """From the places of new items to those of old ones: the same one, else an equal one, else the most alike."""
    left = dict.fromkeys(sorted(set(range(len(old))) - set(found.values())))
    for is_exact in (True, False):
        for at, item in enumerate(new):
            if at in found or not left:
                continue
            if is_exact:
                place = next((place for place in left if old[place] == item), None)
            else:
                place = max(left, key=lambda place: _likeness(old[place], item))
                place = place if _likeness(old[place], item) else None
            if place is not None:
                found[at] = place
                del left[place]
    return found


def _likeness(old: Any, new: Any) -> int:
    if isinstance(old, dict) and isinstance(new, dict) and old.get("name") in (None, new.get("name")):
        return sum(new.get(key, _ABSENT) == each for key, each in old.items())
    return 0


def _inside(value: Any, dump: Any) -> dict[Any, Any]:
    """What stands for each field or item of the dump. Where that cannot be told, it is the dump's own."""
    if isinstance(value, BaseModel) and isinstance(dump, dict):
        names, extra = _names(type(value)), value.model_extra or {}
        return {key: getattr(value, names[key]) if key in names else extra.get(key, dump[key]) for key in dump}
    if isinstance(dump, dict):
        is_aligned = isinstance(value, dict) and len(value) == len(dump)
        return dict(zip(dump, value.values(), strict=True)) if is_aligned else dump
    if isinstance(dump, list):
        return dict(enumerate(value if isinstance(value, list | tuple) and len(value) == len(dump) else dump))
    return {}


def _given(value: Any) -> frozenset[str]:
    if not isinstance(value, BaseModel):
        return frozenset()
    return frozenset(key for key, name in _names(type(value)).items() if name in value.model_fields_set)
