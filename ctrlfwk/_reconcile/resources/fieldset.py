"""Does a field manager own just the fields of an apply, with just its values? Read from managedFields alone.

An object that is someone else's gets no digest annotation, so this is all that tells that an apply would be a no-op.
"""

from typing import Any

import orjson

from ctrlfwk._model.field_set import is_applied_by
from ctrlfwk._model.model import Json


def owned_fields(live: Json, manager: str) -> Json | None:
    """The manager's `fieldsV1`, or `None` if it has applied nothing."""
    for entry in live["metadata"].get("managedFields") or ():
        if is_applied_by(entry, manager):
            fields: Json = entry.get("fieldsV1") or {}
            return fields
    return None


def is_applied(body: Json, live: Json, manager: str) -> bool:
    wanted = {name: part for name, part in body.items() if name not in ("apiVersion", "kind", "metadata")}
    if metadata := {name: part for name, part in body["metadata"].items() if name not in ("name", "namespace")}:
        wanted["metadata"] = metadata
    owned = owned_fields(live, manager)
    return _owns(wanted, live, owned) if owned else not wanted


def _owns(wanted: Any, live: Any, owned: Json) -> bool:
    members = {name: inner for name, inner in owned.items() if name != "."}
    if not members:  # It is owned as one piece: a scalar, an atomic list or map, or a map with no member of ours.
        return bool(wanted == live or wanted in ({}, []))
    if isinstance(wanted, dict) and isinstance(live, dict):
        return members.keys() == {f"f:{name}" for name in wanted} and all(
            _owns(value, live.get(name), members[f"f:{name}"]) for name, value in wanted.items()
        )
    if isinstance(wanted, list) and isinstance(live, list):
        return len(members) == len(wanted) and all(_owns_item(wanted, live, *member) for member in members.items())
    return False


def _owns_item(wanted: list[Any], live: list[Any], name: str, owned: Json) -> bool:
    """`name` is `v:` and a member of a set, or `k:` and the key of an item."""
    key = orjson.loads(name[2:])
    if not name.startswith("k:"):
        return key in wanted
    # A key can hold a default that the apply left out, such as a port's protocol.
    ours = next((item for item in wanted if all(item.get(part, value) == value for part, value in key.items())), None)
    theirs = next((item for item in live if all(item.get(part) == value for part, value in key.items())), None)
    return ours is not None and _owns(ours, theirs, owned)
