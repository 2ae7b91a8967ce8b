"""Notices a child that is written again and again, and says how long it must rest.

There are two such loops. In a fight, we write the same thing each time, and someone else undoes it. In churn, we want
something new each time that the child wakes us, though no input has changed, as with a timestamp in a pod template.
"""

from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

from ctrlfwk._engine.primary.metadata_keys import DIGEST
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.patches import field_set
from ctrlfwk._model.wire import Json, entries_of

_BURST = 10
_LONGEST_REST = 30.0
# A loop that has not come round for this long is over.
_OVER_AFTER = 2 * _LONGEST_REST
_CHILDREN_REMEMBERED = 4096
_FIELDS_NAMED = 5

ChildId = tuple[str, GVK, ObjectKey]
"""The first part is the field manager."""


class Inputs(NamedTuple):
    """Hashes of what a mutator works from. A change to them is a real one."""

    owner: int = 0
    dependencies: int = 0


class Write(NamedTuple):
    """One that is about to be made."""

    child: ChildId
    owner: str
    """Its UID."""
    intent: int
    """A hash of the body."""
    inputs: Inputs
    live: Json | None
    at: float
    wakes_us: bool = False
    """A write of some fields of another's object does, and that object may be the owner itself."""


@dataclass(slots=True)
class _History:
    owner: str
    intent: int
    inputs: Inputs
    version: str
    at: float
    repairs: int
    churn: int
    cause: str = ""


class WriteLoops:
    def __init__(self) -> None:
        self._histories: OrderedDict[ChildId, _History] = OrderedDict()
        """The least recently written first."""

    def judge(self, write: Write) -> tuple[str, float]:
        """If this write is part of a loop: what keeps changing, and the seconds that it must still wait."""
        rounds = self._count(write)[0]
        if rounds <= _BURST:
            return "", 0
        history, rest = self._histories[write.child], min(2.0 ** min(rounds - _BURST - 1, 10), _LONGEST_REST)
        return history.cause, max(0.0, history.at + rest - write.at)

    def note_write(self, write: Write, after: Json) -> None:
        rounds, repairs, churn = self._count(write)
        version = after["metadata"].get("resourceVersion", "")
        history = _History(write.owner, write.intent, write.inputs, version, write.at, repairs, churn)
        if rounds >= _BURST:
            history.cause = _explain(write, after, is_fight=not churn)
        elif last := self._histories.get(write.child):
            history.cause = last.cause
        self._histories.pop(write.child, None)
        self._histories[write.child] = history
        while (
            len(self._histories) > _CHILDREN_REMEMBERED
            or write.at - next(iter(self._histories.values())).at > _OVER_AFTER
        ):
            self._histories.popitem(last=False)

    def note_no_write(self, child: ChildId) -> None:
        """The mutator can come to rest, so its changes so far had real causes."""
        if history := self._histories.get(child):
            history.churn = 0

    def _count(self, write: Write) -> tuple[int, int, int]:
        """Which round of its loop this write is, and the counts of repairs and of churn with it."""
        last, live = self._histories.get(write.child), write.live
        if last is None or last.owner != write.owner or write.at - last.at > _OVER_AFTER:
            return 0, 0, 0
        if live and write.intent == last.intent:
            return last.repairs + 1, last.repairs + 1, 0
        if live and live["metadata"]["resourceVersion"] == last.version:
            is_churn = write.wakes_us and write.inputs.dependencies == last.inputs.dependencies
        else:
            is_churn = write.inputs == last.inputs
        churn = last.churn + 1 if is_churn else 0
        return churn, last.repairs, churn


def _explain(write: Write, after: Json, *, is_fight: bool) -> str:
    if write.live is None:
        return "it is deleted again and again"
    entries = entries_of(write.live)
    known = field_set.owned([*entries, *entries_of(after)])
    paths = list(field_set.changes(_content(write.live), _content(after), known))[:_FIELDS_NAMED]
    fields = ", ".join(map(field_set.describe, paths)) or "a field"
    rivals = {
        entry.get("manager", "")
        for entry in entries
        if any(field_set.holds(entry.get("fieldsV1") or {}, path) for path in paths)
    }
    if others := sorted(rivals - {write.child[0]}):
        return f"{', '.join(others)} keeps changing {fields}. Let only one of the two set it"
    if is_fight:
        return f"something keeps changing {fields}, perhaps another operator of the same name"
    return f"the mutator gives {fields} a new value each time. Make it depend on the inputs alone"


def _content(wire: Json) -> Json:
    metadata = wire["metadata"]
    authored = {part: metadata.get(part) for part in ("labels", "ownerReferences", "finalizers")}
    authored["annotations"] = {**(metadata.get("annotations") or {}), DIGEST: None}
    return wire | {"metadata": authored, "status": None}
