"""Plays the clean runs, the explored changes and then every trial, until one fails."""

import contextlib
from collections.abc import Callable

from ctrlfwk._manager.settings import configuration_name
from ctrlfwk.testing._harness.operator import MissingRule
from ctrlfwk.testing._harness.sandbox import Sandbox
from ctrlfwk.testing._safety.exploration.reproducer import write_test
from ctrlfwk.testing._safety.judge import Judge
from ctrlfwk.testing._safety.plan import Course, Plan, plan_trials
from ctrlfwk.testing._safety.report import Finding, Report
from ctrlfwk.testing._safety.scenario import Scenario, patched
from ctrlfwk.testing._safety.trials.settle_detector import NeverReady, Unsafe
from ctrlfwk.testing._safety.trials.trial import Trial

UNFIT = "unfit"
"""The kind of a finding that blames the scenario, and not the operator."""


def check_safety(kube: Sandbox, scenario: Scenario, say: Callable[[str], object]) -> Report:
    """`say` is told the progress."""
    __tracebackhide__ = True
    with contextlib.ExitStack() as stack:
        # The lines of a hundred operators would bury the failure. They still reach `kube.log`.
        kube._cluster.is_quiet = True
        stack.callback(setattr, kube._cluster, "is_quiet", False)
        if scenario.hooks:  # They serve all trials from one operator that never crashes, as a second replica would.
            name = configuration_name("safety-check", kube.namespace)
            operator = kube._run(scenario.hooks, {"namespace": [], "webhook_configuration": name}, rbac=scenario.rbac)
            stack.callback(kube._remove_webhooks, name)
            stack.callback(operator.stop)
        if scenario.example:
            scenario.example.install(kube)
        kube.install(*scenario.models)
        return _check(kube, scenario, say)


def _check(kube: Sandbox, scenario: Scenario, say: Callable[[str], object]) -> Report:
    report, change, plan = Report(), None, None
    try:
        judge = Judge(kube, scenario)
        if scenario.explore:
            from ctrlfwk.testing._safety.exploration.explorer import Explorer  # It loads Hypothesis.

            richest = Explorer(judge, report, say).explore()
            if not scenario.changes and (change := richest):
                judge = Judge(kube, scenario.with_stages(scenario.subject, patched(scenario.subject, change)))
        plans = _plans(judge.scenario, judge.clean[0])
        with contextlib.closing(judge.side_by_side(judge.play, plans)) as trials:
            for number, plan in enumerate(plans, 1):
                trial = next(trials)
                judge.judge(trial)
                say(f"passed {number} of {len(plans)}: {plan.title}")
                if trial.schedule.has_fired or not plan.fault:
                    report.trials.append(plan.title)
    except MissingRule as missing:
        report.findings.append(Finding("rbac", str(missing)))
    except Unsafe as unsafe:
        kind = UNFIT if isinstance(unsafe, NeverReady) else (plan and plan.kind) or "clean_run"
        where = f"the trial of {plan.title}" if plan else "in a clean run"
        lines = [f"The {type(scenario.subject).__name__} operator fails {where}.", str(unsafe)]
        lines[1:1] = [kube._redactor.clean(f"Change 1 is {change}.")] * bool(change)
        is_made_up = kind != UNFIT and (change or scenario.example)
        test = write_test(scenario, kind, kube._redactor, change=change) if is_made_up else ""
        report.findings.append(Finding(kind, "\n".join(lines), test))
    return report


def _plans(scenario: Scenario, first: Trial) -> list[Plan]:
    course = Course(
        first.schedule.visits,
        first.schedule.resources,
        first.has_finalizers,
        bool(first.given),
        is_namespaced=first.subject.namespace == first.namespace,
        revertible=scenario.revertible if first.has_history else (),
    )
    planned = plan_trials([stage.name for stage in scenario.stages], scenario.deletion, course)
    return [plan for plan in planned if {plan.kind, plan.title}.isdisjoint(scenario.skip)]
