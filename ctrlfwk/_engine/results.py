"""What each part of a reconcile gives back. The status, the queue and `ctrlfwk plan` all work from these values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ctrlfwk._engine.blocker import Blocker
from ctrlfwk._engine.steps.step import Step
from ctrlfwk._features.children.builder import Resource
from ctrlfwk._features.dependencies.dependency import Dependency
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._model.objects.kube_object import KubeObject

Action = Literal["absent", "waiting", "failed", "create", "update", "recreate", "unchanged", "delete", "prune"]


@dataclass(slots=True)
class DependencyResult:
    dependency: Dependency
    key: ObjectKey | None = None
    """`None` for a list, and where a hook or the key function failed."""
    was_read: bool = False
    is_kind_served: bool = False
    wire: Json | None = field(default=None, repr=False)
    items: list[Json] = field(default_factory=list, repr=False)
    """What a list found."""
    is_awaited: bool = False
    blockers: list[Blocker] = field(default_factory=list)


class Order(NamedTuple):
    """A child's place in the order of deletion."""

    edges: frozenset[str] = frozenset()
    """To the children that must outlast it."""
    is_ours_to_delete: bool = False
    """The operator deletes one of those with the owner, so it cannot leave this one to the garbage collector."""


UNORDERED = Order()


@dataclass(slots=True)
class ResourceResult:
    gvk: GVK
    key: ObjectKey | None = None
    """`None` where a hook or the key function failed."""
    action: Action = "failed"
    before: Json | None = field(default=None, repr=False)
    after: Json | None = field(default=None, repr=False)
    resource: Resource | None = None
    """`None` for a child that nothing declares."""
    obj: KubeObject | None = field(default=None, repr=False)
    """What its output and its hooks were given."""
    skipped_wait: str = ""
    """What the reconcile would have waited for, in a session that waits for no rollout."""
    warning: str = ""
    """A trouble that holds nothing else up."""
    prerequisites: Sequence["ResourceResult"] = field(default=(), repr=False)
    """Of the resources that it depends on."""
    order: Order = UNORDERED
    blockers: list[Blocker] = field(default_factory=list)


@dataclass(slots=True)
class StepResult:
    name: str
    step: Step | None = None
    """`None` for the framework's own work, such as pruning."""
    dependencies: list[DependencyResult] = field(default_factory=list)
    resources: list[ResourceResult] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    """Its own, and those of its dependencies and resources."""
    is_complete: bool = False
    """Whether it went through all that it declares."""


class Outcome(NamedTuple):
    blockers: Sequence[Blocker]
    warnings: Sequence[str] = ()
    """Troubles that do not block readiness, and are retried."""
