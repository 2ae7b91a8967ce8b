"""What is done to an operator at rest, and must change nothing or harm nothing."""

from dataclasses import replace

from ctrlfwk._features.children.roll import ROLL
from ctrlfwk._model.model import Json
from ctrlfwk._model.objects.custom_resource import is_foreign
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk.testing._harness.sandbox import Sandbox
from ctrlfwk.testing._safety.comparison import Difference, changes, harm, render, without
from ctrlfwk.testing._safety.snapshot import CREATES, DELETES
from ctrlfwk.testing._safety.trials.rig import Rig
from ctrlfwk.testing._safety.trials.settle_detector import Unsafe
from ctrlfwk.testing._traffic.address import Address

_COPY_PATIENCE = 12


def probe(rig: Rig, objects: dict[Address, Json]) -> None:
    """Do to an operator at rest what must change nothing."""
    plan, before, sent = rig.plan, rig.snapshots[rig.stage], []
    if plan.probe == "reconcile":
        what, tested = "one more reconcile", rig.running
        writes = len(tested.operator.writes)
        rig.call(tested.reconcile_all())
        rig.detector.wait(tested.is_settled)
        objects, sent = rig.call(rig.environment.read_objects()), tested.operator.writes[writes:]
    else:
        what = "the 404" if plan.gateway else "a restart" if plan.probe else f"the {plan.kind}"
        with rig.gateway_outage():
            if plan.kind == "replace":
                _replace(rig, objects[rig.subject])
            elif not plan.gateway:
                rig.stop()
                if plan.kind == "restore":
                    _restore(rig)
                rig.reconnect()
        objects = rig.detector.settle()
    changed = without(changes(before, rig.snapshot(objects)), rig.ignore)
    if sent or changed:
        did = f"wrote again: {', '.join(map(str, sent[:10]))}" if sent else "changed the state"
        _fail(rig, f"{'It does not settle. ' * bool(plan.probe)}After {rig.stage}, {what} {did}.", changed)


def _fail(rig: Rig, story: str, changed: list[Difference]) -> None:
    raise Unsafe(f"{rig.redactor.clean(story)}\n{render(changed, ('before', 'after'), rig.redactor)}".strip())


def _restore(rig: Rig) -> None:
    upheavals, what = rig.upheavals, "the objects of a backup to go"
    backup = rig.call(upheavals.back_up(rig.subject))
    rig.kube.wait_until(lambda: rig.call(upheavals.wipe(backup)), what, timeout=rig.scenario.timeout)
    rig.call(upheavals.restore(backup))
    rig.invariants.act("it is restored")
    # New UIDs rightly roll the pods, and a status may start again if nothing else does.
    fields = (backup.get(rig.subject, {}).get("status") or {}).keys() - {"conditions"}
    rig.ignore += [f"*.{ROLL}", *(f"{rig.path}.status.{name}" for name in fields)]


def _replace(rig: Rig, live: Json) -> None:
    files = [each.action for each in rig.scenario.stages[: rig.scenario.deletion]]
    names = {name for each in files if isinstance(each, KubeObject) for name in each.metadata.annotations}
    is_known = all(isinstance(each, KubeObject) for each in files) and not is_foreign(type(rig.scenario.subject))
    rig.call(rig.running.injector.hold())
    rig.call(rig.upheavals.replace(rig.subject, live, names if is_known else None))
    rig.invariants.act("it is replaced")
    rig.call(rig.running.injector.release())


def try_a_copy(rig: Rig, live: Json) -> None:
    """Neither its coming nor its going may harm the original. The two share only the given objects."""
    before, created = rig.snapshots[rig.stage], set(rig.kube._write_log.created.values())
    shared = [f"{at.resource}.*{at.name}.metadata" for at in rig.kube._write_log.written if at not in created]
    rig.ignore += [each for each in shared if each != f"{rig.subject.resource}.*{rig.subject.name}.metadata"]
    if not (copy := rig.call(rig.upheavals.copy(rig.subject, live))):
        return
    for what in ("a copy", "the deletion of its copy"):
        if what != "a copy":
            rig.call(rig.upheavals.delete(copy))
        rig.invariants.act(what)
        objects = replace(rig.detector, subject=copy, patience=_COPY_PATIENCE + 2 * max(rig.waits)).settle()
        if changed := without(harm(before, rig.snapshot(objects)), rig.ignore):
            _fail(rig, f"After {rig.stage}, {what} changed what the original has.", changed)
    if copy in objects:
        raise Unsafe(f"Its copy is still there after it was deleted.\n{rig.diagnose()}")
    rig.ignore = ["*"]  # What the copy rightly leaves, no clean run has.


def delete_namespace(rig: Rig, _: Sandbox) -> None:
    """What is outside the namespace must end as after a deletion of the object."""
    inside = [at for at in rig.kube._write_log.written if at.namespace == rig.namespace]
    rig.ignore += [CREATES, DELETES, *(f"{at.resource}.{at.name.replace(rig.namespace, '*')}" for at in inside)]
    rig.call(rig.upheavals.delete_namespace(rig.namespace))
