"""Plays the scenario once, in a namespace of its own, with the faults of one plan."""

import contextlib
import operator
import re
import time
from collections.abc import Iterator
from functools import partial

from ctrlfwk._client.api import MERGE
from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.primary.metadata_keys import CREATE_AGAIN
from ctrlfwk._engine.record.status_copy import status_texts
from ctrlfwk._features.children.roll import ROLL
from ctrlfwk._features.procedures.progress import PROCEDURES
from ctrlfwk._model.model import Json
from ctrlfwk._model.objects.kube_object import KubeObject, gvk_of
from ctrlfwk.testing._harness.sandbox import Sandbox
from ctrlfwk.testing._safety.comparison import changes, render, without
from ctrlfwk.testing._safety.plan import Past, Plan
from ctrlfwk.testing._safety.scenario import Action, Scenario
from ctrlfwk.testing._safety.snapshot import take_snapshot, to_plain
from ctrlfwk.testing._safety.trials.environment import Environment
from ctrlfwk.testing._safety.trials.fault_injector import FaultSchedule
from ctrlfwk.testing._safety.trials.ledger import Ledger, Made
from ctrlfwk.testing._safety.trials.operator_under_test import UNSELECTED, OperatorUnderTest
from ctrlfwk.testing._safety.trials.settle_detector import Crashed, SettleDetector, Unsafe
from ctrlfwk.testing._traffic.address import Address


