"""What a model can say about its CRD beyond what its types say. The API server enforces these; pydantic does not."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from pydantic import GetJsonSchemaHandler

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.wire import Json

RULES = "x-kubernetes-validations"
IMMUTABLE = "x-ctrlfwk-immutable"
LIST_TYPE = "x-kubernetes-list-type"
LIST_KEYS = "x-kubernetes-list-map-keys"


@dataclass(frozen=True)
class Rule:
    """A CEL rule on a field, `Annotated[int, Rule("self % 2 == 1", "must be odd")]`, or in a kind's `rules=`.

    Args:
        cel: What must be true. `self` is the value, with wire names; `oldSelf` is the value before an update.
        message: What the user is told when it is not.
    """

    cel: str
    message: str

    def __get_pydantic_json_schema__(self, source: Any, handler: GetJsonSchemaHandler) -> Json:
        schema = handler(source)
        return {**schema, RULES: [*schema.get(RULES, ()), {"rule": self.cel, "message": self.message}]}


class Immutable:
    """Fixes a field when its object is created: `Annotated[str, Immutable]`.

    It can be neither changed, added nor removed later. In a status, it is fixed when it is first written.
    """

    @classmethod
    def __get_pydantic_json_schema__(cls, source: Any, handler: GetJsonSchemaHandler) -> Json:
        return {**handler(source), IMMUTABLE: True}


@dataclass(frozen=True, init=False)
class ListMap:
    """Makes a list of models a map by some of their fields: `Annotated[list[Port], ListMap("name")]`.

    The server then refuses two items with the same keys, and server-side apply merges the list item by item.
    """

    keys: tuple[str, ...]

    def __init__(self, *keys: str) -> None:
        if not keys or not all(isinstance(key, str) for key in keys) or len(set(keys)) < len(keys):
            raise UsageError('ListMap needs distinct field names, as in ListMap("port", "protocol").')
        object.__setattr__(self, "keys", keys)

    def __get_pydantic_json_schema__(self, source: Any, handler: GetJsonSchemaHandler) -> Json:
        return {**handler(source), LIST_TYPE: "map", LIST_KEYS: list(self.keys)}


@dataclass(frozen=True)
class Column:
    """A column of `kubectl get`, for a kind's `columns=`: `Column("Size", "spec.size")`.

    Args:
        name: The heading. `Ready`, `Reason` or `Age` replaces that default column.
        path: A JSONPath in wire names. The leading dot may be left out.
        type: Default: the field's own type.
        description: What the column shows.
        wide: Show it only with `-o wide`.
    """

    name: str
    path: str
    _: KW_ONLY
    type: Literal["string", "integer", "number", "boolean", "date"] | None = None
    description: str = ""
    wide: bool = False


@dataclass(frozen=True, kw_only=True)
class Scale:
    """The scale subresource, for a kind's `scale=`. `kubectl scale` and autoscalers use it.

    Args:
        spec_replicas: The path, in wire names, of the `int` that is wanted.
        status_replicas: The path of the `int` that there is.
        label_selector: The path of a `str` that selects the pods. A HorizontalPodAutoscaler needs it.
    """

    spec_replicas: str = "spec.replicas"
    status_replicas: str = "status.replicas"
    label_selector: str | None = None
