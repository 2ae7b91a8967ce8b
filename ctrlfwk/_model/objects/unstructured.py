"""Objects of a kind that has no model."""

from typing import TYPE_CHECKING, Any, TypeVar, cast

from pydantic import ValidationError

from ctrlfwk._model.errors import TerminalError, describe_invalid
from ctrlfwk._model.model import Model
from ctrlfwk._model.objects.kube_object import KubeObject

_ModelT = TypeVar("_ModelT", bound=Model)


class Unstructured(KubeObject):
    """An object of any kind. Its keywords are its top-level fields, as on the wire: `Unstructured(spec={...})`."""

    if TYPE_CHECKING:

        def __init__(self, **fields: Any) -> None: ...

    @classmethod
    def _unknown_keywords(cls) -> str:
        return "allow"

    def get(self, *path: str | int, default: Any = None) -> Any:
        """The value at a path of wire names and list indexes, or `default` where any part of it is missing."""
        extra = self.model_extra or {}
        value: Any = extra if path and path[0] in extra else self.to_wire()
        for part in path:
            if not isinstance(value, list if isinstance(part, int) else dict):
                return default
            try:
                value = cast(Any, value)[part]
            except LookupError:
                return default
        return default if value is None else value

    def contract(self, model: type[_ModelT], *path: str) -> _ModelT | None:
        """Read the part of `status` at `path` as a model, or `None` while the other operator has not written it.

        Raises:
            TerminalError: The part is there, and does not fit the model.
        """
        part = self.get("status", *path)
        if part is None:
            return None
        try:
            return model.from_wire(part)
        except ValidationError as error:
            where = ".".join(("status", *path))
            raise TerminalError(
                f"{where} of {self.kind} {self.name} does not fit {model.__name__}: {describe_invalid(error)}"
            ) from None
