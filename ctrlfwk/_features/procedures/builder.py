"""How an author declares a procedure and a rollout."""

import copy
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast

from ctrlfwk._engine.context.context import Context
from ctrlfwk._engine.outcome.blocker import Answer
from ctrlfwk._engine.primary.metadata_keys import ABORT
from ctrlfwk._engine.steps.builder import ContextT, check_built, quick
from ctrlfwk._engine.steps.resource import Resource
from ctrlfwk._features.children.child import ChildDeclaration
from ctrlfwk._features.procedures.procedure import Procedure, new_id
from ctrlfwk._features.procedures.progress import PROCEDURES, Progress, decide
from ctrlfwk._features.procedures.rollout import STATEFUL_SET, Rollout, check_on_delete
from ctrlfwk._features.procedures.run import ProcedureRun, ProcedureStage, TargetT, check_public, plain, run_of
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey

if TYPE_CHECKING:
    from ctrlfwk.kinds import Pod

_T = TypeVar("_T")
_PROCEDURE, _ROLLOUT = GVK("ctrlfwk.com", "v1", "Procedure"), GVK("ctrlfwk.com", "v1", "Rollout")


class ProcedureBuilder(Generic[ContextT, TargetT]):
    """Declares work in stages, which runs when its target changes: `ProcedureBuilder(ctx, "upgrade")`."""

    def __init__(self, ctx: ContextT, name: str) -> None:
        if not (isinstance(ctx, Context) and isinstance(name, str) and name):
            raise UsageError('ProcedureBuilder takes the context and a name, as in ProcedureBuilder(ctx, "upgrade").')
        self._ctx, self._name = ctx, name
        self._values: dict[str, Any] = {}
        self._stages: dict[str, ProcedureStage] = {}
        self._depends_on: tuple[Resource, ...] = ()
        self._asked: set[str] = set()
        self._loaded: Progress | None = None
        self._is_built = False

    def with_target(self, target: _T) -> "ProcedureBuilder[ContextT, _T]":
        """Where it is to be, in up to 4 KiB of plain data. A run begins when that is not where it is."""
        return cast("ProcedureBuilder[ContextT, _T]", self._with_value("target", target))

    def with_initial(self, value: TargetT) -> Self:
        """Where an object is when it first meets this procedure. By default that is its target, and nothing runs."""
        return self._with_value("initial", value)

    def with_stage(
        self,
        name: str,
        work: Resource | Callable[[ContextT, ProcedureRun[TargetT]], Answer],
        *,
        undo: Callable[[ContextT, ProcedureRun[TargetT]], Answer] | None = None,
        is_final: bool = False,
    ) -> Self:
        """Add a stage.

        Args:
            name: Its end is saved under this name.
            work: `fn(ctx, run)`, which answers as a step does, or a resource to wait for.
            undo: `fn(ctx, run)`, for a run that is given up once the stage has begun.
            is_final: Once it has begun, the run is finished whatever becomes of the target.
        """
        if not (name and isinstance(name, str)) or name in self._stages:
            raise UsageError(f"Each stage of {self._name} needs a name of its own, and {name!r} is none. Rename it.")
        if not callable(work):
            check_built(work, Resource, f"The stage {name}")
        if undo and (is_final or not callable(undo)):
            raise UsageError(f"The undo of the stage {name} could never run. Give a function, and drop is_final.")
        self._stages[name] = ProcedureStage(work, undo, is_final)
        return self

    def with_depends_on(self, *resources: Resource) -> Self:
        """Make no move until these are ready. Another procedure is ready when it rests."""
        self._depends_on += tuple(check_built(each, Resource, "with_depends_on") for each in resources)
        return self

    def value_from(self, stage: str) -> TargetT:
        """The target from when this stage begins. Until then, what it was before."""
        self._asked.add(stage)
        if self._is_built:
            self._check_asked()
        return cast(TargetT, copy.deepcopy(self._progress.value_from(stage)))

    @property
    def run(self) -> ProcedureRun[TargetT]:
        """The run in progress. At rest, one whose source is its target."""
        return run_of(self._progress)

    def build(self) -> Resource:
        """Check the declaration, and freeze it."""
        self._check_asked()
        self._is_built = bool(self._progress)
        target, abort = self._values["target"], self._ctx.object.metadata.annotations.get(ABORT)
        move = decide(self._progress, {name: stage.is_final for name, stage in self._stages.items()}, target, abort, "")
        # A rollout has its turn before the procedure, and would spread the value of a stage that is to be undone.
        for name in self._progress.undoable if move and move.kind in ("turn", "undo") else ():
            if name in self._stages and isinstance(rollout := self._stages[name].work, Rollout):
                vars(rollout)["_is_given_up"] = True
        follows = tuple(each for stage in self._stages.values() for each in _awaited_by(stage))
        place = {"_key": ObjectKey(self._name), "_namespace": "", "_depends_on": self._depends_on, "_follows": follows}
        return Procedure(_gvk=_PROCEDURE, _model=object, _stages=dict(self._stages), _target=target, **place)

    @property
    def _progress(self) -> Progress:
        """Where it starts goes into the record at once, and so is stored before any child that is made for it."""
        if "target" not in self._values:
            raise UsageError(f"The procedure {self._name} has no target. Call with_target first.")
        if not self._loaded:
            record, start = self._ctx._record, self._values.get("initial", self._values["target"])
            if self._name not in record[PROCEDURES]:
                check_public(start, f"The first value of {self._name}", self._ctx)
            self._loaded = record[PROCEDURES].get(self._name) or Progress(new_id(), start, start)
            record[PROCEDURES], record.shapes_children = {**record[PROCEDURES], self._name: self._loaded}, True
        return self._loaded

    def _with_value(self, name: str, value: object) -> Self:
        if self._loaded:
            raise UsageError(f"with_{name} comes too late. Call it before value_from, run and build.")
        self._values[name] = plain(value, f"The {name} of {self._name}")
        return self

    def _check_asked(self) -> None:
        for stage in sorted(self._asked - self._stages.keys()):
            known = ", ".join(self._stages) or "none so far"
            raise UsageError(f"value_from names {stage!r}, which is no stage of {self._name}. Use one of: {known}.")


