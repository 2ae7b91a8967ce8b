"""Unions as one node, because a structural schema gives each value one type and each field one schema."""

import re

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.markers import IMMUTABLE, RULES
from ctrlfwk._model.schema.json_schema import FREE_FORM
from ctrlfwk._model.wire import Json

INT_OR_STRING = "x-kubernetes-int-or-string"
SCALARS = ("string", "integer", "number", "boolean")

# A node may name one type or none. With none, a type is shut out by bounds that no value of it can meet.
_SHUT_OUT: dict[str, Json] = {
    "object": {"minProperties": 1, "maxProperties": 0},
    "array": {"minItems": 1, "maxItems": 0},
    "string": {"minLength": 1, "maxLength": 0},
    "boolean": {"not": {"enum": [True, False]}},
}


def merge_union(branches: list[Json], discriminator: str | None, path: str) -> Json:
    """One structural node that takes what any of these structural nodes takes."""
    branches = [_without(branch, "description") for branch in branches]
    if any(RULES in branch or IMMUTABLE in branch for branch in branches):
        raise UsageError(f"{path}: a Rule or Immutable is on one member of a union. Put it on the whole union.")
    if all("properties" in branch for branch in branches):
        return _merge_models(branches, discriminator, path)
    if all(branch.get("type") in SCALARS for branch in branches):
        return _merge_scalars(branches, path)
    raise UsageError(
        f"{path}: Kubernetes can express a union of plain values, or one of models, but not this one. "
        "Give each member an optional field of its own, or use Any."
    )


def _merge_scalars(branches: list[Json], path: str) -> Json:
    types = {branch["type"] for branch in branches}
    number = "number" if "number" in types else "integer"
    groups: dict[str, list[Json]] = {}
    for branch in branches:
        type = number if branch["type"] == "integer" else branch["type"]
        groups.setdefault(type, []).append(_without(branch, "type"))
    if len(groups) == 1:
        ((type, choices),) = groups.items()
        return {"type": type, **_either(choices)}
    result: Json = {FREE_FORM: True}
    if types == {"integer", "string"}:
        result = {INT_OR_STRING: True, "anyOf": [{"type": "integer"}, {"type": "string"}]}
    if all("enum" in branch for branch in branches):
        return result | {"enum": [value for branch in branches for value in branch["enum"]]}
    for type, choices in groups.items():
        # These constraints bind only values of their own type, so they can stand side by side. An enum binds all.
        demands = _without(_either(choices), "format")
        if type == "string" and "enum" in demands:
            demands = {"pattern": f"^({'|'.join(map(re.escape, demands['enum']))})$"}
        if "enum" in demands or "anyOf" in demands:
            raise UsageError(f"{path}: Kubernetes cannot express this mix of values. Use fewer members and a Rule.")
        result |= demands
    if FREE_FORM in result:
        for type, bounds in _SHUT_OUT.items():
            result |= {} if type in groups else bounds
    return result


def _either(choices: list[Json]) -> Json:
    if not all(choices):
        return {}
    if all(choice.keys() == {"enum"} for choice in choices):
        return {"enum": list(dict.fromkeys(value for choice in choices for value in choice["enum"]))}
    return choices[0] if len(choices) == 1 else {"anyOf": choices}


def _merge_models(branches: list[Json], discriminator: str | None, path: str) -> Json:
    choices: list[Json] = [{"required": list(branch.get("required", ()))} for branch in branches]
    properties = {}
    for name in dict.fromkeys(name for branch in branches for name in branch["properties"]):
        nodes = [branch["properties"][name] for branch in branches if name in branch["properties"]]
        shapes = [_without(node, "description", "default", "enum") for node in nodes]
        if any(shape != shapes[0] for shape in shapes):
            raise UsageError(
                f"{path}.{name}: the members of the union give it different types or bounds. "
                "Make them the same, or name the fields differently."
            )
        merged = _without(nodes[0], "default", "enum")
        merged |= _either([{"enum": node["enum"]} if "enum" in node else {} for node in nodes])
        # The server fills in a default whichever member is meant.
        if "default" in nodes[0] and [node.get("default") for node in nodes] == [nodes[0]["default"]] * len(branches):
            merged["default"] = nodes[0]["default"]
        for branch, choice in zip(branches, choices, strict=True):
            if (values := branch["properties"].get(name, {}).get("enum")) and values != merged.get("enum"):
                choice.setdefault("properties", {})[name] = {"enum": values}
        properties[name] = merged
    result: Json = {"type": "object", "properties": properties}
    if any(FREE_FORM in branch for branch in branches):
        result[FREE_FORM] = True
    if discriminator:
        result["required"] = [discriminator]
    choices = [{key: value for key, value in choice.items() if value} for choice in choices]
    return result | ({"anyOf": choices} if all(choices) else {})


def _without(node: Json, *keys: str) -> Json:
    return {key: value for key, value in node.items() if key not in keys}
