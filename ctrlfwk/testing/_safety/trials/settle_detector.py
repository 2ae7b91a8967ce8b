"""Watches one stage of a trial until all is at rest, and tells an operator that waits from one that never settles."""

from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Any

from ctrlfwk._model.wire import Json
from ctrlfwk.testing._clusters.address import Address
from ctrlfwk.testing._harness.deadline import Deadline
from ctrlfwk.testing._harness.traffic import Call
from ctrlfwk.testing._safety.trials.rig import Rig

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


class NeverReady(Unsafe):
    """The scenario is at fault, or may be."""


class Crashed(Exception):
    """The trial's fault has killed the operator."""


def settle(rig: Rig, subject: Address | None = None, patience: int | None = None) -> dict[Address, Json]:
    """Wait until neither the operator nor the cluster has more to do, and give the objects as they then are.

    `subject` and `patience` take the place of the trial's own.
    """
    tested, deadline, patience = rig.running, Deadline(rig.scenario.timeout), patience or rig.plan.patience
    start, progress, quiet_rounds = len(tested.operator.writes), 0, 0
    while True:
        _pause(rig, deadline)  # The operator has only just been given its news.
        before = len(tested.operator.writes)  # A retry may write while the objects are being read.
        wait(rig, tested.is_settled, deadline, start)
        objects = rig.call(rig.environment.read_objects())
        if progress != (progress := len(_accepted(rig, start))):
            quiet_rounds = 0
        rig.call(tested.injector.hold())
        is_moving = rig.call(rig.environment.advance(objects))
        rig.call(tested.injector.release())
        live, has_patience = objects.get(subject or rig.subject), not patience or quiet_rounds < patience
        if is_moving:
            quiet_rounds = 0
        elif has_patience and _needs_a_round(rig, live, quiet_rounds) and rig.call(tested.fire_timers()):
            rig.waits.append(quiet_rounds := quiet_rounds + 1)
        else:  # What a waiting operator waits for may have come between its rest and our look.
            is_waiting = live is not None and tested.ready_of(live).get("status") != "True"
            is_at_rest = rig.call(tested.is_settled() if is_waiting else tested.has_served_its_cache())
            if is_at_rest and before == len(tested.operator.writes):
                return objects


def wait(
    rig: Rig, check: Callable[[], Coroutine[Any, Any, bool]], deadline: Deadline | None = None, start: int | None = None
) -> None:
    tested, deadline = rig.running, deadline or Deadline(rig.scenario.timeout)
    start = len(tested.operator.writes) if start is None else start
    while True:
        has_passed = rig.call(check())
        tested.operator._raise_failure()
        if tested.injector.is_dead:
            raise Crashed
        for call, count in Counter(_accepted(rig, start)).most_common(1):
            if count >= _REWRITES:
                raise Unsafe(f"It does not settle. In {rig.stage} it sends `{call}` over and over.")
        if has_passed:
            return
        _pause(rig, deadline)


def _needs_a_round(rig: Rig, subject: Json | None, quiet_rounds: int) -> bool:
    """Whether pending requeues must be fired again, when that has changed nothing this many times."""
    ready = rig.running.ready_of(subject)
    if rig.call(rig.running.is_failing()) or ready.get("reason") == "Invalid":
        return quiet_rounds < (_RETRIES if ready.get("reason") == "ReconcileError" else _REQUEST_RETRIES)
    # Any other wait is for something that may yet come, such as an outside system.
    is_final = subject is None or ready.get("status") == "True" or ready.get("reason", "").startswith(_FINAL)
    return not (is_final and quiet_rounds)


def _accepted(rig: Rig, start: int) -> list[Call]:
    """A write that the server refuses is rightly tried again and again."""
    return [each for each in rig.running.operator.writes[start:] if each.code < 400]


def _pause(rig: Rig, deadline: Deadline) -> None:
    if not deadline.pause():
        story = f"It did not come to rest within {deadline.seconds:g} s of {rig.stage}.\n{rig.diagnose()}"
        is_first = not (rig.plan.kind or rig.plan.patience) and rig.stage == rig.scenario.stages[0].name
        raise NeverReady(f"It never became Ready. {story}") if is_first else Unsafe(story)