def _awaited_by(stage: ProcedureStage) -> tuple[Resource, ...]:
    return (stage.work, *stage.work._follows, *stage.work._depends_on) if isinstance(stage.work, Resource) else ()


class RolloutBuilder(Generic[ContextT]):
    """Declares how the pods of a StatefulSet with `OnDelete` are replaced: `RolloutBuilder(ctx, members).build()`."""

    def __init__(self, ctx: ContextT, members: Resource) -> None:
        check_built(members, Resource, "RolloutBuilder")
        if not isinstance(members, ChildDeclaration) or members._gvk != STATEFUL_SET or members._fields_only:
            raise UsageError(f"RolloutBuilder got {members._subject}. Give it a StatefulSet that the operator owns.")
        self._members = members
        self._fields: dict[str, Any] = {"_gates": {}, "_depends_on": ()}

    def with_order(self, fn: "Callable[[Pod], Any]") -> Self:
        """The pod with the lowest `fn(pod)` goes first. Among equals, and by default, that with the highest ordinal."""
        self._fields["_order"] = quick(fn, "with_order")
        return self

    def with_gate(self, name: str, fn: "Callable[[ContextT, Pod], bool | Awaitable[bool]]") -> Self:
        """A ready pod is replaced only once `fn(ctx, pod)` is true. It is asked every 2 s."""
        if name in self._fields["_gates"]:
            raise UsageError(f"Two gates are named {name}, and only one would be asked. Rename one.")
        self._fields["_gates"] = {**self._fields["_gates"], name: fn}
        return self

    def with_before_replace(self, fn: "Callable[[ContextT, Pod], Answer]") -> Self:
        """Call `fn(ctx, pod)` when a ready pod has passed its gates. It answers as a step does, and may be repeated."""
        self._fields["_before_replace"] = fn
        return self

    def with_depends_on(self, *resources: Resource) -> Self:
        """Replace no pod until these are ready."""
        self._fields["_depends_on"] += tuple(check_built(each, Resource, "with_depends_on") for each in resources)
        return self

    def build(self) -> Resource:
        """Check the declaration, and freeze it."""
        members = self._members
        # Applied with another strategy, it would begin to roll by itself before the rollout's turn had come.
        vars(members)["_check"] = check_on_delete
        where = {"_key": members._key, "_namespace": members._namespace, "_follows": (members,)}
        return Rollout(_gvk=_ROLLOUT, _model=object, **where, **self._fields)
