"""A resource, of whichever feature. It takes its own turn, and the engine says when."""

from collections.abc import Callable
from typing import Self

from ctrlfwk._engine.outcome.blocker import Blocker
from ctrlfwk._engine.outcome.results import Order, ResourceResult, edge_to
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.steps.builder import ContextT, Declaration, ModelT, NamedBuilder, check_built, quick
from ctrlfwk._model.identity import ObjectKey


class Resource(Declaration):
    """Something that the operator owns. `ResourceBuilder.build` makes one. It is a step too."""

    _depends_on: tuple["Resource", ...] = ()
    _follows: tuple["Resource", ...] = ()
    """Those whose results it reads. It comes after each that is declared, ready or not."""
    _skip: Callable[[], object] | bool = False
    _is_retained: bool = False

    def _is_skipped(self) -> bool:
        return bool(self._skip() if callable(self._skip) else self._skip)

    async def _reconcile(self, state: ReconcileState, key: ObjectKey, result: ResourceResult) -> Blocker | None:
        """Bring it to what is declared, and fill in the result. Gives what it waits for."""
        raise NotImplementedError

    @property
    def _is_read_in_deletion(self) -> bool:
        return False

    async def _read(self, state: ReconcileState, key: ObjectKey, result: ResourceResult) -> None:
        """In a deletion, for its output and its hooks."""

    async def _locate(self, state: ReconcileState, key: ObjectKey) -> ObjectKey:
        """Its key as its turn would give it."""
        return key

    def _order_behind(self, state: ReconcileState, result: ResourceResult) -> Order:
        """What one that depends on it must store, after its turn."""
        assert result.key
        return Order(frozenset([edge_to(result.gvk, result.key)]), is_ours_to_delete=True)

    def _order_to_store(self, result: ResourceResult) -> Order:
        return result.order if self._is_retained else result.order.in_full()

    def _order_through(self, result: ResourceResult, edges: frozenset[str]) -> Order:
        """Where no deletion of it would carry its order on, that is passed on. Fields of an object have no `edges`."""
        if self._is_retained:
            return result.order._replace(retained=(*edges, result.order.retained))
        is_deletable = edges and result.after is not None
        return Order(edges) if is_deletable else result.order._replace(edges=result.order.edges | edges)

    def _explain(self, state: ReconcileState, error: Exception) -> Blocker:
        return state.explain(error)


class ResourceOptions(NamedBuilder[ModelT, ContextT]):
    """The methods that the builders of all resources have."""

    def with_depends_on(self, *resources: Resource) -> Self:
        """Leave it as it is until these are ready or skipped. Where the operator deletes them, it goes first."""
        built = [check_built(resource, Resource, "with_depends_on") for resource in resources]
        return self._set("_depends_on", (*self._fields.get("_depends_on", ()), *built))

    def with_skip_and_delete_on_condition(self, condition: Callable[[], bool] | bool = True) -> Self:
        """While the condition holds, do not create it, and delete it if it is ours. The output is then `None`."""
        if callable(condition):
            quick(condition, "with_skip_and_delete_on_condition")
        return self._set("_skip", condition)
