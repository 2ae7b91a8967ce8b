"""The changes to try: each field set, unset and at its bounds, random ones, and smaller forms of one that fails."""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._model.patches.merge import difference, merged
from ctrlfwk._model.wire import Json
from ctrlfwk._webhook.conversion.examples import Examples
from ctrlfwk._webhook.conversion.schema import Schema, body_of
from ctrlfwk.testing._safety.example import texts_in

_DEEPEST = 5
_REACH = 20
"""How far a random number strays, and how long a list is made. Either may be a count of children."""
_ALPHABET = "abzAZ019 -_./:%{}'\"\né"
_Path: TypeAlias = tuple[str | int, ...]


class Field(NamedTuple):
    path: _Path
    node: Json
    is_required: bool
    base: Json
    """The example, with the parents that the field needs."""

    @property
    def name(self) -> str:
        return ".".join(step for step in self.path if isinstance(step, str))

    @property
    def value(self) -> Any:
        return _at(self.base, self.path)


class Edit(NamedTuple):
    field: Field
    value: Any
    """`None` unsets it."""


Change: TypeAlias = Sequence[Edit]


class Edits:
    def __init__(self, subject: KubeObject, references: Collection[str], skip: Collection[str]) -> None:
        """A value among `references` names a dependency, and is left as it is."""
        self._schema = Schema(type(subject))
        self._examples = Examples(self._schema, 0, optional=0)
        self._references = references
        self._body = {name: part for name, part in body_of(subject.to_wire()).items() if name != "status"}
        self._schema.root["properties"].pop("status", None)
        self._all = [each for each in self._fields(self._schema.root, (), self._body) if each.path != ("spec",)]
        if unknown := {name for name in skip if "." in name and " " not in name} - {each.name for each in self._all}:
            raise UsageError(f"There is no field {min(unknown)} to skip. Spell it as in YAML, as in spec.minReplicas.")
        kept = (each for each in self._all if not any(f"{each.name}.".startswith(f"{name}.") for name in skip))
        self.fields = sorted(kept, key=lambda each: len(each.path))

    def patch(self, change: Change) -> Json:
        patches = (difference(self._body, _put(each.field.base, each.field.path, each.value)) for each in change)
        return difference(self._body, reduce(merged, patches, self._body))

    def planned(self) -> list[Change]:
        """Each field has its first turn before any has a second."""
        turns = itertools.zip_longest(*map(self.of, self.fields))
        return [[edit] for turn in turns for edit in turn if edit]

    def of(self, field: Field) -> list[Edit]:
        now, nodes = field.value, [] if self._is_reference(field.value) else self._schema.branches(field.node)
        values = [value for node in nodes for value in self._values(node, now) if value != now]
        if field.path[-1] in ("limits", "requests") and any(node.get("type") == "object" for node in nodes):
            values.insert(0, {**(now or {}), "memory": "123Mi"})  # No schema says that these are quantities.
        if now is not None and not field.is_required:
            values.insert(1, None)
        return [Edit(field, value) for value in values]

    def switches(self, field: Field) -> list[Edit]:
        """Those that may give another field its effect."""
        is_choice = any("enum" in each for each in self._schema.branches(field.node))
        return self.of(field)[: None if is_choice else 1]

    def of_patch(self, patch: Json) -> Change:
        """The deepest fields that it touches."""
        changed = merged(self._body, patch)
        fields = [each for each in self._all if 0 not in each.path]
        fields = [each for each in fields if _at(changed, each.path) != _at(self._body, each.path)]
        fields = [each for each in fields if _at(changed, each.path[:-1]) is not None]
        parents = {each.path[:depth] for each in fields for depth in range(len(each.path))}
        if not (leaves := [each for each in fields if each.path not in parents]):
            raise UsageError(f"{patch} changes no field of the object. Spell its fields as in YAML.")
        # A parent that the example lacks is as the patch gives it.
        leaves = [each if each.base is self._body else each._replace(base=changed) for each in leaves]
        return [Edit(each, _at(changed, each.path)) for each in leaves]

    def random(self, count: int, number: int) -> list[Change]:
        """Of up to three fields each. `number` is the seed."""
        edits = [
            self._strategy(node, field.value).map(lambda value, field=field: Edit(field, value))  # type: ignore[misc]
            for field in self.fields
            for node in self._schema.branches(field.node)
            if "properties" not in node and not self._is_reference(field.value)
        ]
        found: list[Change] = []
        if edits:
            changes = st.lists(st.one_of(edits), min_size=1, max_size=3, unique_by=lambda edit: edit.field.path)
            options = settings(
                max_examples=count, phases=[Phase.generate], database=None, suppress_health_check=list(HealthCheck)
            )
            seed(number)(options(given(changes)(lambda change: found.append(change))))()
        return [[edit for edit in change if edit.value != edit.field.value] for change in found]

    def _is_reference(self, value: Any) -> bool:
        return any(text in self._references for text in texts_in(value))

    def _fields(self, node: Json, path: _Path, base: Json) -> Iterator[Field]:
        now = _at(base, path)
        for branch in self._schema.branches(node) if len(path) < _DEEPEST else ():
            item = next(iter(self._schema.branches(branch.get("items", {}))), {})
            if "properties" in item:
                yield from self._fields(item, (*path, 0), base if now else _put(base, path, [self._plain(item)]))
            for name, inner in branch.get("properties", {}).items():
                whole = base if now is not None else _put(base, path, self._plain(branch))
                yield Field((*path, name), inner, name in branch.get("required", ()), whole)
                yield from self._fields(inner, (*path, name), whole)

    def _plain(self, node: Json) -> Any:
        return self._examples.make(node, depth=_DEEPEST * ("properties" in node))

    def _values(self, node: Json, now: Any) -> list[Any]:
        """First another ordinary value, and then the bounds."""
        if "const" in node or "properties" in node:
            return []
        if choices := node.get("enum") or node.get("examples"):
            return list(choices)
        match node.get("type"):
            case "boolean":
                return [True, False]
            case "integer" | "number":
                low, high = _bounds(node)
                near = (now if isinstance(now, int | float) else max(low or 0, 1)) + node.get("multipleOf", 1)
                ordinary = near if high is None or near <= high else near - 2 * node.get("multipleOf", 1)
                return [ordinary, min(0, high or 0) if low is None else low, *[high] * (high is not None)]
            case "array":
                items, least = list(now or ()), node.get("minItems", 0)
                more = [self._plain(node.get("items", {})) for _ in range(_REACH)]
                if items and isinstance(items[-1], str):
                    more[0] = _next_text(items[-1])
                lengths = [len(items) + 1, least, node.get("maxItems", least)]
                return [(items + more)[:length] for length in lengths]
            case "object":
                values = node.get("additionalProperties")
                entry = self._plain(node | {"minProperties": 1, "maxProperties": 1}) if values else {}
                return [dict(now or {}) | entry, {}]
        ordinary = [_next_text(now)] if isinstance(now, str) and node.get("format") != "password" else []
        if not ordinary or node.keys() & {"pattern", "format"}:
            ordinary.append(self._plain(node))
        least = int(node.get("minLength", 0))
        return [*ordinary, "a" * least, "a" * int(node.get("maxLength", least))]

    def _strategy(self, node: Json, now: Any) -> st.SearchStrategy[Any]:
        is_free = node.keys().isdisjoint({"const", "enum", "examples", "pattern", "format", "multipleOf"})
        kind = node.get("type") if is_free else None
        if kind == "integer":
            (low, high), middle = _bounds(node), now if isinstance(now, int) else 0
            least = middle - _REACH if low is None else low
            most = max(middle, least) + _REACH
            return st.integers(least, max(least, most if high is None else min(most, high)))
        if kind == "string":
            return st.text(_ALPHABET, min_size=node.get("minLength", 0), max_size=node.get("maxLength"))
        numbers = st.integers(0, 2**16)
        return numbers.map(lambda number: Examples(self._schema, number, optional=0.5).make(node, depth=_DEEPEST - 2))


