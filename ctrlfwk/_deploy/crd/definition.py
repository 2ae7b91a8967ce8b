"""CustomResourceDefinitions from CustomResource classes, the same on every run."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ctrlfwk._deploy.crd.schema import build_schema
from ctrlfwk._deploy.crd.union import INT_OR_STRING, SCALARS
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import CRD, version_rank
from ctrlfwk._model.markers import RULES, Column, Scale
from ctrlfwk._model.objects.custom_resource import CustomResource
from ctrlfwk._model.objects.definition import Definition
from ctrlfwk._model.objects.kube_object import gvk_of
from ctrlfwk._model.objects.status import RECORD_FIELD
from ctrlfwk._model.patches.merge import without_nulls
from ctrlfwk._model.schema.json_schema import FREE_FORM
from ctrlfwk._model.schema.plural import plural_of
from ctrlfwk._model.wire import Json

_DEFAULT_COLUMNS = (
    Column("Ready", '.status.conditions[?(@.type=="Ready")].status'),
    Column("Reason", '.status.conditions[?(@.type=="Ready")].reason'),
    Column("Age", ".metadata.creationTimestamp"),
)
_METADATA: Json = {
    FREE_FORM: True,
    "properties": {
        "generation": {"type": "integer"},
        "creationTimestamp": {"type": "string", "format": "date-time"},
        "deletionTimestamp": {"type": "string", "format": "date-time"},
    },
}
# An empty or false value of these means something, and is kept. The server drops that of any other keyword.
_VALUES = ("default", "example", "additionalProperties", "items", "not")
_BOUNDS = ("minimum", "maximum", "multipleOf")
_EXACT_IN_A_FLOAT = 2**53


def build_crds(
    models: Iterable[type[CustomResource[Any]]], conversions: Mapping[tuple[str, str], Json] | None = None
) -> list[Json]:
    """One CRD for each kind, sorted by name. Classes that are versions of one kind share a CRD.

    `conversions` has the `spec.conversion` of each group and kind that a webhook converts.
    """
    kinds: dict[tuple[str, str], list[type[CustomResource[Any]]]] = {}
    for model in dict.fromkeys(models):
        kinds.setdefault((gvk_of(model).group, gvk_of(model).kind), []).append(model)
    crds = [build_crd(*versions, conversion=(conversions or {}).get(kind)) for kind, versions in kinds.items()]
    owners: dict[tuple[str, str], str] = {}
    for group, names in ((crd["spec"]["group"], crd["spec"]["names"]) for crd in crds):
        for name in (names["plural"], names["singular"], *names.get("shortNames", ())):
            if (owner := owners.setdefault((group, name), names["kind"])) != names["kind"]:  # Only one would be served.
                cure = "Give one another kind=, plural= or short_names="
                raise UsageError(f"{owner} and {names['kind']} both go by {name!r} in {group}. {cure}.")
    return sorted(crds, key=lambda crd: crd["metadata"]["name"])


def build_crd(*models: type[CustomResource[Any]], conversion: Json | None = None) -> Json:
    """The CRD that serves these versions of one kind, and stores the most stable.

    Raises:
        UsageError: Kubernetes cannot express a model, or serve them together. The message names the field.
    """
    ordered = sorted(models, key=lambda model: (version_rank(gvk_of(model).version), _title(model)))
    definitions = list(map(_own_definition, ordered))
    first, versions = definitions[0], dict[str, Json]()
    plural = first.plural or plural_of(first.kind)
    for model, definition in zip(ordered, definitions, strict=True):
        pair = f"{_title(ordered[0])} and {_title(model)}"
        if (definition.plural or plural_of(first.kind), definition.scope) != (plural, first.scope):
            raise UsageError(f"{pair} are one kind. Give them the same plural= and scope=.")
        version = _version(definition, build_schema(model), model.__name__)
        version["storage"] = definition.version == first.version
        if versions.setdefault(definition.version, version) != version:
            raise UsageError(
                f"{_title(model)} and another class both define {first.kind} {definition.version}, and differ. "
                "Use one class, or give one another version= or kind=."
            )
        one, other = (each["schema"]["openAPIV3Schema"] for each in (versions[first.version], version))
        # With no conversion webhook, the server only relabels an object.
        if not conversion and (path := _difference(one, other, "")):
            raise UsageError(
                f"{pair} are versions of one kind that differ at {path[1:]}. That needs a "
                "conversion webhook. Write a Conversion[Old, New], or give both the same fields and types."
            )
    names = {
        "kind": first.kind,
        "listKind": f"{first.kind}List",
        "plural": plural,
        "singular": first.kind.lower(),
        "shortNames": list(dict.fromkeys(name for each in definitions for name in each.short_names)),
        "categories": list(dict.fromkeys(name for each in definitions for name in each.categories)),
    }
    spec = {"group": first.group, "names": _given(names), "scope": first.scope, "versions": list(versions.values())}
    return {
        "apiVersion": CRD.api_version,
        "kind": CRD.kind,
        "metadata": {"name": f"{plural}.{first.group}"},
        "spec": spec | _given({"conversion": conversion}),
    }


def _title(model: type) -> str:
    return f"{model.__module__}.{model.__qualname__}"


def _own_definition(model: type[CustomResource[Any]]) -> Definition:
    if (definition := model.__definition__) is None or definition.external:
        raise UsageError(f"{model.__name__} is external=True, so its CRD comes from the project that owns it.")
    if re.search(r"(^|\.)(k8s|kubernetes)\.io$", definition.group):
        raise UsageError(
            f"{model.__name__}: the group {definition.group} is reserved for Kubernetes. "
            "Use a domain of your own, or add external=True if the kind is another project's."
        )
    return definition


def _version(definition: Definition, schema: Json, owner: str) -> Json:
    schema[RULES] = [
        *({"rule": rule.cel, "message": rule.message} for rule in definition.rules),
        *schema.get(RULES, ()),
    ]
    record = {"type": "object", "additionalProperties": {"type": "string"}, "description": "The operator's own record."}
    status = schema["properties"]["status"]
    if RECORD_FIELD in status.setdefault("properties", {}):
        raise UsageError(f"{owner}: status.{RECORD_FIELD} is the framework's own. Give your field another name.")
    status["properties"][RECORD_FIELD] = record
    taken = {column.name.lower() for column in definition.columns}
    columns = [*definition.columns, *(column for column in _DEFAULT_COLUMNS if column.name.lower() not in taken)]
    version = {
        "name": definition.version,
        "served": True,
        "storage": True,
        "subresources": {"status": {}}
        | _given({"scale": definition.scale and _scale(definition.scale, schema, owner)}),
        "additionalPrinterColumns": [_column(column, schema, owner) for column in columns],
        "deprecated": bool(definition.deprecated),
        "deprecationWarning": isinstance(definition.deprecated, str) and definition.deprecated,
        "selectableFields": [{"jsonPath": path} for path in dict.fromkeys(map(_dotted, definition.selectable_fields))],
        "schema": {"openAPIV3Schema": _stored_form(schema)},
    }
    return _given(version)


def _given(fields: Json) -> Json:
    """The server stores no empty or false field."""
    return {name: value for name, value in fields.items() if value}


def _column(column: Column, schema: Json, owner: str) -> Json:
    node = _find(column.path, schema, f"{owner}: the column {column.name}")
    inferred = (
        "date" if node.get("format") == "date-time" else node["type"] if node.get("type") in SCALARS else "string"
    )
    result = {"name": column.name, "type": column.type or inferred, "jsonPath": _dotted(column.path)}
    return result | _given({"description": column.description, "priority": int(column.wide)})


def _scale(scale: Scale, schema: Json, owner: str) -> Json:
    paths = (
        ("specReplicasPath", scale.spec_replicas, "integer"),
        ("statusReplicasPath", scale.status_replicas, "integer"),
        ("labelSelectorPath", scale.label_selector, "string"),
    )
    for _, path, type in paths:  # The server takes any path, and fails only when someone scales.
        if path and _find(path, schema, f"{owner}: scale").get("type") != type:
            raise UsageError(f"{owner}: scale names {path}, which has the wrong type. Name a field of type {type}.")
    return {key: _dotted(path) for key, path, _ in paths if path}


def _dotted(path: str) -> str:
    return path if path.startswith(".") else f".{path}"


def _find(path: str, schema: Json, user: str) -> Json:
    """The schema at a JSONPath, or {} where it is free-form. A typo would otherwise show as an empty column."""
    node = schema | {"properties": schema["properties"] | {"metadata": _METADATA}}
    for step in re.findall(r"\[[^\]]*\]|\.\.|(?:\\.|[^.\[])+", path):
        fields = node.get("properties", {})
        if step in fields:
            node = fields[step]
        elif step.startswith("[") and "items" in node:
            node = node["items"]
        elif "additionalProperties" in node:
            node = node["additionalProperties"]
        elif FREE_FORM in node or step in ("..", "*") or step.startswith("["):
            return {}
        else:
            choices = ", ".join(fields) or "none"
            raise UsageError(f"{user} names {path}, but there is no field {step}. The wire names there are: {choices}.")
    return node


def _difference(one: Json | None, other: Json | None, path: str) -> str | None:
    """The first place where a value written through one schema would be lost or unreadable through the other."""
    if one is None or other is None:
        return None if one is other else path
    if any(one.get(key) != other.get(key) for key in ("type", "format", FREE_FORM, INT_OR_STRING)):
        return path or ".the top level"
    ours, theirs = one.get("properties", {}), other.get("properties", {})
    pairs = [(ours.get(name), theirs.get(name), f"{path}.{name}") for name in ours | theirs]
    pairs += [(one.get(key), other.get(key), f"{path}[]") for key in ("items", "additionalProperties")]
    return next(filter(None, (_difference(*pair) for pair in pairs)), None)


def _stored_form(node: Json) -> Json:
    """A schema as the server stores it. `kubectl apply` reports any other form as changed, every time."""
    stored: Json = {}
    for keyword, value in node.items():
        if value is None or (keyword not in _VALUES and (value is False or value in ("", [], {}))):
            continue
        if keyword == "properties":
            value = {name: _stored_form(each) for name, each in value.items()}
        elif keyword in ("items", "additionalProperties", "not") and isinstance(value, dict):
            value = _stored_form(value)
        elif keyword in ("allOf", "anyOf", "oneOf"):
            value = [_stored_form(each) for each in value]
        elif keyword in _BOUNDS and abs(value) > _EXACT_IN_A_FLOAT:
            value = float(value)
        elif keyword in ("default", "example"):  # kubectl drops nulls as it creates, and sends them ever after.
            value = without_nulls(value)
        stored[keyword] = value
    return stored
