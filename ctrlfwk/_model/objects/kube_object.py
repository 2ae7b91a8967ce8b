"""What all whole objects share, built-in or custom."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import Field

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, parse_gvk
from ctrlfwk._model.model import Model
from ctrlfwk._model.objects.metadata import ObjectMeta


@dataclass(frozen=True)
class KindInfo:
    """What a class knows of its kind without asking a cluster."""

    gvk: GVK
    plural: str | None = None
    """`None` stands for the English plural of the kind."""
    namespaced: bool = True


class KubeObject(Model):
    """A whole object: the base of `CustomResource`, `Unstructured` and every class in `ctrlfwk.kinds`."""

    __kind__: ClassVar[KindInfo | None] = None

    api_version: str | None = None
    kind: str | None = None
    metadata: ObjectMeta = Field(default_factory=ObjectMeta)

    @property
    def name(self) -> str:
        """`metadata.name`, or `""`."""
        return self.metadata.name or ""

    @property
    def namespace(self) -> str:
        """`metadata.namespace`, or `""`."""
        return self.metadata.namespace or ""

    def to_wire(self) -> dict[str, Any]:
        """The object as the API server takes it, with its `apiVersion` and `kind`."""
        wire = super().to_wire()
        if self.__kind__ is None:
            return wire
        return {"apiVersion": self.__kind__.gvk.api_version, "kind": self.__kind__.gvk.kind, **wire}

    def __repr_args__(self) -> Iterable[tuple[str | None, Any]]:
        secret = (self.__kind__.gvk.kind if self.__kind__ else self.kind) == "Secret"
        for name, value in super().__repr_args__():
            if secret and value and name in ("data", "string_data", "stringData"):
                yield name, dict.fromkeys(value, "***") if isinstance(value, dict) else "***"
            elif value is not None:
                yield name, value


def gvk_of(source: type[KubeObject] | KubeObject | GVK) -> GVK:
    """The kind that a class, an object or a GVK stands for."""
    if isinstance(source, GVK):
        return source
    info = getattr(source, "__kind__", None)
    if isinstance(info, KindInfo):
        return info.gvk
    if isinstance(source, KubeObject) and source.api_version and source.kind:
        return parse_gvk(source.api_version, source.kind)
    name = source.__name__ if isinstance(source, type) else f"This {type(source).__name__}"
    raise UsageError(
        f"{name} names no kind. Use a class from ctrlfwk.kinds, a CustomResource with group= and version=, "
        "a GVK(group, version, kind), or an Unstructured that has apiVersion and kind."
    )