def smaller(change: Change) -> Iterator[Change]:
    """The boldest first."""
    for index in range(len(change)) if len(change) > 1 else ():
        yield [*change[:index], *change[index + 1 :]]
    for index, (field, value) in enumerate(change):
        for less in _smaller(value, field.value):
            yield [*change[:index], Edit(field, less), *change[index + 1 :]]


def _smaller(value: Any, now: Any) -> list[Any]:
    """What lies between a value and the example's."""
    if isinstance(value, int) and not isinstance(value, bool):
        gap = value - (start := now if isinstance(now, int) else 0)
        sign = 1 if gap > 0 else -1
        steps = (sign, int(gap / 8), int(gap / 2), int(gap * 3 / 4), gap - sign)
        return [start + step for step in dict.fromkeys(steps) if 0 < abs(step) < abs(gap)]
    if isinstance(value, dict):
        return [{key: value[key] for key in value if key != name} for name in value if name not in (now or ())]
    if isinstance(value, str | list) and len(value) > 1 and value != _next_text(str(now)):
        return [value[: len(value) // 2], value[len(value) // 2 :], value[:-1], value[1:]]
    return []


def _next_text(text: str) -> str:
    """Of the same form, if it is a version, a size or a duration."""
    return re.sub(r"\d+(?=\D*$)|(?<!\d)$", lambda found: str(int(found[0] or 1) + 1), text, count=1)


def _bounds(node: Json) -> tuple[Any, Any]:
    step = 1 if node.get("type") == "integer" else 1 / 64
    low = node["exclusiveMinimum"] + step if "exclusiveMinimum" in node else node.get("minimum")
    return low, node["exclusiveMaximum"] - step if "exclusiveMaximum" in node else node.get("maximum")


def _at(value: Any, path: _Path) -> Any:
    for step in path:
        is_there = step in value if isinstance(value, dict) else isinstance(value, list) and value and step == 0
        value = value[step] if is_there else None
    return value


def _put(whole: Any, path: _Path, value: Any) -> Any:
    if not path or whole is None:
        return value if not path else None
    inner = _put(_at(whole, path[:1]), path[1:], value)
    if isinstance(path[0], int):
        return [inner, *whole[1:]]
    return {name: part for name, part in {**whole, path[0]: inner}.items() if part is not None}
