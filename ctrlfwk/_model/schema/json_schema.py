"""A model's JSON Schema, with what only the Python classes can tell: defaults, docstrings and embedded objects."""

import ast
import functools
import inspect
import itertools
import json
import re
from typing import Any

from pydantic import BaseModel, PydanticUndefinedAnnotation, PydanticUserError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaSerializer, SchemaValidator, core_schema

from ctrlfwk._model.collector import collector_paused
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.markers import LIST_KEYS, LIST_TYPE
from ctrlfwk._model.model import Model, wire_name
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._model.objects.metadata import ObjectMeta
from ctrlfwk._model.objects.status import Condition, Status
from ctrlfwk._model.objects.unstructured import Unstructured
from ctrlfwk._model.schema.factory import is_constant, varies
from ctrlfwk._model.secrets import ASTERISKS
from ctrlfwk._model.wire import Json

FREE_FORM = "x-kubernetes-preserve-unknown-fields"
EMBEDDED = "x-kubernetes-embedded-resource"
REFUSAL = "x-ctrlfwk-refusal"
"""Why a node cannot be expressed. It is raised later, by the walk that knows the node's path."""
VARIES = "x-ctrlfwk-varies"
"""Marks a field that gets another default each time that it is read."""


def json_schema_of(model: type[BaseModel]) -> Json:
    try:
        model.model_rebuild(_parent_namespace_depth=0)
        return model.model_json_schema(schema_generator=_Generator)
    except (PydanticUserError, PydanticUndefinedAnnotation) as error:
        raise UsageError(
            f"{model.__name__}: {error.message.split('. ')[0].rstrip('.')}. "
            "Use a type that pydantic knows, and define it at the top level of the module."
        ) from None


class _Generator(GenerateJsonSchema):
    _core_definitions: tuple[core_schema.CoreSchema, ...] = ()

    def definitions_schema(self, schema: core_schema.DefinitionsSchema) -> Json:
        self._core_definitions = tuple(schema["definitions"])
        return super().definitions_schema(schema)

    def handle_invalid_for_json_schema(self, schema: object, error_info: str) -> Json:
        return {REFUSAL: "its type has no JSON form. Use plain data, or describe it with pydantic's WithJsonSchema"}

    def str_schema(self, schema: core_schema.StringSchema) -> Json:
        result = super().str_schema(schema)
        if isinstance(pattern := schema.get("pattern"), re.Pattern):
            flags = "".join(letter for letter in "imsx" if pattern.flags & re.RegexFlag[letter.upper()])
            result["pattern"] = f"(?{flags}){pattern.pattern}" if flags else pattern.pattern
        return result

    def typed_dict_schema(self, schema: core_schema.TypedDictSchema) -> Json:
        result = super().typed_dict_schema(schema)
        if not hasattr(schema.get("cls"), "__pydantic_config__"):
            result.pop("additionalProperties", None)  # It has only inherited extra="allow" from the Model round it.
        return result

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Json:
        result = self.generate_inner(schema["schema"])
        if "default_factory" in schema and varies(schema["default_factory"]):
            return {**result, VARIES: True}
        default = None if result.get("writeOnly") else self._default(schema)
        return result if default is None else {**result, "default": default}

    def _default(self, schema: core_schema.WithDefaultSchema) -> Any:
        """The default as on the wire, or None where it is left to pydantic to fill in."""
        factory: Any = schema.get("default_factory")
        if schema.get("default") is None and (schema.get("default_factory_takes_data") or not is_constant(factory)):
            return None
        whole = core_schema.definitions_schema(schema["schema"], list(self._core_definitions))
        try:
            # A model's unset fields may come from the environment. The constant ones are filled in later.
            wire = SchemaSerializer(whole).to_python(
                factory() if factory else schema["default"],
                mode="json",
                by_alias=True,
                exclude_unset=True,
                exclude_none=True,
                warnings=False,
            )
            # pydantic lets a default break its own field's bounds, while the server would refuse the whole CRD.
            SchemaValidator(whole).validate_python(wire, strict=False)
            # Anyone may read a CRD, and the server would store a secret's asterisks as its value.
            return None if ASTERISKS in json.dumps(wire, allow_nan=False) else wire
        except ValueError:
            return None

    def model_schema(self, schema: core_schema.ModelSchema) -> Json:
        cls = schema["cls"]
        if cls in (Unstructured, KubeObject):
            return {"type": "object", EMBEDDED: True, FREE_FORM: True}
        result = super().model_schema(schema)
        if not _is_authors(cls):
            result.pop("description", None)
        elif (origin := cls.__pydantic_generic_metadata__["origin"]) and _is_authors(origin) and origin.__doc__:
            result["description"] = inspect.cleandoc(origin.__doc__)
        if issubclass(cls, Model) and cls._unknown_keywords() == "forbid":
            result.pop("additionalProperties", None)  # Model allows extras only to keep what a server sends.
        properties, docstrings = result.get("properties", {}), attribute_docstrings(cls)
        for name, field in cls.model_fields.items():
            if (node := properties.get(key := wire_name(name, field))) is None:
                continue
            if name in docstrings and not field.description:
                node["description"] = docstrings[name]
            if (field.serialization_alias or name) != key:
                node[REFUSAL] = "it is read under one name and written under another. Use Field(alias=...)"
            if _is_written_only_when_set(cls, name):
                node.pop("default", None)
        if issubclass(cls, Status):
            properties["conditions"] |= {LIST_TYPE: "map", LIST_KEYS: ["type"]}
        return result


def _is_written_only_when_set(cls: type, name: str) -> bool:
    return (
        issubclass(cls, ObjectMeta | Condition)
        or (issubclass(cls, KubeObject) and name in ("metadata", "status"))
        or (issubclass(cls, Status) and name == "conditions")
    )


def _is_authors(cls: type) -> bool:
    """Whether this class's docstrings were written for the users of a CRD."""
    return cls.__module__.partition(".")[0] not in ("ctrlfwk", "pydantic", "builtins", "typing", "abc")


def attribute_docstrings(cls: type) -> dict[str, str]:
    """The string under each annotated attribute, inherited ones too. A running operator never reads the source."""
    owners = filter(_is_authors, reversed(cls.__mro__))
    return {name: text for owner in owners for name, text in _own_docstrings(owner).items()}


@functools.lru_cache(maxsize=4096)  # To find one class, `inspect` may parse its whole module.
def _own_docstrings(cls: type) -> dict[str, str]:
    try:
        with collector_paused():
            source = inspect.getsource(cls)
            # Dedenting would fail on a docstring with a line at the margin.
            tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
    except (OSError, TypeError, SyntaxError):  # Made at run time, or shipped without its source.
        return {}
    body = next((node.body for node in ast.walk(tree) if isinstance(node, ast.ClassDef)), [])
    found: dict[str, str] = {}
    for statement, following in itertools.pairwise(body):
        match statement, following:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = inspect.cleandoc(text)
    return found
