"""Finds the fields that a model has and the cluster's CRD lacks. The server drops them from every object."""

import re
from collections.abc import Iterator

from ctrlfwk._model.model import Json
from ctrlfwk._model.schema.json_schema import FREE_FORM


def schema_of(spec: Json, version: str) -> Json | None:
    """One version's schema, from a CRD's spec."""
    found = (each.get("schema", {}).get("openAPIV3Schema") for each in spec["versions"] if each["name"] == version)
    return next(found, None)


def missing_fields(model: Json, served: Json, path: str = "") -> Iterator[str]:
    for name, inner in model.get("properties", {}).items():
        place = f"{path}.{name}".lstrip(".")
        theirs = served.get("properties", {}).get(name, served.get("additionalProperties"))
        if isinstance(theirs, dict):
            yield from missing_fields(inner, theirs, place) if place != "metadata" else ()
        elif not (theirs or served.get(FREE_FORM) or place in ("apiVersion", "kind", "metadata")):
            yield place
    for part, suffix in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(model.get(part), dict) and isinstance(served.get(part), dict):
            yield from missing_fields(model[part], served[part], path + suffix)


def declares(schema: Json, path: str) -> bool:
    """Whether there is a field at a path such as `spec.ports[0].name`."""
    node: object = schema
    for step in re.findall(r"\[\d+\]|[^.\[]+", path):
        if not isinstance(node, dict):
            return False
        is_item = step.startswith("[")
        node = node.get("items") if is_item else node.get("properties", {}).get(step, node.get("additionalProperties"))
    return node is not None
