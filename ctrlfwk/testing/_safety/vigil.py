"""Watches one stage of a trial until all is at rest, and tells an operator that waits from one that never settles."""

from collections import Counter
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from ctrlfwk._model.model import Json
from ctrlfwk._reconcile.conditions import READY, by_type
from ctrlfwk.testing._address import Address
from ctrlfwk.testing._cluster import Cluster
from ctrlfwk.testing._patience import Patience
from ctrlfwk.testing._safety.surroundings import Surroundings
from ctrlfwk.testing._safety.victim import Victim

_RETRIES = 10
"""An error that outlasts this many retries with no write between them is how the stage ends."""
_REQUEST_RETRIES = 100
"""The same for a failed request, some 10 s: a busy server takes a while to serve what was just made."""
_REWRITES = 50
"""An operator that writes one object this often in one stage is going round in circles."""


class Unsafe(Exception):
    """What a trial found. The text holds no Secret value."""


class Crashed(Exception):
    """The trial's fault has killed the operator."""


@dataclass(frozen=True)
class Vigil:
    cluster: Cluster
    victim: Victim
    surroundings: Surroundings
    subject: Address
    stage: str
    timeout: float
    diagnose: Callable[[], str]

    def come_to_rest(self) -> dict[Address, Json]:
        """Wait until neither the operator nor the cluster has more to do, and give the objects as they then are."""
        victim, patience = self.victim, Patience(self.timeout)
        start = writes = len(victim.operator.writes)
        quiet_rounds = 0
        while True:
            self._pause(patience)  # The operator has only just been given its news.
            self.wait(victim.is_settled, patience, start)
            objects = self.cluster.call(self.surroundings.look())
            if writes != (writes := len(victim.operator.writes)):
                quiet_rounds = 0
            self.cluster.call(victim.saboteur.hold())
            is_moving = self.cluster.call(self.surroundings.move_on(objects))
            self.cluster.call(victim.saboteur.release())
            if is_moving:
                quiet_rounds = 0
            elif not self._needs_no_more_rounds(objects, quiet_rounds) and self.cluster.call(victim.fire_timers()):
                quiet_rounds += 1
            elif self._is_still_at_rest(objects) and writes == len(victim.operator.writes):
                return objects

    def _is_still_at_rest(self, objects: dict[Address, Json]) -> bool:
        """What a waiting operator waits for may have come between its rest and our look."""
        subject, victim = objects.get(self.subject), self.victim
        is_waiting = subject is not None and ready_of(subject).get("status") != "True"
        return self.cluster.call(victim.is_settled() if is_waiting else victim.has_served_its_cache())

    def _needs_no_more_rounds(self, objects: dict[Address, Json], quiet_rounds: int) -> bool:
        """Whether pending requeues can be left pending, when firing them has changed nothing this many times."""
        ready = ready_of(subject := objects.get(self.subject))
        if self.cluster.call(self.victim.is_failing()):
            return quiet_rounds >= (_RETRIES if ready.get("reason") == "ReconcileError" else _REQUEST_RETRIES)
        # Any other wait is for something that may yet come, such as an outside system.
        is_final = subject is None or ready.get("status") == "True" or ready.get("reason", "").startswith("Dependency")
        return is_final and quiet_rounds > 0

    def wait(
        self, check: Callable[[], Coroutine[Any, Any, bool]], patience: Patience | None = None, start: int | None = None
    ) -> None:
        victim, patience = self.victim, patience or Patience(self.timeout)
        start = len(victim.operator.writes) if start is None else start
        while True:
            has_passed = self.cluster.call(check())
            victim.operator._raise_trouble()
            if victim.saboteur.is_dead:
                raise Crashed
            for call, count in Counter(victim.operator.writes[start:]).most_common(1):
                if count >= _REWRITES:
                    raise Unsafe(f"It does not settle. In {self.stage} it sends `{call}` over and over.")
            if has_passed:
                return
            self._pause(patience)

    def _pause(self, patience: Patience) -> None:
        if not patience.pause():
            raise Unsafe(f"It did not come to rest within {patience.seconds:g} s of {self.stage}.\n{self.diagnose()}")


def ready_of(subject: Json | None) -> Json:
    return by_type(subject.get("status")).get(READY, {}) if subject else {}
