"""One direction of a conversion: the author's method, as a function from one wire form to the other.

To work out which fields a server-side apply removes, the API server also converts pieces of objects, which lack
required fields. A model cannot hold such a piece. So it is filled up in several ways, and what comes out the same each
time is the answer.
"""

import contextlib
import copy
from collections.abc import Callable
from typing import Any

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.model import Model
from ctrlfwk._model.wire import Json
from ctrlfwk._webhook.conversion.conversion import Version
from ctrlfwk._webhook.conversion.examples import Examples
from ctrlfwk._webhook.conversion.schema import Schema, body_of, parts_of

# With this many, a made-up yes or no comes out the same in all of them for one model in 2,000.
_FILLINGS = 12
_VARIES: Any = object()


class Mapping:
    def __init__(self, source: Version, target: Version, method: Callable[[Any], object]) -> None:
        self.source, self.target = source, target
        self.source_schema, self.target_schema = Schema(source), Schema(target)
        self._method = method

    def apply(self, body: Json, metadata: Json) -> Json:
        """The body in the other version, as the server would keep it. Raises whatever the author's code does."""
        if any(self.source_schema.gaps(body)):
            return self._apply_to_piece(body, metadata)
        mapped = self._call(body, metadata)
        self.target_schema.fill_defaults(mapped)
        return mapped

    def _call(self, body: Json, metadata: Json) -> Json:
        result = self._method(self.source.from_wire(copy.deepcopy(body) | {"metadata": metadata}))
        if not isinstance(result, self.target):
            name = getattr(self._method, "__qualname__", "The conversion")
            raise UsageError(f"{name} gave a {type(result).__name__}. Return a {self.target.__name__}.")
        given = result.model_dump(mode="json", exclude_none=True, exclude_unset=True, warnings=False)
        if status := result.status.model_dump(mode="json", exclude_defaults=True, warnings=False):
            given.setdefault("status", status)  # It was edited in place.
        mapped: Json = self.target_schema.prune(body_of(result.to_wire()), given)
        if "status" not in body and not status:
            mapped.pop("status", None)
        elif "status" not in mapped:
            mapped |= self._carry_status(body["status"], type(result.status))
        return mapped

    def _carry_status(self, status: Json, model: type[Model]) -> Json:
        """The fields that the other version has too, if they fit there."""
        carried: Json = self.target_schema.prune({"status": status}, {"status": status})
        try:
            model.from_wire(carried["status"])
        except ValueError:
            return {"status": {"conditions": status.get("conditions", [])}}
        return carried

    def _apply_to_piece(self, piece: Json, metadata: Json) -> Json:
        results, failures = [], []
        for seed in range(_FILLINGS if any(gap.is_required for gap in self.source_schema.gaps(piece)) else 1):
            try:
                results.append(self._call(self._fill(piece, seed, vary_defaults=False)[0], metadata))
            except Exception as error:
                failures.append(error)
        if failures and len(results) < 2:
            raise failures[0]
        mapped: Json = _common(results)
        # A field that only repeats the default of an absent one must be absent too, or no apply could remove it.
        for seed in range(_FILLINGS):
            with contextlib.suppress(Exception):
                filled, made_up = self._fill(piece, seed, vary_defaults=True)
                mapped = _without_copies(mapped, self._call(filled, metadata), made_up)
        return mapped

    def _fill(self, piece: Json, seed: int, *, vary_defaults: bool) -> tuple[Json, list[Any]]:
        """A whole body, and the values that were made up for it."""
        body, made_up = copy.deepcopy(piece), []
        examples = Examples(self.source_schema, seed, optional=0)
        for gap in self.source_schema.gaps(body):
            if gap.is_required or vary_defaults:
                made_up.append(value := examples.make(gap.node))
            else:
                value = copy.deepcopy(gap.node["default"])
            gap.parent[gap.name] = value
        return body, [part for each in made_up for part in parts_of(each)]


def _common(values: list[Any]) -> Any:
    first = values[0]
    if all(value == first for value in values):
        return first
    if all(isinstance(value, dict) for value in values):
        fields = {name: _common([value.get(name, _VARIES) for value in values]) for name in first}
        return {name: inner for name, inner in fields.items() if inner is not _VARIES}
    if all(isinstance(value, list) and len(value) == len(first) for value in values):
        items = [_common(list(each)) for each in zip(*values, strict=True)]
        return _VARIES if any(item is _VARIES or item == {} for item in items) else items
    return _VARIES


def _without_copies(mapped: Any, varied: Any, made_up: list[Any]) -> Any:
    if isinstance(mapped, dict) and isinstance(varied, dict) and mapped:
        fields = {name: _without_copies(inner, varied.get(name, inner), made_up) for name, inner in mapped.items()}
        return {name: inner for name, inner in fields.items() if inner is not _VARIES}
    if mapped and isinstance(mapped, list) and isinstance(varied, list) and len(mapped) == len(varied):
        items = [_without_copies(*pair, made_up) for pair in zip(mapped, varied, strict=True)]
        return _VARIES if any(item is _VARIES for item in items) else items
    return _VARIES if mapped != varied and varied in made_up else mapped
