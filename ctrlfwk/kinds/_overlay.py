"""Users' overrides, merged into an object as `kubectl patch` merges them: a strategic merge patch."""

import difflib
import functools
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple, TypeVar, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError

from ctrlfwk._model.annotations import element_of, is_model, unwrap, wire_fields
from ctrlfwk._model.errors import TerminalError, UsageError, describe_invalid
from ctrlfwk._model.identity import parse_gvk
from ctrlfwk._model.markers import ListMap
from ctrlfwk._model.model import Model, camel
from ctrlfwk._model.objects.custom_resource import CustomResource, is_foreign
from ctrlfwk._model.objects.unstructured import Unstructured
from ctrlfwk._model.secrets import revealed
from ctrlfwk._model.units.quantity import QUANTITY
from ctrlfwk._model.wire import Json
from ctrlfwk.kinds._index import KINDS
from ctrlfwk.kinds._merge_keys import MERGE_KEYS, REPLACED
from ctrlfwk.kinds._scalars import Quantity

_ModelT = TypeVar("_ModelT", bound=Model)

_DIRECTIVES = ("$patch", "$retainKeys")


def overlay(base: _ModelT, *patches: Model | Mapping[str, Any] | None) -> _ModelT:
    """A new object, with each patch merged into `base` in turn by Kubernetes' rules. No argument is changed.

    Maps are merged. Containers, env and volumes are merged by name, ports by their number, and a `ListMap` by its
    keys; other lists are replaced. `null` removes a field, and `$patch: delete` an item.
    Unlike kubectl, it tells `53/TCP` from `53/UDP` where a list has both.

    Args:
        base: Any model: a whole object, or a part such as a `PodTemplateSpec`.
        *patches: Each is a dict in wire names, or a model, in which `None` means absent and a default counts as set.
            A patch that is `None` is skipped.

    Raises:
        TerminalError: A patch does not fit. The message has the path within the patch, and none of its values.
    """
    if not isinstance(base, Model):
        raise UsageError(f"overlay takes a model as its base, not a {type(base).__name__}. Use Model.from_wire.")
    # These models know only some of an object's fields.
    is_open = isinstance(base, Unstructured) or (isinstance(base, CustomResource) and is_foreign(type(base)))
    root = _Place(_model_of(base), "", is_open)
    wire = Model.to_wire(base)
    try:
        for patch in patches:
            if patch is not None:
                wire = _merge(wire, revealed(patch, patch), root)
        return type(base).from_wire(wire)
    except _Misfit as misfit:
        problem = str(misfit)
    except ValidationError as error:
        problem = describe_invalid(error)
    raise TerminalError(f"Bad override of a {root.annotation.__name__}, at {problem}.")


class _Misfit(Exception):
    pass


class _Place(NamedTuple):
    """Where a value stands in a patch, and how it is merged there."""

    annotation: Any
    path: str
    is_open: bool
    """Whether a field that the model does not know is let through."""
    is_built_in: bool = False
    keys: tuple[str, ...] | None = None
    """For a list that is merged: what an item is matched by. Empty for a set of plain values."""
    tie_breakers: tuple[str, ...] = ()
    is_replaced: bool = False

    def inner(self, annotation: Any, step: str) -> "_Place":
        return _Place(annotation, self.path + step, self.is_open, self.is_built_in)

    def refuse(self, reason: str) -> _Misfit:
        return _Misfit(f"{self.path.removeprefix('.') or 'the top'}: {reason}")


def _model_of(base: Model) -> type[Model]:
    """An `Unstructured` of a built-in kind has that kind's merge keys."""
    if isinstance(base, Unstructured):
        gvk = parse_gvk(base.api_version or "", base.kind or "")
        if (entry := KINDS.get((gvk.group, gvk.kind))) and entry.version == gvk.version:
            model: type[Model] = getattr(import_module(entry.module), entry.class_name)
            return model
    return type(base)


