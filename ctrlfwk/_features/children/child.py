"""A declared resource, located in the cluster."""

from collections.abc import Callable
from dataclasses import dataclass

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._engine.context.client import load
from ctrlfwk._engine.primary.metadata_keys import DELETE, RETAIN
from ctrlfwk._engine.results import UNORDERED, Action, Order
from ctrlfwk._features.children.apply.write_loops import Inputs
from ctrlfwk._features.children.builder import Resource
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._model.objects.kube_object import KubeObject


@dataclass(slots=True)
class Child:
    resource: Resource
    endpoint: Endpoint
    key: ObjectKey
    live: Json | None = None
    inputs: Callable[[], Inputs] = Inputs
    order: Order = UNORDERED
    body: Json | None = None
    """What was last to be applied."""
    action: Action = "unchanged"
    warning: str = ""

    def __str__(self) -> str:
        return self.resource._describe(self.key)

    @property
    def deletion_policy(self) -> str | None:
        if self.resource._is_retained:
            return RETAIN
        return DELETE if self.resource._delete_on_finalize or self.order.is_ours_to_delete else None

    def typed(self) -> KubeObject | None:
        return None if self.live is None else load(self.resource._model, self.live)
