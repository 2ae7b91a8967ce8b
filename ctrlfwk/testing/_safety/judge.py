"""Plays the trials of one scenario, and holds their states against those of its clean runs."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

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
_AT_ONCE = 4
_SHARED = (
    "\nThe trials write outside their namespace. If an object from before the check is the difference, "
    "make it in `given` instead, so that each trial has its own."
)
_T = TypeVar("_T")
_R = TypeVar("_R")


class Judge:
    def __init__(self, kube: Sandbox, scenario: Scenario, patience: int | None = None) -> None:
        """It plays two clean runs at once, or one of a made-up spec. That has a `patience`, as in `Plan`."""
        self.scenario = scenario
        self.kube = kube
        self.redactor = kube._redactor
        last = scenario.deletion if patience else len(scenario.stages) - 1
        plan = Plan(None, "a clean run", last, patience=patience)
        self.clean = [self.play(plan) for _ in range(1 if patience else 2)]

    def play(self, plan: Plan) -> Trial:
        for _ in range(_ATTEMPTS):
            trial = Trial(self.kube, self.scenario, plan).play()
            if trial.schedule.has_fired or not plan.fault:
                break
        return trial

    def side_by_side(self, play: Callable[[_T], _R], items: Iterable[_T]) -> Generator[_R, None, None]:
        """In order, so that the same failure is told each time. If they take turns, none runs while the caller does."""
        at_once, playing = 1 if self.clean[0].must_run_alone else _AT_ONCE, deque[Future[_R]]()
        with ThreadPoolExecutor(at_once, "ctrlfwk-trial") as pool:
            for item in items:
                playing.append(pool.submit(play, item))
                if len(playing) == at_once:
                    yield playing.popleft().result()
            while playing:
                yield playing.popleft().result()

    def judge(self, trial: Trial) -> None:
        plan, snapshots, ignore = trial.plan, trial.snapshots, trial.ignore
        if plan.remakes or plan.kind == "revert":  # Either may rightly make some objects anew.
            ignore = [*ignore, CREATES, DELETES]
        if plan.remakes:
            stage = self.scenario.stages[plan.unseen[0]].name
            snapshots = {stage: snapshots[stage]}
        if plan.stale and plan.stale[0] == self.scenario.deletion:
            ignore = [*ignore, CREATES]  # What is made for an owner that is gone does no harm, if it is collected.
        if not trial.has_met_a_stranger and (found := self.difference(snapshots, ignore, plan.skips_states)):
            lines = "".join(f"\n  {line}" for line in trial.last_lines()[-_LAST_LINES:])
            raise Unsafe(
                f"The state after {found[0]} is not that of a clean run:\n"
                f"{render(found[1], ('clean run', 'this trial'), self.redactor)}\n"
                f"The operator's last lines in this trial:{self.redactor.clean(lines)}"
                + (_SHARED if self.clean[0].environment.is_shared() else "")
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
            self.clean.append(self.play(first.plan))
