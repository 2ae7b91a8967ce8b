"""Warns when slow steps keep every worker busy, since nothing else shows why other objects get no answer."""

import asyncio
import math
from collections import Counter

from ctrlfwk._runtime.controllers.scheduler import ActiveReconcile, Scheduler
from ctrlfwk._runtime.logs.log import log

_LOOK_SECONDS, _BUSY_SECONDS, _REPEAT_SECONDS = 5.0, 30.0, 300.0
# A cold start keeps all workers busy too, but with reconciles that end sooner than this.
_SLOW_SECONDS = 1.0


async def warn_of_saturation(scheduler: Scheduler) -> None:
    clock = asyncio.get_running_loop().time
    warn_at: dict[str, float] = {}
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        now = clock()
        full = {setting: held for setting, held in _full_pools(scheduler).items() if _is_slow(held, now)}
        warn_at = {setting: warn_at.get(setting, now + _BUSY_SECONDS) for setting in full}
        for setting, held in full.items():
            if now >= warn_at[setting]:
                warn_at[setting] = now + _REPEAT_SECONDS
                text = "All {} workers have been busy for over {:g} s, in: {}. Make those steps quicker, or raise {}."
                log.warning(text, len(held), _BUSY_SECONDS, _name_steps(held), setting)


def _full_pools(scheduler: Scheduler) -> dict[str, list[ActiveReconcile]]:
    """The reconciles that use up a limit, by the setting that would raise it."""
    started = [each for each in scheduler.in_flight() if each.scope]
    if len(running := [each for each in started if each.is_running]) >= scheduler.open_slots:
        return {"--max-concurrent-reconciles": running}
    pools = {}
    for controller in scheduler.controllers:
        held = [each for each in started if each.controller is controller]
        if held and len(controller.queue) and len(held) >= (scheduler.limits.get(controller.name) or math.inf):
            pools[f"max_concurrent_reconciles of {controller.name}"] = held
    return pools


def _is_slow(held: list[ActiveReconcile], now: float) -> bool:
    return sum(now - each.started_at for each in held) / len(held) >= _SLOW_SECONDS


def _name_steps(held: list[ActiveReconcile]) -> str:
    steps = Counter(f"{each.controller.name} {each.scope.fields['step']}".rstrip() for each in held if each.scope)
    return ", ".join(f"{step} ({count})" for step, count in steps.most_common(5))
