"""Moves the entries of `managedFields` to the storage version.

An entry of a version that is gone makes every server-side apply fail (kubernetes#111937). And while there are entries
of two versions, a write that finds the converter down wipes them all (kubernetes#136919).
"""

from typing import Any

from ctrlfwk._model.identity import GVK
from ctrlfwk._model.patches import field_set
from ctrlfwk._model.wire import Json, entries_of
from ctrlfwk._webhook.conversion.converter import Converter, version_of
from ctrlfwk._webhook.conversion.schema import body_of


def has_old_entries(wire: Json, stored: GVK) -> bool:
    return any(entry.get("apiVersion") != stored.api_version for entry in entries_of(wire))


def move_entries(wire: Json, stored: GVK, converter: Converter | None) -> list[Json]:
    """The object's entries, all in the storage version. A field that was renamed keeps its manager."""
    moved: dict[tuple[object, ...], Json] = {}
    for entry in entries_of(wire):
        if converter and entry.get("apiVersion") != stored.api_version:
            entry = entry | {"fieldsV1": _move(entry, wire, converter)}
        entry = entry | {"apiVersion": stored.api_version}
        identity = entry.get("manager"), entry.get("operation"), entry.get("subresource")
        if twin := moved.get(identity):  # A manager that updates has an entry for each version.
            entry = entry | {"fieldsV1": field_set.owned([twin, entry])}
        moved[identity] = entry
    return list(moved.values())


def _move(entry: Json, wire: Json, converter: Converter) -> Json:
    """The fields that have the same name in both versions, and those that change when the manager's are taken away."""
    owned: Json = entry.get("fieldsV1") or {}
    version, stored = version_of(entry), converter.gvk.version
    if version not in converter.versions:
        return owned
    try:
        old = converter.convert(wire, version)
        whole = converter.convert(old, stored)
        rest = converter.convert(
            {name: old[name] for name in ("apiVersion", "kind", "metadata")} | _without(body_of(old), owned), stored
        )
    except Exception:  # Whoever writes this object is told of the fault by the conversion itself.
        return owned
    metadata = {name: each for name, each in owned.items() if name == "f:metadata"}
    return field_set.union([_changed(whole, rest, owned), metadata])


def _without(value: Json, owned: Json) -> Json:
    rest = {}
    for name, inner in value.items():
        if (fields := owned.get(f"f:{name}")) is None:
            rest[name] = inner
        elif isinstance(inner, dict):
            rest[name] = _without(inner, fields)
    return rest


def _changed(whole: Json, rest: Any, owned: Json) -> Json:
    changed = {}
    for name, value in whole.items():
        left, fields = rest.get(name) if isinstance(rest, dict) else None, owned.get(f"f:{name}")
        if isinstance(value, dict) and value:
            if inner := _changed(value, left, fields or {}):
                changed[f"f:{name}"] = inner
        elif fields is not None or value != left:
            changed[f"f:{name}"] = fields if fields and isinstance(value, list) else {}
    return changed
