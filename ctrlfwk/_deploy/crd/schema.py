"""A model's structural schema: the only form that a CRD takes, with no references and one type for each value."""

import json
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel

from ctrlfwk._deploy.crd.constraints import constraints_of
from ctrlfwk._deploy.crd.transitions import settle_rules
from ctrlfwk._deploy.crd.union import INT_OR_STRING, SCALARS, merge_union
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.markers import IMMUTABLE, LIST_KEYS, LIST_TYPE, RULES
from ctrlfwk._model.model import camel
from ctrlfwk._model.schema.json_schema import EMBEDDED, FREE_FORM, REFUSAL, VARIES, json_schema_of
from ctrlfwk._model.wire import Json

_MAP_TYPE = "x-kubernetes-map-type"
_CARRIED = ("description", "default", IMMUTABLE, LIST_TYPE, LIST_KEYS, _MAP_TYPE, FREE_FORM, EMBEDDED)
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


def build_schema(model: type[BaseModel]) -> Json:
    """The `openAPIV3Schema` of a whole object."""
    source = json_schema_of(model)
    root = _convert(source, _Place(source.get("$defs", {}), model.__name__))
    # The server has its own schema for these, and refuses most of what could be said of them.
    root["properties"] |= {"apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": {"type": "object"}}
    settle_rules(root, model.__name__)
    return root


@dataclass(frozen=True)
class _Place:
    definitions: Json
    path: str
    within: tuple[str, ...] = ()

    def at(self, step: str) -> "_Place":
        return replace(self, path=self.path + step)

    def refuse(self, reason: str) -> UsageError:
        return UsageError(f"{self.path}: {reason}.")


def _convert(node: Json, place: _Place) -> Json:
    if REFUSAL in node:
        raise place.refuse(node[REFUSAL])
    if VARIES in node and place.path.split(".")[1] != "status":  # A status is stored with its defaults.
        raise place.refuse(
            "its default_factory gives a new value each time that the object is read, and nothing stores it. "
            "Move the field to the status, which keeps the first value, or make it `| None = None`"
        )
    if "$ref" in node:
        return _convert_reference(node, place)
    if (members := _members(node)) is not None:
        return _convert_union(node, members, place)
    result = _convert_type(node, place) | {key: node[key] for key in (*_CARRIED, RULES) if key in node}
    return _finish(result, place)


def _finish(result: Json, place: _Place) -> Json:
    if result.get(LIST_TYPE) == "map":
        _key_list(result, place)
    if "default" in result:
        result["default"] = _complete(result["default"], result)
    return result


def _convert_reference(node: Json, place: _Place) -> Json:
    name = node["$ref"].rpartition("/")[2]
    if name in place.within:
        raise place.refuse(
            f"{place.definitions[name].get('title', name)} contains itself, and a CRD's schema cannot be recursive. "
            "Use a flat list whose items refer to each other by name, or dict[str, Any] here"
        )
    outer = {key: value for key, value in node.items() if key != "$ref"}
    return _convert(_overlay(place.definitions[name], outer), replace(place, within=(*place.within, name)))


def _overlay(inner: Json, outer: Json) -> Json:
    rules = [*inner.get(RULES, ()), *outer.get(RULES, ())]
    return inner | outer | ({RULES: rules} if rules else {})


def _members(node: Json) -> list[Json] | None:
    """The alternatives of a union, however JSON Schema spells it."""
    if members := node.get("anyOf") or node.get("oneOf"):
        return list(members)
    if isinstance(node.get("type"), list):
        return [{"type": name} for name in node["type"]]
    if "type" not in node and node.get(INT_OR_STRING):
        return [{"type": "integer"}, {"type": "string"}]
    if "type" not in node and "enum" in node:
        return [{"type": _TYPES.get(type(value), "array"), "enum": [value]} for value in node["enum"]]
    return None


def _convert_union(node: Json, members: list[Json], place: _Place) -> Json:
    spelling = ("anyOf", "oneOf", "type", "enum", INT_OR_STRING)
    outer = {key: value for key, value in node.items() if key not in spelling}
    values = [member for member in members if member.get("type") != "null"]
    if len(values) <= 1:
        result = _convert(_overlay((values or members)[0], outer), place)
    else:
        bounds = {key: value for key, value in outer.items() if key not in (*_CARRIED, RULES, "discriminator")}
        flat = [inner for member in values for inner in _flatten(member | bounds, place)]
        discriminator = outer.get("discriminator", {}).get("propertyName")
        merged = merge_union([_convert(member, place) for member in flat], discriminator, place.path)
        result = _finish(merged | {key: outer[key] for key in (*_CARRIED, RULES) if key in outer}, place)
    return result | ({"nullable": True} if len(values) < len(members) else {})


