"""An object's wire form, which is its JSON as the API server has it, and how its metadata is read."""

import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import orjson

from ctrlfwk._model.identity import ObjectKey

Json: TypeAlias = dict[str, Any]
"""An object, or a part of one."""

shared: Callable[[str], str] = str if (3, 12) <= sys.version_info < (3, 12, 7) else sys.intern
"""Gives one string for all equal ones, except in the Pythons that never free an interned one."""


def canonical(value: object) -> bytes:
    """The same JSON for equal values. Digests of it are stored in clusters, so these bytes must never change."""
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def key_of(wire: Json) -> ObjectKey:
    metadata = wire["metadata"]
    return ObjectKey(metadata["name"], shared(metadata.get("namespace", "")))


def version_of(wire: Json) -> int:
    """Versions of one resource are ordered integers. An aggregated server's that are not count as 0: never cached."""
    try:
        return int(wire["metadata"].get("resourceVersion", 0))
    except ValueError:
        return 0


def annotations_of(wire: Json) -> dict[str, str]:
    return wire["metadata"].get("annotations") or {}


def entries_of(wire: Json) -> list[Json]:
    return wire["metadata"].get("managedFields") or []


def finalizers_of(wire: Json | None) -> list[str]:
    return (wire["metadata"].get("finalizers") or []) if wire else []


def controller_of(metadata: Json) -> Json | None:
    return next((each for each in metadata.get("ownerReferences") or () if each.get("controller")), None)
