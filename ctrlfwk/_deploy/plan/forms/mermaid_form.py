"""A plan as a Mermaid flowchart: dependencies point to their objects, and those to their resources."""

import re

from ctrlfwk._deploy.plan.result import Plan
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._runtime.logs.log import printable

# All else becomes an entity, since a label is read as Mermaid, Markdown, HTML and TeX.
_UNSAFE = re.compile(r"[^A-Za-z0-9 ./,-]")


def to_mermaid(plan: Plan) -> str:
    nodes: dict[tuple[str, str, ObjectKey], tuple[str, str, list[str]]] = {}
    edges: list[str] = []

    def node(gvk: GVK, key: ObjectKey, state: str = "", label: str = "") -> str:
        new = f"n{len(nodes)}", label or f"{gvk.kind} {key}"
        name, _, states = nodes.setdefault((gvk.group, gvk.kind, key), (*new, []))
        if state and state not in states:
            states.append(state)
        return name

    for edit in plan.edits:
        node(edit.gvk, edit.key, edit.state)
    for each in plan.objects:
        owner = node(each.gvk, each.key, each.outcome)
        for entry in each.entries:
            other = node(entry.gvk, entry.key, entry.state, entry.subject)
            edges.append(f"{other} -.-> {owner}" if entry.role == "dependency" else f"{owner} --> {other}")
            edges += [f"{node(gvk, key)} ==>|before| {other}" for gvk, key in entry.depends_on]
    lines = [f'{name}["{_escape(label)}<br/>{", ".join(states)}"]' for name, label, states in nodes.values()]
    lines += dict.fromkeys(edges)
    notes = [*plan.warnings, *(f"{edit.gvk.kind} {edit.key}: {note}" for edit in plan.edits for note in edit.notes)]
    lines += [f'w{index}>"{_escape(note)}"]' for index, note in enumerate(notes)]
    return "flowchart LR\n" + "".join(f"  {line}\n" for line in lines)


def _escape(text: str) -> str:
    return _UNSAFE.sub(lambda match: f"#{ord(match[0])};", printable(text))
