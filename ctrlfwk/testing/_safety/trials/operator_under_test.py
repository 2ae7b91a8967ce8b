"""An operator that a trial can cut off from its watches, show a stale cache, and kill."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._engine.report.conditions import READY, by_type
from ctrlfwk._features.outside.provider import providers_in
from ctrlfwk._model.identity import GVK, ObjectKey, parse_gvk
from ctrlfwk._model.selectors.selector import Selector
from ctrlfwk._model.wire import Json
from ctrlfwk._runtime.cache.selector_informer import SelectorInformer
from ctrlfwk._runtime.queue.work_queue import RETRY
from ctrlfwk._runtime.session import Session
from ctrlfwk.testing._crash_point import EFFECT, on_crash_point
from ctrlfwk.testing._harness.sandbox import Sandbox
from ctrlfwk.testing._safety.scenario import Scenario
from ctrlfwk.testing._safety.trials.fault_injector import FaultInjector
from ctrlfwk.testing._safety.trials.ledger import Ledger

_FOR_EVER = 1e9
# Of a wait for an outside system, in each round. More would let its tokens expire.
_SKIPPED_SECONDS = 5
UNSELECTED = {"status": "True", "reason": "Unselected"}


class OperatorUnderTest:
    """It starts with its watches held."""

    def __init__(self, kube: Sandbox, scenario: Scenario, injector: FaultInjector, ledger: Ledger) -> None:
        self._call = kube._cluster.call
        self.injector = injector
        self.ledger = ledger
        reconcilers = scenario.reconcilers()
        self.ledger.providers = providers_in(each for reconciler in reconcilers for each in reconciler.owns)
        # A thread that has outlived the crash must end before the next life begins.
        settings = {"graceful_shutdown_timeout": scenario.timeout}
        session = partial(_TrialSession, self)
        self.operator = kube._run(reconcilers, settings, self.injector.wrap, rbac=scenario.rbac, new_session=session)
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
        foreign = [each for each in self.operator._engine.handlers if each.is_foreign and each.gvk == gvk]
        if not foreign:
            return by_type(subject.get("status")).get(READY, {})
        verdicts = [each.reporter.ready_of(subject) for each in foreign if each.selector.matches(subject)]
        return min(verdicts, key=lambda verdict: verdict["status"] == "True", default=UNSELECTED)

    def selects_across_namespaces(self) -> bool:
        """Whether a list of its could find another trial's objects."""
        engine = self.operator._manager._engine
        informers = list(engine.cache.informers()) if engine else []
        return any(isinstance(each, SelectorInformer) and not each.watcher.namespace for each in informers)

    async def is_settled(self) -> bool:
        return await self.operator._is_settled() and not self.operator._engine.scheduler.tasks.is_failing()

    async def has_served_its_cache(self) -> bool:
        """Like `is_settled`, but for a cache that is kept from catching up."""
        informers = self.operator._engine.cache.informers()
        return self.operator._is_idle() and all(each.is_synced or each.error for each in informers)

    async def has_tried_all(self) -> bool:
        """Whether nothing is left but retries."""
        engine = self.operator._engine
        is_retrying = all(each.item.cause == RETRY for each in engine.scheduler.in_flight())
        return is_retrying and not any(len(each.queue) for each in engine.controllers)

    async def end_outage(self) -> None:
        await self.injector.fail_at_gateway("")
        for informer in self.operator._engine.cache.informers():
            informer.watcher.retry_now()

    async def fire_timers(self) -> bool:
        """Bring every requeue and retry forward. False if there is none, and nothing else to do."""
        self.operator._clock.skipped += _SKIPPED_SECONDS
        await self.operator._advance(_FOR_EVER)
        return not self.operator._is_idle()

    async def has_timers(self) -> bool:
        return any(controller.queue._timers for controller in self.operator._engine.controllers)

    async def is_failing(self) -> bool:
        return any(controller.queue.retrying() for controller in self.operator._engine.controllers)

    async def _wire_up(self) -> None:
        scheduler = self.operator._engine.scheduler

        def halt() -> None:
            scheduler.stop_intake()
            scheduler.lose(0)

        self.injector.halt = halt
        if self.injector.is_dead:
            halt()


class _TrialSession(Session):
    """It notes what a reconcile looks for, and takes its crash points and its providers' calls to the faults."""

    def __init__(self, tested: OperatorUnderTest, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._tested = tested
        on_crash_point.set(self._pass_mark)  # A reconcile makes its session first, in a context of its own.

    async def locate(self, gvk: GVK, key: ObjectKey, *, watch: bool = False) -> tuple[Endpoint, ObjectKey]:
        self._tested.injector.schedule.sought.add(f"{gvk} {key}")
        return await super().locate(gvk, key, watch=watch)

    async def select(self, endpoint: Endpoint, namespace: str, selector: Selector) -> list[Json]:
        self._tested.injector.schedule.sought.add(f"{endpoint.gvk} {namespace} {selector}")
        return await super().select(endpoint, namespace, selector)

    def call_outside(self, call: Any) -> Awaitable[Any]:
        return self._tested.ledger.intercept(self._tested.injector, call)

    async def note_effect(self, subject: str) -> None:
        await self._tested.injector.invariants.after(EFFECT + subject)
        self._tested.injector.pass_mark(EFFECT + subject)

    def start(self, function: Callable[..., Awaitable[object]], *args: object) -> Awaitable[object]:
        on_crash_point.set(self._pass_mark)  # A task has a context of its own.
        return super().start(function, *args)

    def _pass_mark(self, name: str) -> None:
        self._tested.injector.invariants.mark(f'the crash point "{name}"')
        self._tested.injector.pass_mark(name)
