"""What the author asks to have checked, as a list of stages."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import methodcaller
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias, get_args

from ctrlfwk._manager.parts import Part, sort_parts
from ctrlfwk._model.documents.reader import read_documents
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.objects.kube_object import KubeObject, gvk_of
from ctrlfwk._model.patches.merge import merged
from ctrlfwk._model.wire import Json
from ctrlfwk._reconciler.members import check_together
from ctrlfwk._reconciler.reconciler import Reconciler, kind_of, reconciled_gvk
from ctrlfwk.testing._safety.example import Example, to_example
from ctrlfwk.testing._safety.plan import Kind

Action: TypeAlias = KubeObject | Callable[[Any], object]
"""An object to apply, or a function of the trial's `Kube`."""


class Stage(NamedTuple):
    name: str
    action: Action


@dataclass
class Scenario:
    """The fields are the arguments of `Kube.check_safety`."""

    make: Callable[[], Reconciler[Any, Any] | Sequence[Part]]
    create: KubeObject | Path | Example
    changes: Sequence[Action | Json] = ()
    given: Sequence[Action] = ()
    outside: Callable[[Any], object] | None = None
    ignore: Sequence[str] = ()
    rbac: bool | None = None
    timeout: float = 60
    skip: Sequence[str] = ()
    invariants: Sequence[Callable[[Any], object]] = ()
    explore: int | Sequence[Json] = 0
    seed: int = 0

    def __post_init__(self) -> None:
        self.ignore, self.skip = ([each] if isinstance(each, str) else each for each in (self.ignore, self.skip))
        for name in ("given", "invariants"):
            if not isinstance(getattr(self, name), Sequence):
                raise UsageError(f"`{name}` is no list. Write one item as `{name}=[item]`.")
        for name in self.skip:
            if name not in get_args(Kind) and " " not in name and "." not in name:
                raise UsageError(
                    f"There is no trial {name!r} to skip. Name one of {', '.join(get_args(Kind))}, "
                    "one trial as a failure names it, or a field such as spec.size."
                )
        if not callable(self.make) or {*map(id, first := self.reconcilers())} & {*map(id, self.reconcilers())}:
            raise UsageError(
                "A crash loses all memory, so check_safety needs a way to make a new reconciler each time. "
                "Pass the class, or `lambda: MyReconciler(...)`."
            )
        self.hooks = [part for part in self.parts() if not isinstance(part, Reconciler)]
        self.models = list(dict.fromkeys(map(kind_of, first)))
        if isinstance(create := self.create, Path):
            create = to_example(read_documents(create.read_bytes(), str(create)), str(create), first)
        self.example = create if isinstance(create, Example) else None
        if isinstance(create, Example):
            self.given, self.changes = [create.set_up, *self.given], [*create.changes, *self.changes]
            create = create.subject
        if not isinstance(create, KubeObject) or gvk_of(create) not in map(reconciled_gvk, first):
            raise UsageError(
                f"The object to create must be a {reconciled_gvk(first[0]).kind}. Put others into `given`."
            )
        self.subject = _named(create, "demo")
        self.given = [self._checked(action) for action in self.given]
        self._stage()

    def with_stages(self, subject: KubeObject, *changes: KubeObject) -> Self:
        other = copy.copy(self)
        other.subject, other.changes = subject, changes
        other._stage()
        return other

    def reconcilers(self) -> Sequence[Reconciler[Any, Any]]:
        reconcilers, _ = sort_parts(self.parts())
        if not reconcilers:
            raise UsageError("The first argument of check_safety made no reconciler. Have it return one.")
        check_together(reconcilers)
        return reconcilers

    def parts(self) -> Sequence[Part]:
        made = self.make()
        return made if isinstance(made, Sequence) else [made]

    def _stage(self) -> None:
        self.stages, latest = [Stage("the creation", self.subject)], self.subject
        for number, change in enumerate(self.changes, 1):
            action = self._checked(patched(latest, change) if isinstance(change, Mapping) else change)
            self.stages.append(Stage(f"change {number}", action))
            latest = action if isinstance(action, type(latest)) else latest
        self.deletion = len(self.stages)
        """The index of the first deletion."""
        deletion = methodcaller("delete", self.subject)
        self.stages += [
            Stage("the deletion", deletion),
            Stage("the second creation", self.subject),
            Stage("the second deletion", deletion),
        ]
        is_whole = [isinstance(each.action, type(self.subject)) for each in self.stages]
        self.revertible = [index for index in range(1, self.deletion) if is_whole[index - 1] and is_whole[index]]
        """The changes that applying the object of the stage before takes back."""

    def _checked(self, action: Action) -> Action:
        if not isinstance(action, KubeObject):
            if not callable(action):
                raise UsageError(
                    f"A {type(action).__name__} is no change. Pass an object, a dict, or a function of a Kube."
                )
            return action
        if gvk_of(action) == gvk_of(self.subject):
            return _named(action, self.subject.name)
        if not action.name:
            raise UsageError(f'The {gvk_of(action).kind} has no name. Give it `metadata=ObjectMeta(name="...")`.')
        return _named(action, action.name)


def patched(obj: KubeObject, patch: Json) -> KubeObject:
    return type(obj).from_wire(merged(obj.to_wire(), patch))


def _named(obj: KubeObject, default: str) -> KubeObject:
    if obj.metadata.uid:
        raise UsageError(f"{gvk_of(obj).kind} {obj.name} is a live object. Pass it unapplied, for each trial.")
    return obj.model_copy(update={"metadata": obj.metadata.model_copy(update={"name": obj.name or default})})
