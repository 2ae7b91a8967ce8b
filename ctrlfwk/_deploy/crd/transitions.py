"""`Immutable` as CEL rules, and the check that the server can evaluate each rule where it stands."""

import math
import re

from ctrlfwk._deploy.crd.union import INT_OR_STRING
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.markers import IMMUTABLE, LIST_KEYS, LIST_TYPE, RULES
from ctrlfwk._model.wire import Json

_RESERVED = frozenset(
    "true false null in as break const continue else for function if import let loop package namespace return "  # noqa: SIM905
    "var void while".split()
)
_ESCAPES = {"__": "__underscores__", ".": "__dot__", "-": "__dash__", "/": "__slash__"}
_UNCHANGED = {"rule": "self == oldSelf", "message": "is immutable"}
# The server's figures: what one rule may cost, and the size that it reckons with where nothing sets a bound.
_BUDGET, _REQUEST_BYTES = 10_000_000, 3 * 2**20


def settle_rules(root: Json, path: str) -> None:
    """Replace each `Immutable` mark under `root` with rules, in place."""
    for name, node in root["properties"].items():
        anchor, route = (node, ()) if _is_certain(root, name) else (root, (name,))
        _settle(node, f"{path}.{name}", anchor, route, paired=True, in_status=name == "status")
    _check_cost(root, path, 1)


def _settle(node: Json, path: str, anchor: Json, route: tuple[str, ...], *, paired: bool, in_status: bool) -> None:
    """A rule with `oldSelf` runs only where both values exist, so removing a field, or its parent, would evade it.

    `anchor` is the nearest node above that cannot be removed, and `route` leads from there to `node`.
    `paired` says whether the server can tell which old value belongs to a new one.
    """
    if node.pop(IMMUTABLE, False):
        node[RULES] = [*node.get(RULES, ()), _UNCHANGED]
        if route:
            anchor[RULES] = [*anchor.get(RULES, ()), _presence_rule(route, in_status, path)]
    if RULES in node and not _has_cel_type(node):
        raise UsageError(f"{path}: CEL cannot read a value with no single type. Give it one, or drop its rule.")
    if not paired and any(re.search(r"\boldSelf\b", rule["rule"]) for rule in node.get(RULES, ())):
        raise UsageError(
            f"{path}: the server cannot tell which old item of a plain list a new one replaces, so Immutable and "
            "oldSelf do not work here. Mark the list with ListMap, or put the rule on the whole list."
        )
    for name, child in node.get("properties", {}).items():
        place = (child, ()) if not route and _is_certain(node, name) else (anchor, (*route, name))
        _settle(child, f"{path}.{name}", *place, paired=paired, in_status=in_status)
    if items := node.get("items"):
        for key in node.get(LIST_KEYS, ()) if paired else ():
            items["properties"][key].pop(IMMUTABLE, None)  # An item with another key is another item.
        _settle(items, f"{path}[]", items, (), paired=paired and node.get(LIST_TYPE) == "map", in_status=in_status)
    if values := node.get("additionalProperties"):
        _settle(values, f"{path}[]", values, (), paired=paired, in_status=in_status)


def _check_cost(node: Json, path: str, count: float) -> None:
    """A string in a list is the usual way to go over budget, and any other is left to the server."""
    if _UNCHANGED in node.get(RULES, ()) and node.get("type") == "string" and not node.keys() & {"enum", "format"}:
        cost = 2 + math.ceil(0.4 * node.get("maxLength", _REQUEST_BYTES / 4))
        if cost * (_REQUEST_BYTES // 3 if count == math.inf else count) > _BUDGET:
            raise UsageError(
                f"{path}: Immutable could cost more here than the server allows for CEL rules. Give the field, and "
                "each list or map that it is in, a max_length or a lower one, as in Field(max_length=256)."
            )
    for name, child in node.get("properties", {}).items():
        _check_cost(child, f"{path}.{name}", count)
    for part, bound in (("items", "maxItems"), ("additionalProperties", "maxProperties")):
        if part in node:
            _check_cost(node[part], f"{path}[]", count * node.get(bound, math.inf))


def _has_cel_type(node: Json) -> bool:
    """CEL sees no value of mixed types, nor a list or a map of such."""
    inner = node.get("items") or node.get("additionalProperties")
    return _has_cel_type(inner) if inner else "type" in node or INT_OR_STRING in node


def _is_certain(parent: Json, name: str) -> bool:
    return name in parent.get("required", ()) or "default" in parent["properties"][name]


def _presence_rule(route: tuple[str, ...], in_status: bool, path: str) -> Json:
    names = [_cel_name(name, path) for name in route]
    new, old = (
        " && ".join(f"has({'.'.join([root, *names[: depth + 1]])})" for depth in range(len(names)))
        for root in ("self", "oldSelf")
    )
    return {
        "rule": f"!({old}) || ({new})" if in_status else f"({new}) == ({old})",
        "message": f"is immutable, and cannot be {'removed' if in_status else 'added or removed'}",
        "fieldPath": "".join(f".{name}" if name.isalnum() else f"['{name}']" for name in route),
    }


def _cel_name(name: str, path: str) -> str:
    if not re.fullmatch(r"[A-Za-z_./-][\w./-]*", name, re.ASCII):
        raise UsageError(f"{path}: CEL cannot name the field {name!r}. Rename it, or make it required.")
    return f"__{name}__" if name in _RESERVED else re.sub(r"__|[./-]", lambda found: _ESCAPES[found[0]], name)
