"""What the reconciles of one Manager share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ctrlfwk._model.identity import GVK
from ctrlfwk._model.selectors.selector import Selector
from ctrlfwk._runtime.observer import Observer
from ctrlfwk._runtime.tasks.pool import TaskPool

_T = TypeVar("_T")


@dataclass
class ExecutorServices:
    observer: Observer
    timeout: float
    tasks: TaskPool | None = None
    """`None` in a plan, which starts none."""
    namespace: str = ""
    """The operator's own. A plan does not know it."""
    _conditions: dict[tuple[str, str], dict[str, Selector]] = field(default_factory=dict)
    _shared: dict[object, Any] = field(default_factory=dict)

    def shared(self, kind: Callable[[], _T]) -> _T:
        """The one that `kind` makes for the operator, for what a feature keeps from one reconcile to the next."""
        found: _T = self._shared[kind] if kind in self._shared else self._shared.setdefault(kind, kind())
        return found

    def conditions_of(self, gvk: GVK) -> dict[str, Selector]:
        """The condition that each reconciler of a kind sets, and on which objects."""
        return self._conditions.setdefault((gvk.group, gvk.kind), {})
