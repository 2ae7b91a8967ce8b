"""What the executors of one Manager share."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ctrlfwk._features.children.apply.applier import Applier
from ctrlfwk._features.dependencies.annotator import Annotator
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._model.selectors.selector import Selector
from ctrlfwk._runtime.observer import Observer
from ctrlfwk._runtime.tasks.pool import TaskPool


class ReadyCondition(NamedTuple):
    """The condition that one reconciler sets, and on which objects."""

    gvk: GVK
    selector: Selector
    type: str


@dataclass
class ExecutorServices:
    observer: Observer
    timeout: float
    annotator: Annotator = field(default_factory=Annotator)
    applier: Applier = field(default_factory=Applier)
    conditions: list[ReadyCondition] = field(default_factory=list)
    tasks: TaskPool | None = None
    """`None` in a plan, which starts none."""
    last_runs: dict[tuple[str, ObjectKey], tuple[str, dict[str, float]]] = field(default_factory=dict)
    """The runs of timers that no inventory holds: by reconciler and object, its UID and the last run of each."""

    def gets_ready_condition(self, gvk: GVK) -> bool:
        return any(self._conditions_of(gvk))

    def conditions_on(self, gvk: GVK, wire: Json) -> Iterator[str]:
        return (each.type for each in self._conditions_of(gvk) if each.selector.matches(wire))

    def _conditions_of(self, gvk: GVK) -> Iterator[ReadyCondition]:
        return (each for each in self.conditions if (each.gvk.group, each.gvk.kind) == (gvk.group, gvk.kind))
