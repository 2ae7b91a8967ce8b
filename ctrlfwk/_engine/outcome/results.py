"""What each part of a reconcile gives back. The status, the events, the queue and `ctrlfwk plan` read only these."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from ctrlfwk._engine.outcome.blocker import Blocker
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.wire import Json

Action = Literal["absent", "waiting", "failed", "create", "update", "recreate", "unchanged", "delete", "prune"]
Role = Literal["dependency", "resource", "cleanup", "step", "own"]
"""What a step is about. The last is for the framework's own work, such as pruning."""


class Declared(Protocol):
    """A dependency or a resource."""

    _output: str

    def _describe(self, key: ObjectKey | None) -> str: ...


@dataclass(slots=True)
class DependencyResult:
    dependency: Declared
    gvk: GVK
    is_list: bool
    is_required: bool
    key: ObjectKey | None = None
    """`None` for a list, and where a hook or the key function failed."""
    was_read: bool = False
    found: list[Json] = field(default_factory=list, repr=False)
    is_awaited: bool = False
    blockers: list[Blocker] = field(default_factory=list)

    @property
    def is_gone(self) -> bool:
        return self.was_read and not (self.found or self.is_list)


class Order(NamedTuple):
    """A resource's place in the order of removal."""

    edges: frozenset[str] = frozenset()
    """To the resources that must outlast it, but for the retained ones."""
    is_ours_to_delete: bool = False
    """The operator removes one of those with the owner, so it cannot leave this one to the garbage collector."""
    retained: tuple[Any, ...] = ()
    """The edges to those, in nested tuples, which all the links of a chain share."""

    def in_full(self) -> "Order":
        """For one that may be deleted. If each link of a retained chain stored this, it would store all before it."""
        edges, pending, seen = set(self.edges), list(self.retained), set()
        while pending:
            if isinstance(each := pending.pop(), str):
                edges.add(each)
            elif id(each) not in seen:
                seen.add(id(each))
                pending += each
        return Order(frozenset(edges), self.is_ours_to_delete) if self.retained else self


UNORDERED = Order()


def edge_to(gvk: GVK, key: ObjectKey) -> str:
    return f"{gvk.group}/{gvk.kind}/{key.namespace}/{key.name}"


@dataclass(slots=True)
class ResourceResult:
    gvk: GVK
    key: ObjectKey | None = None
    """`None` where a hook or the key function failed."""
    action: Action = "failed"
    before: Json | None = field(default=None, repr=False)
    after: Json | None = field(default=None, repr=False)
    resource: Declared | None = None
    """`None` for one that nothing declares."""
    obj: object = field(default=None, repr=False)
    """What its output and its hooks were given."""
    skipped_wait: str = ""
    """What the reconcile would have waited for, in a session that waits for no rollout."""
    warning: str = ""
    """A trouble that holds nothing else up."""
    note: str = ""
    """For a plan."""
    prerequisites: Sequence["ResourceResult"] = field(default=(), repr=False)
    """Of the resources that it depends on."""
    order: Order = UNORDERED
    blockers: list[Blocker] = field(default_factory=list)


@dataclass(slots=True)
class StepResult:
    name: str
    role: Role = "own"
    is_run_in_plan: bool = True
    is_reached: bool = False
    is_complete: bool = False
    """Whether it went through all that it declares."""
    is_only_read: bool = False
    """True before the cleanups of a deletion. Its blockers then hold nothing up by themselves."""
    subject: str = ""
    """What a step that was not reached is about, where that is known."""
    dependencies: list[DependencyResult] = field(default_factory=list)
    resources: list[ResourceResult] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    """Its own, and those of its dependencies and resources."""
    notes: list[str] = field(default_factory=list)
    """What a release has done, in words."""


class Outcome(NamedTuple):
    steps: Sequence[StepResult] = ()
    blockers: Sequence[Blocker] = ()
    warnings: Sequence[str] = ()
    """Troubles that do not block readiness, and are retried."""

    def with_blocker(self, blocker: Blocker) -> "Outcome":
        return self._replace(blockers=[*self.blockers, blocker])
