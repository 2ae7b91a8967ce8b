"""Is an apply a no-op? Decided for any kind from the live object alone, so the answer survives a restart.

Values cannot be compared, because the server fills in defaults and rewrites `cpu: 0.5` as `500m`. So a digest of
what was last applied, kept in an annotation, tells whether *we* want something new. And managedFields tells whether
*someone else* changed it, because whoever edits or removes a field takes it out of our entry.
"""

import hashlib
from typing import Any

import orjson

from ctrlfwk._engine.context.desired import is_secret
from ctrlfwk._engine.primary.metadata_keys import DIGEST
from ctrlfwk._model.patches.field_set import is_applied_by
from ctrlfwk._model.patches.merge import contains
from ctrlfwk._model.wire import Json, annotations_of, canonical, entries_of


def stamp(body: Json) -> None:
    """Put the body's digest into it."""
    # A digest of a Secret's values would let anyone who sees the annotation test guesses.
    public = {**body, "data": sorted(body.get("data") or ())} if is_secret(body) else body
    # The controller reference is checked like any field. Left out, its UID cannot make two clusters' digests differ.
    references = [each for each in body["metadata"].get("ownerReferences", ()) if not each.get("controller")]
    public = {**public, "metadata": {**body["metadata"], "ownerReferences": references}}
    digest = hashlib.sha256(canonical(public)).hexdigest()[:24]
    body["metadata"].setdefault("annotations", {})[DIGEST] = digest


def is_same_intent(body: Json, live: Json) -> bool:
    """Whether this stamped body is the one that was last applied."""
    if annotations_of(live).get(DIGEST) != body["metadata"]["annotations"][DIGEST]:
        return False
    return not is_secret(body) or contains(live.get("data"), body.get("data") or {})


def is_intact(body: Json, live: Json, manager: str) -> bool:
    """Whether each of the body's fields is still ours, or has just the value that we want."""
    for entry in entries_of(live):
        if is_applied_by(entry, manager):
            return _holds(body, live, entry.get("fieldsV1") or None)
    return False


def _holds(wanted: Any, live: Any, owned: Json | None) -> bool:
    if wanted is None or wanted == live:
        return True
    if live is None:
        # The server does not store a zero value of a plain field, such as `hostNetwork: false`.
        return _has_no_owner(wanted) if owned is None else _is_zero(wanted)
    if owned is None:
        return False
    if not owned:  # We own it as one piece: a scalar, or an atomic list or map.
        # A free-form map that has lost all of our keys looks the same, so maps are compared after all.
        return not isinstance(wanted, dict) or contains(live, wanted)
    if isinstance(wanted, dict) and isinstance(live, dict):
        for name, value in wanted.items():  # Every reconcile comes here, and most fields are simply equal.
            if value != (stored := live.get(name)) and not _holds(value, stored, owned.get(f"f:{name}")):
                return False
        return True
    if isinstance(wanted, list) and isinstance(live, list):
        # An item that leaves out a part of its key could be taken for another, so the count must be right too.
        has_all_keys = sum(name != "." for name in owned) >= len(wanted)
        places = [
            live.index(item) if item in live else _place_of(item, live, owned) if has_all_keys else -1
            for item in wanted
        ]
        # Nobody owns the order, though it decides which init container runs first, and what $(VAR) expands to.
        return -1 not in places and places == sorted(places)
    return False


def _place_of(wanted: Any, live: list[Any], owned: Json) -> int:
    """Where the live list has this item intact, or -1."""
    if not isinstance(wanted, dict):
        return -1
    for name, fields in owned.items():
        key = orjson.loads(name[2:]) if name.startswith("k:") else None
        # A key can hold a default that we left out, such as a port's protocol.
        if key and all(wanted.get(part, value) == value for part, value in key.items()):
            place = next((place for place, item in enumerate(live) if contains(item, key)), -1)
            if place >= 0 and _holds(wanted, live[place], fields):
                return place
    return -1


def _has_no_owner(value: Any) -> bool:
    """Whether managedFields would not list it anyway. It does list an empty map, which can mean "all"."""
    return bool(value) and all(map(_has_no_owner, value.values())) if isinstance(value, dict) else value in (None, [])


def _is_zero(value: Any) -> bool:
    return all(map(_is_zero, value.values())) if isinstance(value, dict) else not value


def has_changed(before: Json, after: Json) -> bool:
    """Whether an apply changed more than bookkeeping. The status may have moved by itself meanwhile."""
    return content_of(before) != content_of(after)


def content_of(wire: Json) -> Json:
    authored = {part: wire["metadata"].get(part) for part in ("labels", "ownerReferences", "finalizers")}
    return wire | {"metadata": authored | {"annotations": {**annotations_of(wire), DIGEST: None}}, "status": None}
