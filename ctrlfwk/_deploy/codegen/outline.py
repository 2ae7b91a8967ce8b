"""Which classes a CRD needs, and the name and type of each of their fields.

A type says only what shape a value has. Bounds, formats and defaults stay with the server, so that a model takes what
a later version of the CRD allows, writes back exactly what it read, and applies only what was set.
"""

import itertools
from collections.abc import Collection, Sequence

from ctrlfwk._deploy.codegen.source import class_name, class_source, field_name, field_source
from ctrlfwk._deploy.crd.union import INT_OR_STRING
from ctrlfwk._model.identity import version_rank
from ctrlfwk._model.objects.custom_resource import CustomResource
from ctrlfwk._model.wire import Json

_TAKEN = ("Any", "CustomResource", "False", "Field", "Literal", "Model", "None", "True")
# As a float alone, 1 would go back as 1.0.
_SCALARS = {"string": "str", "integer": "int", "boolean": "bool", "number": "int | float"}
_INHERITED = ("apiVersion", "kind", "metadata", "status")
_MEMBERS = {*dir(CustomResource), *CustomResource.model_fields}


def outline_classes(specs: Sequence[Json]) -> list[str]:
    """The source of a class for each served version of each CRD, and for each object within. Parts come first.

    A part that equals an earlier one is another name for that.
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
    return [*outliner.classes.values(), "\n".join(outliner.aliases)]


def served_versions(spec: Json) -> list[Json]:
    return [version for version in spec.get("versions", ()) if version.get("served")]


class _Outliner:
    def __init__(self) -> None:
        self.classes: dict[str, str] = {}
        self.aliases: list[str] = []
        self._parts: dict[str, tuple[str, str]] = {}
        """The name and the description of each, by its fields."""
        self._taken = set(_TAKEN)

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
        fields = self._fields(own, schema, name, _MEMBERS)
        status = self._type(properties.get("status", {}), f"{name}Status")
        keywords: dict[str, object] = {"group": spec["group"], "version": version["name"]}
        if name != spec["names"]["kind"]:
            keywords["kind"] = spec["names"]["kind"]
        keywords |= {"plural": spec["names"]["plural"], "scope": spec["scope"], "external": True}
        base = f"CustomResource[{status} | None]" if status in self.classes else "CustomResource[Any]"
        self.classes[name] = class_source(name, schema.get("description", ""), fields, base, **keywords)

    def _type(self, node: Json, name: str) -> str:
        """The annotation for a value. `name` is for the class of the object that it is or holds."""
        type = node.get("type", "")
        if node.get(INT_OR_STRING):
            return "int | str"
        if type == "string" and (known := [value for value in node.get("enum", ()) if isinstance(value, str)]):
            return f"Literal[{', '.join(map(repr, dict.fromkeys(known)))}] | str"
        if type == "array":
            return f"list[{self._element(node.get('items'), name)}]"
        if type != "object":
            return _SCALARS.get(type, "Any")
        if not (properties := _properties(node)):
            return f"dict[str, {self._element(node.get('additionalProperties'), name)}]"
        name = self._claim(name)
        fields, description = self._fields(properties, node, name), node.get("description", "")
        first, described = self._parts.setdefault(fields, (name, description))
        if first == name:
            self.classes[name] = class_source(name, description, fields)
        else:
            self.aliases.append(f"{name} = {first}")
        if described != description:  # It tells of one use, and the field there has it too.
            self.classes[first] = class_source(first, "", fields)
        return first

    def _element(self, node: object, name: str) -> str:
        if not isinstance(node, dict):
            return "Any"
        type = self._type(node, name)
        return f"{type} | None" if type != "Any" and node.get("nullable") else type

    def _fields(self, properties: Json, parent: Json, owner: str, taken: Collection[str] = ()) -> str:
        fields: dict[str, str] = {}
        for wire, node in properties.items():
            name = field_name(wire)
            # The constructor takes wire names too, so a name that is another field's wire name would fill both.
            while name in fields or (name != wire and name in properties) or name in taken:
                name += "_"
            annotation = self._type(node, owner + class_name(wire))
            is_required = wire in parent.get("required", ()) and "default" not in node and not node.get("nullable")
            fields[name] = field_source(name, wire, annotation, node, is_required=is_required)
        return "\n".join(fields.values())

    def _claim(self, name: str) -> str:
        numbered = itertools.chain([name], (f"{name}{number}" for number in itertools.count(2)))
        name = next(each for each in numbered if each not in self._taken)
        self._taken.add(name)
        return name


def _properties(node: Json) -> Json:
    """Sorted, as the server gives them, so that a file and a cluster give the same module."""
    return dict(sorted(node.get("properties", {}).items()))
