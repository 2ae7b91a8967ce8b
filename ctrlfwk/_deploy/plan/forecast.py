"""Reads one dry run of the executor as a plan for its object."""

import re
from collections.abc import Iterator, Sequence

from ctrlfwk._deploy.plan.diff import within
from ctrlfwk._deploy.plan.masking import Masker
from ctrlfwk._deploy.plan.overlay import OverlayCache, identify
from ctrlfwk._deploy.plan.result import WRITES, Entry, ObjectPlan, Outcome, Role, State, StepPlan, StepState
from ctrlfwk._engine.outcome import results
from ctrlfwk._engine.outcome.blocker import Blocker, Severity, causes, summarize
from ctrlfwk._engine.primary.metadata_keys import DEPENDS_ON, OWNER_LABEL
from ctrlfwk._engine.workflow import Workflow
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.wire import Json, key_of

UNCHECKED = "The server has not checked this or filled in its defaults: it needs something else in this plan first."
_OPERATORS_CURE = re.compile(r"\(403\)\. Add .*", re.DOTALL)
_PLANNERS_CURE = "(403). A plan runs with your rights, so ask for this one"
# What the author's own code can have run into for want of a value.
_MAY_LACK_DATA = ("ReconcileError", "TerminalError", "UsageError", "Invalid")


def forecast(workflow: Workflow, ended: results.Outcome, overlay: OverlayCache, masker: Masker) -> ObjectPlan:
    primary, blockers = workflow.state.primary, ended.blockers
    steps: list[StepPlan] = []
    for result in ended.steps:
        if result.is_only_read and result.role != "dependency":
            continue
        if result.role == "own" or result.is_only_read:
            is_shown = result.is_only_read or result.resources
            step = _step_named(steps, result.name) if is_shown else None
        else:
            state: StepState = "done" if result.is_run_in_plan else "not-run"
            state = "not-run" if result.role == "cleanup" and not primary.is_deleted else state
            state = state if result.is_reached else "not-reached"
            steps.append(step := StepPlan(result.name, state, [], result.role == "cleanup", result.subject))
        if step:
            step.entries += [entry for each in result.dependencies for entry in _dependencies(each)]
            step.entries += [_masked("resource", each, overlay, masker) for each in result.resources]
    for name, write in overlay.client_writes:
        _step_named(steps, name).entries.append(_masked("client", write, overlay, masker))
    if blockers and (name := blockers[0].step):
        begun = [step for step in steps if step.name == name and step.state == "done"]
        if not begun:
            steps += (begun := [StepPlan(name, "done")])
        begun[-1].state = "stopped"
    waits = [each.skipped_wait for result in ended.steps for each in result.resources if each.skipped_wait]
    outcome, reason = _outcome(workflow, blockers, waits=bool(waits))
    messages = [_OPERATORS_CURE.sub(_PLANNERS_CURE, each.message) for each in causes(blockers)]
    messages += [*ended.warnings, *_hints(blockers, steps)]
    messages = [masker.clean(message) for message in (messages if blockers else [*waits, *messages])]
    ownership = primary.ownership
    return ObjectPlan(ownership.gvk, primary.key, ownership.reconciler, outcome, reason, messages, steps)


def _outcome(workflow: Workflow, blockers: Sequence[Blocker], *, waits: bool) -> tuple[Outcome, str]:
    is_deleted = workflow.state.primary.is_deleted or not workflow.state.primary.ownership.uid
    if blockers:
        is_error = any(blocker.severity is Severity.ERROR for blocker in blockers)
        return "error" if is_error else "deleting" if is_deleted else "not-ready", summarize(blockers)[0]
    if is_deleted or not workflow.is_served:
        return "deleted" if is_deleted else "released", ""
    return ("pending", "ResourceNotReady") if waits else ("ready", "Reconciled")


def _step_named(steps: list[StepPlan], name: str) -> StepPlan:
    if not any(step.name == name for step in steps):
        steps.append(StepPlan(name, "done"))
    return next(step for step in steps if step.name == name)


def _dependencies(result: results.DependencyResult) -> list[Entry]:
    state: State = "ready" if result.found else "empty" if result.is_list and result.was_read else "absent"
    if result.blockers:
        state = "waiting" if all(blocker.severity is Severity.WAIT for blocker in result.blockers) else "failed"
    keys = [result.key] if result.key else list(map(key_of, result.found)) or [ObjectKey("")]
    return [Entry("dependency", result.gvk, key, state, is_list=result.is_list and not result.found) for key in keys]


def _masked(role: Role, result: results.ResourceResult, overlay: OverlayCache, masker: Masker) -> Entry:
    def shown(key: ObjectKey | None) -> ObjectKey:
        return key._replace(name=masker.name(key.name)) if key else ObjectKey("")

    before, after, action, diff = result.before, result.after, result.action, []
    if action == "recreate":  # The new one has not been through the server, so it has no defaults.
        before = within(before, after)
    elif action == "create" and role == "resource" and after:
        after = _without_marks(after)
    if action in ("create", "update", "recreate"):
        with_status = role == "client" and action == "update"
        diff = masker.changes(result.gvk, before, after, with_status=with_status, by_mutator=role == "resource")
    is_unchecked = action in WRITES and result.key and identify(result.gvk, result.key) in overlay.unchecked
    notes = [UNCHECKED] if is_unchecked else []
    notes += [result.note] if result.note else []
    depends_on = [(other.gvk, shown(other.key)) for other in result.prerequisites]
    return Entry(role, result.gvk, shown(result.key), action, diff, notes, depends_on)


def _without_marks(wire: Json) -> Json:
    """The tree already says whose a new child is, and what it depends on."""
    metadata = wire["metadata"]
    labels = {name: text for name, text in (metadata.get("labels") or {}).items() if not name.startswith(OWNER_LABEL)}
    references = [each for each in metadata.get("ownerReferences") or () if not each.get("controller")]
    annotations = {name: text for name, text in (metadata.get("annotations") or {}).items() if name != DEPENDS_ON}
    return wire | {"metadata": metadata | {"labels": labels, "annotations": annotations, "ownerReferences": references}}


def _hints(blockers: Sequence[Blocker], steps: list[StepPlan]) -> Iterator[str]:
    skipped = [step.name for step in steps if step.state == "not-run" and not step.is_cleanup]
    if skipped and any(blocker.reason in _MAY_LACK_DATA for blocker in blockers):
        yield (
            f"This may be because a plan does not run the step{'s' * (len(skipped) > 1)} {', '.join(skipped)}. "
            "If that fills ctx.data, and can do so without changing anything, give it dry_run_safe=True."
        )
