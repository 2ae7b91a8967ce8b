"""Looks past the wait for a dependency that the same plan makes Ready."""

from collections.abc import Sequence
from dataclasses import replace

from ctrlfwk._deploy.plan.dry_run import DryRun, DryRunner
from ctrlfwk._deploy.plan.overlay import Identity, OverlayCache, Staged, identify
from ctrlfwk._deploy.plan.result import ObjectPlan
from ctrlfwk._engine.report.conditions import READY, RECONCILED, by_type, to_condition
from ctrlfwk._model.patches.merge import difference, merged, without_nulls
from ctrlfwk._model.wire import Json


async def look_ahead(dry_runs: Sequence[DryRun], runner: DryRunner, overlay: OverlayCache) -> list[DryRun]:
    """Stage each awaited object as Ready if it would be, and run those that wait for it again, down a chain."""
    latest = {each.identity: each for each in dry_runs}
    presumed: set[Identity] = set()
    while True:
        awaited = {identity for each in latest.values() for identity in _awaited(each)} - presumed
        parents = {each for each in awaited if each in latest and _gets_ready(latest[each])}
        if not parents:
            return list(latest.values())
        presumed |= parents
        for identity in parents:
            parent, staged = latest[identity], overlay.staged.get(identity)
            overlay.staged[identity] = Staged(staged.live if staged else parent.wire, _once_ready(parent))
            runner.secrets += parent.secrets  # Its status may hold their values.
        waiting = [each for each in latest.values() if _awaited(each) & parents]
        for first, again in zip(waiting, await runner.run_all([each.wire for each in waiting]), strict=True):
            names = ", ".join(sorted(f"{each.kind} {each.key}" for each in again.reads & presumed))
            pairs = zip(first.plans, again.plans, strict=True)
            plans = [_after_the_wait(old, new, names) if _waits_in(old) & parents else old for old, new in pairs]
            latest[first.identity] = replace(again, plans=plans)


def _waits_in(plan: ObjectPlan) -> set[Identity]:
    waiting = (each for each in plan.entries if each.role == "dependency" and each.state in ("waiting", "failed"))
    return {identify(each.gvk, each.key) for each in waiting}


def _awaited(dry_run: DryRun) -> set[Identity]:
    return {identity for plan in dry_run.plans for identity in _waits_in(plan)}


def _gets_ready(dry_run: DryRun) -> bool:
    outcomes = {plan.outcome for plan in dry_run.plans} - {"unselected"}
    return bool(outcomes and dry_run.statuses) and outcomes <= {"ready", "pending"}


def _once_ready(dry_run: DryRun) -> Json:
    """The object with the status that its reconcilers would write."""
    wire = dry_run.wire
    stored, status = without_nulls(wire.get("status") or {}), None
    for edited in dry_run.statuses.values():
        loaded = type(edited).from_wire(stored).to_wire()
        status = merged(loaded if status is None else status, difference(loaded, edited.to_wire()))
    generation = wire["metadata"]["generation"]
    conditions = by_type(status) | {
        name: to_condition(name, RECONCILED, generation, None) for name in (*dry_run.statuses, READY)
    }
    return {**wire, "status": merged(status, {"conditions": list(conditions.values())})}


def _after_the_wait(first: ObjectPlan, again: ObjectPlan, names: str) -> ObjectPlan:
    if again.outcome == "error":  # It may only lack what a step that is not run would put into that status.
        told = f"{names} would be Ready, but planning on from there fails, perhaps for want of a step that is not run:"
        return replace(first, messages=[told, *again.messages])
    told = f"Planned as once {names} is Ready, without what steps that are not run would put into its status."
    if again.outcome in ("ready", "pending"):
        again = replace(again, outcome="pending", reason="DependencyNotReady")
    return replace(again, messages=[told, *again.messages])
