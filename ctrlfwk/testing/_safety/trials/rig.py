"""What one trial plays on: a namespace of its own, and an operator that can be stopped and started."""

import time

from ctrlfwk._model.wire import Json
from ctrlfwk.testing._clusters.address import Address
from ctrlfwk.testing._harness.sandbox import Sandbox
from ctrlfwk.testing._safety.plan import Plan
from ctrlfwk.testing._safety.scenario import Scenario
from ctrlfwk.testing._safety.snapshot import OUTSIDE, THINGS, take_snapshot, to_plain
from ctrlfwk.testing._safety.trials.environment import Environment
from ctrlfwk.testing._safety.trials.fault_injector import FaultInjector, FaultSchedule
from ctrlfwk.testing._safety.trials.invariants import Invariants
from ctrlfwk.testing._safety.trials.ledger import Ledger, is_strangers
from ctrlfwk.testing._safety.trials.operator_under_test import OperatorUnderTest


class Rig:
    subject: Address

    def __init__(self, parent: Sandbox, scenario: Scenario, plan: Plan) -> None:
        self.plan = plan
        self.schedule = FaultSchedule(plan.fault)
        self.snapshots: dict[str, Json] = {}
        self.ignore = list(scenario.ignore)
        self.waits = [0]
        """The quiet rounds that each wait of the operator has lasted."""
        self.scenario = scenario
        self.call = parent._cluster.call
        self.request = parent._cluster.request
        self._log = parent.log
        self.kube = kube = type(parent)(parent._cluster, rbac=parent._rbac, _redactor=parent._redactor)
        kube._clock.stopped_at = time.time()
        kube._models, kube._conversions = set(parent._models), dict(parent._conversions)
        self.redactor = kube._redactor
        self.namespace = kube.namespace
        self.environment = Environment(parent._cluster, kube._write_log, kube.namespace)
        self.invariants = Invariants(kube, scenario.invariants)
        self.ledger = Ledger(kube)
        self.tested: OperatorUnderTest | None = None
        self.stage = scenario.stages[0].name

    @property
    def has_met_a_stranger(self) -> bool:
        """Such a trial rightly ends otherwise than a clean run."""
        return any(map(is_strangers, self.ledger.made))

    @property
    def path(self) -> str:
        """That of the subject in a snapshot."""
        return f"{self.subject.resource}.*{self.subject.name}"

    def last_lines(self) -> list[str]:
        return [line for line in self._log if self.kube.namespace in line and " DEBUG " not in line[:20]]

    def diagnose(self) -> str:
        return self.kube._diagnose(self.scenario.subject, self.last_lines())

    def snapshot(self, objects: dict[Address, Json]) -> Json:
        outside = self.scenario.outside
        beyond = {OUTSIDE: to_plain(outside(self.kube))} if outside else {}

        async def take() -> Json:
            if things := await self.ledger.state():
                beyond[THINGS] = things
            snapshot = take_snapshot(objects, self.kube._write_log, self.namespace, beyond)
            for secret in snapshot.get("secrets", {}).values():
                plain = {"kind": "Secret", "metadata": secret["metadata"], "stringData": secret.get("data")}
                self.redactor.learn(plain)
            for wire in objects.values():
                self.redactor.learn(wire)
            return snapshot

        return self.call(take())

    def disconnect(self) -> None:
        if self.plan.loses_events:
            self.call(self.running.injector.hold())
        else:
            self.stop()

    def reconnect(self) -> None:
        if not self.tested:
            self.start()
        self.call(self.running.injector.release(lose=self.plan.loses_events))

    def start(self, past: str | None = None) -> None:
        self.stop()
        injector = FaultInjector(self.kube._cluster._loop, self.schedule, past, self.invariants)
        self.tested = OperatorUnderTest(self.kube, self.scenario, injector, self.ledger)

    def stop(self) -> None:
        tested, self.tested = self.tested, None
        if tested:
            self.environment.is_seen_by_others |= tested.selects_across_namespaces()
            tested.stop()

    @property
    def running(self) -> OperatorUnderTest:
        assert self.tested
        return self.tested
