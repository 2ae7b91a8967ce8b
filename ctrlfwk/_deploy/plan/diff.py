"""The fields in which two versions of an object differ, without the server's bookkeeping or ours."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ctrlfwk._engine.primary.metadata_keys import DIGEST
from ctrlfwk._model.wire import Json

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_NOT_CONTENT = ("apiVersion", "kind", "metadata", "status")


class Item(NamedTuple):
    """In a path, a list's item: by its name if all have one, or else by its index."""

    label: str | int


Path = tuple[str | Item, ...]
Difference = tuple[Path, Any, Any]
"""With the value before and after. `None` stands for a field that is not there."""


def compare(before: Json | None, after: Json | None, *, with_status: bool = False) -> list[Difference]:
    old, new = (_content(wire, with_status) if wire else {} for wire in (before, after))
    if before is None:
        return [((name,), None, value) for name, value in new.items()]
    return list(_walk((), old, new))


def within(wire: Any, shape: Any) -> Any:
    """Just the fields that `shape` has too."""
    if isinstance(wire, dict) and isinstance(shape, dict):
        return {name: within(value, shape[name]) for name, value in wire.items() if name in shape}
    if isinstance(wire, list) and isinstance(shape, list):
        return [*map(within, wire, shape), *wire[len(shape) :]]
    return wire


def _content(wire: Json, with_status: bool) -> Json:
    stored = wire.get("metadata", {})
    annotations = stored.get("annotations") or {}
    metadata = {
        "labels": stored.get("labels"),
        "annotations": {name: text for name, text in annotations.items() if name not in (DIGEST, LAST_APPLIED)},
        "finalizers": stored.get("finalizers"),
        # The UID of an owner that does not exist yet is made up.
        "ownerReferences": [
            {name: value for name, value in reference.items() if name != "uid"}
            for reference in stored.get("ownerReferences") or ()
        ],
    }
    content = {"metadata": {name: value for name, value in metadata.items() if value}}
    content |= {name: value for name, value in wire.items() if name not in _NOT_CONTENT}
    if with_status:
        content["status"] = wire.get("status") or {}
    return {name: value for name, value in content.items() if value not in (None, {})}


def _walk(path: Path, old: Any, new: Any) -> Iterator[Difference]:
    if old == new and isinstance(old, bool) == isinstance(new, bool):
        return
    # An item that comes or goes reads best in one piece.
    is_whole = (old is None or new is None) and isinstance(path[-1], Item)
    if isinstance(old, list) and isinstance(new, list):
        old_items, new_items = _by_name(old), _by_name(new)
        if old_items is None or new_items is None or not _is_in_order(old_items, new_items):
            old_items, new_items = dict(enumerate(old)), dict(enumerate(new))
        for label in {**old_items, **new_items}:
            yield from _walk((*path, Item(label)), old_items.get(label), new_items.get(label))
    elif isinstance(old, dict | None) and isinstance(new, dict | None) and (old or new) and not is_whole:
        old, new = old or {}, new or {}
        for name in sorted({*old, *new}):
            yield from _walk((*path, name), old.get(name), new.get(name))
    else:
        yield path, old, new


def _by_name(items: list[Any]) -> dict[str | int, Any] | None:
    named = {item["name"]: item for item in items if isinstance(item, dict) and isinstance(item.get("name"), str)}
    return named if len(named) == len(items) else None


def _is_in_order(old: dict[str | int, Any], new: dict[str | int, Any]) -> bool:
    return [name for name in old if name in new] == [name for name in new if name in old]
