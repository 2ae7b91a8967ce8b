"""The sets of fields in `metadata.managedFields`, and the objects that they describe.

A set is a tree of path elements: `f:name` for a field, `k:{...}` for the list item with that key, and `v:...` for an
item of a list that is a set. A node with no children is a member, and so is one that has the child `.`.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import orjson

from ctrlfwk._model.wire import Json

Path = tuple[str, ...]


def union(sets: Iterable[Json]) -> Json:
    result: Json = {}
    for fields in sets:
        for element, inner in fields.items():
            known = result.get(element, inner)
            result[element] = inner if known == inner else union([known or {".": {}}, inner or {".": {}}])
    return result


def of_path(path: Path) -> Json:
    return {path[0]: of_path(path[1:])} if path else {}


def excluding(fields: Json, path: Path) -> Json:
    """The set without this path and all that is below it."""
    rest = {element: inner for element, inner in fields.items() if element != path[0]}
    if path[1:] and (inner := fields.get(path[0])) is not None:
        kept = excluding(inner, path[1:])
        if kept or not inner:
            rest[path[0]] = kept
    return rest


def minus(fields: Json, others: Json) -> Json:
    rest = {element: minus(inner, others[element]) if element in others else inner for element, inner in fields.items()}
    return {element: inner for element, inner in rest.items() if inner or element not in others}


def holds(fields: Json, path: Path) -> bool:
    """Whether the set has this path, or something below it."""
    return not path or (path[0] in fields and holds(fields[path[0]], path[1:]))


def describe(path: Path) -> str:
    """As in `spec.ports[port=80,protocol=TCP].name`."""
    words = []
    for element in path:
        if element.startswith("k:"):
            words.append(f"[{','.join(f'{name}={value}' for name, value in orjson.loads(element[2:]).items())}]")
        else:
            words.append(f".{element[2:]}" if element.startswith("f:") else f"[{element[2:]}]")
    return "".join(words).removeprefix(".")


def parts(value: Any, known: Json) -> dict[str, Any] | None:
    """A map's fields or a list's items, by their path elements. `None` for a value that is owned as one piece.

    Only the schema says what a list's key is, so that is read from `known`, the fields that anyone owns here.
    """
    if isinstance(value, dict):
        return {f"f:{name}": inner for name, inner in value.items() if inner is not None}
    elements = [element for element in known if element[:2] in ("k:", "v:")]
    if not isinstance(value, list) or not elements:
        return None
    if elements[0].startswith("v:"):
        return {f"v:{orjson.dumps(item).decode()}": item for item in value}
    keys = {element: orjson.loads(element[2:]) for element in elements}
    return {_element_of(item, keys): item for item in value if isinstance(item, dict)}


def _element_of(item: Json, keys: dict[str, Json]) -> str:
    for element, key in keys.items():
        # A key can hold a default that the item leaves out, such as a port's protocol.
        if all(item.get(name, value) == value for name, value in key.items()):
            return element
    return "k:" + orjson.dumps({name: item[name] for name in next(iter(keys.values())) if name in item}).decode()


def _rebuilt(like: Any, found: dict[str, Any]) -> Any:
    return {element[2:]: inner for element, inner in found.items()} if isinstance(like, dict) else list(found.values())


def without(value: Any, paths: Iterable[Path], known: Json) -> Any:
    """A copy of an object that lacks what is at these paths."""
    paths, found = list(paths), parts(value, known)
    if not paths or found is None:
        return value
    kept = {
        element: without(inner, (path[1:] for path in paths if path[0] == element), known.get(element, {}))
        for element, inner in found.items()
        if (element,) not in paths
    }
    return _rebuilt(value, kept)


def extras(whole: Any, part: Any, known: Json) -> Iterator[tuple[Path, Any]]:
    """The outermost fields and items that `whole` has and `part` lacks, each with its value."""
    given = parts(part, known)
    for element, inner in (parts(whole, known) or {}).items() if given is not None else ():
        if given and element in given:
            below = extras(inner, given[element], known.get(element, {}))
            yield from (((element, *path), value) for path, value in below)
        else:
            yield (element,), inner


def changes(old: Any, new: Any, known: Json) -> Iterator[Path]:
    """The innermost paths at which two versions of an object differ."""
    if old == new:
        return
    before, after = parts(old, known), parts(new, known)
    if before is None or after is None or before == after:
        yield ()
        return
    for element in {**before, **after}:
        below = changes(before.get(element), after.get(element), known.get(element, {}))
        yield from ((element, *path) for path in below)


def describes(fields: Json, wanted: Any, live: Any) -> bool:
    """Whether the set is just that of `wanted`'s fields, and `live` has the same values in them."""
    members = {element: inner for element, inner in fields.items() if element != "."}
    if not members:  # One piece: a scalar, an atomic list or map, or a map that is owned with none of its members.
        return bool(wanted == live or wanted in ({}, []))
    given, stored = parts(wanted, members) or {}, parts(live, members) or {}
    return given.keys() == members.keys() and all(
        describes(inner, given[element], stored.get(element)) for element, inner in members.items()
    )


def is_applied_by(entry: Json, manager: str) -> bool:
    return entry.get("manager") == manager and entry.get("operation") == "Apply" and not entry.get("subresource")


def owned(entries: Iterable[Json]) -> Json:
    return union(entry.get("fieldsV1") or {} for entry in entries)


def predict_apply(live: Json, body: Json, entries: list[Json], manager: str) -> Json:
    """What a forced apply would make of an object that had these managedFields, before the server's defaults."""
    ours = owned(entry for entry in entries if is_applied_by(entry, manager))
    theirs = owned(entry for entry in entries if not is_applied_by(entry, manager))
    result: Json = _applied(live, body, ours, theirs)
    return result


def _applied(live: Any, wanted: Any, ours: Json, theirs: Json) -> Any:
    stored, given = parts(live, ours | theirs), parts(wanted, ours | theirs)
    if stored is None or given is None:
        return wanted
    result = {
        element: _applied(stored.get(element), inner, ours.get(element, {}), theirs.get(element, {}))
        for element, inner in given.items()
    }
    for element, inner in stored.items():
        if element in given:
            continue
        mine, others = ours.get(element), theirs.get(element)
        if mine is None or (others is not None and not mine):
            result[element] = inner
        elif others is not None and (element.startswith("f:") or "." in others or "." not in mine):
            result[element] = _applied(inner, type(inner)(), mine, others)
    return _rebuilt(wanted, result)
