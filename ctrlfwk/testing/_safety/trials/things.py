"""What a trial does about outside things, between the operator's turns."""

import operator
import re
from functools import partial

from ctrlfwk._client.api import MERGE
from ctrlfwk._engine.primary.metadata_keys import CREATE_AGAIN
from ctrlfwk._model.model import Json
from ctrlfwk.testing._safety.trials.ledger import Made
from ctrlfwk.testing._safety.trials.rig import Rig
from ctrlfwk.testing._safety.trials.settle_detector import Unsafe
from ctrlfwk.testing._traffic.address import Address


def play_the_person(rig: Rig, objects: dict[Address, Json]) -> dict[Address, Json]:
    """Do what `OutcomeUnknown` asks for."""
    while token := re.search(
        f"{CREATE_AGAIN}=(\\w+)", rig.running.ready_of(objects.get(rig.subject)).get("message", "")
    ):
        rig.call(rig.ledger.remove(partial(_has_token, token[1])))
        patch = {"metadata": {"annotations": {CREATE_AGAIN: token[1]}}}
        rig.call(rig.kube._cluster.api.request("PATCH", rig.subject.path, body=patch, content_type=MERGE))
        objects = rig.detector.settle()
    return objects


def delete_each_thing(rig: Rig) -> None:
    for made, _ in rig.call(rig.ledger.existing()):
        if rig.call(rig.ledger.remove(partial(operator.is_, made))):
            rig.invariants.act(f"{made.call.ref.name} is deleted")
            rig.call(rig.running.reconcile_all())
            rig.detector.settle()
            if not any(
                each is not made and each.call.ref.mark == made.call.ref.mark
                for each, _ in rig.call(rig.ledger.existing())
            ):
                cure = "Have `read` ask the system each time, and `delete` really delete"
                raise Unsafe(f"{made.call.ref.name} was deleted, and was not made again. {cure}.")


def check_stranger(rig: Rig, subject: Json | None) -> None:
    is_met_now = (
        rig.has_met_a_stranger and rig.plan.fault and rig.scenario.stages[rig.plan.fault.point.stage].name == rig.stage
    )
    if rig.ledger.trespass or (is_met_now and rig.running.ready_of(subject).get("status") == "True"):
        deed = f"calls {rig.ledger.trespass}" if rig.ledger.trespass else "is Ready with a thing"
        cure = "Have `read` give the mark that the thing carries, and `create` store `ref.mark`"
        raise Unsafe(f"It {deed}, which has another owner's mark. {cure}.")


def _has_token(token: str, made: Made) -> bool:
    return made.call.ref.token == token
