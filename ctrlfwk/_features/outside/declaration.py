"""What an author has said of one thing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.steps.resource import Resource
from ctrlfwk._features.outside.entry import Address, reference_to
from ctrlfwk._features.outside.provider import OutsideObject, Provider, name_of_provider
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.objects.kube_object import KubeObject, gvk_of


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ThingDeclaration(Resource):
    _provider: Provider[Any]
    _mutator: Callable[[Any], Any] | None = None
    _needs_connection: bool = False
    _connection: KubeObject | Resource | None = None
    _inside: Resource | None = None
    _is_retained: bool = False
    _adopt: bool = False
    _create_only: bool = False

    async def _address(self, state: ReconcileState) -> Address | None:
        """`None` while it has no connection."""
        given, reference = self._connection, ""
        if isinstance(given, Resource):
            reference = await reference_of(state, given)
        elif given:
            reference = reference_to(gvk_of(given), ObjectKey(given.name, given.namespace))
        elif self._needs_connection:
            return None
        return Address(name_of_provider(self._provider), self._resolve_key().name, reference)

    def _desired(self, live: OutsideObject | None) -> OutsideObject:
        given = live and live.model_copy(deep=True)  # An edit of it would hide the drift.
        model: type[OutsideObject] = self._model
        if not isinstance(desired := self._mutator(given) if self._mutator else model(), model):
            raise UsageError(f"The mutator returned a {type(desired).__name__}. Return a {self._model.__name__}.")
        return desired


async def reference_of(state: ReconcileState, resource: Resource) -> str:
    return reference_to(resource._gvk, await resource._locate(state, resource._resolve_key()))
