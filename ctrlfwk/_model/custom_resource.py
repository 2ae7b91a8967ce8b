"""The base of an author's own kinds."""

from typing import Any, Generic, Literal, cast

from pydantic import Field
from typing_extensions import TypeVar

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.kube_object import KindInfo, KubeObject
from ctrlfwk._model.status import Status

_StatusT = TypeVar("_StatusT", bound=Status, default=Status)


class CustomResource(KubeObject, Generic[_StatusT]):
    """A kind of your own: `class Widget(CustomResource, group="example.com", version="v1")`.

    Give it a `spec` field. Its `status` is a `Status`; for more fields, subclass `CustomResource[MyStatus]`.
    """

    status: _StatusT = Field(default_factory=lambda: cast(Any, {}), validate_default=True)

    def __init_subclass__(
        cls,
        *,
        group: str | None = None,
        version: str | None = None,
        kind: str | None = None,
        plural: str | None = None,
        scope: Literal["Namespaced", "Cluster"] = "Namespaced",
    ) -> None:
        super().__init_subclass__()
        if group is None and version is None:
            return  # CustomResource[MyStatus], or an author's own base class.
        if not group or not version:
            raise UsageError(f'{cls.__name__} needs both keywords, as in group="example.com", version="v1".')
        cls.__kind__ = KindInfo(GVK(group, version, kind or cls.__name__), plural, scope == "Namespaced")
