"""What tells that a changed spec has met a bug, when no one has said what it should lead to."""

from dataclasses import dataclass, replace

from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk.testing._safety.comparison import render
from ctrlfwk.testing._safety.judge import Judge
from ctrlfwk.testing._safety.snapshot import CREATES, DELETES
from ctrlfwk.testing._safety.trials.settle_detector import Unsafe
from ctrlfwk.testing._safety.trials.trial import REFUSED, Trial

_CREATED, _CHANGED, _PUT_BACK = "the creation", "change 1", "change 2"
_PATIENCE = 4
"""The quiet rounds after which a wait is taken to last, beyond those that the example needs."""
_MORE_PATIENCE = 12
"""The same, before a wait is reported."""
_OURS = ("*.metadata.annotations.inventory.ctrlfwk.com/*", "*.metadata.finalizers.*ctrlfwk.com/*")
"""What the framework keeps of an object's past, which a new object lacks."""
_RAISED = ("ReconcileError", "UsageError", "Timeout")
# The operator may refuse a change, and the cluster may lack what it needs, such as a volume that can grow.
_DECLINED = ("TerminalError", "Forbidden", "NotAdmitted")


@dataclass(frozen=True)
class Outcome:
    kind: str = ""
    """That of its finding, if there is one."""
    story: str = ""
    is_admitted: bool = True
    shows: bool = True
    richness: tuple[int, int] | None = None
    """Of a change that went well: the kinds of write that it took, and then how few."""


class _Found(Exception):
    """Its arguments are the kind of a finding, and its story."""


class Oracles:
    def __init__(self, example: Judge) -> None:
        self._kube = example.kube
        self._scenario = scenario = example.scenario
        self._patience = _PATIENCE + 2 * max(example.clean[0].waits)
        self._example = example if not scenario.changes else self._play(scenario.subject)
        self.acts_later = example.clean[0].acts_later
        """Whether an operator at rest has had a requeue pending."""

    def judge(self, changed: KubeObject) -> Outcome:
        """A first look is short of patience, so a finding needs a second."""
        for patience in (self._patience, self._patience + _MORE_PATIENCE):
            try:
                return self._judge(changed, patience)
            except _Found as found:
                outcome = Outcome(*found.args)
            except Unsafe as unsafe:
                outcome = Outcome("clean_run", f"a run with no fault fails. {unsafe}")
        return outcome

    def differ(self, one: KubeObject, other: KubeObject) -> bool:
        """Whether new objects with these specs lead to anything different."""
        try:
            first = self._example if one == self._scenario.subject else self._play(one)
            return _is_ready(first.clean[0], _CREATED) and self._shows(first, self._play(other).clean[0])
        except Unsafe:
            return True

    def _judge(self, changed: KubeObject, patience: int) -> Outcome:
        example = self._scenario.subject
        new = self._play(changed, patience=patience).clean[0]
        if new.readiness[_CREATED] is REFUSED:
            return Outcome(is_admitted=False)
        self._check_raised(new)
        shows = self._shows(self._example, new)
        path = self._play(example, changed, example, patience=patience)
        self._check_raised(trial := path.clean[0])
        if _is_ready(new, _CREATED) and _reason(trial, _CHANGED) not in _DECLINED:
            self._compare(path, _CHANGED, new, "the changed object ends otherwise than a new one.")
        if not (_is_ready(trial, _CHANGED) and _reason(trial, _PUT_BACK) in _DECLINED):
            story = "putting the spec back does not undo the change."
            self._compare(path, _PUT_BACK, self._example.clean[0], story)
        if not (_is_ready(trial, _CHANGED) and _is_ready(trial, _PUT_BACK)):
            return Outcome(shows=shows)
        if trial.environment.has_rolled and not _is_ready(hung := path.play(replace(trial.plan, hangs=1)), _PUT_BACK):
            story = "if the new pods never become ready, putting the spec back does not heal it."
            raise _Found("hung_rollout", f"{story}\n  {_ready(hung, _PUT_BACK)}")
        kinds = [each.point.kind for each in trial.schedule.visits if each.point.stage == 1]
        return Outcome(shows=shows, richness=(len(set(kinds)), -len(kinds)) if shows else None)

    def _play(self, subject: KubeObject, *changes: KubeObject, patience: int = 0) -> Judge:
        return Judge(self._kube, self._scenario.with_stages(subject, *changes), patience or self._patience)

    def _shows(self, first: Judge, other: Trial) -> bool:
        if not _is_ready(other, _CREATED):
            return other.readiness[_CREATED] is not REFUSED
        self.acts_later |= other.acts_later
        one, own = first.clean[0], self._scenario.subject.to_wire().keys() - {"metadata", "status"}
        sought = ({each.replace(it.namespace, "") for each in it.schedule.sought} for it in (one, other))
        ignore = [*self._scenario.ignore, *(f"{one.path}.{name}" for name in {*own, "spec"})]
        return next(sought) != next(sought) or bool(first.difference(other.snapshots, ignore, opinions=2))

    def _check_raised(self, trial: Trial) -> None:
        for stage in trial.readiness:
            if _reason(trial, stage) in _RAISED:
                when = {_CREATED: "", _CHANGED: " at the change"}.get(stage, " when the example is put back")
                cure = "Handle that value, raise TerminalError for it, or have the model refuse it."
                raise _Found("exception", f"the operator raises{when}.\n  {_ready(trial, stage)}\n{cure}")

    def _compare(self, path: Judge, stage: str, new: Trial, story: str) -> None:
        """A stage must end as the creation of a new object does, but for what only tells of the way there."""
        ignore = [*self._scenario.ignore, *_OURS, CREATES, DELETES]
        if found := path.difference({stage: new.snapshots[_CREATED]}, ignore, skips_states=True):
            raise _Found("path", f"{story}\n{render(found[1], ('changed', 'new'), path.redactor)}")


def _is_ready(trial: Trial, stage: str) -> bool:
    return trial.readiness[stage].get("status") == "True"


def _reason(trial: Trial, stage: str) -> str:
    return str(trial.readiness[stage].get("reason", ""))


def _ready(trial: Trial, stage: str) -> str:
    ready = trial.readiness[stage]
    return trial.redactor.clean(f"Ready={ready.get('status')} {ready.get('reason')}: {ready.get('message')}")
