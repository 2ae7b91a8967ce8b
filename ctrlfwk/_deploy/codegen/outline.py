"""Which classes a CRD needs, and the name and type of each of their fields.

A type says only what shape a value has. Bounds, formats and defaults stay with the server, so that a model takes what
a later version of the CRD allows, writes back exactly what it read, and applies only what was set.
"""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from ctrlfwk._deploy.codegen.names import class_name, field_name
from ctrlfwk._deploy.crd.union import INT_OR_STRING
from ctrlfwk._model.identity import version_rank
from ctrlfwk._model.model import Json
from ctrlfwk._model.objects.custom_resource import CustomResource

_TAKEN = ("Any", "CustomResource", "False", "Field", "Literal", "Model", "None", "True")
_INHERITED = ("apiVersion", "kind", "metadata", "status")
_MEMBERS = {*dir(CustomResource), *CustomResource.model_fields}


@dataclass(frozen=True)
class FieldOutline:
    wire: str
    type: Json
    """A JSON Schema, which refers to classes by their names."""
    is_required: bool
    is_nullable: bool
    description: str


@dataclass(frozen=True)
class ClassOutline:
    description: str
    fields: dict[str, FieldOutline]
    base: str = "Model"
    keywords: dict[str, object] = field(default_factory=dict)


def outline_classes(specs: Sequence[Json]) -> dict[str, ClassOutline | str]:
    """A class for each served version of each CRD, and for each object within, by name. Parts come first.

    A part that equals an earlier one is given as that one's name.
    """
    outliner = _Outliner()
    versions = [
        (spec, version, index == 0)
        for spec in specs
        for index, version in enumerate(sorted(served_versions(spec), key=lambda each: version_rank(each["name"])))
    ]
    # Kinds are named before any part is, so that a part never takes a kind's name.
    names = [outliner.name_kind(spec, "" if is_first else version["name"]) for spec, version, is_first in versions]
    for name, (spec, version, _) in zip(names, versions, strict=True):
        outliner.add_kind(name, spec, version)
    return outliner.classes


def served_versions(spec: Json) -> list[Json]:
    return [version for version in spec.get("versions", ()) if version.get("served")]


class _Outliner:
    def __init__(self) -> None:
        self.classes: dict[str, ClassOutline | str] = {}
        self._parts: dict[str, tuple[str, ClassOutline]] = {}
        """By their fields."""
        self._taken = set(_TAKEN)
        self._top_level: list[tuple[Json, str, Json, Json]] = []

    def name_kind(self, spec: Json, version: str) -> str:
        name = class_name(spec["names"]["kind"]) + class_name(version)
        if name in self._taken:
            name += class_name(spec["group"].partition(".")[0])
        return self._claim(name)

    def add_kind(self, name: str, spec: Json, version: Json) -> None:
        schema = version.get("schema", {}).get("openAPIV3Schema", {})
        properties = _properties(schema)
        # Where a CRD describes no field, its objects still need a place for their spec.
        own = {wire: node for wire, node in properties.items() if wire not in _INHERITED} or {"spec": {}}
        types = {wire: self._top_level_type(spec, name, wire, node) for wire, node in own.items()}
        status = self._top_level_type(spec, name, "status", properties.get("status", {})).get("$ref")
        keywords: dict[str, object] = {"group": spec["group"], "version": version["name"]}
        if name != spec["names"]["kind"]:
            keywords["kind"] = spec["names"]["kind"]
        self.classes[name] = ClassOutline(
            schema.get("description", ""),
            _fields(own, types, schema, _MEMBERS),
            f"CustomResource[{status.rpartition('/')[2]} | None]" if status else "CustomResource[Any]",
            keywords | {"plural": spec["names"]["plural"], "scope": spec["scope"], "external": True},
        )

    def _top_level_type(self, spec: Json, owner: str, wire: str, node: Json) -> Json:
        """Versions of one kind share the classes of a part in which they do not differ."""
        for *seen, type in self._top_level:
            if seen[0] is spec and seen[1:] == [wire, node]:
                return type
        type = self._type(node, owner + class_name(wire))
        self._top_level.append((spec, wire, node, type))
        return type

    def _type(self, node: Json, name: str) -> Json:
        """`name` is for the class of the object that it is or holds."""
        type = node.get("type")
        if node.get(INT_OR_STRING):
            return _either({"type": "integer"}, {"type": "string"})
        if type == "number":  # As a float alone, 1 would go back as 1.0.
            return _either({"type": "integer"}, {"type": "number"})
        if type == "string" and (known := [value for value in node.get("enum", ()) if isinstance(value, str)]):
            return _either({"type": "string", "enum": list(dict.fromkeys(known))}, {"type": "string"})
        if type in ("string", "integer", "boolean"):
            return {"type": type}
        if type == "array":
            return {"type": type, "items": self._element(node.get("items"), name)}
        if type != "object":
            return {}
        if not (properties := _properties(node)):
            return {"type": type, "additionalProperties": self._element(node.get("additionalProperties"), name)}
        name = self._claim(name)
        types = {wire: self._type(inner, name + class_name(wire)) for wire, inner in properties.items()}
        outline = ClassOutline(node.get("description", ""), _fields(properties, types, node))
        first, twin = self._parts.setdefault(repr(outline.fields), (name, outline))
        self.classes[name] = outline if first == name else first
        if twin.description != outline.description:  # It tells of one use, and the field there has it too.
            self.classes[first] = replace(twin, description="")
        return {"$ref": f"#/definitions/{first}"}

    def _element(self, node: object, name: str) -> Json:
        if not isinstance(node, dict):
            return {}
        type = self._type(node, name)
        return _either(type, {"type": "null"}) if type and node.get("nullable") else type

    def _claim(self, name: str) -> str:
        numbered = itertools.chain([name], (f"{name}{number}" for number in itertools.count(2)))
        name = next(each for each in numbered if each not in self._taken)
        self._taken.add(name)
        return name


def _properties(node: Json) -> Json:
    """Sorted, as the server gives them, so that a file and a cluster give the same module."""
    return dict(sorted(node.get("properties", {}).items()))


def _either(*types: Json) -> Json:
    return {"anyOf": [member for type in types for member in type.get("anyOf", [type])]}


def _fields(
    properties: Json, types: dict[str, Json], parent: Json, taken: Collection[str] = ()
) -> dict[str, FieldOutline]:
    fields: dict[str, FieldOutline] = {}
    for wire, node in properties.items():
        name = field_name(wire)
        # The constructor takes wire names too, so a name that is another field's wire name would fill both.
        while name in fields or (name != wire and name in properties) or name in taken:
            name += "_"
        is_nullable = bool(node.get("nullable"))
        is_required = wire in parent.get("required", ()) and "default" not in node and not is_nullable
        fields[name] = FieldOutline(wire, types[wire], is_required, is_nullable, node.get("description", ""))
    return fields
