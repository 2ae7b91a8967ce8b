"""Plays the scenario once, in a namespace of its own, with the faults of one plan."""

import contextlib
import re
from functools import partial

import orjson

from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.primary.metadata_keys import CREATE_AGAIN
from ctrlfwk._engine.record.status_copy import status_texts
from ctrlfwk._features.outside.entry import THINGS
from ctrlfwk._features.procedures.progress import PROCEDURES
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._model.secrets import secrets_in
from ctrlfwk._model.wire import Json, finalizers_of
from ctrlfwk.testing._clusters.address import Address
from ctrlfwk.testing._crash_point import EFFECT
from ctrlfwk.testing._harness.sandbox import Sandbox
from ctrlfwk.testing._safety.plan import Past, Plan
from ctrlfwk.testing._safety.scenario import Action, Scenario
from ctrlfwk.testing._safety.trials import upheavals
from ctrlfwk.testing._safety.trials.operator_under_test import UNSELECTED
from ctrlfwk.testing._safety.trials.rig import Rig
from ctrlfwk.testing._safety.trials.settle_detector import Crashed, NeverReady, Unsafe, settle, wait

REFUSED = {"status": "False", "reason": "NotAdmitted"}
_TOKEN = re.compile(rf"{CREATE_AGAIN}=(\w+)")


