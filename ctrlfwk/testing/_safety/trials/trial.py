"""Plays the scenario once, in a namespace of its own, with the faults of one plan."""

import contextlib
import operator
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import orjson

from ctrlfwk._client.api import MERGE
from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.primary.metadata_keys import CREATE_AGAIN
from ctrlfwk._engine.record.status_copy import status_texts
from ctrlfwk._features.children.roll import ROLL
from ctrlfwk._features.outside.entry import THINGS
from ctrlfwk._features.procedures.progress import PROCEDURES
from ctrlfwk._model.model import Json
from ctrlfwk._model.objects.custom_resource import is_foreign
from ctrlfwk._model.objects.kube_object import KubeObject, gvk_of
from ctrlfwk._model.secrets import secrets_in
from ctrlfwk.testing._crash_point import EFFECT
from ctrlfwk.testing._harness.sandbox import Sandbox
from ctrlfwk.testing._safety.comparison import Difference, changes, harm, render, without
from ctrlfwk.testing._safety.plan import Past, Plan
from ctrlfwk.testing._safety.scenario import Action, Scenario
from ctrlfwk.testing._safety.snapshot import CREATES, DELETES, take_snapshot, to_plain
from ctrlfwk.testing._safety.trials.environment import Environment
from ctrlfwk.testing._safety.trials.fault_injector import FaultSchedule
from ctrlfwk.testing._safety.trials.invariants import Invariants
from ctrlfwk.testing._safety.trials.ledger import Ledger, Made
from ctrlfwk.testing._safety.trials.operator_under_test import UNSELECTED, OperatorUnderTest
from ctrlfwk.testing._safety.trials.settle_detector import Crashed, Restless, SettleDetector, Unsafe
from ctrlfwk.testing._safety.trials.upheavals import Upheavals, is_refusal
from ctrlfwk.testing._traffic.address import Address

_COPY_PATIENCE = 12
REFUSED = {"status": "False", "reason": "NotAdmitted"}


class NeverReady(Unsafe):
    """The scenario is at fault, or may be."""


