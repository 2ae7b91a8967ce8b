"""Plays the clean runs and then every trial, and words the first failure."""

import contextlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from loguru import logger

from ctrlfwk._manager.settings import configuration_name
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._runtime.logs.redaction import Redactor
from ctrlfwk.testing._clusters.cluster import Cluster
from ctrlfwk.testing._harness.sandbox import Sandbox
from ctrlfwk.testing._safety.comparison import Difference, compare, history_of, render, without
from ctrlfwk.testing._safety.plan import Plan, plan_extra_trials, plan_reverts, plan_trials
from ctrlfwk.testing._safety.scenario import Scenario
from ctrlfwk.testing._safety.trials.settle_detector import Unsafe
from ctrlfwk.testing._safety.trials.trial import Trial

_CLEAN = "a clean run"
_AT_ONCE = 4
_ATTEMPTS = 3
"""How often a trial is played for its fault to strike: a point of the clean run may have come about by a race."""
_SECOND_OPINIONS = 2
"""More clean runs, before a difference is believed. Two can agree by chance on what is generated."""
_LAST_LINES = 12


def check_safety(kube: Sandbox, scenario: Scenario) -> list[str]:
    __tracebackhide__ = True
    try:
        with _serving(kube, scenario), _quiet(kube._cluster):
            kube.install(*scenario.models)
            return _Check(kube, scenario).run()
    except Unsafe as unsafe:
        failure = str(unsafe)
    raise AssertionError(failure)  # From here, since the frames below hold snapshots, and pytest may print those.


class _Check:
    def __init__(self, kube: Sandbox, scenario: Scenario) -> None:
        self._kube = kube
        self._scenario = scenario
        self._clean_plan = Plan(_CLEAN, len(scenario.stages) - 1, probe="reconcile")
        self._clean: list[Trial] = []

    def run(self) -> list[str]:
        scenario = self._scenario
        self._clean += [self._play(self._clean_plan) for _ in range(2)]
        first = self._clean[0]
        stages = [stage.name for stage in scenario.stages]
        plans = plan_trials(
            stages,
            scenario.deletion,
            first.schedule.visits,
            has_finalizers=first.has_finalizers,
            has_given=bool(first.given),
        )
        pending = [
            *plans,
            *plan_reverts(stages, scenario.revertible if first.has_history else (), first.schedule.visits),
            *plan_extra_trials(stages, scenario.deletion, scenario.extra_faults, first.schedule.resources),
        ]
        # Nothing tells us that the outside system keeps namespaces apart.
        at_once = 1 if first.is_shared or scenario.outside else _AT_ONCE
        played = []
        with ThreadPoolExecutor(at_once, "ctrlfwk-trial") as pool:
            for number, trial in enumerate(self._play_all(pending, pool, at_once), 1):
                self._judge(trial)
                print(f"passed {number} of {len(pending)}: {trial.plan.title}", flush=True)
                if trial.schedule.has_fired or not trial.plan.fault:
                    played.append(trial.plan.title)
        return played

    def _play_all(self, plans: Iterable[Plan], pool: ThreadPoolExecutor, at_once: int) -> Iterator[Trial]:
        """In the plans' order, so that the same failure is told each time."""
        playing: deque[Future[Trial]] = deque()
        for plan in plans:
            playing.append(pool.submit(self._play, plan))
            if len(playing) == at_once:
                yield playing.popleft().result()
        while playing:
            yield playing.popleft().result()

    def _play(self, plan: Plan) -> Trial:
        for _ in range(_ATTEMPTS):
            try:
                trial = Trial(self._kube, self._scenario, plan).play()
            except Unsafe as unsafe:
                raise Unsafe(f"{self._headline(plan)}\n{unsafe}") from None
            if trial.schedule.has_fired or not plan.fault:
                break
        return trial

    def _judge(self, trial: Trial) -> None:
        if trial.has_met_a_stranger:
            return
        while (found := self._first_difference(trial)) and len(self._clean) < 2 + _SECOND_OPINIONS:
            self._clean.append(self._play(self._clean_plan))
        if found:
            stage, differences = found
            redactor = Redactor()
            for each in (*self._clean, trial):
                redactor.update(each.redactor)
            lines = "".join(f"\n  {line}" for line in trial.last_lines()[-_LAST_LINES:])
            raise Unsafe(
                f"{self._headline(trial.plan)}\nThe state after {stage} is not that of a clean run:\n"
                f"{render(differences, ('clean run', 'this trial'), redactor)}\n"
                f"The operator's last lines in this trial:{redactor.clean(lines)}{self._note_preexisting()}"
            )

    def _note_preexisting(self) -> str:
        names = [f"{at.resource}.{ObjectKey(at.name, at.namespace)}" for at in self._clean[0].preexisting()]
        if not names:
            return ""
        return (
            f"\nAll trials share {', '.join(names)}, which was there before the check and is written in it. "
            "If that is the difference, make it in `given` instead, so that each trial has its own."
        )

    def _first_difference(self, trial: Trial) -> tuple[str, list[Difference]] | None:
        plan, snapshots, ignore = trial.plan, trial.snapshots, trial.ignore
        if plan.remakes:  # What is derived from the old objects' UIDs may rightly be made anew.
            stage = self._scenario.stages[plan.unseen[0]].name
            ignore, snapshots = [*ignore, "creates", "deletes"], {stage: snapshots[stage]}
        clean_runs = [run.snapshots for run in self._clean]
        if plan.skips_states and self._clean[0].has_history:
            ignore = [*ignore, *history_of(list(clean_runs[0].values())[: self._scenario.deletion])]
            ignore += ["creates", "deletes"] * plan.reverts
        for stage, differences in compare(clean_runs, snapshots, skips_states=plan.skips_states):
            if kept := without(differences, ignore):
                return stage, kept
        return None

    def _headline(self, plan: Plan) -> str:
        subject = type(self._scenario.subject).__name__
        return f"The {subject} operator fails {'in' if plan.title == _CLEAN else 'the trial of'} {plan.title}."


@contextlib.contextmanager
def _serving(kube: Sandbox, scenario: Scenario) -> Iterator[None]:
    """Webhooks and conversions serve all trials from one operator that never crashes, as a second replica would."""
    __tracebackhide__ = True
    with contextlib.ExitStack() as stack:
        if scenario.hooks:
            name = configuration_name("safety-check", kube.namespace)
            operator = kube._run(scenario.hooks, {"namespace": [], "webhook_configuration": name}, rbac=scenario.rbac)
            stack.callback(kube._remove_webhooks, name)
            stack.callback(operator.stop)
        yield


@contextlib.contextmanager
def _quiet(cluster: Cluster) -> Iterator[None]:
    """The lines of a hundred operators would bury the failure. They still reach `kube.log`."""
    try:
        logger.remove(cluster.console_sink)
    except ValueError:  # The tests have chosen their own sinks.
        yield
        return
    try:
        yield
    finally:
        cluster.console_sink = logger.add(cluster.console, diagnose=False)