def _merge(old: Any, patch: Any, place: _Place) -> Any:
    patch = _plain(patch)
    type = unwrap(place.annotation)[0]
    wants_map, wants_list = is_model(type) or get_origin(type) is dict, get_origin(type) is list
    if wants_map and not isinstance(patch, Mapping):
        raise place.refuse("it must be a map")
    if wants_list and not isinstance(patch, list | tuple):
        raise place.refuse("it must be a list")
    if place.is_built_in and not (wants_map or wants_list):
        _check_value(patch, place)
    if isinstance(patch, Mapping):
        return _merge_map(old if isinstance(old, dict) and not place.is_replaced else {}, patch, place)
    if isinstance(patch, list | tuple):
        return _merge_list(old if isinstance(old, list) else [], patch, place)
    return patch


def _plain(patch: Any) -> Any:
    return Model.to_wire(patch) if isinstance(patch, Model) else patch


def _merge_map(old: Json, patch: Mapping[str, Any], place: _Place) -> Json:
    directive, kept = _directive(patch, place), patch.get("$retainKeys", list(old))
    if directive == "delete":
        return {}
    if not isinstance(kept, list):
        raise place.inner(Any, ".$retainKeys").refuse("it must be a list of field names")
    result = {} if directive else {name: value for name, value in old.items() if name in kept}
    for name, value in patch.items():
        if name in _DIRECTIVES:
            continue
        here = _field(place, str(name), is_present=name in old)
        if value is None:
            result.pop(name, None)
        elif name in result or not (isinstance(value, Mapping) and value.get("$patch") == "delete"):
            result[name] = _merge(result.get(name), value, here)
    return result


def _directive(patch: Mapping[str, Any], place: _Place) -> str | None:
    directive: str | None = patch.get("$patch")
    if directive not in (None, "delete", "replace"):
        raise place.inner(Any, ".$patch").refuse("it must be delete or replace")
    return directive


def _field(place: _Place, wire: str, *, is_present: bool) -> _Place:
    model = unwrap(place.annotation)[0]
    here = place.inner(element_of(model), f".{wire}")
    if wire.startswith(("$setElementOrder/", "$deleteFromPrimitiveList/")):
        raise here.refuse(f"the only directives are {' and '.join(_DIRECTIVES)}")
    if not is_model(model):
        return here
    fields = _fields_of(model)
    if wire in fields:
        return fields[wire]._replace(path=here.path, is_open=place.is_open)
    if not (place.is_open or is_present or (issubclass(model, Model) and model._unknown_keywords() == "allow")):
        close = difflib.get_close_matches(camel(wire), fields, 1)
        raise here.refuse(f"a {model.__name__} has no such field" + (f". The nearest is {close[0]}" if close else ""))
    return here


@functools.lru_cache(maxsize=512)
def _fields_of(model: type[BaseModel]) -> dict[str, _Place]:
    built_in = next((each.__name__ for each in model.__mro__ if each.__module__.startswith("ctrlfwk.")), "")
    fields = {}
    for wire, name in wire_fields(model).items():
        annotation = model.model_fields[name].rebuild_annotation()
        place = _Place(annotation, "", False, is_built_in=model.__module__.startswith("ctrlfwk."))
        type, markers = unwrap(annotation)
        if (keys := MERGE_KEYS.get((built_in, wire))) is not None:
            place = place._replace(keys=keys[:1], tie_breakers=keys[1:])
        for marker in markers:
            if isinstance(marker, ListMap) and is_model(item := unwrap(element_of(type))[0]):
                place = place._replace(
                    keys=tuple(key if key in wire_fields(item) else camel(key) for key in marker.keys)
                )
        fields[wire] = place._replace(is_replaced=(built_in, wire) in REPLACED)
    return fields


def _check_value(value: Any, place: _Place) -> None:
    """The merged object is validated too, but an index in its paths is not the one that the user wrote."""
    try:
        _adapter(place.annotation).validate_python(value)
    except ValidationError as error:
        raise place.refuse(error.errors()[0]["msg"]) from None
    # The server's own refusal of a bad quantity names no field.
    if place.annotation in (Quantity, Quantity | None) and not QUANTITY.fullmatch(str(value)):
        raise place.refuse("it must be a quantity, such as 500m or 1Gi")


