"""What users and their tools do behind the operator's back, and what that must leave unchanged."""

import contextlib
from collections.abc import Iterator

from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.primary.metadata_keys import INVENTORY, MANAGED_BY
from ctrlfwk._features.children.roll import ROLL
from ctrlfwk._model.objects.custom_resource import is_foreign
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._model.wire import Json, entries_of, finalizers_of
from ctrlfwk.testing._clusters.address import Address
from ctrlfwk.testing._clusters.sweep import ignoring, is_container, read, sweep
from ctrlfwk.testing._harness.sandbox import TESTER, Sandbox
from ctrlfwk.testing._safety.comparison import Difference, changes, harm, render, spell, without
from ctrlfwk.testing._safety.snapshot import CREATES, DELETES
from ctrlfwk.testing._safety.trials.rig import Rig
from ctrlfwk.testing._safety.trials.settle_detector import Unsafe, settle, wait

_COPY_PATIENCE = 12


def probe(rig: Rig, objects: dict[Address, Json]) -> None:
    """Do to an operator at rest what must change nothing."""
    plan, before, sent = rig.plan, rig.snapshots[rig.stage], []
    if plan.kind is None:
        what, tested = "one more reconcile", rig.running
        writes = len(tested.operator.writes)
        rig.call(tested.operator._resync())
        wait(rig, tested.is_settled)
        objects, sent = rig.call(rig.environment.read_objects()), tested.operator.writes[writes:]
    else:
        what = {"gateway_404": "the 404", "restart": "a restart"}.get(plan.kind, f"the {plan.kind}")
        with gateway_outage(rig):
            if plan.kind == "replace":
                _replace(rig, objects[rig.subject])
            elif not plan.gateway:
                rig.stop()
                if plan.kind == "restore":
                    _restore(rig)
                rig.reconnect()
        objects = settle(rig)
    changed = without(changes(before, rig.snapshot(objects)), rig.ignore)
    if sent or changed:
        did = f"wrote again: {', '.join(map(str, sent[:10]))}" if sent else "changed the state"
        verdict = "It does not settle. " if plan.kind in (None, "restart") else ""
        _fail(rig, f"{verdict}After {rig.stage}, {what} {did}.", changed)


@contextlib.contextmanager
def gateway_outage(rig: Rig) -> Iterator[None]:
    """If the plan has one, it lasts through the block and one reconcile of every object."""
    if rig.plan.gateway:
        rig.call(rig.running.injector.fail_at_gateway(rig.plan.gateway))
    yield
    if rig.plan.gateway:
        rig.call(rig.running.operator._resync())
        wait(rig, rig.running.has_tried_all)
        rig.call(rig.running.end_outage())


def try_a_copy(rig: Rig, live: Json) -> None:
    """Neither its coming nor its going may harm the original. The two share only the given objects."""
    before, created = rig.snapshots[rig.stage], set(rig.kube._write_log.created.values())
    shared = [f"{at.resource}.*{at.name}.metadata" for at in rig.kube._write_log.written if at not in created]
    rig.ignore += [each for each in shared if each != f"{rig.path}.metadata"]
    copy = rig.subject._replace(name=f"copy-{rig.subject.name}"[: max(len(rig.subject.name), 40)].rstrip("-."))
    try:
        rig.call(_create(rig.kube, copy, _with_only(live, "labels", "annotations", "finalizers")))
    except ApiError as error:
        if not is_refusal(error):  # Admission may refuse a second one.
            raise
        return
    for what in ("a copy", "the deletion of its copy"):
        if what != "a copy":
            rig.request("DELETE", copy.path)
        rig.invariants.act(what)
        objects = settle(rig, copy, _COPY_PATIENCE + 2 * max(rig.waits))
        if changed := without(harm(before, rig.snapshot(objects)), rig.ignore):
            _fail(rig, f"After {rig.stage}, {what} changed what the original has.", changed)
    if copy in objects:
        raise Unsafe(f"Its copy is still there after it was deleted.\n{rig.diagnose()}")
    rig.ignore = ["*"]  # What the copy rightly leaves, no clean run has.


def delete_namespace(rig: Rig, _: Sandbox) -> None:
    """What is outside the namespace must end as after a deletion of the object."""
    inside = [at for at in rig.kube._write_log.written if at.namespace == rig.namespace]
    rig.ignore += [CREATES, DELETES, *(f"{at.resource}.{at.name.replace(rig.namespace, '*')}" for at in inside)]
    rig.request("DELETE", f"/api/v1/namespaces/{rig.namespace}")
    for address in rig.call(rig.environment.read_objects()):  # Its controller would wait 5 s before it starts.
        if address.namespace == rig.namespace:
            with ignoring(404, 409):
                rig.request("DELETE", address.path)


