"""What the probes report."""

import asyncio

from ctrlfwk._manager.engine import Engine

# Each pass of a watcher's loop is bounded by timeouts that add up to far less.
_WATCH_STUCK_SECONDS = 600
# Past the reconcile timeout by this much, a step has ignored its cancellation or sits in a thread. Only a restart
# can free its object.
_STEP_STUCK_SECONDS = 300


def liveness(engine: Engine) -> list[str]:
    """An unreachable API server is no fault here: a restart would not mend it."""
    now = asyncio.get_running_loop().time()
    limit = engine.settings.reconcile_timeout + _STEP_STUCK_SECONDS
    return [
        f"the reconcile of {active.controller.gvk.kind} {active.item.key} has run for {now - active.started_at:.0f} s"
        for active in engine.scheduler.in_flight()
        if active.task and now - active.started_at > limit
    ] + [
        f"the watch of {watcher.gvk.kind} has not moved for {now - watcher.active_at:.0f} s"
        for watcher in (informer.watcher for informer in engine.cache.informers())
        if now - watcher.active_at > _WATCH_STUCK_SECONDS
    ]


def readiness(engine: Engine) -> list[str]:
    faults = [part.fault for part in (*engine.lifespans, engine.election, engine.driver) if part and part.fault]
    if not engine.has_started:
        return faults or ["the controllers have not started"]
    return faults + [
        f"the cache of {each.gvk.kind} has not synced" for each in engine.controllers if not each.is_synced
    ]


def to_page(faults: list[str]) -> tuple[int, bytes]:
    return 500 if faults else 200, "".join(f"{line}\n" for line in faults or ["ok"]).encode()
