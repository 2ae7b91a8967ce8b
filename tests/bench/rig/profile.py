"""Shares the samples of an operator's stack out among the phases of its run and the parts of its work."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

# These two claim all that they call.
_WHOLE = {"Imports": "importlib._bootstrap", "Log lines": "loguru."}
# Otherwise the innermost frame that matches decides.
_INNERMOST = {
    "Validating and dumping models": r"pydantic|ctrlfwk\.kinds|ctrlfwk\._model\.(model|objects)",
    "Parsing and encoding JSON": r"ctrlfwk\._client\.(api:parse|encoding)",
    "HTTP, TLS and sockets": r"ctrlfwk\._client|asyncio\.selector_events",
    "The author's code and the builders": r"samples|ctrlfwk\.[\w.]+\.builder",
    "The executor and its checks": r"ctrlfwk\.(_engine|_features|_reconciler|_runtime\.(session|logs|threads))",
    "The event loop, the queue and the scheduler": r"asyncio\.|ctrlfwk\._runtime\.(queue|controllers)",
    "The cache": r"ctrlfwk\._runtime",
}
_REST = "All else"


def part_of(stack: str) -> str:
    """`stack` is `module:function;...`, outermost first."""
    for part, module in _WHOLE.items():
        if f";{module}" in stack:
            return part
    frames = reversed(stack.split(";"))
    return next((part for each in frames for part, pattern in _INNERMOST.items() if re.match(pattern, each)), _REST)


def split_phases(file: Path, starts: Sequence[tuple[float, str]]) -> dict[str, Counter[str]]:
    """The stacks of each phase. They are also saved beside the file, in the folded form that flame graphs take."""
    phases = defaultdict(Counter)
    for moment, stack in json.loads(file.read_text()):
        phases[max(each for each in starts if each[0] <= moment)[1]][stack] += 1
    for name, stacks in phases.items():
        file.with_name(f"{name}.folded").write_text("".join(f"{stack} {count}\n" for stack, count in stacks.items()))
    return phases


def shares(stacks: Mapping[str, int]) -> dict[str, float]:
    """In percent: of each part, and of the one function that takes most by itself."""
    parts, functions, total = Counter(dict.fromkeys([*_WHOLE, *_INNERMOST], 0)), Counter(), sum(stacks.values())
    for stack, count in stacks.items():
        parts[part := part_of(stack)] += count
        functions[stack.rpartition(";")[2]] += count * (part != "Imports")
    parts["The costliest single function"] = max(functions.values())
    return {part: 100 * count / total for part, count in parts.items()}
