"""Plays the trials of one scenario, and holds their states against those of its clean runs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._runtime.logs.redaction import Redactor
from ctrlfwk.testing._harness.sandbox import Sandbox
from ctrlfwk.testing._safety.comparison import Difference, Run, compare, history_of, render, without
from ctrlfwk.testing._safety.plan import Plan
from ctrlfwk.testing._safety.scenario import Scenario
from ctrlfwk.testing._safety.snapshot import CREATES, DELETES
from ctrlfwk.testing._safety.trials.settle_detector import Unsafe
from ctrlfwk.testing._safety.trials.trial import Trial

_ATTEMPTS = 3
"""How often a trial is played for its fault to strike: a point of the clean run may have come about by a race."""
_OPINIONS = 4
"""The clean runs before a difference is believed. Two can agree by chance on what is generated."""
_LAST_LINES = 12


class Judge:
    def __init__(self, kube: Sandbox, scenario: Scenario, patience: int | None = None) -> None:
        """It plays the first clean run at once. `patience` is as in `Plan`."""
        self.scenario = scenario
        self._kube = kube
        last = scenario.deletion if patience else len(scenario.stages) - 1
        self._clean_plan = Plan(None, "a clean run", last, probe="reconcile", patience=patience)
        self.clean = [self.play(self._clean_plan)]

    def add_opinion(self) -> None:
        self.clean.append(self.play(self._clean_plan))

    def play(self, plan: Plan) -> Trial:
        for _ in range(_ATTEMPTS):
            trial = Trial(self._kube, self.scenario, plan).play()
            if trial.schedule.has_fired or not plan.fault:
                break
        return trial

    def play_hung(self, stage: int) -> Trial:
        return self.play(replace(self._clean_plan, probe=None, hangs=stage))

    def judge(self, trial: Trial) -> None:
        plan, snapshots, ignore = trial.plan, trial.snapshots, trial.ignore
        if plan.remakes:  # What is derived from the old objects' UIDs may rightly be made anew.
            stage = self.scenario.stages[plan.unseen[0]].name
            ignore, snapshots = [*ignore, CREATES, DELETES], {stage: snapshots[stage]}
        if plan.stale and plan.stale[0] == self.scenario.deletion:
            ignore = [*ignore, CREATES]  # What is made for an owner that is gone does no harm, if it is collected.
        if plan.reverts:
            ignore = [*ignore, CREATES, DELETES]
        if not trial.has_met_a_stranger and (found := self.difference(snapshots, ignore, plan.skips_states)):
            lines = "".join(f"\n  {line}" for line in trial.last_lines()[-_LAST_LINES:])
            raise Unsafe(
                f"The state after {found[0]} is not that of a clean run:\n"
                f"{self.render(found[1], ('clean run', 'this trial'), trial)}\n"
                f"The operator's last lines in this trial:{self.redactor(trial).clean(lines)}{self._note_preexisting()}"
            )

    def difference(
        self, snapshots: Run, ignore: Iterable[str], skips_states: bool = False, opinions: int = _OPINIONS
    ) -> tuple[str, list[Difference]] | None:
        """The first stage after which the state is not that of a clean run, and how."""
        ignore, first = list(ignore), self.clean[0]
        if skips_states:  # The server defaults it from the image's tag, and keeps that when the image changes.
            ignore.append("*.imagePullPolicy")
        if skips_states and first.has_history:
            ignore += history_of(list(first.snapshots.values())[: self.scenario.deletion])
        while True:
            runs = [run.snapshots for run in self.clean]
            stages = compare(runs, snapshots, skips_states=skips_states, retained=first.retained)
            found = next(((stage, kept) for stage, each in stages if (kept := without(each, ignore))), None)
            if not found or len(self.clean) >= opinions:
                return found
            self.add_opinion()

    def render(self, differences: Sequence[Difference], sides: tuple[str, str], other: Trial) -> str:
        return render(differences, sides, self.redactor(other))

    def redactor(self, *others: Trial) -> Redactor:
        redactor = Redactor()
        for each in (*self.clean, *others):
            redactor.update(each.redactor)
        return redactor

    def _note_preexisting(self) -> str:
        names = [f"{at.resource}.{ObjectKey(at.name, at.namespace)}" for at in self.clean[0].preexisting()]
        if not names:
            return ""
        return (
            f"\nAll trials share {', '.join(names)}, which was there before the check and is written in it. "
            "If that is the difference, make it in `given` instead, so that each trial has its own."
        )
