"""What the author asks to have checked, as a list of stages."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, get_args

from ctrlfwk._manager.parts import Part, sort_parts
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.objects.kube_object import KubeObject, gvk_of
from ctrlfwk._reconciler.members import check_together
from ctrlfwk._reconciler.reconciler import Reconciler, kind_of, reconciled_gvk
from ctrlfwk.testing._harness.sandbox import Sandbox
from ctrlfwk.testing._safety.plan import ExtraFault

Action: TypeAlias = KubeObject | Callable[[Any], object]
"""An object to apply, or a function of the trial's `Kube`."""
Reconcilers: TypeAlias = Sequence[Reconciler[Any, Any]]


class Stage(NamedTuple):
    name: str
    action: Action


class Scenario:
    def __init__(
        self,
        make: Callable[[], Reconciler[Any, Any] | Sequence[Part]],
        create: KubeObject,
        changes: Sequence[Action],
        given: Sequence[Action],
        outside: Callable[[Any], object] | None,
        ignore: Sequence[str],
        rbac: bool | None,
        timeout: float,
        extra_faults: Sequence[ExtraFault],
    ) -> None:
        self._make = make
        self.outside = outside
        self.ignore = [ignore] if isinstance(ignore, str) else ignore
        self.rbac = rbac
        self.timeout = timeout
        self.extra_faults = extra_faults
        if isinstance(extra_faults, str):
            raise UsageError(f"`extra_faults` is no list. Write `extra_faults=[{extra_faults!r}]`.")
        for fault in extra_faults:
            if fault not in get_args(ExtraFault):
                raise UsageError(
                    f"There is no extra fault {fault!r}. Use {' or '.join(map(repr, get_args(ExtraFault)))}."
                )
        if not callable(make) or {*map(id, first := self.reconcilers())} & {*map(id, self.reconcilers())}:
            raise UsageError(
                "A crash loses all memory, so check_safety needs a way to make a new reconciler each time. "
                "Pass the class, or `lambda: MyReconciler(...)`."
            )
        self.hooks = [part for part in self._parts() if not isinstance(part, Reconciler)]
        self.models = list(dict.fromkeys(map(kind_of, first)))
        if not isinstance(create, KubeObject) or gvk_of(create) not in map(reconciled_gvk, first):
            raise UsageError(
                f"The object to create must be a {reconciled_gvk(first[0]).kind}. Put others into `given`."
            )
        if not isinstance(given, Sequence):
            raise UsageError("`given` is no list. Write one item as `given=[item]`.")
        self.subject = _named(create, "demo")
        self.given = [self._checked(action) for action in given]
        self.stages = [
            Stage("the creation", self.subject),
            *(Stage(f"change {number}", self._checked(action)) for number, action in enumerate(changes, 1)),
            Stage("the deletion", self._delete),
            Stage("the second creation", self.subject),
            Stage("the second deletion", self._delete),
        ]
        self.deletion = len(changes) + 1
        """The index of the first deletion."""
        is_whole = [isinstance(each.action, type(self.subject)) for each in self.stages]
        self.revertible = [index for index in range(1, self.deletion) if is_whole[index - 1] and is_whole[index]]
        """The changes that applying the object of the stage before takes back."""

    def reconcilers(self) -> Reconcilers:
        reconcilers, _ = sort_parts(self._parts())
        if not reconcilers:
            raise UsageError("The first argument of check_safety made no reconciler. Have it return one.")
        check_together(reconcilers)
        return reconcilers

    def _parts(self) -> Sequence[Part]:
        made = self._make()
        return made if isinstance(made, Sequence) else [made]

    def _delete(self, kube: Sandbox) -> None:
        kube._cluster.call(kube._client.delete(self.subject))

    def _checked(self, action: Action) -> Action:
        if not isinstance(action, KubeObject):
            if not callable(action):
                raise UsageError(f"A {type(action).__name__} is no change. Pass an object, or a function of a Kube.")
            return action
        if gvk_of(action) == gvk_of(self.subject):
            return _named(action, self.subject.name)
        if not action.name:
            raise UsageError(f'The {gvk_of(action).kind} has no name. Give it `metadata=ObjectMeta(name="...")`.')
        return _named(action, action.name)


def _named(obj: KubeObject, default: str) -> KubeObject:
    if obj.metadata.uid:
        raise UsageError(f"{gvk_of(obj).kind} {obj.name} is a live object. Pass it unapplied, for each trial.")
    return obj.model_copy(update={"metadata": obj.metadata.model_copy(update={"name": obj.name or default})})
