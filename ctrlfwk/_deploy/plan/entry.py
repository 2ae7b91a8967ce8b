"""What a dry run saw and would do, one entry for each object that it met. These still hold unmasked objects."""

from dataclasses import dataclass, field
from typing import Literal

from ctrlfwk._engine.outcome.blocker import Severity
from ctrlfwk._engine.outcome.results import Action, DependencyResult, StepResult
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._runtime.cache.store import key_of

Role = Literal["dependency", "resource", "client"]
State = Action | Literal["ready", "empty"]


@dataclass
class PlanEntry:
    role: Role
    gvk: GVK
    key: ObjectKey
    state: State
    before: Json | None = field(default=None, repr=False)
    after: Json | None = field(default=None, repr=False)
    depends_on: list[tuple[GVK, ObjectKey]] = field(default_factory=list, kw_only=True)
    note: str = field(default="", kw_only=True)
    is_list: bool = field(default=False, kw_only=True)
    """It stands for a dependency list that has no object to show."""


def entries_of(result: StepResult) -> list[PlanEntry]:
    entries = [
        PlanEntry("dependency", each.gvk, key, _state(each), is_list=each.is_list and not each.found)
        for each in result.dependencies
        for key in ([each.key] if each.key else list(map(key_of, each.found)) or [ObjectKey("")])
    ]
    return entries + [
        PlanEntry(
            "resource",
            each.gvk,
            each.key or ObjectKey(""),
            each.action,
            each.before,
            each.after,
            note=each.note,
            depends_on=[(other.gvk, other.key or ObjectKey("")) for other in each.prerequisites],
        )
        for each in result.resources
    ]


def _state(result: DependencyResult) -> State:
    if result.blockers:
        return "waiting" if all(blocker.severity is Severity.WAIT for blocker in result.blockers) else "failed"
    return "ready" if result.found else "empty" if result.is_list and result.was_read else "absent"
