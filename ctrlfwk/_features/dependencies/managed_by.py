"""The managed-by annotation, byte for byte as Go ctrlfwk writes it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import orjson

from ctrlfwk._engine.primary.metadata_keys import MANAGED_BY
from ctrlfwk._model.identity import GVK, ObjectKey

LARGEST = 32 * 1024 - 1
# All of an object's annotations share 256 KiB. The margin leaves its owner's `kubectl apply` room to grow.
_ALL_ANNOTATIONS = 256 * 1024 - 4096


class Referrer(NamedTuple):
    gvk: GVK
    key: ObjectKey

    def encode(self) -> str:
        gvk = {"Group": self.gvk.group, "Version": self.gvk.version, "Kind": self.gvk.kind}
        return orjson.dumps({"name": self.key.name, "namespace": self.key.namespace, "gvk": gvk}).decode()


class Edit(NamedTuple):
    text: str | None
    """The new value. `None` removes the annotation."""
    was_garbage: bool
    left_out: int
    """How many found no room."""


def referrers(annotations: Mapping[str, str], gvk: GVK) -> list[ObjectKey]:
    """The objects of one kind that the annotation lists."""
    identities = map(_identity, _entries(annotations.get(MANAGED_BY)) or ())
    return [ObjectKey(each[3], each[2]) for each in identities if each[:2] == (gvk.group, gvk.kind)]


def room(annotations: Mapping[str, str]) -> int:
    """The longest that the annotation may be on this object."""
    taken = sum(len(name) + len(text.encode()) for name, text in annotations.items() if name != MANAGED_BY)
    return min(LARGEST, _ALL_ANNOTATIONS - taken - len(MANAGED_BY))


def edit(annotations: Mapping[str, str], changes: Mapping[Referrer, bool]) -> Edit:
    """Add the referrers marked True and remove the others. Entries that we do not understand are kept."""
    old = annotations.get(MANAGED_BY)
    parsed = _entries(old)
    entries, was_garbage = parsed or [], parsed is None
    # The version is no part of an entry's identity: the operator may have moved on to another.
    leaving = {_identity_of(referrer) for referrer, wanted in changes.items() if not wanted}
    kept = [entry for entry in entries if _identity(entry) not in leaving]
    present = {_identity(entry) for entry in kept}
    parts = [orjson.dumps(entry).decode() for entry in kept]
    free = room(annotations) - sum(len(part.encode()) + 1 for part in parts) - 1
    left_out = 0
    for referrer, wanted in changes.items():
        if wanted and _identity_of(referrer) not in present:
            part = referrer.encode()
            if len(part) + 1 > free:
                left_out += 1
                continue
            free -= len(part) + 1
            parts.append(part)
            present.add(_identity_of(referrer))
    if len(parts) == len(kept) == len(entries):
        return Edit(old, was_garbage, left_out)
    return Edit(f"[{','.join(parts)}]" if parts else None, was_garbage, left_out)


def _entries(text: str | None) -> list[Any] | None:
    """`None` for a value that is no JSON list."""
    try:
        entries = orjson.loads(text or "[]")
    except orjson.JSONDecodeError:
        return None
    return entries if isinstance(entries, list) else None


def _identity_of(referrer: Referrer) -> tuple[str, ...]:
    return referrer.gvk.group, referrer.gvk.kind, referrer.key.namespace, referrer.key.name


def _identity(entry: Any) -> tuple[str, ...]:
    try:
        parts = entry["gvk"].get("Group", ""), entry["gvk"]["Kind"], entry.get("namespace", ""), entry["name"]
    except (TypeError, KeyError, AttributeError):
        return ()
    return tuple(map(str, parts))