_adapter: Callable[[Any], TypeAdapter[Any]] = functools.cache(TypeAdapter)


def _merge_list(old: list[Any], patch: Sequence[Any], place: _Place) -> list[Any]:
    item_type = element_of(unwrap(place.annotation)[0])
    items = [(_plain(item), place.inner(item_type, f"[{index}]")) for index, item in enumerate(patch)]
    if any(item == {"$patch": "replace"} for item, _ in items):
        old, items = [], [(item, here) for item, here in items if item != {"$patch": "replace"}]
    if place.keys is None:
        for item, here in items:
            if isinstance(item, Mapping) and "$patch" in item:
                raise here.refuse("this list is replaced whole, so list the items to keep, with no $patch")
        return [_merge(None, item, here) for item, here in items]
    if not place.keys:
        values = dict.fromkeys(_merge(None, item, here) for item, here in items)
        return _in_order([(value, value) for value in dict.fromkeys(old)], {value: value for value in values})
    return _merge_items(old, items, place)


def _merge_items(old: list[Json], items: list[tuple[Any, _Place]], place: _Place) -> list[Json]:
    key_of = _key_function(old, items, place)
    deleted = {key_of(item) for item, here in items if _directive(item, here) == "delete"}
    kept = [(key_of(item), item) for item in old if key_of(item) not in deleted]
    first = dict(reversed(kept))
    patched: dict[object, Json] = {}
    for item, here in items:
        if item.get("$patch") != "delete":
            key = key_of(item)
            patched[key] = _merge(patched.get(key, first.get(key)), item, here)
    return _in_order(kept, patched)


def _key_function(old: list[Json], items: list[tuple[Any, _Place]], place: _Place) -> Callable[[Json], object]:
    """What tells the items of this list apart. It checks that each of the patch's has it."""
    keys, model = place.keys or (), unwrap(element_of(unwrap(place.annotation)[0]))[0]
    fields = {wire: model.model_fields[name] for wire, name in wire_fields(model).items()}
    defaults = {key: fields[key].default for key in keys if key in fields and not fields[key].is_required()}
    defaults["protocol"] = defaults.get("protocol") or "TCP"  # As the server defaults a port's.

    def values(item: Json, names: Sequence[str]) -> tuple[str, ...]:
        # As text, since the model will read a port of "80" as 80.
        return tuple(str(defaults.get(name) if item.get(name) is None else item[name]) for name in names)

    for item, here in items:
        if not isinstance(item, Mapping):
            raise here.refuse("it must be a map")
        if missing := [key for key in keys if item.get(key) is None and defaults.get(key) is None]:
            raise here.refuse(f"it needs a {missing[0]}, by which the items of this list are merged")
    # kubectl goes by a port's number alone, and so mixes up 53/TCP and 53/UDP where a list has both.
    counts = Counter(values(item, keys) for item in old) | Counter(
        values(item, keys) for item, _ in items if "$patch" not in item
    )
    return lambda item: values(item, (*keys, *place.tie_breakers) if counts[values(item, keys)] > 1 else keys)


def _in_order(old: list[tuple[object, Any]], patched: Mapping[object, Any]) -> list[Any]:
    """kubectl's order: the patch's items keep theirs, and an untouched one stays ahead of those that it was ahead of.

    So a new item comes as early as the patch's order allows.
    """
    positions = {key: position for position, (key, _) in reversed(list(enumerate(old)))}
    untouched = deque(
        (position, item) for position, (key, item) in enumerate(old) if key not in patched or positions[key] != position
    )
    result = []
    for key, item in patched.items():
        while untouched and untouched[0][0] < positions.get(key, -1):
            result.append(untouched.popleft()[1])
        result.append(item)
    return result + [item for _, item in untouched]
