"""What the executors of one Manager share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from ctrlfwk._model.identity import GVK
from ctrlfwk._model.selectors.selector import Selector
from ctrlfwk._runtime.observer import Observer
from ctrlfwk._runtime.tasks.pool import TaskPool

_T = TypeVar("_T")


class ReadyCondition(NamedTuple):
    """The condition that one reconciler sets, and on which objects."""

    gvk: GVK
    selector: Selector
    type: str


@dataclass
class ExecutorServices:
    observer: Observer
    timeout: float
    conditions: list[ReadyCondition] = field(default_factory=list)
    tasks: TaskPool | None = None
    """`None` in a plan, which starts none."""
    namespace: str = ""
    """The operator's own. A plan does not know it."""
    _shared: dict[object, Any] = field(default_factory=dict)

    def shared(self, kind: Callable[[], _T]) -> _T:
        """The one that `kind` makes for the operator, for what a feature keeps from one reconcile to the next."""
        found: _T = self._shared[kind] if kind in self._shared else self._shared.setdefault(kind, kind())
        return found

    def conditions_of(self, gvk: GVK) -> list[ReadyCondition]:
        return [each for each in self.conditions if (each.gvk.group, each.gvk.kind) == (gvk.group, gvk.kind)]
