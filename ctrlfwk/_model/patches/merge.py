"""JSON merge patches (RFC 7386): making one, applying one, and telling whether one would change anything."""

from typing import Any

from ctrlfwk._model.wire import Json


def difference(old: Json, new: Json) -> Json:
    """The patch that turns `old` into `new`."""
    patch: Json = {name: None for name in old if name not in new}
    for name, value in new.items():
        before = old.get(name)
        if isinstance(value, dict) and isinstance(before, dict):
            if inner := difference(before, value):
                patch[name] = inner
        elif value != before or isinstance(value, bool) != isinstance(before, bool):
            patch[name] = value
    return patch


def merged(target: Any, patch: Json) -> Json:
    result = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        else:
            result[name] = merged(result.get(name), value) if isinstance(value, dict) else value
    return result


def contains(whole: Any, part: Any) -> bool:
    """Whether `whole` says all that `part` says. The server may have added fields, and dropped empty ones."""
    if whole is None:
        return is_empty(part)
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(contains(whole.get(name), value) for name, value in part.items())
    if isinstance(part, list):
        return isinstance(whole, list) and len(whole) == len(part) and all(map(contains, whole, part))
    return bool(whole == part)


def is_empty(value: Any) -> bool:
    """Whether it is null, or only empty maps and lists, which the server may not store."""
    return all(map(is_empty, value.values())) if isinstance(value, dict) else value is None or value == []


def without_nulls(value: Any) -> Any:
    """A deep copy. A key with no value, such as `creationTimestamp: null`, is dropped, as `kubectl apply` drops it."""
    if isinstance(value, dict):
        return {name: without_nulls(inner) for name, inner in value.items() if inner is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value
