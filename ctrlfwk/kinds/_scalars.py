"""The values that Kubernetes reads in a way of its own, which its OpenAPI calls mere strings."""

from datetime import UTC, datetime
from typing import Annotated, TypeAlias

from pydantic import AwareDatetime, PlainSerializer, WithJsonSchema


def _with_microseconds(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


Quantity: TypeAlias = str | int | float
"""An amount, such as `"500m"`, `0.5` or `"1Gi"`."""

IntOrString: TypeAlias = int | str
"""A number, or a name or percentage in its place."""

MicroTime: TypeAlias = Annotated[
    AwareDatetime,
    PlainSerializer(_with_microseconds, when_used="json"),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]
"""A time that the server takes only with exactly six decimals, even when they are all zero."""
