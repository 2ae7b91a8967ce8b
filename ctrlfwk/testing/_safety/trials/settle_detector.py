"""Watches one stage of a trial until all is at rest, and tells an operator that waits from one that never settles."""

from collections import Counter
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from ctrlfwk._model.model import Json
from ctrlfwk.testing._clusters.cluster import Cluster
from ctrlfwk.testing._harness.deadline import Deadline
from ctrlfwk.testing._safety.trials.environment import Environment
from ctrlfwk.testing._safety.trials.operator_under_test import OperatorUnderTest
from ctrlfwk.testing._traffic.address import Address
from ctrlfwk.testing._traffic.recorder import Call

_RETRIES = 10
"""An error that outlasts this many retries with no write between them is how the stage ends."""
_REQUEST_RETRIES = 100
"""The same for a failed request, some 10 s: a busy server takes a while to serve what was just made."""
_FINAL = ("Dependency", "ResourceInTheWay", "OutcomeUnknown")
"""The reasons of waits that no time ends."""
_REWRITES = 50
"""An operator that writes one object this often in one stage is going round in circles."""


class Unsafe(Exception):
    """What a trial found. The text holds no Secret value."""


class Restless(Unsafe):
    """A stage's time is up."""


class Crashed(Exception):
    """The trial's fault has killed the operator."""


@dataclass(frozen=True)
class SettleDetector:
    cluster: Cluster
    tested: OperatorUnderTest
    environment: Environment
    subject: Address
    stage: str
    timeout: float
    diagnose: Callable[[], str]
    patience: int | None = None
    """As in `Plan`."""
    waits: list[int] = field(default_factory=list)
    """It is told how many quiet rounds each wait has lasted."""

    def settle(self) -> dict[Address, Json]:
        """Wait until neither the operator nor the cluster has more to do, and give the objects as they then are."""
        tested, deadline = self.tested, Deadline(self.timeout)
        start, progress, quiet_rounds = len(tested.operator.writes), 0, 0
        while True:
            self._pause(deadline)  # The operator has only just been given its news.
            before = len(tested.operator.writes)  # A retry may write while the objects are being read.
            self.wait(tested.is_settled, deadline, start)
            objects = self.cluster.call(self.environment.read_objects())
            if progress != (progress := len(self._accepted(start))):
                quiet_rounds = 0
            self.cluster.call(tested.injector.hold())
            is_moving = self.cluster.call(self.environment.advance(objects))
            self.cluster.call(tested.injector.release())
            if is_moving:
                quiet_rounds = 0
            elif not self._needs_no_more_rounds(objects, quiet_rounds) and self.cluster.call(tested.fire_timers()):
                self.waits.append(quiet_rounds := quiet_rounds + 1)
            elif self._is_still_at_rest(objects) and before == len(tested.operator.writes):
                return objects

    def _is_still_at_rest(self, objects: dict[Address, Json]) -> bool:
        """What a waiting operator waits for may have come between its rest and our look."""
        subject, tested = objects.get(self.subject), self.tested
        is_waiting = subject is not None and self.tested.ready_of(subject).get("status") != "True"
        return self.cluster.call(tested.is_settled() if is_waiting else tested.has_served_its_cache())

    def _needs_no_more_rounds(self, objects: dict[Address, Json], quiet_rounds: int) -> bool:
        """Whether pending requeues can be left pending, when firing them has changed nothing this many times."""
        ready = self.tested.ready_of(subject := objects.get(self.subject))
        if self.patience and quiet_rounds >= self.patience:
            return True
        if self.cluster.call(self.tested.is_failing()) or ready.get("reason") == "Invalid":
            return quiet_rounds >= (_RETRIES if ready.get("reason") == "ReconcileError" else _REQUEST_RETRIES)
        # Any other wait is for something that may yet come, such as an outside system.
        is_final = subject is None or ready.get("status") == "True" or ready.get("reason", "").startswith(_FINAL)
        return is_final and quiet_rounds > 0

    def wait(
        self, check: Callable[[], Coroutine[Any, Any, bool]], deadline: Deadline | None = None, start: int | None = None
    ) -> None:
        tested, deadline = self.tested, deadline or Deadline(self.timeout)
        start = len(tested.operator.writes) if start is None else start
        while True:
            has_passed = self.cluster.call(check())
            tested.operator._raise_failure()
            if tested.injector.is_dead:
                raise Crashed
            for call, count in Counter(self._accepted(start)).most_common(1):
                if count >= _REWRITES:
                    raise Unsafe(f"It does not settle. In {self.stage} it sends `{call}` over and over.")
            if has_passed:
                return
            self._pause(deadline)

    def _accepted(self, start: int) -> list[Call]:
        """A write that the server refuses is rightly tried again and again."""
        return [each for each in self.tested.operator.writes[start:] if each.code < 400]

    def _pause(self, deadline: Deadline) -> None:
        if not deadline.pause():
            raise Restless(f"It did not come to rest within {deadline.seconds:g} s of {self.stage}.\n{self.diagnose()}")
