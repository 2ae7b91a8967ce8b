"""Notices a child that is written again and again, and says how long it must rest.

There are two such loops. In a fight, we write the same thing each time, and someone else undoes it. In churn, we want
something new each time that the child wakes us, though no input has changed, as with a timestamp in a pod template.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from cachetools import TTLCache

from ctrlfwk._features.children.apply.drift import content_of
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.patches import field_set
from ctrlfwk._model.wire import Json, entries_of

_BURST = 10
_LONGEST_REST = 30.0
# A loop that has not come round for this long is over.
_OVER_AFTER = 2 * _LONGEST_REST
_CHILDREN_REMEMBERED = 4096
_FIELDS_NAMED = 5

ChildId = tuple[str, str, GVK, ObjectKey]
"""The first parts are the field manager and the owner's UID."""


class Write(NamedTuple):
    """One that is about to be made."""

    child: ChildId
    intent: int
    """A hash of the body."""
    inputs: tuple[int, int]
    """Hashes of what a mutator works from: the owner, and the dependencies. A change to them is a real one."""
    live: Json | None
    wakes_us: bool = False
    """A write of some fields of another's object does, and that object may be the owner itself."""


@dataclass(slots=True)
class _History:
    intent: int
    inputs: tuple[int, int]
    version: str
    at: float
    repairs: int
    churn: int
    cause: str


class WriteLoops:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._histories: TTLCache[ChildId, _History] = TTLCache(_CHILDREN_REMEMBERED, _OVER_AFTER, clock)

    def judge(self, write: Write) -> tuple[str, float]:
        """If this write is part of a loop: what keeps changing, and the seconds that it must still wait."""
        last = self._histories.get(write.child)
        if last is None or (rounds := _count(write, last)[0]) <= _BURST:
            return "", 0
        rest = min(2.0 ** min(rounds - _BURST - 1, 10), _LONGEST_REST)
        return last.cause, max(0.0, last.at + rest - self._clock())

    def note_write(self, write: Write, after: Json) -> None:
        last, version = self._histories.get(write.child), after["metadata"].get("resourceVersion", "")
        rounds, repairs, churn = _count(write, last) if last else (0, 0, 0)
        cause = _explain(write, after, is_fight=not churn) if rounds >= _BURST else last.cause if last else ""
        history = _History(write.intent, write.inputs, version, self._clock(), repairs, churn, cause)
        self._histories[write.child] = history

    def note_no_write(self, child: ChildId) -> None:
        """The mutator can come to rest, so its changes so far had real causes."""
        if history := self._histories.get(child):
            history.churn = 0


def _count(write: Write, last: _History) -> tuple[int, int, int]:
    """Which round of its loop this write is, and the counts of repairs and of churn with it."""
    if write.live and write.intent == last.intent:
        return last.repairs + 1, last.repairs + 1, 0
    if write.live and write.live["metadata"]["resourceVersion"] == last.version:
        is_churn = write.wakes_us and write.inputs[1] == last.inputs[1]
    else:
        is_churn = write.inputs == last.inputs
    churn = last.churn + 1 if is_churn else 0
    return churn, last.repairs, churn


def _explain(write: Write, after: Json, *, is_fight: bool) -> str:
    if write.live is None:
        return "it is deleted again and again"
    entries = entries_of(write.live)
    known = field_set.owned([*entries, *entries_of(after)])
    paths = list(field_set.changes(content_of(write.live), content_of(after), known))[:_FIELDS_NAMED]
    fields = ", ".join(map(field_set.describe, paths)) or "a field"
    rivals = (each for each in entries if any(field_set.holds(each.get("fieldsV1") or {}, path) for path in paths))
    if others := sorted({each.get("manager", "") for each in rivals} - {write.child[0]}):
        return f"{', '.join(others)} keeps changing {fields}. Let only one of the two set it"
    if is_fight:
        return f"something keeps changing {fields}, perhaps another operator of the same name"
    return f"the mutator gives {fields} a new value each time. Make it depend on the inputs alone"
