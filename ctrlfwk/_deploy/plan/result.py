"""A finished plan. It holds only masked text, so that no output form can leak what it never had."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from ctrlfwk._engine.outcome.results import Action
from ctrlfwk._model.identity import GVK, ObjectKey

Role = Literal["dependency", "resource", "client", "file"]
State = Action | Literal["ready", "empty"]
Outcome = Literal["ready", "pending", "not-ready", "error", "paused", "unselected", "released", "deleting", "deleted"]
StepState = Literal["done", "stopped", "not-run", "not-reached"]
WRITES: tuple[State, ...] = ("create", "update", "recreate", "delete", "prune")


@dataclass(frozen=True)
class Change:
    """`None` stands for a field that is not there."""

    path: str
    before: Any
    after: Any


@dataclass(frozen=True)
class Entry:
    role: Role
    gvk: GVK
    key: ObjectKey
    state: State
    diff: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    depends_on: list[tuple[GVK, ObjectKey]] = field(default_factory=list)
    is_list: bool = False
    """It stands for a dependency list that has no object to show."""

    @property
    def subject(self) -> str:
        return f"{self.gvk.kind} {'list' if self.is_list else self.key}"


@dataclass
class StepPlan:
    name: str
    state: StepState
    entries: list[Entry] = field(default_factory=list)
    is_cleanup: bool = False
    subject: str = ""
    """What a step that was not reached is about, where that is known."""


@dataclass(frozen=True)
class ObjectPlan:
    """What one reconciler would do with one object."""

    gvk: GVK
    key: ObjectKey
    reconciler: str
    outcome: Outcome
    reason: str = ""
    messages: list[str] = field(default_factory=list)
    steps: list[StepPlan] = field(default_factory=list)

    @property
    def entries(self) -> Iterator[Entry]:
        return (entry for step in self.steps for entry in step.entries)

    @property
    def has_changes(self) -> bool:
        return self.outcome in ("released", "deleted") or any(entry.state in WRITES for entry in self.entries)


@dataclass(frozen=True)
class Plan:
    edits: list[Entry]
    objects: list[ObjectPlan]
    warnings: list[str]

    @property
    def has_changes(self) -> bool:
        return any(edit.state in WRITES for edit in self.edits) or any(each.has_changes for each in self.objects)

    @property
    def exit_code(self) -> int:
        return 2 if any(each.outcome == "error" for each in self.objects) else int(self.has_changes)
