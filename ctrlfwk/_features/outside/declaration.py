"""What an author said of one thing, and which of its fields the live one lacks. One that is `None` is not declared."""

from collections.abc import Callable
from typing import Any

from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.steps.resource import Resource
from ctrlfwk._features.outside.entry import Address, reference_to
from ctrlfwk._features.outside.provider import OutsideObject, Provider, name_of_provider
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.model import Model
from ctrlfwk._model.objects.kube_object import KubeObject, gvk_of
from ctrlfwk._model.secrets import secret_paths
from ctrlfwk._model.wire import Json
from ctrlfwk._runtime.logs.redaction import MASK

_OURS = ("id", "mark")


class ThingDeclaration(Resource):
    _provider: Provider[Any]
    _mutator: Callable[[Any], Any] | None = None
    _needs_connection: bool = False
    _connection: KubeObject | Resource | None = None
    _inside: Resource | None = None
    _adopt: bool = False
    _create_only: bool = False

    async def _address(self, state: ReconcileState) -> Address | None:
        """`None` while it has no connection."""
        given, reference = self._connection, ""
        if isinstance(given, Resource):
            reference = await reference_of(state, given)
        elif given:
            reference = reference_to(gvk_of(given), ObjectKey(given.name, given.namespace))
        elif self._needs_connection:
            return None
        return Address(name_of_provider(self._provider), self._resolve_key().name, reference)

    def _desired(self, live: OutsideObject | None) -> OutsideObject:
        given = live and live.model_copy(deep=True)  # An edit of it would hide the drift.
        model: type[OutsideObject] = self._model
        if not isinstance(desired := self._mutator(given) if self._mutator else model(), model):
            raise UsageError(f"The mutator returned a {type(desired).__name__}. Return a {self._model.__name__}.")
        return desired


async def reference_of(state: ReconcileState, resource: Resource) -> str:
    return reference_to(resource._gvk, await resource._locate(state, resource._resolve_key()))


def split_secrets(thing: OutsideObject) -> tuple[Json, Json]:
    """Its declared fields in their wire form: those that hold no secret, and those that do."""
    hidden = {path[0] for path in secret_paths(type(thing))}
    wire = {name: value for name, value in thing.to_wire().items() if name not in _OURS and value is not None}
    secret = {name: wire.pop(name) for name in list(wire) if name in hidden}
    return wire, secret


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
