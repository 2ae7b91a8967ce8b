"""A plan for people: a tree for each object, and a sum."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from ctrlfwk._deploy.plan.result import WRITES, Change, Entry, ObjectPlan, Plan, StepPlan
from ctrlfwk._deploy.yaml_output import to_yaml_fragment
from ctrlfwk._runtime.logs.log import printable
from ctrlfwk._runtime.logs.redaction import MASK

_COLOURS = {"-": "\x1b[31m", "+": "\x1b[32m"}
_OUTCOMES = {
    "ready": "Ready",
    "pending": "Ready after a wait",
    "not-ready": "not Ready",
    "error": "cannot be planned in full",
    "paused": "paused",
    "unselected": "outside the selector",
    "released": "outside the selector, to be released",
    "deleting": "held up in its deletion",
    "deleted": "being deleted, to be let go",
}
_STEP_STATES = {"done": "", "stopped": ": stops here", "not-run": ": not run", "not-reached": ": not reached"}
_CONTEXT_LINES = 2


@dataclass
class _Node:
    head: str
    body: list[str] = field(default_factory=list)
    children: list["_Node"] = field(default_factory=list)


def to_text(plan: Plan, *, colour: bool = False) -> str:
    blocks = [[_Node("Applying the file", children=list(map(_entry, plan.edits)))]] if plan.edits else []
    reconcilers = Counter((each.gvk, each.key) for each in plan.objects)
    quiet = []
    for each in plan.objects:
        node = _object(each, is_shared=reconcilers[each.gvk, each.key] > 1)
        is_quiet = each.outcome in ("ready", "paused", "unselected") and not each.has_changes
        if is_quiet and len(reconcilers) > 1:
            quiet.append(_Node(f"{node.head}, no change"))
        else:
            blocks.append([node])
    blocks += [quiet, [_Node(f"Warning: {warning}") for warning in plan.warnings], [_Node(_sum(plan))]]
    return "\n".join("".join(line for node in block for line in _draw(node, colour)) for block in blocks if block)


def _draw(node: _Node, colour: bool, first: str = "", rest: str = "") -> Iterator[str]:
    """Every text passes through here, so none can bring an escape of its own."""
    yield f"{first}{printable(node.head)}\n"
    for line in map(printable, node.body):
        shown = f"{_COLOURS[line[0]]}{line}\x1b[0m" if colour and line[:1] in _COLOURS else line
        yield f"{rest}{'│ ' if node.children else '  '}{shown}\n"
    for child in node.children:
        branch, stem = ("└─ ", "   ") if child is node.children[-1] else ("├─ ", "│  ")
        yield from _draw(child, colour, rest + branch, rest + stem)


def _object(plan: ObjectPlan, *, is_shared: bool) -> _Node:
    name = f"{plan.gvk.kind} {plan.key}" + (f" (reconciler {plan.reconciler})" if is_shared else "")
    reason = f" ({plan.reason})" if plan.outcome in ("not-ready", "error", "deleting") else ""
    return _Node(f"{name}: {_OUTCOMES[plan.outcome]}{reason}", plan.messages, list(map(_step, plan.steps)))


def _step(step: StepPlan) -> _Node:
    head = f"cleanup {step.name}" if step.is_cleanup else f"{step.name} {step.subject}".rstrip()
    return _Node(head + _STEP_STATES[step.state], children=list(map(_entry, step.entries)))


def _entry(entry: Entry) -> _Node:
    head = f"{entry.state:<9} {entry.subject}"
    if entry.role == "client":
        head += " (by ctx.client)"
    if entry.depends_on:
        head += f" (after {', '.join(f'{gvk.kind} {key.name}'.rstrip() for gvk, key in entry.depends_on)})"
    return _Node(head, [*entry.notes, *(line for change in entry.diff for line in _change(change))])


def _change(change: Change) -> Iterator[str]:
    before, after = change.before, change.after
    if isinstance(before, str) and isinstance(after, str) and before != after and "\n" in before and "\n" in after:
        yield f"  {change.path}: |"
        if before.endswith("\n") and after.endswith("\n"):
            before, after = before[:-1], after[:-1]
        hunks = list(difflib.unified_diff(before.split("\n"), after.split("\n"), n=_CONTEXT_LINES, lineterm=""))
        yield from ("    ..." if line.startswith("@@") else f"{line[0]}   {line[1:]}" for line in hunks[3:])
        return
    for sign, value, age in (("-", before, "old"), ("+", after, "new")):
        if value is not None:
            # An accent that is stored apart from its letter would make two different texts look the same.
            text = to_yaml_fragment({change.path: value}, allow_unicode=unicodedata.is_normalized("NFC", str(value)))
            lines = text.replace(f"'{MASK}'", MASK).removesuffix("\n").split("\n")
            lines[0] += f" ({age})" if before == after else ""
            yield from (f"{sign} {line}" for line in lines)


def _sum(plan: Plan) -> str:
    entries = [*plan.edits, *(entry for each in plan.objects for entry in each.entries)]
    states = Counter(entry.state for entry in entries)
    outcomes = Counter(each.outcome for each in plan.objects)
    writes = [f"{states[state]} to {state}" for state in WRITES if states[state]]
    writes += [f"{count} to let go" for count in [outcomes["released"] + outcomes["deleted"]] if count]
    line = f"Plan: {', '.join(writes)}." if writes else "No changes."
    if len(plan.objects) > 1:
        line += f" {'; '.join(f'{count} {_OUTCOMES[outcome]}' for outcome, count in outcomes.items())}."
    return f"{line} The plan is incomplete." if outcomes["error"] else line