class Trial(Rig):
    def __init__(self, parent: Sandbox, scenario: Scenario, plan: Plan) -> None:
        super().__init__(parent, scenario, plan)
        self.readiness: dict[str, Json] = {}
        """The Ready condition at the end of each stage. It is `REFUSED` where the server has refused the action."""
        self.retained: set[tuple[str, ...]] = set()
        """The things that were so at some stage, as a snapshot names them."""
        self.has_history = self.has_finalizers = self.acts_later = False
        self.given: list[Address] = []
        self._past = ""

    def play(self) -> "Trial":
        with contextlib.ExitStack() as stack:
            self.kube._make_namespace(self.kube.namespace)
            stack.callback(self._clear)
            stack.callback(self.stop)
            stack.callback(self._remove_things)
            for action in self.scenario.given:
                self._act(action)
            self.given = list(self.kube._write_log.written)[1:]
            self.subject = Address.of(*self.call(self.kube._client._locate(self.scenario.subject)))
            for index, stage in enumerate(self.scenario.stages[: self.plan.last + 1]):
                self.stage = stage.name
                self._play_stage(index, stage.action)
        return self

    @property
    def has_own_effects(self) -> bool:
        """Whether steps, cleanups or hooks of the author's have run."""
        return any(each.point.kind.startswith(EFFECT) for each in self.schedule.visits)

    @property
    def must_run_alone(self) -> bool:
        """Nothing tells us that an outside system keeps namespaces apart."""
        shares = self.environment.is_shared() or any(self.namespace not in each.ref.name for each in self.ledger.made)
        return bool(shares or self.scenario.outside or (self.scenario.example and self.has_own_effects))

    def _play_stage(self, index: int, action: Action) -> None:
        plan, objects = self.plan, None
        self.environment.breaks_rollouts = plan.hangs == index
        if plan.kind == "namespace_deletion" and index == self.scenario.deletion:
            action = partial(upheavals.delete_namespace, self)
        if plan.remakes and index == plan.unseen[0]:
            self._play_seen(index, action)
            self.disconnect()
            upheavals.remake(self, self.given)
        elif index in plan.unseen:
            self.disconnect()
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
            if objects is None and plan.kind == "revert":  # The object is put back as it was before.
                self.stage, action = self.scenario.stages[index - 1]
                self._act(action)
        if plan.stale and plan.stale[0] == index:
            self.start(self._past)
            wait(self, self.running.has_served_its_cache)
            objects = None
        if objects is None:
            self.reconnect()
            objects = settle(self)
        objects = self._play_the_person(objects)
        self._check_stranger(index, objects.get(self.subject))
        self.snapshots[self.stage] = self.snapshot(objects)
        self._note(index, objects)
        self._check_invariants()
        # What a refused spec leads to is tried again at each reconcile.
        is_refused = plan.patience and self.readiness[self.stage].get("status") == "False"
        is_probed = plan.kind in (None, "restart", "gateway_404") and plan.hangs is None and not is_refused
        is_upset = plan.upset == index and self.subject in objects
        if plan.kind == "drift" and plan.upset == index:
            upheavals.delete_each_thing(self)
        elif plan.kind == "copy" and is_upset:
            upheavals.try_a_copy(self, objects[self.subject])
        elif is_probed or is_upset:
            upheavals.probe(self, objects)
        self._check_invariants()

    def _play_the_person(self, objects: dict[Address, Json]) -> dict[Address, Json]:
        """Do what `OutcomeUnknown` asks for."""
        while token := _TOKEN.search(self.running.ready_of(objects.get(self.subject)).get("message", "")):
            self.call(self.ledger.remove([each for each in self.ledger.made if each.ref.token == token[1]]))
            self.request("PATCH", self.subject.path, {"metadata": {"annotations": {CREATE_AGAIN: token[1]}}})
            objects = settle(self)
        return objects

    def _check_stranger(self, index: int, subject: Json | None) -> None:
        is_met_now = self.has_met_a_stranger and self.plan.fault and self.plan.fault.point.stage == index
        if self.ledger.trespass or (is_met_now and self.running.ready_of(subject).get("status") == "True"):
            deed = f"calls {self.ledger.trespass}" if self.ledger.trespass else "is Ready with a thing"
            cure = "Have `read` give the mark that the thing carries, and `create` store `ref.mark`"
            raise Unsafe(f"It {deed}, which has another owner's mark. {cure}.")

    def _check_invariants(self) -> None:
        if not self.has_met_a_stranger:
            self.invariants.rest(self.stage)
        if self.invariants.breach:
            raise Unsafe(self.redactor.clean(self.invariants.breach))

    def _remove_things(self) -> None:
        with contextlib.suppress(Exception):  # What has ended the trial is the news.
            self.call(self.ledger.remove(self.ledger.made))

    def _play_seen(self, index: int, action: Action) -> dict[Address, Json] | None:
        """The objects at rest, or `None` if the operator has crashed."""
        if not self.tested:
            self.start()
            wait(self, self.running.has_served_its_cache)
        injector = self.running.injector
        self.call(injector.hold())  # So that the operator meets all of the action at once, in every run.
        self.schedule.stage = index
        with upheavals.gateway_outage(self):
            self._act(action)
            self._remember(Past(index, is_answered=False))
            self.call(injector.release())
        objects = None
        with contextlib.suppress(Crashed):
            objects = settle(self)
        self.schedule.stage = None
        if injector.is_dead:
            self.stop()
            return None
        self._remember(Past(index, is_answered=True))
        return objects

    def _note(self, index: int, objects: dict[Address, Json]) -> None:
        plan, subject = self.plan, objects.get(self.subject)
        self.readiness.setdefault(self.stage, self.running.ready_of(subject))
        for record in map(orjson.loads, status_texts(subject).values() if subject else ()):
            self.has_history |= PROCEDURES.key in record
            for thing in (each for each in THINGS.decode(record.get(THINGS.key, []), "").values() if each.retained):
                self.retained.add((thing.provider, thing.name.replace(self.namespace, "<namespace>")))
        if index == self.scenario.deletion - 1:
            self.has_finalizers = bool(finalizers_of(subject))
            self.acts_later = self.call(self.running.has_timers())
            verdicts = [each.get("status") for each in self.readiness.values() if each is not UNSELECTED]
            if "True" not in verdicts and not (plan.kind or plan.patience):
                raise NeverReady(
                    "It never became Ready, so the check would prove little. Put what it waits for into "
                    f"{self.scenario.example.source if self.scenario.example else '`given`'}.\n{self.diagnose()}"
                )
        if subject and self.stage.endswith("deletion") and plan.kind in (None, "namespace_deletion"):
            raise Unsafe(f"It is still there after {self.stage}.\n{self.diagnose()}")
        held = [f"{at.resource}/{at.name}" for at in objects if at.namespace == self.namespace]
        if held and plan.kind == "namespace_deletion" and index == self.scenario.deletion:
            raise Unsafe(f"The namespace cannot go, since finalizers hold {', '.join(held)}.")

    def _act(self, action: Action) -> None:
        if not isinstance(action, KubeObject):
            action(self.kube)
        else:
            hidden = secrets_in(type(action), action.to_wire())
            self.redactor.learn({"kind": "Secret", "stringData": dict(enumerate(hidden))})
            try:
                self.call(self.kube._apply(action))
            except ApiError as error:
                if (example := self.scenario.example) and not (self.plan.patience or self.plan.kind):
                    raise example.refusal(self.redactor.clean(str(error)), example.line, error) from None
                if not (self.plan.patience and upheavals.is_refusal(error)):
                    raise
                self.readiness[self.stage] = REFUSED
        self.invariants.act(self.stage)

    def _remember(self, moment: Past) -> None:
        if self.plan.stale and self.plan.stale[1] == moment:
            self._past = self.call(self.environment.now())

    def _clear(self) -> None:
        if self.environment.is_shared():
            is_clear, what = self.environment.clear, "the objects of a trial to go"
            self.kube.wait_until(lambda: self.call(is_clear()), what, timeout=self.scenario.timeout)
        self.kube._clean_up()
