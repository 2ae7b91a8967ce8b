"""An operator that a trial can blind, mislead and kill."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ctrlfwk._reconcile.context import Context
from ctrlfwk._reconcile.declarations.step import Step
from ctrlfwk._reconcile.reconciler import Reconciler
from ctrlfwk.testing._crash_point import on_crash_point
from ctrlfwk.testing._safety.saboteur import Itinerary, Saboteur
from ctrlfwk.testing._safety.scenario import Scenario

if TYPE_CHECKING:
    from ctrlfwk.testing._kube import Kube

_FOR_EVER = 1e9


class Victim:
    """It starts with its watches held."""

    def __init__(self, kube: "Kube", scenario: Scenario, itinerary: Itinerary, past: str | None = None) -> None:
        async def make_saboteur() -> Saboteur:
            return Saboteur(itinerary, past)

        self._call = kube._cluster.call
        self.saboteur = self._call(make_saboteur())
        reconcilers = scenario.reconcilers()
        for reconciler in reconcilers:
            self._arm(reconciler)
        # A thread that has outlived the crash must end before the next life begins.
        settings = {"graceful_shutdown_timeout": scenario.timeout}
        self.operator = kube._run(reconcilers, settings, self.saboteur.wrap, rbac=scenario.rbac)
        self._call(self._wire_up())

    def stop(self) -> None:
        __tracebackhide__ = True
        self._call(self.saboteur.kill())
        self.operator.stop()

    async def is_settled(self) -> bool:
        return await self.operator._is_settled()

    async def has_served_its_cache(self) -> bool:
        """Like `is_settled`, but for a cache that is kept from catching up."""
        informers = self.operator._engine.cache.informers()
        return self.operator._is_idle() and all(each.is_synced or each.error for each in informers)

    async def fire_timers(self) -> bool:
        """Bring every requeue and retry forward. False if there is none, and nothing else to do."""
        for controller in self.operator._engine.controllers:
            controller.queue.advance(_FOR_EVER)
        return not self.operator._is_idle()

    async def is_failing(self) -> bool:
        return any(controller.queue.retrying() for controller in self.operator._engine.controllers)

    async def reconcile_all(self) -> None:
        for controller in self.operator._engine.controllers:
            controller.enqueue_all("resync")

    async def _wire_up(self) -> None:
        scheduler = self.operator._engine.scheduler

        def halt() -> None:
            scheduler.stop_intake()
            scheduler.lose(0)

        self.saboteur.halt = halt
        if self.saboteur.is_dead:
            halt()

    def _arm(self, reconciler: Reconciler[Any, Any]) -> None:
        """Each reconcile has a fresh context, and calls `get_steps` before any step, hook or cleanup."""
        get_steps = reconciler.get_steps

        def armed(ctx: Context[Any, Any]) -> Sequence[Step]:
            on_crash_point.set(self.saboteur.pass_mark)
            return get_steps(ctx)

        vars(reconciler)["get_steps"] = armed
