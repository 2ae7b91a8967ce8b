"""Which waiting object goes next. This is the part of the queue that an author can replace."""

from collections import deque
from typing import Protocol

from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.wire import Json

EDITED, AFFECTED, ROUTINE = 0, 1, 2
LONG_BACKLOG = 1000
"""With more objects than this, a start takes so long that edits get a way past it."""


def has_unseen_edit(wire: Json) -> bool:
    """Whether an object was edited since it was created, and since its conditions were last written."""
    if (generation := wire["metadata"].get("generation", 1)) <= 1:
        return False
    conditions = status.get("conditions") if isinstance(status := wire.get("status"), dict) else None
    return not isinstance(conditions, list) or all(
        each.get("observedGeneration") != generation for each in conditions if isinstance(each, dict)
    )


class Queue(Protocol):
    """Orders the objects that wait for one reconciler. Return your own from `Reconciler.get_queue`.

    It decides nothing but the order. Merging duplicates, running each object once at a time, delays and backoff
    stay with the framework, which ignores a key that `pop` gives when it no longer waits. When over 1,000 wait,
    the last of eight or more workers takes only edits, and does not ask for the order.
    """

    def push(self, key: ObjectKey, priority: int) -> None:
        """Add a key. One that already waits is pushed again only when its priority becomes more urgent.

        Priority 0 is an edit to the object itself. 1 is a new object, a change to something that it reads, a
        requeue or a retry. 2 is the first list or a resync.
        """

    def pop(self) -> ObjectKey | None:
        """Take the next key, or give `None` if there is none."""


class PriorityQueue:
    """Edits first, but for every tenth pop. The other two take turns, so that busy timers cannot starve a start."""

    def __init__(self) -> None:
        self._lanes: tuple[deque[ObjectKey], ...] = deque(), deque(), deque()
        self._pops = self._turns = 0

    def push(self, key: ObjectKey, priority: int) -> None:
        self._lanes[priority].append(key)

    def pop(self) -> ObjectKey | None:
        if not any(self._lanes):
            return None
        self._pops += 1
        edited, affected, routine = self._lanes
        if edited and (self._pops % 10 or not (affected or routine)):
            return edited.popleft()
        self._turns += 1
        return ((affected or routine) if self._turns % 2 else (routine or affected)).popleft()
