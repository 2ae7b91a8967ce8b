"""Works out the one patch that a reconcile makes to a status, keeping all that others wrote there."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from ctrlfwk._model.objects.status import timestamp
from ctrlfwk._model.patches.merge import difference, merged
from ctrlfwk._model.wire import Json

READY = "Ready"
_LONGEST_MESSAGE = 32768


class Verdict(NamedTuple):
    is_ready: bool
    reason: str
    message: str


RECONCILED = Verdict(True, "Reconciled", "")


def by_type(status: Any) -> dict[str, Json]:
    conditions = status.get("conditions") if isinstance(status, dict) else None
    if not isinstance(conditions, list):
        return {}
    return {each["type"]: each for each in conditions if isinstance(each, dict) and isinstance(each.get("type"), str)}


def fields_patch(stored: Json, loaded: Json, edited: Json) -> Json:
    """The author's edits to fields other than conditions, and the model's defaults where nothing is stored."""
    if stored == loaded == edited:
        return {}
    patch = difference(stored, merged(merged(edited, stored), difference(loaded, edited)))
    return {name: value for name, value in patch.items() if name != "conditions"}


def with_edits(stored: Json, loaded: Json, edited: Json, stamps: Json, clean: Callable[[str], str]) -> dict[str, Json]:
    """The stored conditions, with those that the author set or removed. Other controllers write to the same list."""
    before, after = by_type(loaded), by_type(edited)
    conditions = {name: each for name, each in stored.items() if name in after or name not in before}
    for name, each in after.items():
        if each != (old := before.get(name, {})):
            # One that was edited in place still has the stamps of its earlier state.
            stale = [part for part in (*stamps, "lastTransitionTime") if each.get(part) == old.get(part)]
            # Only an object of our own has `stamps`. Another's kind may store no empty text.
            given = {part: value for part, value in each.items() if part not in stale and (stamps or value != "")}
            new = _stamped(stamps | given | {"message": clean(each.get("message", ""))}, stored.get(name))
            # A built-in kind stores no empty message, though the usual CRD requires one.
            if new != {"message": ""} | {part: value for part, value in stored.get(name, {}).items() if value}:
                conditions[name] = new
    return conditions


def with_others(loaded: Json, new: Json, given: Collection[str], framework: Collection[str], ours: Json) -> Json:
    """A new status, with what the loaded one has that is not among `ours`. Its `given` fields are no mere defaults."""
    kept = [
        each
        for name, each in by_type(loaded).items()
        if name not in (*by_type(new), *framework) and f'k:{{"type":"{name}"}}' not in ours.get("f:conditions", ())
    ]
    fields = {name: value for name, value in loaded.items() if name != "conditions"}
    return _with_others(fields, new, given, ours) | ({"conditions": [*by_type(new).values(), *kept]} if kept else {})


def _with_others(loaded: Json, new: Json, given: Collection[str], ours: Json) -> Json:
    result = dict(new)
    for name, value in loaded.items():
        owned, inner = ours.get(f"f:{name}"), new.get(name, {})
        if name not in given and owned is None:
            result[name] = value
        elif isinstance(value, dict) and isinstance(inner, dict) and owned != {}:  # An empty set is a map owned whole.
            merged_in = _with_others(value, inner, inner, owned or {})
            result |= {name: merged_in} if merged_in else {}
    return result


def to_condition(name: str, verdict: Verdict, generation: int, old: Json | None) -> Json:
    status = "True" if verdict.is_ready else "False"
    new = {"type": name, "status": status, "reason": verdict.reason, "message": verdict.message[:_LONGEST_MESSAGE]}
    return _stamped({**new, "observedGeneration": generation}, old)


def sum_up(conditions: Mapping[str, Json], parts: Iterable[str], generation: int, old: Json | None) -> Json:
    """Ready, from the conditions of all the object's reconcilers. It is as old as the oldest of them."""
    unreported = {"status": "False", "reason": "Reconciling", "message": "it has not reported yet"}
    found = {name: conditions.get(name, unreported) for name in sorted(parts)}
    failing = {name: each for name, each in found.items() if each.get("status") != "True"}
    oldest = min(each.get("observedGeneration", generation) for each in found.values())
    if not failing:
        return to_condition(READY, RECONCILED, oldest, old)
    messages = [(f"{name}: " if len(found) > 1 else "") + each.get("message", "") for name, each in failing.items()]
    reason = next(iter(failing.values())).get("reason", "")
    return to_condition(READY, Verdict(False, reason, "; ".join(messages)), oldest, old)


def _stamped(condition: Json, old: Json | None) -> Json:
    since = old.get("lastTransitionTime") if old and old.get("status") == condition.get("status") else None
    return {**condition, "lastTransitionTime": since or condition.get("lastTransitionTime") or timestamp()}