def remake(rig: Rig, addresses: list[Address]) -> None:
    """Delete each object, and create it again as its user once did."""
    for address in addresses:
        wire = rig.call(read(rig.kube._cluster.api, address))
        if wire and not (finalizers_of(wire) or wire.get("status") or is_container(address)):
            wire["metadata"].get("annotations", {}).pop(MANAGED_BY, None)
            rig.request("DELETE", address.path)
            rig.call(_create(rig.kube, address, _with_only(wire, "labels", "annotations")))
    rig.invariants.act("the given objects are made again")


def delete_each_thing(rig: Rig) -> None:
    things = [made for made, _ in rig.call(rig.ledger.existing())]
    for made in things:
        if rig.call(rig.ledger.remove([made])):
            rig.invariants.act(f"{made.ref.name} is deleted")
            rig.call(rig.running.operator._resync())
            settle(rig)
            marks = [each.ref.mark for each, _ in rig.call(rig.ledger.existing()) if each is not made]
            if made.ref.mark not in marks:
                cure = "Have `read` ask the system each time, and `delete` really delete"
                raise Unsafe(f"{made.ref.name} was deleted, and was not made again. {cure}.")
    # An ID that the system makes is rightly another from now on, wherever the operator has put it.
    if ids := [str(made.ref.id) for made in things if made.provider.identity != "name"]:
        changed = changes(rig.snapshots[rig.stage], rig.snapshot(settle(rig)))
        rig.ignore += [f"*.{ROLL}", *(spell(path) for path, old, _ in changed if any(id in str(old) for id in ids))]


def _fail(rig: Rig, story: str, changed: list[Difference]) -> None:
    raise Unsafe(f"{rig.redactor.clean(story)}\n{render(changed, ('before', 'after'), rig.redactor)}".strip())


def _restore(rig: Rig) -> None:
    """As Velero does by default: with new UIDs, and no status, owner references or managed fields."""
    backup = {
        at: wire
        for at, wire in rig.call(rig.environment.read_objects()).items()
        if at == rig.subject or (wire["metadata"]["uid"] in rig.kube._write_log.created and not is_container(at))
    }

    def wipe() -> bool:
        rig.call(sweep(rig.kube._cluster.api, {wire["metadata"]["uid"]: at for at, wire in backup.items()}))
        return backup.keys().isdisjoint(rig.call(rig.environment.read_objects()))

    rig.kube.wait_until(wipe, "the objects of a backup to go", timeout=rig.scenario.timeout)
    for address, wire in backup.items():
        body = _with_only(wire, "labels", "annotations", "finalizers")
        if address.resource == "jobs" and not body["spec"].get("manualSelector"):
            del body["spec"]["selector"]  # The server refuses a Job whose selector names the UID of an earlier one.
            for metadata in (body["metadata"], body["spec"]["template"]["metadata"]):
                for label in ("controller-uid", "batch.kubernetes.io/controller-uid"):
                    (metadata["labels"] or {}).pop(label, None)
        rig.call(_create(rig.kube, address, body))
        # Or the scenario's next apply could not remove a field, as `kubectl apply` would.
        if managers := [each for each in entries_of(wire) if each["manager"] == TESTER]:
            rig.request("PATCH", address.path, {"metadata": {"managedFields": managers}})
    rig.invariants.act("it is restored")
    # New UIDs rightly roll the pods, and a status may start again if nothing else does.
    fields = (backup.get(rig.subject, {}).get("status") or {}).keys() - {"conditions"}
    rig.ignore += [f"*.{ROLL}", *(f"{rig.path}.status.{name}" for name in fields)]


def _replace(rig: Rig, live: Json) -> None:
    """`kubectl replace`. Where the user's file is not known, it lacks only the record."""
    files = [each.action for each in rig.scenario.stages[: rig.scenario.deletion]]
    names = {name for each in files if isinstance(each, KubeObject) for name in each.metadata.annotations}
    is_known = all(isinstance(each, KubeObject) for each in files) and not is_foreign(type(rig.scenario.subject))
    body = _with_only(live, "name", "labels", "ownerReferences", "resourceVersion")
    body["metadata"]["annotations"] = {
        name: text
        for name, text in live["metadata"].get("annotations", {}).items()
        if (name in names if is_known else not name.startswith(INVENTORY))
    }
    rig.call(rig.running.injector.hold())
    try:
        rig.request("PUT", rig.subject.path, body)
    except ApiError as error:
        if not is_refusal(error):  # A webhook may guard what the file lacks.
            raise
    rig.invariants.act("it is replaced")
    rig.call(rig.running.injector.release())


async def _create(kube: Sandbox, address: Address, body: Json) -> None:
    body["metadata"]["name"] = address.name
    made = await kube._cluster.api.request("POST", address._replace(name="").path, body=body)
    kube._write_log.made_by_test[made["metadata"]["uid"]] = address
    kube._write_log.written[address] = None


def is_refusal(error: ApiError) -> bool:
    """Whether the schema, a rule or a webhook does not admit the object."""
    return error.code in (400, 403, 422) or error._is_invalid


def _with_only(wire: Json, *names: str) -> Json:
    metadata = {name: wire["metadata"].get(name) for name in names}
    return {name: part for name, part in wire.items() if name != "status"} | {"metadata": metadata}
