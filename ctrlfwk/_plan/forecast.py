"""Reads one dry run of the executor as a plan for its object."""

import re
from dataclasses import replace

from ctrlfwk._model.identity import GVK
from ctrlfwk._model.model import Json
from ctrlfwk._plan.diff import within
from ctrlfwk._plan.masking import Masker
from ctrlfwk._plan.result import WRITES, Entry, ObjectPlan, Outcome, StepPlan, StepState
from ctrlfwk._plan.stage import Stage, identify
from ctrlfwk._reconcile.blocker import Blocker, Severity, summarize
from ctrlfwk._reconcile.declarations.step import DependencyStep, FinalizerStep, ResourceStep, Step
from ctrlfwk._reconcile.ownership import OWNER_LABEL
from ctrlfwk._reconcile.plan_entry import PlanEntry
from ctrlfwk._reconcile.state import ReconcileState

UNCHECKED = "The server has not checked this or filled in its defaults: it needs something else in this plan first."
_OPERATORS_CURE = re.compile(r"\(403\)\. Add .*", re.DOTALL)
# What the author's own code can have run into for want of a value.
_MAY_LACK_DATA = ("ReconcileError", "TerminalError", "UsageError", "Invalid")


def forecast(run: ReconcileState, gvk: GVK, stage: Stage, masker: Masker, *, is_selected: bool) -> ObjectPlan:
    is_deleted = bool(run.owner.metadata.get("deletionTimestamp"))
    steps = _deletion_steps(run) if is_deleted else _steps(run)
    findings = _latest([*run.findings, *stage.client_writes])
    for finding in findings:
        _step_for(steps, finding, by_position=not is_deleted).entries.append(_entry(finding, stage, masker))
    if run.blockers:
        name = run.blockers[0].step
        begun = [step for step in steps if step.name == name and step.state == "done"]
        if name and not begun:
            steps += (begun := [StepPlan(name, "done")])
        for step in begun[-1:]:
            step.state = "stopped"
    waits = [finding.wait for finding in findings if finding.wait]
    outcome, reason = _outcome(run, is_deleted=is_deleted, is_selected=is_selected, waits=bool(waits))
    messages = [*map(_message, run.blockers), *run.warnings, *_hints(run, steps, waits=bool(waits))]
    messages = [masker.clean(message) for message in (messages if run.blockers else [*waits, *messages])]
    return ObjectPlan(gvk, run.owner.key, run.owner.ownership.reconciler, outcome, reason, messages, steps)


def _outcome(run: ReconcileState, *, is_deleted: bool, is_selected: bool, waits: bool) -> tuple[Outcome, str]:
    if run.blockers:
        is_error = any(blocker.severity is Severity.ERROR for blocker in run.blockers)
        return "error" if is_error else "deleting" if is_deleted else "not-ready", summarize(run.blockers)[0]
    if is_deleted or not is_selected:
        return "deleted" if is_deleted else "released", ""
    return ("pending", "ResourceNotReady") if waits else ("ready", "Reconciled")


def _is_skipped(step: Step) -> bool:
    return not isinstance(step, DependencyStep | ResourceStep) and not step._dry_run_safe


def _steps(run: ReconcileState) -> list[StepPlan]:
    plans = []
    for index, step in enumerate(run.steps):
        is_cleanup = isinstance(step, FinalizerStep)
        state: StepState = "not-run" if is_cleanup or _is_skipped(step) else "done"
        if index < run.steps_run:
            plans.append(StepPlan(step.name, state, is_cleanup=is_cleanup))
        else:
            plans.append(StepPlan(step.name, "not-reached", is_cleanup=is_cleanup, subject=_subject(step)))
    return plans


def _subject(step: Step) -> str:
    """Kinds alone: a name may be made from a Secret's value, and may not be known yet."""
    if isinstance(step, DependencyStep) and step._dependency:
        return step._dependency._describe(None)
    resources = step._resources if isinstance(step, ResourceStep) else None
    return ", ".join(dict.fromkeys(resource._describe(None) for resource in resources or ()))


def _deletion_steps(run: ReconcileState) -> list[StepPlan]:
    present = run.owner.metadata.get("finalizers") or ()
    reads = dict.fromkeys(step.name for step in run.steps if isinstance(step, DependencyStep))
    plans = [StepPlan(name, "done") for name in reads]
    is_reached = True
    for step in reversed(run.steps):
        if isinstance(step, FinalizerStep) and step._qualified(run.owner.ownership.gvk.group) in present:
            state: StepState = "not-run" if _is_skipped(step) else "done"
            plans.append(StepPlan(step.name, state if is_reached else "not-reached", is_cleanup=True))
            is_reached &= all(blocker.step != step.name for blocker in run.blockers)
    return plans


def _latest(findings: list[PlanEntry]) -> list[PlanEntry]:
    """A resource whose hook fails after its write is found twice, and is shown once."""
    kept: list[PlanEntry] = []
    for finding in findings:
        last = kept[-1] if kept else None
        if not (
            finding.state == "failed" and last and replace(last, state="failed", before=None, after=None) == finding
        ):
            kept.append(finding)
    return kept


def _step_for(steps: list[StepPlan], finding: PlanEntry, *, by_position: bool) -> StepPlan:
    if by_position and finding.position and steps[finding.position - 1].name == finding.step:
        return steps[finding.position - 1]
    if not any(step.name == finding.step for step in steps):
        steps.append(StepPlan(finding.step, "done"))
    return next(step for step in steps if step.name == finding.step)


def _entry(finding: PlanEntry, stage: Stage, masker: Masker) -> Entry:
    before, after, diff = finding.before, finding.after, []
    if finding.state in ("create", "update", "recreate"):
        if finding.state == "recreate":  # The new one has not been through the server, so it has no defaults.
            before = within(before, after)
        elif finding.state == "create" and finding.role == "resource" and after:
            after = _without_marks(after)
        with_status = finding.role == "client" and finding.state == "update"
        diff = masker.changes(
            finding.gvk, before, after, with_status=with_status, by_mutator=finding.role == "resource"
        )
    notes = [UNCHECKED] if finding.state in WRITES and identify(finding.gvk, finding.key) in stage.unchecked else []
    key = finding.key if finding.role == "dependency" else finding.key._replace(name=masker.name(finding.key.name))
    return Entry(finding.role, finding.gvk, key, finding.state, diff, notes)


def _without_marks(wire: Json) -> Json:
    """The tree already says whose a new child is."""
    metadata = wire["metadata"]
    labels = {name: text for name, text in (metadata.get("labels") or {}).items() if not name.startswith(OWNER_LABEL)}
    references = [each for each in metadata.get("ownerReferences") or () if not each.get("controller")]
    return {**wire, "metadata": {**metadata, "labels": labels, "ownerReferences": references}}


def _message(blocker: Blocker) -> str:
    return _OPERATORS_CURE.sub("(403). A plan runs with your rights, so ask for this one", blocker.message)


def _hints(run: ReconcileState, steps: list[StepPlan], *, waits: bool) -> list[str]:
    if not any(blocker.reason in _MAY_LACK_DATA for blocker in run.blockers):
        return []
    hints = []
    if skipped := [step.name for step in steps if step.state == "not-run" and not step.is_cleanup]:
        hints.append(
            f"This may be because a plan does not run the step{'s' * (len(skipped) > 1)} {', '.join(skipped)}. "
            "If that fills ctx.data, and can do so without changing anything, give it dry_run_safe=True."
        )
    if waits:
        hints.append("This may be because the plan went on past a resource that the operator would first wait for.")
    return hints
