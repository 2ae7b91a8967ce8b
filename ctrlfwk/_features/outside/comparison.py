"""Which declared fields a thing lacks. A field that is `None` is not declared."""

from ctrlfwk._features.outside.provider import OutsideObject
from ctrlfwk._model.model import Json, Model
from ctrlfwk._model.secrets import secret_paths
from ctrlfwk._runtime.logs.redaction import MASK

_OURS = ("id", "mark")


def split_secrets(thing: OutsideObject) -> tuple[Json, Json]:
    """Its declared fields in their wire form: those that hold no secret, and those that do."""
    hidden = {path[0] for path in secret_paths(type(thing))}
    wire = {name: value for name, value in thing.to_wire().items() if name not in _OURS and value is not None}
    return {name: wire[name] for name in wire if name not in hidden}, {
        name: wire[name] for name in wire if name in hidden
    }


def differences(desired: OutsideObject, live: OutsideObject) -> list[str]:
    """A secret counts only if the system gives it back."""
    names = (name for name in type(desired).model_fields if name not in _OURS)
    return [name for name in names if not _holds(getattr(live, name), getattr(desired, name))]


def _holds(live: object, wanted: object) -> bool:
    if wanted is None or wanted == live or (live is None and _is_secret(wanted)):
        return True
    if isinstance(wanted, Model) and isinstance(live, Model):
        return all(_holds(getattr(live, name, None), getattr(wanted, name)) for name in type(wanted).model_fields)
    if isinstance(wanted, list) and isinstance(live, list):
        return len(wanted) == len(live) and all(map(_holds, live, wanted))
    return False


def _is_secret(value: object) -> bool:
    if isinstance(value, dict | list):
        return bool(value) and all(map(_is_secret, value.values() if isinstance(value, dict) else value))
    return hasattr(value, "get_secret_value")


def shown(thing: OutsideObject, *, is_secret_new: bool = False) -> Json:
    """For a plan, in the form of an object."""
    plain, hidden = split_secrets(thing)
    return {"metadata": {}, **plain, **dict.fromkeys(hidden, f"{MASK} (new)" if is_secret_new else MASK)}