def _flatten(member: Json, place: _Place) -> list[Json]:
    inner = _members(member)
    if inner is None or RULES in member or IMMUTABLE in member or "discriminator" in member:
        return [member]
    return [leaf for node in inner if node.get("type") != "null" for leaf in _flatten(node, place)]


def _convert_type(node: Json, place: _Place) -> Json:
    type = node.get("type")
    if type is None:
        return {FREE_FORM: True}
    if type == "null":
        raise place.refuse("it can only be None, which Kubernetes does not store. Give it a type")
    result = {"type": type, **constraints_of(node, type, place.path)}
    if "enum" in node or "const" in node:
        result["enum"] = node.get("enum") or [node["const"]]
    if type == "array":
        result |= _convert_array(node, place)
    elif type == "object":
        result |= _convert_model(node, place) if "properties" in node else _convert_map(node, place)
    return result


def _convert_array(node: Json, place: _Place) -> Json:
    first, *others = [*node.get("prefixItems", ()), *([node["items"]] if "items" in node else ())] or [{}]
    if any(other != first for other in others):
        raise place.refuse("all items of a Kubernetes list have one type, and this tuple's differ. Use a Model")
    items = _convert_element(first, place)
    if not node.get("uniqueItems"):
        return {"items": items}
    if items.pop("nullable", False) and first:
        raise place.at("[]").refuse("the server refuses null in a set. Drop `| None`")
    if items.get("type") == "object":
        items[_MAP_TYPE] = "atomic"
    elif items.get("type") == "array":
        items[LIST_TYPE] = "atomic"
    return {"items": items, LIST_TYPE: "set"}


def _convert_element(node: Json, place: _Place) -> Json:
    """An item of a list or a value of a map. Unlike a field that is None, these are sent as null."""
    result = _convert(node, place.at("[]"))
    if result.get("nullable") and "enum" in result:
        raise place.at("[]").refuse("the server refuses null among fixed values. Drop `| None`")
    return result | {"nullable": True} if result == {FREE_FORM: True} else result


def _convert_map(node: Json, place: _Place) -> Json:
    values = next(iter(node.get("patternProperties", {}).values()), node.get("additionalProperties", True))
    if not isinstance(values, dict) or not values:
        return {FREE_FORM: True}
    keys = node.get("propertyNames", {})
    keys = place.definitions[keys["$ref"].rpartition("/")[2]] if "$ref" in keys else keys
    if "enum" in keys:
        return {"properties": {str(key): _convert_element(values, place) for key in keys["enum"]}}
    return {"additionalProperties": _convert_element(values, place)}


def _convert_model(node: Json, place: _Place) -> Json:
    required = list(node.get("required", ()))
    properties = {}
    for name, source in node["properties"].items():
        here = place.at(f".{name}")
        properties[name] = field = _convert(source, here)
        # to_wire() leaves None out, and `kubectl apply` reads null as "remove". So None can only mean absent.
        if not field.pop("nullable", False):
            continue
        if name in required:
            raise here.refuse(
                "None is sent as an absent field, so it cannot be required. Add `= None`, or drop `| None`"
            )
        if "default" in field:
            raise here.refuse(
                "None is sent as an absent field, which the server would turn back into the default. "
                "Drop `| None`, or make the default None"
            )
    result: Json = {"properties": properties}
    if required:
        result["required"] = required
    if node.get("additionalProperties"):
        result[FREE_FORM] = True
    return result


def _key_list(node: Json, place: _Place) -> None:
    items = node.get("items", {})
    if "properties" not in items or items.get("nullable"):
        raise place.refuse("ListMap needs a list of models. For plain values, use a set")
    fields = items["properties"]
    node[LIST_KEYS] = [key if key in fields else camel(key) for key in node[LIST_KEYS]]
    for key in node[LIST_KEYS]:
        if fields.get(key, {}).get("type") not in SCALARS:
            usable = ", ".join(name for name, field in fields.items() if field.get("type") in SCALARS)
            raise place.refuse(f"{key!r} cannot be a key of its ListMap. Use a plain field of the items: {usable}")
        if "default" not in fields[key] and key not in items.get("required", ()):
            items["required"] = [*items.get("required", ()), key]


def _complete(value: Any, node: Json) -> Any:
    """Fill in nested defaults, as the server checks a default against the rules without doing so; and sort sets."""
    if isinstance(value, list):
        items = [_complete(item, node.get("items", {})) for item in value]
        return sorted(items, key=json.dumps) if node.get(LIST_TYPE) == "set" else items
    if isinstance(value, dict):
        fields = node.get("properties", {})
        whole = {name: field["default"] for name, field in fields.items() if "default" in field} | value
        return {
            name: _complete(whole[name], fields.get(name) or node.get("additionalProperties", {}))
            for name in sorted(whole)
        }
    return value
