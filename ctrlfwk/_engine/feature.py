"""What a feature does for the engine. With these few methods it is planned, pruned, deleted and released."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar, Literal

from ctrlfwk._engine.outcome.blocker import Blocker
from ctrlfwk._engine.outcome.results import StepResult
from ctrlfwk._engine.profile import Profile
from ctrlfwk._engine.record.section import Section
from ctrlfwk._engine.rights import Catalog, Right
from ctrlfwk._engine.state import ReconcileState

Why = Literal["prune", "finalize", "release"]


class Stage(IntEnum):
    """The removals of one stage form one graph, and begin once those of the stage before have ended."""

    CLEANUPS = 0
    RESOURCES = 1
    HOOKS = 2
    REFERENCES = 3


@dataclass(eq=False)
class Removal:
    """Something that is to be undone."""

    subject: str
    """What a failure is about."""
    run: Callable[[StepResult, bool], Awaitable[Blocker | None]] | None
    """Gives what it still waits for. It is told whether another removal waits for it. `None` for one that stays."""
    name: str = ""
    """What an edge to it says."""
    edges: frozenset[str] = frozenset()
    """To those that must outlast it."""
    is_optional: bool = False
    """Whether it can be left to the garbage collector, unless it must go before one that cannot."""
    rbac: tuple[str, str] = ("", "extra_rules")
    """The kind, and the member of the reconciler, that a missing right is cured with."""
    result: StepResult | None = None
    """Where its blocker goes, if it is a step of its own."""
    is_done: bool = False


class Feature:
    """One is made for each reconcile. It owns one section of the record, and undoes its work with no declaration."""

    section: ClassVar[Section[Any] | None] = None
    stage: ClassVar[Stage] = Stage.RESOURCES

    @classmethod
    def rights(cls, profile: Profile, catalog: Catalog) -> Iterable[Right]:
        """What it needs in the generated RBAC."""
        return ()

    async def recover(self, state: ReconcileState) -> object:
        """Its section, which is lost or cannot be read, as looking shows it. `None` if looking cannot."""
        return None

    async def begin(self, state: ReconcileState, steps: Sequence[object]) -> None:
        """Before the first step, unless the owner is being deleted."""

    async def undo(self, state: ReconcileState, why: Why, result: StepResult) -> Sequence[Removal]:
        """All that it has done or, to prune, what has not been declared so far. This only looks."""
        return ()

    def undone(self, state: ReconcileState, why: Why) -> None:
        """Strike from the section what is gone. After a deletion or a release that is through, the engine does."""

    async def tend(self, state: ReconcileState) -> None:
        """Let go of what would hold others up. The owner is left alone or going, or its pass stopped early."""

    async def conclude(self, state: ReconcileState) -> None:
        """After the steps, however far they came."""

    async def leftovers(self, state: ReconcileState) -> Sequence[str]:
        """What a release leaves behind, in words."""
        return ()
