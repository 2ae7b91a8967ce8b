"""A plan for scripts. The form is kept for good, and docs/plan.md describes it."""

import json

from ctrlfwk._deploy.plan.result import Entry, ObjectPlan, Plan
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.wire import Json


def to_json(plan: Plan) -> str:
    form = {
        "changes": plan.has_changes,
        "warnings": plan.warnings,
        "edits": [_entry(edit) for edit in plan.edits],
        "objects": [_object(each) for each in plan.objects],
    }
    # Escaping all but ASCII keeps a terminal from acting on C1 controls, which JSON allows raw.
    return json.dumps(form, indent=2, ensure_ascii=True) + "\n"


def _object(plan: ObjectPlan) -> Json:
    return _reference(plan.gvk, plan.key) | {
        "reconciler": plan.reconciler,
        "outcome": plan.outcome,
        "reason": plan.reason,
        "messages": plan.messages,
        "steps": [
            {"name": step.name, "state": step.state, "entries": [_entry(entry) for entry in step.entries]}
            for step in plan.steps
        ],
    }


def _entry(entry: Entry) -> Json:
    return _reference(entry.gvk, entry.key) | {
        "role": entry.role,
        "state": entry.state,
        "notes": entry.notes,
        "dependsOn": [_reference(gvk, key) for gvk, key in entry.depends_on],
        "diff": [{"path": change.path, "before": change.before, "after": change.after} for change in entry.diff],
    }


def _reference(gvk: GVK, key: ObjectKey) -> Json:
    return {"apiVersion": gvk.api_version, "kind": gvk.kind, "namespace": key.namespace, "name": key.name}
