"""The base of every model: snake_case in Python, camelCase on the wire."""

import base64
import binascii
from collections import UserList
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import (
    AliasGenerator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetCoreSchemaHandler,
    PlainSerializer,
    SerializationInfo,
    ValidationInfo,
    WithJsonSchema,
)
from pydantic.fields import FieldInfo
from pydantic_core import CoreSchema, core_schema

from ctrlfwk._model.secrets import ASTERISKS, announce, revealed, secret_paths, secrets_in

NULLABLE = {"nullable": True}
"""The `json_schema_extra` of a field in which null is a value, and not absence."""

_IN_CODE, _FOR_SECRETS = object(), object()


def camel(name: str) -> str:
    # pydantic's to_camel turns k8s_version into k8SVersion.
    first, *rest = name.split("_")
    return first + "".join(word[:1].upper() + word[1:] for word in rest)


def wire_name(name: str, field: FieldInfo) -> str:
    return field.validation_alias if isinstance(field.validation_alias, str) else field.serialization_alias or name


class Model(BaseModel):
    """A pydantic model for a spec, a status or a part of one.

    Fields are snake_case in Python and camelCase on the wire. Unknown fields that the server sends are kept,
    while an unknown keyword or attribute in your code is refused.
    """

    model_config = ConfigDict(
        alias_generator=AliasGenerator(validation_alias=camel, serialization_alias=camel),
        validate_by_name=True,
        serialize_by_alias=True,
        extra="allow",
        defer_build=True,
        hide_input_in_errors=True,
        protected_namespaces=(),
    )

    if not TYPE_CHECKING:  # Type checkers must go on seeing the signature that the fields give.

        def __init__(self, /, **fields):
            self.__pydantic_validator__.validate_python(
                fields, self_instance=self, extra=self._unknown_keywords(), context=_IN_CODE
            )
            if self.__pydantic_extra__ is None:
                object.__setattr__(self, "__pydantic_extra__", {})

        # Without this mark pydantic would call __init__ for what the server sends, too.
        __init__.__pydantic_base_init__ = True

        def __setattr__(self, name, value):
            known = name in self.__pydantic_fields__ or name.startswith("_") or hasattr(type(self), name)
            if not known and self._unknown_keywords() == "forbid":
                fields = ", ".join(self.__pydantic_fields__)
                raise AttributeError(f"{type(self).__name__} has no field {name!r}. Its fields are: {fields}.")
            super().__setattr__(name, value)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler, /) -> CoreSchema:
        schema = handler(source)
        if not cls.__module__.startswith("ctrlfwk."):
            _sort_sets(schema)
        return schema

    @classmethod
    def _unknown_keywords(cls) -> str:
        return "forbid"

    @classmethod
    def from_wire(cls, data: Mapping[str, Any]) -> Self:
        """Read the camelCase form that the API server and YAML files use."""
        announce(secrets_in(cls, data))
        return cls.model_validate(data, by_name=False)

    def to_wire(self) -> dict[str, Any]:
        """The camelCase form, as plain JSON values, without the fields that are `None`.

        A `SecretStr` is in clear. A field that is nullable, or unknown, keeps a null that it was given.
        """
        wire = self.model_dump(mode="json", exclude_none=True, warnings=False)
        if secret_paths(type(self)) or ASTERISKS in repr(wire):
            wire = revealed(self.model_dump(exclude_none=True, warnings=False, context=_FOR_SECRETS), wire)
        _keep_nulls(self, wire)
        return wire


def _keep_nulls(held: Any, wire: Any) -> None:
    """Left out, a null would come back as the schema's default. No built-in kind has one."""
    if isinstance(wire, list) and isinstance(held, list):
        for pair in zip(held, wire, strict=False):
            _keep_nulls(*pair)
    elif isinstance(wire, dict) and isinstance(held, dict):
        for name, part in wire.items():
            _keep_nulls(held.get(name), part)
    elif isinstance(wire, dict) and isinstance(held, Model) and not type(held).__module__.startswith("ctrlfwk."):
        for name, field in held.__pydantic_fields__.items():
            if (part := getattr(held, name, None)) is not None:
                _keep_nulls(part, wire.get(wire_name(name, field)))
            elif name in held.model_fields_set and field.json_schema_extra == NULLABLE:
                wire[wire_name(name, field)] = None
        wire |= {name: None for name, part in (held.model_extra or {}).items() if part is None}


def _sort_sets(schema: Any) -> None:
    """A set's order differs from one process to the next, which would look like a change after each restart."""
    if isinstance(schema, dict):
        if schema.get("type") in ("set", "frozenset") and "serialization" not in schema:
            schema["serialization"] = core_schema.wrap_serializer_function_ser_schema(_dump_set, info_arg=True)
        schema = [inner for name, inner in schema.items() if name not in ("default", "metadata", "serialization")]
    for inner in schema if isinstance(schema, list | tuple) else ():
        _sort_sets(inner)


def _dump_set(value: Any, dump: Callable[[Any], Any], info: SerializationInfo) -> Any:
    if info.context is _FOR_SECRETS:  # pydantic leaves this type alone. It could not dump a set of models as a set.
        return UserList(value)
    return sorted(dump(value), key=repr) if info.mode_is_json() else dump(value)


def _decode(value: object, info: ValidationInfo) -> object:
    if not isinstance(value, str):
        return value
    if info.context is _IN_CODE:  # Plain text that happens to be valid base64 would silently turn into garbage.
        raise ValueError("this takes plain bytes; for a Secret's text use string_data, and for base64 use from_wire")
    try:
        return base64.b64decode(value.replace("\n", "").replace("\r", ""), validate=True)
    except (binascii.Error, ValueError):
        raise ValueError("must be base64") from None


Base64 = Annotated[
    bytes,
    BeforeValidator(_decode),
    PlainSerializer(
        lambda value: value if isinstance(value, str) else base64.b64encode(value).decode(), when_used="json"
    ),
    WithJsonSchema({"type": "string", "format": "byte"}),
]
"""Plain bytes in Python, base64 on the wire."""
