"""What an object loses on a trip through another form, and how that is put back where nobody has edited it.

A conversion makes such a trip through another version, and `mutate` makes one through a model.
"""

import hashlib
from typing import Any

import orjson
from typing_extensions import TypedDict

_ABSENT: Any = object()


class Residue(TypedDict, total=False):
    """How one place of the original differs from what came back. It has `fields`, or `items`, or else is a leaf."""

    fields: "dict[str, Residue]"
    dropped: bool
    """The original has this map, and the trip did not bring it back."""
    added: bool
    """The trip made this map up."""
    items: "list[Residue]"
    name: str
    """A list item's name, by which it is found after an edit."""
    value: Any
    """A leaf's original value, if it had one."""
    replaces: str
    """A digest of what came back, if anything did. Whatever differs from it later is an edit."""


def find_residue(original: Any, returned: Any) -> Residue:
    """What `restore` needs to turn `returned` into `original`, which differs from it."""
    if isinstance(original, dict) and isinstance(returned, dict):
        return {"fields": _of_fields(original, returned)}
    if isinstance(original, dict) and returned is _ABSENT:
        return {"fields": _of_fields(original, {}), "dropped": True}
    if original is _ABSENT and isinstance(returned, dict):
        return {"fields": _of_fields({}, returned), "added": True}
    if _is_list_of_maps(original) and _is_list_of_maps(returned) and _line_up(original, returned):
        return {"items": list(map(_of_item, original, returned))}
    leaf: Residue = {} if original is _ABSENT else {"value": original}
    if returned is not _ABSENT:
        leaf["replaces"] = _digest(returned)
    return leaf


def restore(residue: Residue, current: Any) -> Any:
    """`current`, with the original's values wherever it still is as the trip left it. Neither argument is changed."""
    if "fields" in residue:
        start = {} if current is _ABSENT and residue.get("dropped") else current
        if not isinstance(start, dict):
            return current
        restored = start | {name: restore(each, start.get(name, _ABSENT)) for name, each in residue["fields"].items()}
        restored = {name: value for name, value in restored.items() if value is not _ABSENT}
        return _ABSENT if residue.get("added") and not restored else restored
    if "items" in residue:
        if not _is_list_of_maps(current):
            return current
        found = _match_items(residue["items"], current)
        return [restore({"fields": found.get(at, {}).get("fields", {})}, item) for at, item in enumerate(current)]
    is_unedited = residue.get("replaces") == (None if current is _ABSENT else _digest(current))
    return residue.get("value", _ABSENT) if is_unedited else current


def _of_fields(original: dict[str, Any], returned: dict[str, Any]) -> dict[str, Residue]:
    pairs = ((name, original.get(name, _ABSENT), returned.get(name, _ABSENT)) for name in original | returned)
    return {name: find_residue(before, after) for name, before, after in pairs if before != after}


def _of_item(original: dict[str, Any], returned: dict[str, Any]) -> Residue:
    item: Residue = {"replaces": _digest(returned), "fields": _of_fields(original, returned)}
    if name := _name(returned):
        item["name"] = name
    return item


def _match_items(known: list[Residue], current: list[dict[str, Any]]) -> dict[int, Residue]:
    """Which of the known items each current one is: an unchanged one, else one of its name, else one in its place."""
    found: dict[int, Residue] = {}
    left = dict(enumerate(known))
    for field, identify in (("replaces", _digest), ("name", _name)):
        places: dict[object, list[int]] = {}
        for place in reversed(left):
            places.setdefault(left[place].get(field), []).append(place)
        for at, item in enumerate(current):
            if at not in found and (identity := identify(item)) and (candidates := places.get(identity)):
                found[at] = left.pop(candidates.pop())
    # Where items were added or removed as well, or the name has changed, a place says nothing.
    if len(known) == len(current):
        found |= {at: item for at, item in left.items() if at not in found and "name" not in item}
    return found


def _line_up(original: list[dict[str, Any]], returned: list[dict[str, Any]]) -> bool:
    """Whether the trip kept each item in its place, as far as names can tell."""
    return len(original) == len(returned) and all(
        _name(after) in (None, _name(before)) for before, after in zip(original, returned, strict=True)
    )


def _is_list_of_maps(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _name(item: dict[str, Any]) -> str | None:
    return name if isinstance(name := item.get("name"), str) else None


def _digest(value: Any) -> str:
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:12]
