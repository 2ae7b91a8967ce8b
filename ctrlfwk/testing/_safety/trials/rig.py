"""What one trial plays on: a namespace of its own, and an operator that can be stopped and started."""

import contextlib
import time
from collections.abc import Iterator

from ctrlfwk._model.model import Json
from ctrlfwk.testing._harness.sandbox import Sandbox
from ctrlfwk.testing._safety.plan import Plan
from ctrlfwk.testing._safety.scenario import Scenario
from ctrlfwk.testing._safety.snapshot import take_snapshot, to_plain
from ctrlfwk.testing._safety.trials.environment import Environment
from ctrlfwk.testing._safety.trials.fault_injector import FaultSchedule
from ctrlfwk.testing._safety.trials.invariants import Invariants
from ctrlfwk.testing._safety.trials.ledger import Ledger
from ctrlfwk.testing._safety.trials.operator_under_test import OperatorUnderTest
from ctrlfwk.testing._safety.trials.settle_detector import SettleDetector
from ctrlfwk.testing._safety.trials.upheavals import Upheavals
from ctrlfwk.testing._traffic.address import Address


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
        self._log = parent.log
        self.kube = kube = type(parent)(parent._cluster, rbac=parent._rbac)
        kube._clock.stopped_at = time.time()
        kube._models, kube._conversions = set(parent._models), dict(parent._conversions)
        self.redactor = kube._redactor
        self.namespace = kube.namespace
        self.environment = Environment(parent._cluster, kube._write_log, kube.namespace)
        self.upheavals = Upheavals(parent._cluster.api, kube._write_log, self.environment)
        self.invariants = Invariants(kube, scenario.invariants)
        self.ledger = Ledger(kube, self.schedule)
        self.tested: OperatorUnderTest | None = None
        self.stage = scenario.stages[0].name

    @property
    def has_met_a_stranger(self) -> bool:
        """Such a trial rightly ends otherwise than a clean run."""
        return any(each.is_strangers for each in self.ledger.made)

    @property
    def path(self) -> str:
        """That of the subject in a snapshot."""
        return f"{self.subject.resource}.*{self.subject.name}"

    def last_lines(self) -> list[str]:
        return [line for line in self._log if self.kube.namespace in line and " DEBUG " not in line[:20]]

    @contextlib.contextmanager
    def gateway_outage(self) -> Iterator[None]:
        """If the plan has one, it lasts through the block and one reconcile of every object."""
        if not self.plan.gateway:
            yield
            return
        tested = self.running
        self.call(tested.injector.fail_at_gateway(self.plan.gateway))
        yield
        self.call(tested.reconcile_all())
        self.detector.wait(tested.has_tried_all)
        self.call(tested.end_outage())

    def diagnose(self) -> str:
        return self.kube._diagnose(self.scenario.subject, self.last_lines())

    def snapshot(self, objects: dict[Address, Json]) -> Json:
        kube, outside = self.kube, self.scenario.outside
        state = to_plain(outside(kube)) if outside else None

        async def take() -> Json:
            things = await self.ledger.state()
            snapshot = take_snapshot(objects, kube._write_log, kube.namespace, state, things, has_outside=bool(outside))
            for secret in snapshot.get("secrets", {}).values():
                self.redactor.learn(
                    {"kind": "Secret", "metadata": secret["metadata"], "stringData": secret.get("data")}
                )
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
        self.tested = OperatorUnderTest(self.kube, self.scenario, self.schedule, past, self.ledger, self.invariants)

    def stop(self) -> None:
        tested, self.tested = self.tested, None
        if tested:
            self.environment.is_seen_by_others |= tested.selects_across_namespaces()
            tested.stop()

    @property
    def detector(self) -> SettleDetector:
        watched = self.kube._cluster, self.running, self.environment, self.subject, self.stage
        return SettleDetector(*watched, self.scenario.timeout, self.diagnose, self.plan.patience, self.waits)

    @property
    def running(self) -> OperatorUnderTest:
        assert self.tested
        return self.tested
