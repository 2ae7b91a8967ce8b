"""What a dry run saw and would do, one entry for each object that it met. These still hold unmasked objects."""

from dataclasses import dataclass, field
from typing import Literal

from ctrlfwk._engine.blocker import Severity
from ctrlfwk._engine.results import Action, DependencyResult, StepResult
from ctrlfwk._features.dependencies.dependency_list import DependencyList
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
    is_list: bool = field(default=False, kw_only=True)
    """It stands for a dependency list that has no object to show."""


def entries_of(result: StepResult) -> list[PlanEntry]:
    entries = [
        PlanEntry("dependency", each.dependency._gvk, key, _state(each), is_list=_is_bare_list(each))
        for each in result.dependencies
        for key in list(map(key_of, each.items)) or [each.key or ObjectKey("")]
    ]
    return entries + [
        PlanEntry(
            "resource",
            each.gvk,
            each.key or ObjectKey(""),
            each.action,
            each.before,
            each.after,
            depends_on=[(other.gvk, other.key or ObjectKey("")) for other in each.prerequisites],
        )
        for each in result.resources
    ]


def _is_bare_list(result: DependencyResult) -> bool:
    return isinstance(result.dependency, DependencyList) and not result.items


def _state(result: DependencyResult) -> State:
    if result.blockers:
        return "waiting" if all(blocker.severity is Severity.WAIT for blocker in result.blockers) else "failed"
    if _is_bare_list(result) and result.was_read:
        return "empty"
    return "ready" if result.wire or result.items else "absent"