class Trial:
    def __init__(self, parent: Sandbox, scenario: Scenario, plan: Plan) -> None:
        self.plan = plan
        self.schedule = FaultSchedule(plan.fault)
        self.snapshots: dict[str, Json] = {}
        self.readiness: dict[str, Json] = {}
        """The Ready condition at the end of each stage. It is `REFUSED` where the server has refused the action."""
        self.waits = [0]
        self.retained: set[tuple[str, ...]] = set()
        """The things that were so at some stage, as a snapshot names them."""
        self.has_history = self.has_finalizers = self.acts_later = self._is_shared = False
        self.given: list[Address] = []
        self.ignore = list(scenario.ignore)
        self._scenario = scenario
        self._call = parent._cluster.call
        self._log = parent.log
        self._kube = kube = type(parent)(parent._cluster, rbac=parent._rbac)
        kube._clock.stopped_at = time.time()
        kube._models, kube._conversions = set(parent._models), dict(parent._conversions)
        self.redactor = kube._redactor
        self.namespace = kube.namespace
        self.environment = Environment(parent._cluster, kube._write_log, kube.namespace)
        self._upheavals = Upheavals(parent._cluster.api, kube._write_log, self.environment)
        self._invariants = Invariants(kube, scenario.invariants)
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
            self.subject = self._call(self._locate_subject())
            for index, stage in enumerate(self._scenario.stages[: self.plan.last + 1]):
                self._stage = stage.name
                try:
                    self._play_stage(index, stage.action)
                except Restless as restless:
                    if self.plan.kind or self.plan.patience or index:
                        raise
                    raise NeverReady(f"It never became Ready. {restless}") from None
        return self

    @property
    def has_own_effects(self) -> bool:
        """Whether steps, cleanups or hooks of the author's have run."""
        return any(each.point.kind.startswith(EFFECT) for each in self.schedule.visits)

    @property
    def must_run_alone(self) -> bool:
        """Nothing tells us that an outside system keeps namespaces apart."""
        return bool(self._is_shared or self._scenario.outside or (self._scenario.example and self.has_own_effects))

    @property
    def has_met_a_stranger(self) -> bool:
        """Such a trial rightly ends otherwise than a clean run."""
        return any(each.is_strangers for each in self._ledger.made)

    @property
    def path(self) -> str:
        """That of the subject in a snapshot."""
        return f"{self.subject.resource}.*{self.subject.name}"

    def state_of(self, stage: str) -> Json:
        found = self.snapshots[stage].get(self.subject.resource, {}).items()
        return next((each for name, each in found if name.rpartition("/")[2] == self.subject.name), {})

    def last_lines(self) -> list[str]:
        return [line for line in self._log if self._kube.namespace in line and " DEBUG " not in line[:20]]

    def preexisting(self) -> list[Address]:
        """What it wrote that was there before it, and is not among the given objects."""
        return [address for address in self._call(self.environment.preexisting()) if address not in self.given]

    def _play_stage(self, index: int, action: Action) -> None:
        plan, objects = self.plan, None
        self.environment.breaks_rollouts = plan.hangs == index
        if plan.kind == "namespace_deletion" and index == self._scenario.deletion:
            action = self._delete_namespace
        if plan.remakes and index == plan.unseen[0]:
            self._play_seen(index, action)
            self._disconnect()
            self._call(self._upheavals.remake(self.given))
            self._invariants.act("the given objects are made again")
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
        self._check_stranger(objects.get(self.subject))
        self.snapshots[self._stage] = self._snapshot(objects)
        self._note(index, objects)
        self._check_invariants()
        # What a refused spec leads to is tried again at each reconcile.
        is_refused = plan.patience and self.readiness[self._stage].get("status") == "False"
        if plan.kind == "copy" and plan.upset == index:
            self._copy(objects[self.subject])
        elif (plan.probe and not is_refused) or plan.gateway or plan.upset == index:
            self._probe(objects)
        if plan.vanishes == index:
            self._delete_each_thing()
        self._check_invariants()

    def _check_invariants(self) -> None:
        if not self.has_met_a_stranger:
            self._invariants.rest(self._stage)
        if self._invariants.breach:
            raise Unsafe(self.redactor.clean(self._invariants.breach))

    def _play_the_person(self, objects: dict[Address, Json]) -> dict[Address, Json]:
        """Do what `OutcomeUnknown` asks for."""
        while token := re.search(
            f"{CREATE_AGAIN}=(\\w+)", self._running.ready_of(objects.get(self.subject)).get("message", "")
        ):
            self._call(self._ledger.remove(partial(_has_token, token[1])))
            patch = {"metadata": {"annotations": {CREATE_AGAIN: token[1]}}}
            self._call(self._kube._cluster.api.request("PATCH", self.subject.path, body=patch, content_type=MERGE))
            objects = self._detector.settle()
        return objects

    def _delete_each_thing(self) -> None:
        for made, _ in self._call(self._ledger.existing()):
            if self._call(self._ledger.remove(partial(operator.is_, made))):
                self._invariants.act(f"{made.call.ref.name} is deleted")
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
        self._is_shared = self._ledger.shares_names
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

    def _probe(self, objects: dict[Address, Json]) -> None:
        """Do to an operator at rest what must change nothing."""
        plan, before, sent = self.plan, self.snapshots[self._stage], []
        if plan.probe == "reconcile":
            what, tested = "one more reconcile", self._running
            writes = len(tested.operator.writes)
            self._call(tested.reconcile_all())
            self._detector.wait(tested.is_settled)
            objects, sent = self._call(self.environment.read_objects()), tested.operator.writes[writes:]
        else:
            what = "the 404" if plan.gateway else "a restart" if plan.probe else f"the {plan.kind}"
            with self._gateway_outage():
                if plan.kind == "replace":
                    self._replace(objects[self.subject])
                elif not plan.gateway:
                    self._stop()
                    if plan.kind == "restore":
                        self._restore()
                    self._reconnect()
            objects = self._detector.settle()
        changed = without(changes(before, self._snapshot(objects)), self.ignore)
        if sent or changed:
            did = f"wrote again: {', '.join(map(str, sent[:10]))}" if sent else "changed the state"
            self._fail(f"{'It does not settle. ' * bool(plan.probe)}After {self._stage}, {what} {did}.", changed)

    def _fail(self, story: str, changed: list[Difference]) -> None:
        raise Unsafe(f"{self.redactor.clean(story)}\n{render(changed, ('before', 'after'), self.redactor)}".strip())

    def _restore(self) -> None:
        upheavals, what = self._upheavals, "the objects of a backup to go"
        backup = self._call(upheavals.back_up(self.subject))
        self._kube.wait_until(lambda: self._call(upheavals.wipe(backup)), what, timeout=self._scenario.timeout)
        self._call(upheavals.restore(backup))
        self._invariants.act("it is restored")
        # New UIDs rightly roll the pods, and a status may start again if nothing else does.
        fields = self.state_of(self._stage).get("status", {}).keys() - {"conditions"}
        self.ignore += [f"*.{ROLL}", *(f"{self.path}.status.{name}" for name in fields)]

    def _replace(self, live: Json) -> None:
        files = [each.action for each in self._scenario.stages[: self._scenario.deletion]]
        names = {name for each in files if isinstance(each, KubeObject) for name in each.metadata.annotations}
        is_known = all(isinstance(each, KubeObject) for each in files) and not is_foreign(type(self._scenario.subject))
        self._call(self._running.injector.hold())
        self._call(self._upheavals.replace(self.subject, live, names if is_known else None))
        self._invariants.act("it is replaced")
        self._call(self._running.injector.release())

    def _copy(self, live: Json) -> None:
        """Neither its coming nor its going may harm the original. The two share only the given objects."""
        before, created = self.snapshots[self._stage], set(self._kube._write_log.created.values())
        shared = [f"{at.resource}.*{at.name}.metadata" for at in self._kube._write_log.written if at not in created]
        self.ignore += [each for each in shared if each != f"{self.subject.resource}.*{self.subject.name}.metadata"]
        if not (copy := self._call(self._upheavals.copy(self.subject, live))):
            return
        for what in ("a copy", "the deletion of its copy"):
            if what != "a copy":
                self._call(self._upheavals.delete(copy))
            self._invariants.act(what)
            objects = replace(self._detector, subject=copy, patience=_COPY_PATIENCE + 2 * max(self.waits)).settle()
            if changed := without(harm(before, self._snapshot(objects)), self.ignore):
                self._fail(f"After {self._stage}, {what} changed what the original has.", changed)
        if copy in objects:
            raise Unsafe(f"Its copy is still there after it was deleted.\n{self._diagnose()}")
        self.ignore = ["*"]  # What the copy rightly leaves, no clean run has.

    def _delete_namespace(self, _: Sandbox) -> None:
        """What is outside the namespace must end as after a deletion of the object."""
        inside = [at for at in self._kube._write_log.written if at.namespace == self.namespace]
        self.ignore += [CREATES, DELETES, *(f"{at.resource}.{at.name.replace(self.namespace, '*')}" for at in inside)]
        self._call(self._upheavals.delete_namespace(self.namespace))

    def _diagnose(self) -> str:
        return self._kube._diagnose(self._scenario.subject, self.last_lines())

    def _snapshot(self, objects: dict[Address, Json]) -> Json:
        kube, outside = self._kube, self._scenario.outside
        state = to_plain(outside(kube)) if outside else None

        async def take() -> Json:
            things = await self._ledger.state()
            snapshot = take_snapshot(objects, kube._write_log, kube.namespace, state, things, has_outside=bool(outside))
            for secret in snapshot.get("secrets", {}).values():
                self.redactor.learn(
                    {"kind": "Secret", "metadata": secret["metadata"], "stringData": secret.get("data")}
                )
            for wire in objects.values():
                self.redactor.learn(wire)
            return snapshot

        return self._call(take())

    def _note(self, index: int, objects: dict[Address, Json]) -> None:
        plan, subject = self.plan, objects.get(self.subject)
        self.readiness.setdefault(self._stage, self._running.ready_of(subject))
        for record in map(orjson.loads, status_texts(subject).values() if subject else ()):
            self.has_history |= PROCEDURES.key in record
            for thing in (each for each in record.get(THINGS.key, ()) if each.get("retained")):
                self.retained.add((thing["provider"], thing["name"].replace(self.namespace, "<namespace>")))
        if index == self._scenario.deletion - 1:
            self.has_finalizers = bool(subject and subject["metadata"].get("finalizers"))
            self.acts_later = self._call(self._running.has_timers())
            verdicts = [each.get("status") for each in self.readiness.values() if each is not UNSELECTED]
            if "True" not in verdicts and not (plan.kind or plan.patience):
                raise NeverReady(
                    "It never became Ready, so the check would prove little. Put what it waits for into "
                    f"{self._scenario.example.source if self._scenario.example else '`given`'}.\n{self._diagnose()}"
                )
        if subject and self._stage.endswith("deletion") and plan.kind in (None, "namespace_deletion"):
            raise Unsafe(f"It is still there after {self._stage}.\n{self._diagnose()}")
        held = [f"{at.resource}/{at.name}" for at in objects if at.namespace == self.namespace]
        if held and plan.kind == "namespace_deletion" and index == self._scenario.deletion:
            raise Unsafe(f"The namespace cannot go, since finalizers hold {', '.join(held)}.")

    def _act(self, action: Action) -> None:
        if not isinstance(action, KubeObject):
            action(self._kube)
        else:
            hidden = secrets_in(type(action), action.to_wire())
            self.redactor.learn({"kind": "Secret", "stringData": dict(enumerate(hidden))})
            try:
                self._call(self._kube._apply(action))
            except ApiError as error:
                if (example := self._scenario.example) and not (self.plan.patience or self.plan.kind):
                    raise example.refusal(self.redactor.clean(str(error)), example.line, error) from None
                if not (self.plan.patience and is_refusal(error)):
                    raise
                self.readiness[self._stage] = REFUSED
        self._invariants.act(self._stage)

    def _remember(self, moment: Past) -> None:
        if self.plan.stale and self.plan.stale[1] == moment:
            self._moments[moment] = self._call(self.environment.now())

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
        self._tested = OperatorUnderTest(
            self._kube, self._scenario, self.schedule, past, self._ledger, self._invariants
        )

    def _stop(self) -> None:
        tested, self._tested = self._tested, None
        if tested:
            self.environment.is_seen_by_others |= tested.selects_across_namespaces()
            tested.stop()

    def _clear(self) -> None:
        if self._call(self.environment.is_shared()):
            self._is_shared = True
            is_clear, what = self.environment.clear, "the objects of a trial to go"
            self._kube.wait_until(lambda: self._call(is_clear()), what, timeout=self._scenario.timeout)
        self._kube._clean_up()

    async def _locate_subject(self) -> Address:
        subject = self._scenario.subject
        endpoint = await self._kube._cluster.cache.discovery.find(gvk_of(subject))
        return Address.of(endpoint, endpoint.key(subject.name, subject.namespace or self._kube.namespace))

    @property
    def _detector(self) -> SettleDetector:
        watched = self._kube._cluster, self._running, self.environment, self.subject, self._stage
        return SettleDetector(*watched, self._scenario.timeout, self._diagnose, self.plan.patience, self.waits)

    @property
    def _running(self) -> OperatorUnderTest:
        assert self._tested
        return self._tested


def _has_token(token: str, made: Made) -> bool:
    return made.call.ref.token == token
