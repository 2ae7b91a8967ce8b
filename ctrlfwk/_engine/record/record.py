"""What a reconciler has done on an object's behalf, kept on that object so that any later version can undo it."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

import orjson

from ctrlfwk._engine.primary.metadata_keys import DEPENDENCIES_FINALIZER, INVENTORY, RESOURCES_FINALIZER
from ctrlfwk._model.identity import GVK, ObjectKey, parse_gvk
from ctrlfwk._model.model import Json

# Other times might not fit a `datetime`. A timer is first recorded as one period ago, which may be before 1970.
_EARLIEST_TIME, _LATEST_TIME = -1e10, 1e11


class ChildScope(NamedTuple):
    """Where children may be found."""

    gvk: GVK
    namespace: str


class DependencyRef(NamedTuple):
    """An object that is not ours, and may carry our managed-by reference or our fields."""

    gvk: GVK
    key: ObjectKey


@dataclass(slots=True)
class Inventory:
    children: dict[ChildScope, bool] = field(default_factory=dict)
    """True where some must be deleted by us, and not by the garbage collector."""
    dependencies: set[DependencyRef] = field(default_factory=set)
    cleanups: set[str] = field(default_factory=set)
    """The author's finalizers."""
    has_finalize_hooks: bool = False
    condition: str = ""
    """A named reconciler's own condition."""
    fields: set[DependencyRef] = field(default_factory=set)
    """Others' objects in which it may own fields."""
    timers: dict[str, float] = field(default_factory=dict)
    """When each last ran, in seconds since the epoch."""
    is_ordered: bool = False
    """Whether a child may have stored edges, which a deletion must then look for."""
    jobs: set[str] = field(default_factory=set)
    """A digest of each Job that has run, and is not to be made again."""

    def copy(self) -> "Inventory":
        children, dependencies, cleanups = dict(self.children), set(self.dependencies), set(self.cleanups)
        rest = set(self.fields), dict(self.timers), self.is_ordered, set(self.jobs)
        return Inventory(children, dependencies, cleanups, self.has_finalize_hooks, self.condition, *rest)

    def finalizers(self, reconciler: str) -> set[str]:
        needed = set(self.cleanups)
        if self.dependencies:
            needed.add(DEPENDENCIES_FINALIZER)
        if self.has_finalize_hooks or self.fields or any(self.children.values()):
            needed.add(RESOURCES_FINALIZER + reconciler)
        return needed

    def encode(self, namespace: str) -> str | None:
        """The annotation's value. The owner's own `namespace` is left out, so that a copy elsewhere stays true."""
        record: Json = {
            "children": [
                _reference(scope.gvk, scope.namespace, namespace) | ({"delete": True} if delete else {})
                for scope, delete in sorted(self.children.items())
            ],
            "dependencies": _encode_refs(self.dependencies, namespace),
            "cleanups": sorted(self.cleanups),
            "finalizeHooks": self.has_finalize_hooks,
            "condition": self.condition,
            "ordered": self.is_ordered,
            "fields": _encode_refs(self.fields, namespace),
            "timers": {name: _encode_time(last) for name, last in sorted(self.timers.items())},
            "jobs": sorted(self.jobs),
        }
        record = {name: value for name, value in record.items() if value}
        return orjson.dumps(record).decode() if record else None


def _encode_refs(refs: set[DependencyRef], own: str) -> list[Json]:
    return [_reference(gvk, key.namespace, own) | {"name": key.name} for gvk, key in sorted(refs)]


def _decode_refs(entries: Iterable[Json], own: str) -> set[DependencyRef]:
    return {
        DependencyRef(_gvk(each), ObjectKey(_text(each["name"]), _text(each.get("namespace", own)))) for each in entries
    }


def _encode_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _decode_times(entries: Json) -> dict[str, float]:
    times = {name: round(datetime.fromisoformat(text).timestamp(), 3) for name, text in entries.items()}
    return {name: seconds for name, seconds in times.items() if _EARLIEST_TIME <= seconds < _LATEST_TIME}


def _reference(gvk: GVK, namespace: str, own: str) -> Json:
    reference = {"apiVersion": gvk.api_version, "kind": gvk.kind}
    return reference if namespace == own else {**reference, "namespace": namespace}


def decode(text: str | None, namespace: str) -> Inventory:
    """Anyone who can edit the object can edit this, so garbage reads as an empty inventory."""
    return _decode(text, namespace).copy() if text else Inventory()


@functools.lru_cache(maxsize=256)  # The objects of one kind tend to have the same inventory.
def _decode(text: str, namespace: str) -> Inventory:
    try:
        record = orjson.loads(text)
        return Inventory(
            {
                ChildScope(_gvk(each), _text(each.get("namespace", namespace))): each.get("delete") is True
                for each in record.get("children", ())
            },
            _decode_refs(record.get("dependencies", ()), namespace),
            set(map(_text, record.get("cleanups", ()))),
            record.get("finalizeHooks") is True,
            _text(record.get("condition", "")),
            _decode_refs(record.get("fields", ()), namespace),
            timers=_decode_times(record.get("timers", {})),
            is_ordered=record.get("ordered") is True,
            jobs=set(map(_text, record.get("jobs", ()))),
        )
    except (ValueError, TypeError, AttributeError, KeyError):
        return Inventory()


def _gvk(reference: Json) -> GVK:
    return parse_gvk(_text(reference["apiVersion"]), _text(reference["kind"]))


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def others(metadata: Json, reconciler: str) -> dict[str, Inventory]:
    """The inventories of the object's other reconcilers, in this process or another."""
    annotations: Mapping[str, str] = metadata.get("annotations") or {}
    return {
        name.removeprefix(INVENTORY): decode(text, metadata.get("namespace", ""))
        for name, text in annotations.items()
        if name.startswith(INVENTORY) and name != INVENTORY + reconciler
    }


def if_retired(reconciler: str) -> str:
    return f"If that one was renamed or removed, run `ctrlfwk release --reconciler {reconciler}`"


def metadata_patch(metadata: Json, reconciler: str, inventory: Inventory, ours: Iterable[str]) -> Json:
    """What must change for the object to carry this inventory. `ours` are finalizers that may have to go."""
    patch: Json = {}
    text = inventory.encode(metadata.get("namespace", ""))
    if text != (metadata.get("annotations") or {}).get(INVENTORY + reconciler):
        patch["annotations"] = {INVENTORY + reconciler: text}
    present: list[str] = metadata.get("finalizers") or []
    needed = inventory.finalizers(reconciler)
    spare = set(present).intersection(ours) - needed
    if spare:  # A finalizer that several reconcilers need is removed by the last of them.
        for name, other in others(metadata, reconciler).items():
            spare -= other.finalizers(name)
    # The server allows no new finalizer once a deletion has begun.
    missing = [] if metadata.get("deletionTimestamp") else sorted(needed.difference(present))
    if spare or missing:
        patch["finalizers"] = [*(name for name in present if name not in spare), *missing]
    return patch
