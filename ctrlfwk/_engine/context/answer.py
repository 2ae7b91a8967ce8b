"""What a step can answer besides "go on"."""

import math
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import TypeAlias

from ctrlfwk._model.errors import UsageError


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
