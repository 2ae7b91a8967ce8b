"""The state of one reconcile, which the steps share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._reconcile.blocker import Blocker, from_error
from ctrlfwk._reconcile.context import Context
from ctrlfwk._reconcile.declarations.builder import Declaration, Hook
from ctrlfwk._reconcile.declarations.step import Step
from ctrlfwk._reconcile.inventory import ChildScope, DependencyRef
from ctrlfwk._reconcile.outcome import EarlyReturn, RequeueIn
from ctrlfwk._reconcile.plan_entry import PlanEntry, Role, State
from ctrlfwk._reconcile.primary.primary import Primary
from ctrlfwk._reconcile.reconciler import Reconciler
from ctrlfwk._runtime import threads
from ctrlfwk._runtime.log import LogScope
from ctrlfwk._runtime.tracker import Tracker


@dataclass(slots=True)
class ReconcileState:
    reconciler: Reconciler[Any, Any]
    owner: Primary
    tracker: Tracker
    scope: LogScope
    is_served: Callable[[GVK], bool]
    """Whether a reconciler of this process gives that kind a Ready condition."""
    dry_run: bool
    context: Context[Any, Any] | None = None
    """`None` for an object that fails validation."""
    steps: list[Step] = field(default_factory=list)
    steps_run: int = 0
    blockers: list[Blocker] = field(default_factory=list)
    findings: list[PlanEntry] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Troubles that do not block readiness, and are retried."""

    annotated: dict[DependencyRef, Json | None] = field(default_factory=dict)
    """The managed-by dependencies that were read."""
    unread: list[Declaration] = field(default_factory=list)
    """Those that are declared, but were not reached or could not be read."""
    knows_dependencies: bool = False
    """Whether those two hold all that is declared."""
    listed: list[DependencyRef] = field(default_factory=list)
    """Those whose annotation this pass has set out to add the owner to."""
    absent: dict[str, str] = field(default_factory=dict)
    """During a deletion, the outputs whose required dependency is missing."""
    awaited_kinds: set[GVK] = field(default_factory=set)

    children: set[tuple[str, str, ObjectKey]] = field(default_factory=set)
    """The group, kind and key of each declared resource."""
    places: dict[ChildScope, bool] = field(default_factory=dict)
    has_finalize_hooks: bool = False

    @property
    def ctx(self) -> Context[Any, Any]:
        assert self.context
        return self.context

    @property
    def step(self) -> str:
        return str(self.scope.fields["step"])

    def enter(self, step: str) -> None:
        self.scope.fields["step"] = step

    def hold(self, blocker: Blocker) -> None:
        self.blockers.append(blocker._replace(step=self.step))

    def explain(self, error: Exception, kind: str = "", rbac_list: str = "extra_rules") -> Blocker:
        if isinstance(error, AttributeError) and self.context and error.obj is self.context.data is not None:
            error.args = (f"ctx.data.{error.name} is not set. An output is set once its own step has read it",)
        return from_error(error, self.scope.redactor, type(self.reconciler).__name__, kind, rbac_list)

    def find(self, role: Role, gvk: GVK, key: ObjectKey, state: State, *change: Json | None) -> None:
        if self.dry_run:
            self.findings.append(PlanEntry(self.step, role, gvk, key, state, *change, position=self.steps_run))

    async def call(self, hook: Hook | None, *args: object) -> None:
        if hook and isinstance(answer := await threads.call(hook, self.ctx, *args), EarlyReturn | RequeueIn):
            raise UsageError(
                f"A hook cannot answer with {type(answer).__name__}. Raise, or wait in a step or a cleanup."
            )

    def output(self, declaration: Declaration, value: object) -> None:
        if declaration._output:
            setattr(self.ctx.data, declaration._output, value)
