"""Plays the clean runs, the explored changes and then every trial, until one fails."""

import contextlib
from collections.abc import Callable, Iterator

from loguru import logger

from ctrlfwk._manager.settings import configuration_name
from ctrlfwk.testing._clusters.cluster import Cluster
from ctrlfwk.testing._harness.operator import MissingRule
from ctrlfwk.testing._harness.sandbox import Sandbox
from ctrlfwk.testing._safety.exploration.reproducer import write_test
from ctrlfwk.testing._safety.judge import Judge
from ctrlfwk.testing._safety.plan import Course, Plan, plan_trials
from ctrlfwk.testing._safety.report import Finding, Report
from ctrlfwk.testing._safety.scenario import Scenario, patched
from ctrlfwk.testing._safety.side_by_side import side_by_side
from ctrlfwk.testing._safety.trials.settle_detector import Unsafe
from ctrlfwk.testing._safety.trials.trial import NeverReady, Trial

UNFIT = "unfit"
"""The kind of a finding that blames the scenario, and not the operator."""


def check_safety(kube: Sandbox, scenario: Scenario, say: Callable[[str], object]) -> Report:
    """`say` is told the progress."""
    __tracebackhide__ = True
    with _quiet(kube._cluster), _serving(kube, scenario):
        if scenario.example:
            scenario.example.install(kube)
        kube.install(*scenario.models)
        return _Check(kube, scenario, say).run()


class _Check:
    def __init__(self, kube: Sandbox, scenario: Scenario, say: Callable[[str], object]) -> None:
        self._kube = kube
        self._scenario = scenario
        self._say = say
        self._report = Report()
        self._plan: Plan | None = None

    def run(self) -> Report:
        scenario, report, change = self._scenario, self._report, None
        try:
            judge = self._clean_runs(scenario)
            if scenario.explore:
                from ctrlfwk.testing._safety.exploration.explorer import Explorer  # It loads Hypothesis.

                richest = Explorer(self._kube, judge, report, self._say).explore()
                if not scenario.changes and (change := richest):
                    judge = self._clean_runs(scenario.with_stages(scenario.subject, patched(scenario.subject, change)))
            self._play_trials(judge)
        except MissingRule as missing:
            report.findings.append(Finding("rbac", str(missing)))
        except Unsafe as unsafe:
            plan, redactor = self._plan, self._kube._redactor
            kind = UNFIT if isinstance(unsafe, NeverReady) else (plan and plan.kind) or "clean_run"
            where = f"the trial of {plan.title}" if plan else "in a clean run"
            lines = [f"The {type(scenario.subject).__name__} operator fails {where}.", str(unsafe)]
            lines[1:1] = [redactor.clean(f"Change 1 is {change}.")] * bool(change)
            is_made_up = kind != UNFIT and (change or scenario.example)
            test = write_test(scenario, kind, redactor, change=change) if is_made_up else ""
            if plan:
                report.notes.append("The trials after the one that failed were not played.")
            report.findings.append(Finding(kind, "\n".join(lines), test))
        return report

    def _clean_runs(self, scenario: Scenario) -> Judge:
        judge = Judge(self._kube, scenario)
        judge.add_opinion()
        self._kube._redactor.update(judge.redactor())
        return judge

    def _play_trials(self, judge: Judge) -> None:
        def play(plan: Plan) -> Trial | Unsafe:
            try:
                return judge.play(plan)
            except Unsafe as unsafe:
                return unsafe

        scenario, first = judge.scenario, judge.clean[0]
        course = Course(
            first.schedule.visits,
            first.schedule.resources,
            first.has_finalizers,
            bool(first.given),
            is_namespaced=first.subject.namespace == first.namespace,
            revertible=scenario.revertible if first.has_history else (),
        )
        planned = plan_trials([stage.name for stage in scenario.stages], scenario.deletion, course)
        plans = [plan for plan in planned if {plan.kind, plan.title}.isdisjoint(scenario.skip)]
        with contextlib.closing(side_by_side(first, play, plans)) as trials:
            for number, (self._plan, trial) in enumerate(zip(plans, trials, strict=True), 1):
                if isinstance(trial, Unsafe):
                    raise trial
                judge.judge(trial)
                self._say(f"passed {number} of {len(plans)}: {trial.plan.title}")
                if trial.schedule.has_fired or not trial.plan.fault:
                    self._report.trials.append(trial.plan.title)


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
