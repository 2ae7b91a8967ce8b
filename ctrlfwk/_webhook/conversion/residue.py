"""What an object loses on a trip through another version, and how that is put back where nobody has edited it."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from typing_extensions import TypedDict

from ctrlfwk._model.wire import Json, canonical

_ABSENT: Any = object()

KeysOf = Callable[[list[Json]], Sequence[str]]
"""The fields that tell apart the items of one of the original's lists, if its schema names any."""


class Residue(TypedDict, total=False):
    """How one place of the original differs from what came back. It has `fields`, or `items`, or else is a leaf."""

    fields: "dict[str, Residue]"
    dropped: bool
    """The original has this map or item, and the trip did not bring it back."""
    added: bool
    """The trip made this map or item up."""
    items: "list[Residue]"
    """Those that came back, in that order, and then those that were dropped."""
    key: Json
    """An item's key fields, by which it is found after an edit."""
    name: str
    """The same, in a list that has no keys."""
    at: int
    """An item's place in the original, where that is not its place in `items`."""
    value: Any
    """A leaf's original value, if it had one."""
    replaces: str
    """A digest of what came back, if anything did. Whatever differs from it later is an edit."""


def find_residue(original: Any, returned: Any, keys_of: KeysOf) -> Residue:
    """What `restore` needs to turn `returned` into `original`, which differs from it."""
    if isinstance(original, dict) and isinstance(returned, dict):
        return {"fields": _of_fields(original, returned, keys_of)}
    if isinstance(original, dict) and returned is _ABSENT:
        return {"fields": _of_fields(original, {}, keys_of), "dropped": True}
    if original is _ABSENT and isinstance(returned, dict):
        return {"fields": _of_fields({}, returned, keys_of), "added": True}
    if _is_list_of_maps(original) and _is_list_of_maps(returned) and (items := _of_items(original, returned, keys_of)):
        return {"items": items}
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
        return _restore_items(residue["items"], current) if _is_list_of_maps(current) else current
    is_unedited = residue.get("replaces") == (None if current is _ABSENT else _digest(current))
    return residue.get("value", _ABSENT) if is_unedited else current


def split(fields: dict[str, Residue], path: tuple[str, ...] = ()) -> Iterator[tuple[str, dict[str, Residue]]]:
    """A residue for each leaf or list, with a digest of its path. They may be restored in any order."""
    for name, residue in fields.items():
        if inner := residue.get("fields"):
            yield from ((at, {name: residue | {"fields": part}}) for at, part in split(inner, (*path, name)))
        else:
            yield _digest([*path, name]), {name: residue}


def _of_fields(original: Json, returned: Json, keys_of: KeysOf) -> dict[str, Residue]:
    pairs = ((name, original.get(name, _ABSENT), returned.get(name, _ABSENT)) for name in original | returned)
    return {name: find_residue(before, after, keys_of) for name, before, after in pairs if before != after}


def _of_items(original: list[Json], returned: list[Json], keys_of: KeysOf) -> list[Residue]:
    """Empty where nothing says which item has become which."""
    keys = keys_of(original)
    # A key that the other version lacks comes back as its default, so the first key may have to do alone.
    ways = [keys, keys[:1]] if keys else [["name"]]
    known = [[_key(each, way) for each in original] for way in ways]
    is_in_place = known[-1] == [_key(each, ways[-1]) for each in returned]
    places = dict(enumerate(range(len(original)))) if is_in_place else _pair(known, ways, returned)
    left, lost = _unpaired(returned, places), sorted(set(range(len(original))) - set(places.values()))
    if len(left) == len(lost):
        places |= zip(left, lost, strict=True)
    elif not all(_key(each, ways[-1]) for each in (*original, *returned)):
        return []
    items: list[Residue] = []
    for at, item in enumerate(returned):
        items.append({"replaces": _digest(item), **_identity(item, keys)})
        if at in places:
            items[-1]["fields"] = _of_fields(original[places[at]], item, keys_of)
        else:
            items[-1]["added"] = True
    for place in sorted(set(range(len(original))) - set(places.values())):
        places[len(items)] = place
        items.append({**find_residue(original[place], _ABSENT, keys_of), **_identity(original[place], keys)})
    for at, place in places.items():
        if place != at:
            items[at]["at"] = place
    return items


def _identity(item: Json, keys: Sequence[str]) -> Residue:
    if keys:
        return {"key": {name: item.get(name) for name in keys}}
    return {"name": name} if isinstance(name := item.get("name"), str) else {}


def _restore_items(known: list[Residue], current: list[Json]) -> list[Json]:
    found = _match_items(known, current)
    restored = {
        at: restore({"fields": known[found[at]].get("fields", {})}, item) if at in found else item
        for at, item in enumerate(current)
        if not (at in found and known[found[at]].get("added") and known[found[at]].get("replaces") == _digest(item))
    }

    def place(index: int) -> int:
        return known[index].get("at", index)

    slots = [at for at in restored if at in found and not known[found[at]].get("added")]
    if slots == sorted(slots, key=found.__getitem__):  # Otherwise the user has chosen an order.
        moved = [restored[at] for at in sorted(slots, key=lambda at: place(found[at]))]
        restored |= zip(slots, moved, strict=True)
    items = list(restored.values())
    for index in _unpaired(known, {index: at for at, index in found.items()}):
        if known[index].get("dropped"):
            items.insert(place(index), restore({"fields": known[index].get("fields", {})}, {}))
    return items


def _match_items(known: list[Residue], current: list[Json]) -> dict[int, int]:
    """Which of the known items each current one is: an unchanged one, else one of its key, else one in its place."""
    keys = next((sorted(each["key"]) for each in known if "key" in each), ["name"])
    identities = [each.get("key") or {"name": each.get("name")} for each in known]
    digests = [each.get("replaces") for each in known]
    found = _pair([digests, [_key(each, keys) for each in identities]], [None, keys], current)
    # Where items were added or removed as well, or have a key, a place says nothing.
    if len(known) == len(current):
        nameless = {at for at, each in enumerate(known) if not each.keys() & {"key", "name"}} - set(found.values())
        found |= {at: at for at in _unpaired(current, found) if at in nameless}
    return found


def _pair(known: list[list[str | None]], ways: Sequence[Sequence[str] | None], items: list[Json]) -> dict[int, int]:
    """From an item's place to a known one's. Each way, in turn, goes by some of the fields, or by all of them."""
    found: dict[int, int] = {}
    for identities, way in zip(known, ways, strict=True):
        places: dict[str | None, list[int]] = {}
        for place in sorted(set(range(len(identities))) - set(found.values()), reverse=True):
            places.setdefault(identities[place], []).append(place)
        for at in _unpaired(items, found):
            identity = _digest(items[at]) if way is None else _key(items[at], way)
            if identity and (candidates := places.get(identity)):
                found[at] = candidates.pop()
    return found


def _unpaired(items: Sequence[object], found: dict[int, int]) -> list[int]:
    return [at for at in range(len(items)) if at not in found]


def _key(item: Json, names: Sequence[str]) -> str | None:
    values = [item.get(name) for name in names]
    is_key = any(value is not None for value in values) and (names != ["name"] or isinstance(values[0], str))
    return _digest(values) if is_key else None


def _is_list_of_maps(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _digest(value: Any) -> str:
    return hashlib.sha256(canonical(value)).hexdigest()[:12]
