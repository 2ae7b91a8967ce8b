"""The base of every custom resource: an author's own, or another project's."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, ForwardRef, Generic, Literal, Never, Self, cast, get_args

from pydantic import BaseModel, Field, ValidationError
from typing_extensions import TypeVar

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.markers import Column, Rule, Scale
from ctrlfwk._model.model import Model
from ctrlfwk._model.objects.definition import Definition
from ctrlfwk._model.objects.kube_object import KindInfo, KubeObject
from ctrlfwk._model.objects.status import Status
from ctrlfwk._model.objects.tolerant_reader import read_tolerantly

UNCONVERTED = "conversion.ctrlfwk.com/Unconverted"
"""An annotation on a stand-in for an object that could not be converted. Its blank fields are not what was meant."""

_StatusT = TypeVar("_StatusT", bound=Model | None, default=Status)


class CustomResource(KubeObject, Generic[_StatusT]):
    """A kind of your own: `class Widget(CustomResource, group="example.com", version="v1")`.

    Give it a `spec` field. Its `status` is a `Status`; for more fields, subclass `CustomResource[MyStatus]`.
    A subclass with no keywords is a base class for kinds of your own.

    Keyword Args:
        group (str): The API group, a domain name.
        version (str): The API version.
        kind (str): Default: the class's name.
        plural (str): Default: the English plural of the kind, in lower case.
        scope (str): `"Namespaced"`, the default, or `"Cluster"`.
        short_names (Sequence[str]): Other names that `kubectl` takes.
        categories (Sequence[str]): Groups of kinds, such as `all`, that `kubectl get` lists together.
        columns (Sequence[Column]): What `kubectl get` shows before Ready, Reason and Age.
        scale (Scale): The scale subresource.
        selectable_fields (Sequence[str]): Up to 8 paths, in wire names, that field selectors may use.
        rules (Sequence[Rule]): CEL rules on the whole object.
        deprecated (bool | str): The server warns whoever uses this version. A text replaces its own words.
        external (bool): `True` for another project's kind. No CRD is made for it, a value that does not fit the model
            is kept as it came, and its `status`, which may be any `Model`, is `None` until there is one. `False`
            ships its CRD whatever its group. Default: it is shipped if it is reconciled, or if its group shares a
            parent domain with a reconciled one.
    """

    __definition__: ClassVar[Definition | None] = None

    status: _StatusT = Field(default_factory=lambda: cast(Any, {}), validate_default=True)

    def __init_subclass__(
        cls,
        *,
        group: str | None = None,
        version: str | None = None,
        kind: str | None = None,
        plural: str | None = None,
        scope: Literal["Namespaced", "Cluster"] | None = None,
        short_names: Sequence[str] = (),
        categories: Sequence[str] = (),
        columns: Sequence[Column] = (),
        scale: Scale | None = None,
        selectable_fields: Sequence[str] = (),
        rules: Sequence[Rule] = (),
        deprecated: bool | str = False,
        external: bool | None = None,
        **unknown: Never,
    ) -> None:
        super().__init_subclass__()
        if unknown:
            known = ", ".join(field.name for field in dataclasses.fields(Definition))
            raise UsageError(f"{cls.__name__} has the unknown keyword {min(unknown)}=. The keywords are: {known}.")
        others = (kind, plural, scope, short_names, categories, columns, scale, selectable_fields, rules, deprecated)
        if group is None and version is None and external is None and not any(others):
            return  # CustomResource[MyStatus], or an author's own base class.
        if group is None or version is None:
            raise UsageError(f'{cls.__name__} needs both keywords, as in group="example.com", version="v1".')
        if external is None and cls.__definition__ and cls.__definition__.group == group:
            external = cls.__definition__.external  # Another version of the same project's kind.
        try:
            cls.__definition__ = definition = Definition(
                group=group,
                version=version,
                kind=cls.__name__ if kind is None else kind,
                plural=plural,
                scope="Namespaced" if scope is None else scope,
                short_names=short_names,
                categories=categories,
                columns=columns,
                scale=scale,
                selectable_fields=selectable_fields,
                rules=rules,
                deprecated=deprecated,
                external=external,
            )
        except UsageError as error:
            raise UsageError(f"{cls.__name__}: {error}") from None
        cls.__kind__ = KindInfo(GVK(group, version, definition.kind), plural, definition.scope == "Namespaced")

    @classmethod
    def __pydantic_init_subclass__(cls, **keywords: Any) -> None:
        # The validator is built on first use, so the fields can still be changed here.
        super().__pydantic_init_subclass__(**keywords)
        if is_foreign(cls):
            _no_default_status(cls)
        else:
            _default_status(cls)
        _default_spec(cls)

    @classmethod
    def from_wire(cls, data: Mapping[str, Any]) -> Self:
        """Read the camelCase form that the API server and YAML files use."""
        if is_foreign(cls):
            return read_tolerantly(cls, data)
        metadata = data.get("metadata")
        if isinstance(metadata, dict) and UNCONVERTED in (annotations := metadata.get("annotations") or {}):
            cause = annotations.get("conversion.ctrlfwk.com/Incomplete", f"remove the annotation {UNCONVERTED}")
            problem: Any = {"type": "value_error", "loc": ("spec",), "input": None, "ctx": {"error": cause}}
            raise ValidationError.from_exception_data(cls.__name__, [problem])
        return super().from_wire(data)


def is_foreign(kind: type[KubeObject]) -> bool:
    """Whether objects of this class are someone else's: a built-in kind, `Unstructured`, or `external=True`."""
    return not issubclass(kind, CustomResource) or bool(kind.__definition__ and kind.__definition__.external)


def _no_default_status(model: type[BaseModel]) -> None:
    field = model.__pydantic_fields__["status"]
    status: object = field.annotation
    field.annotation = cast(Any, Status if isinstance(status, TypeVar) else status) | None
    field.default, field.default_factory = None, None


def _default_status(model: "type[CustomResource[Any]]") -> None:
    field = model.__pydantic_fields__["status"]
    status: object = field.annotation
    if status is Any or isinstance(status, TypeVar | ForwardRef):
        return
    if not (isinstance(status, type) and issubclass(status, Status)):
        if model.__pydantic_generic_metadata__["origin"] or (not model.__definition__ and get_args(status)):
            return  # Its subclass may yet say external=True.
        raise UsageError(
            f"The status of {model.__name__} is not a Status. "
            "Write `class MyStatus(Status)`, and subclass CustomResource[MyStatus]. "
            "If the kind is another project's, add external=True."
        )
    if required := _required_fields(status):
        raise UsageError(
            f"{status.__name__}.{required[0]} has no default, but a new object has no status yet. "
            f"Give it one, as in `{required[0]}: ... | None = None`. "
            f"For another project's kind, subclass CustomResource[{status.__name__} | None]."
        )
    if field.is_required():
        field.default_factory = status


def _default_spec(model: type[BaseModel]) -> None:
    """Let a spec that needs nothing be left out. A rule on it may need something, and only a server can tell."""
    field = model.__pydantic_fields__.get("spec")
    if field is None or not field.is_required() or any(isinstance(marker, Rule) for marker in field.metadata):
        return
    spec = field.annotation
    if isinstance(spec, type) and issubclass(spec, Model) and not _required_fields(spec):
        field.default_factory = spec


def _required_fields(model: type[BaseModel]) -> list[str]:
    return [name for name, field in model.__pydantic_fields__.items() if field.is_required()]
