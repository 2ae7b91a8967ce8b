"""Warns when slow steps keep every worker busy, since nothing else shows why other objects get no answer."""

import asyncio
import math
from collections import Counter

from ctrlfwk._runtime.controllers.scheduler import Scheduler
from ctrlfwk._runtime.logs.log import log

_LOOK_SECONDS, _BUSY_SECONDS, _REPEAT_SECONDS = 5.0, 30.0, 300.0
# A cold start keeps all workers busy too, but with reconciles that end sooner than this.
_SLOW_SECONDS = 1.0
_WARNING = "All {} workers have been busy for over {:g} s, in: {}. Make those steps quicker, or raise {}."


async def warn_of_saturation(scheduler: Scheduler) -> None:
    warn_at = math.inf
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        now, busy = asyncio.get_running_loop().time(), [each for each in scheduler.in_flight() if each.is_running]
        is_slow = sum(now - each.started_at for each in busy) >= _SLOW_SECONDS * len(busy)
        if len(busy) < scheduler.open_slots or not is_slow:
            warn_at = math.inf
        elif warn_at == math.inf:
            warn_at = now + _BUSY_SECONDS
        elif now >= warn_at:
            warn_at = now + _REPEAT_SECONDS
            steps = Counter(f"{each.controller.name} {each.scope.fields['step']}" for each in busy if each.scope)
            named = ", ".join(f"{step.rstrip()} ({count})" for step, count in steps.most_common(5))
            log.warning(_WARNING, len(busy), _BUSY_SECONDS, named, "--max-concurrent-reconciles")
