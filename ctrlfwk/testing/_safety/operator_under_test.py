"""An operator that a trial can cut off from its watches, show a stale cache, and kill."""

from collections.abc import Sequence
from typing import Any

from ctrlfwk._model.identity import parse_gvk
from ctrlfwk._model.model import Json
from ctrlfwk._reconcile.conditions import READY, by_type
from ctrlfwk._reconcile.context import Context
from ctrlfwk._reconcile.declarations.step import Step
from ctrlfwk._reconcile.reconciler import Reconciler
from ctrlfwk._runtime.selector_informer import SelectorInformer
from ctrlfwk.testing._crash_point import on_crash_point
from ctrlfwk.testing._safety.fault_injector import FaultInjector, FaultSchedule
from ctrlfwk.testing._safety.scenario import Scenario
from ctrlfwk.testing._sandbox import Sandbox

_FOR_EVER = 1e9
UNSELECTED = {"status": "True", "reason": "Unselected"}


class OperatorUnderTest:
    """It starts with its watches held."""

    def __init__(self, kube: Sandbox, scenario: Scenario, schedule: FaultSchedule, past: str | None = None) -> None:
        async def make_injector() -> FaultInjector:
            return FaultInjector(schedule, past)

        self._call = kube._cluster.call
        self.injector = self._call(make_injector())
        reconcilers = scenario.reconcilers()
        for reconciler in reconcilers:
            self._arm(reconciler)
        # A thread that has outlived the crash must end before the next life begins.
        settings = {"graceful_shutdown_timeout": scenario.timeout}
        self.operator = kube._run(reconcilers, settings, self.injector.wrap, rbac=scenario.rbac)
        self._call(self._wire_up())

    def stop(self) -> None:
        __tracebackhide__ = True
        self._call(self.injector.kill())
        self.operator.stop()

    def ready_of(self, subject: Json | None) -> Json:
        """The Ready condition. A foreign object has none of ours, so its reconcilers are asked."""
        if subject is None:
            return {}
        gvk = parse_gvk(subject["apiVersion"], subject["kind"])
        foreign = [each for each in self.operator._engine.executors if each.is_foreign and each.gvk == gvk]
        if not foreign:
            return by_type(subject.get("status")).get(READY, {})
        verdicts = [each.ready_of(subject) for each in foreign if each.selector.matches(subject)]
        return min(verdicts, key=lambda verdict: verdict["status"] == "True", default=UNSELECTED)

    def selects_across_namespaces(self) -> bool:
        """Whether a list of its could find another trial's objects."""
        engine = self.operator._manager._engine
        informers = list(engine.cache.informers()) if engine else []
        return any(isinstance(each, SelectorInformer) and not each.watcher.namespace for each in informers)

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

        self.injector.halt = halt
        if self.injector.is_dead:
            halt()

    def _arm(self, reconciler: Reconciler[Any, Any]) -> None:
        """Each reconcile has a fresh context, and calls `get_steps` before any step, hook or cleanup."""
        get_steps = reconciler.get_steps

        def armed(ctx: Context[Any, Any]) -> Sequence[Step]:
            on_crash_point.set(self.injector.pass_mark)
            return get_steps(ctx)

        vars(reconciler)["get_steps"] = armed
