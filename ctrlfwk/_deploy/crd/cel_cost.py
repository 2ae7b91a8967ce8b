"""The server's worst-case estimate for the rules that `Immutable` makes, so that a CRD over budget is never printed.

The estimate is a rule's own cost, times the number of values that it could run on in the largest request. An author's
own `Rule`s are left to the server, which has the CEL compiler that it takes to price them.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from ctrlfwk._deploy.crd.transitions import UNCHANGED, has_cel_type
from ctrlfwk._deploy.crd.union import INT_OR_STRING
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.markers import RULES
from ctrlfwk._model.model import Json

_RULE_BUDGET = 10_000_000
_SCHEMA_BUDGET = 100_000_000
_REQUEST_BYTES = 3 * 1024 * 1024
_TIME_BYTES = {"date": (12, 12), "date-time": (21, 32)}
"""The fewest and the most that the server reckons with."""


class _Estimate(NamedTuple):
    cost: int
    path: str
    sized: tuple[str, ...]
    """The paths of the lists, maps and strings whose lengths the cost grows with."""


def check_cel_cost(root: Json, path: str) -> None:
    """Raise a `UsageError` that names the dearest field, if one rule or all together are over the server's budget."""
    estimates = list(_estimates(root, path, 1, ()))
    if not estimates:
        return
    dearest = max(estimates)
    excess = max(dearest.cost / _RULE_BUDGET, sum(each.cost for each in estimates) / _SCHEMA_BUDGET)
    if excess > 1:
        raise UsageError(
            f"{dearest.path}: Immutable could cost more here than the server allows for CEL rules, so it would refuse "
            f"the CRD. Give {' and '.join(dearest.sized)} a max_length, or a lower one, as in Field(max_length=256)."
        )


def _estimates(node: Json, path: str, count: int | None, within: tuple[str, ...]) -> Iterator[_Estimate]:
    """`count` is how many values the node can have, or `None` below a list or map that has no bound."""
    for rule in node.get(RULES, ()):
        times = _REQUEST_BYTES // (_fewest_bytes(node) + 1) if count is None else count
        if rule["rule"] == UNCHANGED:
            size = _most_elements(node)
            yield _Estimate((2 + math.ceil(size * 0.1)) * times, path, (*within, path) if size > 32 else within)
        elif "fieldPath" in rule:  # Only the rule that a field stays present has one.
            steps = sum(tested.count(".") for tested in re.findall(r"has\(.*?\)", rule["rule"]))
            yield _Estimate((steps + 1) * times, path + rule["fieldPath"], within)
    for name, child in node.get("properties", {}).items():
        yield from _estimates(child, f"{path}.{name}", count, within)
    for key, bound in (("items", "maxItems"), ("additionalProperties", "maxProperties")):
        if key in node:
            inner = count * node[bound] if count is not None and bound in node else None
            yield from _estimates(node[key], f"{path}[]", inner, (*within, path))


def _most_elements(node: Json) -> int:
    """The bytes of a string, or the entries of a list or a map. The server prices any other value at nothing."""
    room = _REQUEST_BYTES - 2
    if "items" in node:
        return int(node.get("maxItems", room // (_fewest_bytes(node["items"]) + 1)))
    if "additionalProperties" in node:
        return int(node.get("maxProperties", room // (_fewest_bytes(node["additionalProperties"]) + 6)))
    if node.get("type") != "string" and INT_OR_STRING not in node:
        return 0
    if node.get("format") in _TIME_BYTES:
        return _TIME_BYTES[node["format"]][1]
    if "maxLength" in node:
        return int(node["maxLength"]) * 4
    if "enum" in node and INT_OR_STRING not in node:
        return max(len(value.encode()) for value in node["enum"])
    return room


def _fewest_bytes(node: Json) -> int:
    if node.get("format") in _TIME_BYTES:
        return _TIME_BYTES[node["format"]][0]
    fields = node.get("properties", {})
    needed = [name for name in node.get("required", ()) if "default" not in fields[name] and has_cel_type(fields[name])]
    own = {"boolean": 4, "string": 2, "array": 2, "object": 2}.get(node.get("type", ""), 1)
    return own + sum(len(name) + 4 + _fewest_bytes(fields[name]) for name in needed)
