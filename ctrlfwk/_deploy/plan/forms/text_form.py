"""A plan for people: a tree for each object, and a sum."""

import difflib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ctrlfwk._deploy.plan.forms.printable import printable
from ctrlfwk._deploy.plan.result import WRITES, Change, Entry, ObjectPlan, Plan, StepPlan
from ctrlfwk._runtime.logs.redaction import MASK

_BOLD, _DIM, _RED, _GREEN, _YELLOW = "1", "2", "31", "32", "33"
_COLOURS = {
    **dict.fromkeys(("ready", "create"), _GREEN),
    **dict.fromkeys(("update", "recreate", "waiting", "pending", "not-ready", "deleting", "released"), _YELLOW),
    **dict.fromkeys(("delete", "prune", "failed", "error", "deleted"), _RED),
}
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
# What YAML would read back as the same text. All else is quoted.
_BARE = re.compile(r"(?!(true|false|null|yes|no|on|off)$)[^\W\d][\w./@=+-]*([ :][\w./@=+-]+)*", re.IGNORECASE)
_CONTEXT_LINES = 2

Span = tuple[str, str]
"""A colour and a text."""
Line = list[Span]


@dataclass
class _Node:
    head: Line
    body: list[Line] = field(default_factory=list)
    children: list["_Node"] = field(default_factory=list)


def to_text(plan: Plan, *, colour: bool = False) -> str:
    blocks: list[list[Line]] = []
    if plan.edits:
        blocks.append(list(_draw(_Node([(_BOLD, "Applying the file")], children=list(map(_entry, plan.edits))))))
    reconcilers = Counter((each.gvk, each.key) for each in plan.objects)
    quiet: list[Line] = []
    for each in plan.objects:
        node = _object(each, is_shared=reconcilers[each.gvk, each.key] > 1)
        is_quiet = each.outcome in ("ready", "paused", "unselected") and not each.has_changes
        if is_quiet and len(reconcilers) > 1:
            quiet.append([*node.head, (_DIM, ", no change")])
        else:
            blocks.append(list(_draw(node)))
    blocks += [quiet, [[(_YELLOW, "Warning: "), ("", warning)] for warning in plan.warnings], [_sum(plan)]]
    return "\n".join("".join(_paint(line, colour) + "\n" for line in block) for block in blocks if block)


def _paint(line: Line, colour: bool) -> str:
    """Every span passes through here, so no text can bring an escape of its own."""
    return "".join(
        f"\x1b[{code}m{printable(text)}\x1b[0m" if colour and code else printable(text) for code, text in line
    )


def _draw(node: _Node, first: str = "", rest: str = "") -> Iterator[Line]:
    yield [(_DIM, first), *node.head] if first else node.head
    for line in node.body:
        yield [(_DIM, rest + ("│ " if node.children else "  ")), *line]
    for child in node.children:
        is_last = child is node.children[-1]
        yield from _draw(child, rest + ("└─ " if is_last else "├─ "), rest + ("   " if is_last else "│  "))


def _object(plan: ObjectPlan, *, is_shared: bool) -> _Node:
    name = f"{plan.gvk.kind} {plan.key}" + (f" (reconciler {plan.reconciler})" if is_shared else "")
    reason = f" ({plan.reason})" if plan.outcome in ("not-ready", "error", "deleting") else ""
    head = [(_BOLD, name), ("", ": "), (_COLOURS.get(plan.outcome, _DIM), _OUTCOMES[plan.outcome] + reason)]
    return _Node(head, [[("", message)] for message in plan.messages], list(map(_step, plan.steps)))


def _step(step: StepPlan) -> _Node:
    head = [("", f"cleanup {step.name}" if step.is_cleanup else f"{step.name} {step.subject}".rstrip())]
    if step.state == "stopped":
        head.append((_YELLOW, ": stops here"))
    elif step.state != "done":
        head.append((_DIM, f": {step.state.replace('-', ' ')}"))
    return _Node(head, children=list(map(_entry, step.entries)))


def _entry(entry: Entry) -> _Node:
    head = [(_COLOURS.get(entry.state, _DIM), f"{entry.state:<9}"), ("", f" {entry.subject}")]
    if entry.role == "client":
        head.append((_DIM, " (by ctx.client)"))
    if entry.depends_on:
        head.append((_DIM, f" (after {', '.join(f'{gvk.kind} {key.name}'.rstrip() for gvk, key in entry.depends_on)})"))
    notes = [[(_YELLOW, note)] for note in entry.notes]
    return _Node(head, [*notes, *(line for change in entry.diff for line in _change(change))])


def _change(change: Change) -> Iterator[Line]:
    before, after = change.before, change.after
    if isinstance(before, str) and isinstance(after, str) and before != after and "\n" in before and "\n" in after:
        yield [("", f"  {change.path}: |")]
        if before.endswith("\n") and after.endswith("\n"):
            before, after = before[:-1], after[:-1]
        hunks = list(difflib.unified_diff(before.split("\n"), after.split("\n"), n=_CONTEXT_LINES, lineterm=""))
        for line in hunks[3:]:
            sign, text = (" ", "...") if line.startswith("@@") else (line[0], line[1:])
            yield [({"-": _RED, "+": _GREEN}.get(sign, _DIM), f"{sign}   {text}")]
        return
    for code, sign, value, age in ((_RED, "-", before, "old"), (_GREEN, "+", after, "new")):
        if value is not None:
            lines = list(_yaml(f"{change.path}:", value))
            lines[0] += f" ({age})" if before == after else ""
            yield from ([(code, f"{sign} {line}")] for line in lines)


def _yaml(label: str, value: Any) -> Iterator[str]:
    """`label` is `name:` or `-`."""
    if isinstance(value, dict | list) and value:
        labels = [f"{name}:" for name in value] if isinstance(value, dict) else ["-"] * len(value)
        inners = value.values() if isinstance(value, dict) else value
        lines = [line for each in zip(labels, inners, strict=True) for line in _yaml(*each)]
        yield f"- {lines.pop(0)}" if label == "-" else label
        yield from (f"  {line}" for line in lines)
    elif isinstance(value, str) and "\n" in value.rstrip("\n"):
        yield f"{label} |"
        yield from (f"  {line}" for line in value.removesuffix("\n").split("\n"))
    else:
        is_bare = isinstance(value, str) and (value == MASK or _BARE.fullmatch(value))
        # An accent that is stored apart from its letter would make two different texts look the same.
        is_deceptive = isinstance(value, str) and not unicodedata.is_normalized("NFC", value)
        yield f"{label} {value if is_bare and not is_deceptive else json.dumps(value, ensure_ascii=is_deceptive)}"


def _sum(plan: Plan) -> Line:
    entries = [*plan.edits, *(entry for each in plan.objects for entry in each.entries)]
    states = Counter(entry.state for entry in entries)
    outcomes = Counter(each.outcome for each in plan.objects)
    writes = [f"{states[state]} to {state}" for state in WRITES if states[state]]
    writes += [f"{count} to let go" for count in [outcomes["released"] + outcomes["deleted"]] if count]
    line = [(_BOLD, f"Plan: {', '.join(writes)}." if writes else "No changes.")]
    if len(plan.objects) > 1:
        line.append(("", f" {'; '.join(f'{count} {_OUTCOMES[outcome]}' for outcome, count in outcomes.items())}."))
    if outcomes["error"]:
        line.append((_RED, " The plan is incomplete."))
    return line
