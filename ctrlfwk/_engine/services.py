"""What the executors of one Manager share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from ctrlfwk._model.identity import GVK
from ctrlfwk._model.model import Json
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
        """The one of its class, for what a feature keeps from one reconcile to the next."""
        found: _T = self._shared.get(kind) or self._shared.setdefault(kind, kind())
        return found

    def gets_ready_condition(self, gvk: GVK) -> bool:
        return any(self._conditions_of(gvk))

    def conditions_on(self, gvk: GVK, wire: Json) -> Iterator[str]:
        return (each.type for each in self._conditions_of(gvk) if each.selector.matches(wire))

    def _conditions_of(self, gvk: GVK) -> Iterator[ReadyCondition]:
        return (each for each in self.conditions if (each.gvk.group, each.gvk.kind) == (gvk.group, gvk.kind))
