"""Each reason why an object is not Ready, and what they add up to for the condition and for the queue."""

import math
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from ctrlfwk._client.errors import GRANT_REFUSED, ApiError
from ctrlfwk._model.errors import TerminalError, UsageError
from ctrlfwk._runtime.backoff import LONGEST_RECONNECT, LONGEST_RETRY
from ctrlfwk._runtime.logs.log import describe_error
from ctrlfwk._runtime.logs.redaction import Redactor
from ctrlfwk._runtime.queue.work_queue import Result

WAIT_SECONDS = 30.0
_NAMED = 20
_LONGEST_MESSAGE = 1000


@dataclass(frozen=True)
class EarlyReturn:
    """Stop here, not Ready, until the object or something that it watches changes."""

    message: str = ""


@dataclass(frozen=True)
class RequeueIn:
    """Stop here, not Ready, and reconcile again after `seconds`, or sooner if something changes."""

    seconds: float
    message: str = ""

    def __post_init__(self) -> None:
        check_delay(self.seconds)


Answer: TypeAlias = EarlyReturn | RequeueIn | Awaitable[EarlyReturn | RequeueIn | None] | None


def check_delay(seconds: float) -> None:
    if not isinstance(seconds, int | float) or not math.isfinite(seconds) or seconds < 0:
        raise UsageError(f"A delay is a number of seconds, 0 or more, and {seconds!r} is not.")


class Severity(IntEnum):
    WAIT = 0
    FAILURE = 1
    """Something in the cluster is wrong, and only a change there can mend it."""
    TERMINAL = 2
    ERROR = 3


class Blocker(NamedTuple):
    severity: Severity
    reason: str
    message: str
    again_in: float | None = WAIT_SECONDS
    """When to look again. For an error, the longest backoff."""
    error: BaseException | None = None
    """Set where a traceback would help."""
    step: str = ""
    is_consequence: bool = False
    """It only waits behind another blocker, so it goes unnamed."""
    lacks_data: bool = False
    """In a deletion: the author's code failed after it had read a field of `ctx.data` that is not there."""

    def about(self, subject: str) -> "Blocker":
        return self._replace(message=f"{subject}: {self.message}")


class Blocked(Exception):
    """For a blocker that is met deep within a step."""

    def __init__(self, blocker: Blocker) -> None:
        super().__init__(blocker.message)
        self.blocker = blocker


def not_ready(message: str, again_in: float | None = WAIT_SECONDS, *, is_consequence: bool = False) -> Blocker:
    return Blocker(Severity.WAIT, "ResourceNotReady", message, again_in, is_consequence=is_consequence)


def from_answer(answer: object, default: str, redactor: Redactor) -> Blocker | None:
    """What a step or a cleanup returned."""
    if answer is None:
        return None
    if not isinstance(answer, EarlyReturn | RequeueIn):
        raise UsageError(f"It returned a {type(answer).__name__}. Return None, EarlyReturn() or RequeueIn(seconds).")
    again_in = answer.seconds if isinstance(answer, RequeueIn) else None
    return Blocker(Severity.WAIT, "Waiting", shorten(redactor.clean(answer.message)) or default, again_in)


def from_error(error: BaseException, redactor: Redactor, reconciler: str, kind: str, rbac_list: str) -> Blocker:
    """A missing permission is cured by adding `kind` to the `rbac_list` of the class named `reconciler`."""
    if isinstance(error, TerminalError):
        return Blocker(Severity.TERMINAL, "TerminalError", shorten(redactor.clean(str(error))), None)
    if isinstance(error, Blocked):
        return error.blocker
    if isinstance(error, UsageError):
        return Blocker(Severity.ERROR, "UsageError", shorten(redactor.clean(str(error))), LONGEST_RETRY)
    if not isinstance(error, ApiError):
        text = shorten(redactor.clean(describe_error(error)))
        return Blocker(Severity.ERROR, "ReconcileError", text, LONGEST_RETRY, error)
    if error.code == 403 and error._attempt and f"cannot {error._attempt[0]} resource" in error.message:
        cure = f"Add {kind or 'a rule'} to {reconciler}.{rbac_list} and apply the manifest again"
        return Blocker(Severity.ERROR, "Forbidden", f"cannot {error._attempt} (403). {cure}", LONGEST_RECONNECT)
    # The cure comes first, since the server goes on to list each right, and that is cut.
    cure = f"{grant_cure(reconciler)} " if GRANT_REFUSED.search(error.message) else ""
    text = shorten(cure + str(error).replace(error.message, redactor.clean(error.message)))
    if error._is_too_large:
        text += ". It is too large: etcd takes 1.5 MiB for a whole object, unless it is set otherwise"
    if error._is_invalid:
        # A 422 may depend on other state, such as an admission policy or a port that is taken, and no event tells.
        return Blocker(Severity.TERMINAL, "Invalid", text, WAIT_SECONDS if error.code == 422 else None)
    # No event tells us that a server, a webhook or a quota is well again, so the backoff stays short.
    return Blocker(Severity.ERROR, "Forbidden" if error.code == 403 else "RequestFailed", text, LONGEST_RECONNECT)


def grant_cure(reconciler: str) -> str:
    return (
        f"No one may grant a right without holding it. Add those rights to `extra_rules` of {reconciler}, or a rule "
        "on that role's name: with the verb `bind` to bind the role, or `escalate` to write it."
    )


def shorten(text: str) -> str:
    text = text.encode(errors="replace").decode()
    return text if len(text) <= _LONGEST_MESSAGE else text[: _LONGEST_MESSAGE - 3] + "..."


def causes(blockers: Sequence[Blocker]) -> list[Blocker]:
    return [blocker for blocker in blockers if not blocker.is_consequence] or list(blockers)


def summarize(blockers: Sequence[Blocker]) -> tuple[str, str]:
    """The reason of the gravest, and a message that names all the causes."""
    ranked = sorted(causes(blockers), key=lambda blocker: -blocker.severity)
    messages = [blocker.message for blocker in ranked[:_NAMED]]
    if len(ranked) > _NAMED:
        messages.append(f"and {len(ranked) - _NAMED} more")
    return ranked[0].reason, "; ".join(messages)


def to_result(blockers: Sequence[Blocker], *requeue_after: float | None) -> Result:
    delays = (*requeue_after, *(blocker.again_in for blocker in blockers))
    soonest = min((delay for delay in delays if delay is not None), default=None)
    gravest = max((blocker.severity for blocker in blockers), default=Severity.WAIT)
    if gravest is Severity.ERROR:
        return Result(failed=True, retry_within=max(soonest or 0, 1))
    return Result(soonest, failed=gravest is Severity.TERMINAL, retry_within=None)
