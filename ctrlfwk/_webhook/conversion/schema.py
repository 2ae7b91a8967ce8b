"""One version's schema, for doing as the API server does: dropping unknown fields, and filling in defaults."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

from ctrlfwk._model.markers import LIST_KEYS, RULES
from ctrlfwk._model.model import camel
from ctrlfwk._model.schema.json_schema import FREE_FORM, json_schema_of
from ctrlfwk._model.wire import Json
from ctrlfwk.kinds._merge_keys import MERGE_KEYS


class Gap(NamedTuple):
    """A field that is required or has a default, and yet is missing."""

    parent: Json
    name: str
    node: Json
    is_required: bool


class Schema:
    def __init__(self, model: type[BaseModel]) -> None:
        whole = json_schema_of(model)
        self._definitions: Json = whole.get("$defs", {})
        top = self.resolve(whole)
        self.root = top | {"properties": body_of(top["properties"])}
        """Of the body: all but the metadata, the apiVersion and the kind."""
        self.has_rules = f"{RULES!r}: " in repr(whole)

    def resolve(self, node: Json) -> Json:
        if "$ref" not in node:
            return node
        return self.resolve(self._definitions[node["$ref"].rpartition("/")[2]]) | _without(node, "$ref")

    def branches(self, node: Json) -> list[Json]:
        """The types that a value may have here, but for null."""
        node = self.resolve(node)
        if not (choices := node.get("anyOf") or node.get("oneOf")):
            return [] if node.get("type") == "null" else [node]
        shared = _without(node, "anyOf", "oneOf")
        return [shared | branch for choice in choices for branch in self.branches(choice)]

    def gaps(self, body: Json) -> Iterator[Gap]:
        """A stored object has none. The caller may fill each as it comes, and what it puts there is searched too."""
        for value, node in self._walk(body, self.root):
            for name, field in node.get("properties", {}).items():
                is_required = name in node.get("required", ())
                if name not in value and (is_required or "default" in field):
                    yield Gap(value, name, field, is_required)

    def list_keys(self, body: Json) -> Iterator[tuple[int, Sequence[str]]]:
        """The `id` of each list inside it whose items have keys, with those keys."""
        for value, node in self._walk(body, self.root):
            if LIST_KEYS in node:
                item = self._branch(node["items"], {}).get("properties", ())
                yield id(value), [key if key in item else camel(key) for key in node[LIST_KEYS]]
            for name in value if isinstance(value, dict) else ():
                if keys := MERGE_KEYS.get((node.get("title", ""), name)):
                    yield id(value[name]), keys

    def drop_nulls(self, value: Any, node: Json | None = None) -> Any:
        """Those in fields that take none. The server leaves one where it has taken all out of a list or a map."""
        node = self._branch(self.root if node is None else node, value)
        if isinstance(value, list) and isinstance(items := node.get("items"), dict):
            return [self.drop_nulls(item, items) for item in value]
        if not (node and isinstance(value, dict)):
            return value
        fields, others = node.get("properties", {}), _other_fields(node) or {}
        kept = (name for name, inner in value.items() if inner is not None or _takes_null(fields.get(name, others)))
        return {name: self.drop_nulls(value[name], fields.get(name, others)) for name in kept}

    def fill_defaults(self, body: Json) -> None:
        for gap in self.gaps(body):
            if not gap.is_required:
                gap.parent[gap.name] = copy.deepcopy(gap.node["default"])

    def prune(self, value: Any, given: Any, node: Json | None = None) -> Any:
        """A model's dump, without unknown fields and untouched defaults. `given` is its dump of the fields set.

        A default that a function makes, such as the time, must not come out: it would differ on each trip.
        """
        node = self._branch(self.root if node is None else node, value)
        if isinstance(value, list) and isinstance(items := node.get("items"), dict):
            pairs = zip(value, given if isinstance(given, list) and len(given) == len(value) else value, strict=True)
            return [self.prune(item, its_given, items) for item, its_given in pairs]
        if not isinstance(value, dict):
            return value
        fields, others, pruned = node.get("properties", {}), _other_fields(node), {}
        for name, inner in value.items():
            if (field := fields.get(name, others)) is None:
                continue
            if name in given or name not in fields:
                pruned[name] = self.prune(inner, given.get(name, inner), field)
            elif "default" in field and inner != field["default"]:  # It was edited in place.
                pruned[name] = self.prune(inner, inner, field)
        return pruned

    def _walk(self, value: Any, node: Json) -> Iterator[tuple[Any, Json]]:
        """Each map and list that the schema says something about, before what is inside it."""
        node = self._branch(node, value)
        yield value, node
        others = _other_fields(node) if isinstance(value, dict) else node.get("items")
        for name, inner in list(value.items() if isinstance(value, dict) else enumerate(value)):
            if isinstance(inner, dict | list) and (field := node.get("properties", {}).get(name, others)):
                yield from self._walk(inner, field)

    def _branch(self, node: Json, value: Any) -> Json:
        if not isinstance(value, dict | list):
            return {}
        wanted = "object" if isinstance(value, dict) else "array"
        fitting = [branch for branch in self.branches(node) if branch.get("type") == wanted]
        if len(fitting) > 1 and isinstance(value, dict):
            return max(fitting, key=lambda branch: _fit(branch, value))
        return fitting[0] if fitting else {}


def body_of(wire: Json) -> Json:
    return _without(wire, "apiVersion", "kind", "metadata")


def parts_of(value: Any) -> Iterator[Any]:
    """The value, and all that is inside it."""
    yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from parts_of(inner)


def _without(value: Json, *names: str) -> Json:
    return {name: inner for name, inner in value.items() if name not in names}


def _fit(branch: Json, value: Json) -> tuple[bool, int, bool]:
    """How well a map fits one member of a union: by its tag, then by the fields known, then by those required."""
    known = {name: field for name, field in branch.get("properties", {}).items() if name in value}
    has_tag = all(field.get("const", value[name]) == value[name] for name, field in known.items())
    return has_tag, len(known), all(name in value for name in branch.get("required", ()))


def _takes_null(field: Json) -> bool:
    """Without a default, a null means no more than an absent field does."""
    is_free_form = not field.keys() & {"type", "$ref", "anyOf", "oneOf"}
    return is_free_form or ("default" in field and {"type": "null"} in field.get("anyOf", ()))


def _other_fields(node: Json) -> Json | None:
    """The schema of the fields that are not named, or `None` where the server drops them."""
    others = node.get("additionalProperties", FREE_FORM in node or "properties" not in node)
    return others if isinstance(others, dict) else {} if others else None