class Trial:
    def __init__(self, parent: Sandbox, scenario: Scenario, plan: Plan) -> None:
        self.plan = plan
        self.schedule = FaultSchedule(plan.fault)
        self.snapshots: dict[str, Json] = {}
        self.was_ready = self.has_history = self.has_finalizers = self.is_shared = False
        self.given: list[Address] = []
        # A restore gives new UIDs, and `roll_on_change` rightly rolls the pods for that.
        self.ignore = [*scenario.ignore, *[f"*.{ROLL}"] * (plan.restores is not None)]
        self._scenario = scenario
        self._call = parent._cluster.call
        self._log = parent.log
        self._kube = kube = type(parent)(parent._cluster, rbac=parent._rbac)
        kube._clock.stopped_at = time.time()
        kube._models, kube._conversions = set(parent._models), dict(parent._conversions)
        self.redactor = kube._redactor
        self._environment = Environment(parent._cluster, kube._write_log, kube.namespace)
        self._ledger = Ledger(kube, self.schedule)
        self._tested: OperatorUnderTest | None = None
        self._moments: dict[Past, str] = {}
        self._stage = scenario.stages[0].name

    def play(self) -> "Trial":
        with contextlib.ExitStack() as stack:
            self._kube._make_namespace(self._kube.namespace)
            stack.callback(self._clear)
            stack.callback(self._stop)
            stack.callback(self._remove_things)
            for action in self._scenario.given:
                self._act(action)
            self.given = list(self._kube._write_log.written)[1:]
            self._subject = self._call(self._locate_subject())
            for index, stage in enumerate(self._scenario.stages[: self.plan.last + 1]):
                self._stage = stage.name
                self._play_stage(index, stage.action)
        return self

    @property
    def has_met_a_stranger(self) -> bool:
        """Such a trial rightly ends otherwise than a clean run."""
        return any(each.is_strangers for each in self._ledger.made)

    def last_lines(self) -> list[str]:
        return [line for line in self._log if self._kube.namespace in line and " DEBUG " not in line[:20]]

    def preexisting(self) -> list[Address]:
        """What it wrote that was there before it, and is not among the given objects."""
        return [address for address in self._call(self._environment.preexisting()) if address not in self.given]

    def _play_stage(self, index: int, action: Action) -> None:
        plan, objects = self.plan, None
        if plan.remakes and index == plan.unseen[0]:
            self._play_seen(index, action)
            self._disconnect()
            self._call(self._environment.remake(self.given))
        elif index in plan.unseen:
            self._disconnect()
            try:
                self._act(action)
            except ApiError as error:
                if error.code != 404 or not plan.skips_states:  # It may act on a child that was never made.
                    raise
            if index != plan.unseen[-1]:
                return
        else:
            objects = self._play_seen(index, action)
            if objects is None and plan.unseen:  # It has crashed, and is to stay down.
                return
            if objects is None and plan.reverts:
                self._stage, action = self._scenario.stages[index - 1]
                self._act(action)
        if plan.stale and plan.stale[0] == index:
            self._start(self._moments[plan.stale[1]])
            self._detector.wait(self._running.has_served_its_cache)
            objects = None
        if objects is None:
            self._reconnect()
            objects = self._detector.settle()
        objects = self._play_the_person(objects)
        self._check_stranger(objects.get(self._subject))
        self.snapshots[self._stage] = self._snapshot(objects)
        self._note(index, objects.get(self._subject))
        if plan.probe or plan.gateway or plan.restores == index:
            self._probe()
        if plan.vanishes == index:
            self._delete_each_thing()

    def _play_the_person(self, objects: dict[Address, Json]) -> dict[Address, Json]:
        """Do what `OutcomeUnknown` asks for."""
        while token := re.search(
            f"{CREATE_AGAIN}=(\\w+)", self._running.ready_of(objects.get(self._subject)).get("message", "")
        ):
            self._call(self._ledger.remove(partial(_has_token, token[1])))
            patch = {"metadata": {"annotations": {CREATE_AGAIN: token[1]}}}
            self._call(self._kube._cluster.api.request("PATCH", self._subject.path, body=patch, content_type=MERGE))
            objects = self._detector.settle()
        return objects

    def _delete_each_thing(self) -> None:
        for made, _ in self._call(self._ledger.existing()):
            if self._call(self._ledger.remove(partial(operator.is_, made))):
                self._call(self._running.reconcile_all())
                self._detector.settle()
                if not any(
                    each is not made and each.call.ref.mark == made.call.ref.mark
                    for each, _ in self._call(self._ledger.existing())
                ):
                    cure = "Have `read` ask the system each time, and `delete` really delete"
                    raise Unsafe(f"{made.call.ref.name} was deleted, and was not made again. {cure}.")

    def _check_stranger(self, subject: Json | None) -> None:
        is_met_now = (
            self.has_met_a_stranger
            and self.plan.fault
            and self._scenario.stages[self.plan.fault.point.stage].name == self._stage
        )
        if self._ledger.trespass or (is_met_now and self._running.ready_of(subject).get("status") == "True"):
            deed = f"calls {self._ledger.trespass}" if self._ledger.trespass else "is Ready with a thing"
            cure = "Have `read` give the mark that the thing carries, and `create` store `ref.mark`"
            raise Unsafe(f"It {deed}, which has another owner's mark. {cure}.")

    def _remove_things(self) -> None:
        self.is_shared = self._ledger.shares_names
        if self._ledger.made:
            with contextlib.suppress(Exception):  # What has ended the trial is the news.
                self._call(self._ledger.remove())

    def _play_seen(self, index: int, action: Action) -> dict[Address, Json] | None:
        """The objects at rest, or `None` if the operator has crashed."""
        if not self._tested:
            self._start()
            self._detector.wait(self._running.has_served_its_cache)
        injector = self._running.injector
        self._call(injector.hold())  # So that the operator meets all of the action at once, in every run.
        self.schedule.stage = index
        with self._gateway_outage():
            self._act(action)
            self._remember(Past(index, is_answered=False))
            self._call(injector.release())
        objects = None
        with contextlib.suppress(Crashed):
            objects = self._detector.settle()
        self.schedule.stage = None
        if injector.is_dead:
            self._stop()
            return None
        self._remember(Past(index, is_answered=True))
        return objects

    @contextlib.contextmanager
    def _gateway_outage(self) -> Iterator[None]:
        """If the plan has one, it lasts through the block and one reconcile of every object."""
        if not self.plan.gateway:
            yield
            return
        tested = self._running
        self._call(tested.injector.fail_at_gateway(self.plan.gateway))
        yield
        self._call(tested.reconcile_all())
        self._detector.wait(tested.has_tried_all)
        self._call(tested.end_outage())

    def _probe(self) -> None:
        """Do to an operator at rest what must change nothing."""
        plan, before, sent = self.plan, self.snapshots[self._stage], []
        if plan.probe == "reconcile":
            what, tested = "one more reconcile", self._running
            writes = len(tested.operator.writes)
            self._call(tested.reconcile_all())
            self._detector.wait(tested.is_settled)
            objects, sent = self._call(self._environment.read_objects()), tested.operator.writes[writes:]
        else:
            what = "the 404" if plan.gateway else "a restart" if plan.probe else "the restore"
            with self._gateway_outage():
                if not plan.gateway:
                    self._stop()
                    if plan.restores is not None:
                        self._restore()
                    self._reconnect()
            objects = self._detector.settle()
        changed = without(changes(before, self._snapshot(objects)), self.ignore)
        if sent or changed:
            did = f"wrote again: {', '.join(map(str, sent[:10]))}" if sent else "changed the state"
            story = f"{'It does not settle. ' * bool(plan.probe)}After {self._stage}, {what} {did}."
            raise Unsafe(f"{self.redactor.clean(story)}\n{render(changed, ('before', 'after'), self.redactor)}".strip())

    def _restore(self) -> None:
        environment, what = self._environment, "the objects of a backup to go"
        backup = self._call(environment.back_up(self._subject))
        self._kube.wait_until(lambda: self._call(environment.wipe(backup)), what, timeout=self._scenario.timeout)
        self._call(environment.restore(backup))

    def _diagnose(self) -> str:
        return self._kube._diagnose(self._scenario.subject, self.last_lines())

    def _snapshot(self, objects: dict[Address, Json]) -> Json:
        kube, outside = self._kube, self._scenario.outside
        state = to_plain(outside(kube)) if outside else None

        async def take() -> Json:
            things = await self._ledger.state()
            snapshot = take_snapshot(objects, kube._write_log, kube.namespace, state, things, has_outside=bool(outside))
            for secret in snapshot.get("secrets", {}).values():
                self.redactor.learn({"kind": "Secret", "stringData": secret.get("data")})
            for wire in objects.values():
                self.redactor.learn(wire)
            return snapshot

        return self._call(take())

    def _note(self, index: int, subject: Json | None) -> None:
        ready = self._running.ready_of(subject)
        self.was_ready |= ready.get("status") == "True" and ready is not UNSELECTED
        records = status_texts(subject).values() if subject else ()
        self.has_history |= any(f'"{PROCEDURES.key}"' in text for text in records)
        if index == self._scenario.deletion - 1:
            self.has_finalizers = bool(subject and subject["metadata"].get("finalizers"))
            if not self.was_ready and self.plan.probe == "reconcile":
                raise Unsafe(
                    "It never became Ready, so the check would prove little. Put what it waits for into `given`.\n"
                    + self._diagnose()
                )
        if subject and self._stage.endswith("deletion") and self.plan.probe == "reconcile":
            raise Unsafe(f"It is still there after {self._stage}.\n{self._diagnose()}")

    def _act(self, action: Action) -> None:
        if isinstance(action, KubeObject):
            self._call(self._kube._apply(action))
        else:
            action(self._kube)

    def _remember(self, moment: Past) -> None:
        if self.plan.stale and self.plan.stale[1] == moment:
            self._moments[moment] = self._call(self._environment.now())

    def _disconnect(self) -> None:
        if self.plan.loses_events:
            self._call(self._running.injector.hold())
        else:
            self._stop()

    def _reconnect(self) -> None:
        if not self._tested:
            self._start()
        self._call(self._running.injector.release(lose=self.plan.loses_events))

    def _start(self, past: str | None = None) -> None:
        self._stop()
        self._tested = OperatorUnderTest(self._kube, self._scenario, self.schedule, past, self._ledger)

    def _stop(self) -> None:
        tested, self._tested = self._tested, None
        if tested:
            self._environment.is_seen_by_others |= tested.selects_across_namespaces()
            tested.stop()

    def _clear(self) -> None:
        if self._call(self._environment.is_shared()):
            self.is_shared = True
            is_clear, what = self._environment.clear, "the objects of a trial to go"
            self._kube.wait_until(lambda: self._call(is_clear()), what, timeout=self._scenario.timeout)
        self._kube._clean_up()

    async def _locate_subject(self) -> Address:
        subject = self._scenario.subject
        endpoint = await self._kube._cluster.cache.discovery.find(gvk_of(subject))
        return Address.of(endpoint, endpoint.key(subject.name, subject.namespace or self._kube.namespace))

    @property
    def _detector(self) -> SettleDetector:
        cluster, timeout = self._kube._cluster, self._scenario.timeout
        return SettleDetector(
            cluster, self._running, self._environment, self._subject, self._stage, timeout, self._diagnose
        )

    @property
    def _running(self) -> OperatorUnderTest:
        assert self._tested
        return self._tested


def _has_token(token: str, made: Made) -> bool:
    return made.call.ref.token == token
