"""The `metadata` that every object has."""

import operator
from datetime import datetime

from pydantic import Field

from ctrlfwk._model.model import Model


class OwnerReference(Model):
    """Names an object's owner to the garbage collector."""

    api_version: str | None = None
    kind: str | None = None
    name: str | None = None
    uid: str | None = None
    controller: bool | None = None
    block_owner_deletion: bool | None = None


class ObjectMeta(Model):
    """An object's metadata. Its maps and lists are empty rather than `None`, and are not sent when empty."""

    name: str | None = None
    namespace: str | None = None
    generate_name: str | None = None
    labels: dict[str, str] = Field(default_factory=dict, exclude_if=operator.not_)
    # `kubectl apply` leaves a whole copy of a Secret in an annotation.
    annotations: dict[str, str] = Field(default_factory=dict, exclude_if=operator.not_, repr=False)
    finalizers: list[str] = Field(default_factory=list, exclude_if=operator.not_)
    owner_references: list[OwnerReference] = Field(default_factory=list, exclude_if=operator.not_)
    uid: str | None = None
    resource_version: str | None = None
    generation: int | None = None
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
