"""Puts a stored sample into a cluster, and takes it out again."""

import contextlib
import json

from ctrlfwk import Unstructured
from ctrlfwk._client.api import JSON, MERGE
from ctrlfwk._model.identity import ObjectKey, parse_gvk
from ctrlfwk.kinds import ConfigMap, Job, Lease, Namespace, Secret

HOME, FAR = "stored-home", "stored-far"


def listed(kube, *kinds):
    return [each for kind in kinds for namespace in (HOME, FAR) for each in kube.list(kind, namespace=namespace)]


def names(kube):
    return sorted(each.name for each in listed(kube, ConfigMap, Secret))


@contextlib.contextmanager
def cleared_afterwards(kube, kind):
    """The samples name their namespaces, so all tests share those."""
    kube.install(kind)
    for namespace in (HOME, FAR):
        kube.apply(Namespace(), namespace)
    yield
    for operator in kube._operators:
        operator.stop()
    for each in listed(kube, kind, ConfigMap, Secret, Lease, Job):
        if each.metadata.finalizers:
            kube.patch(each, {"metadata": {"finalizers": None}})
        kube.delete(each)


def restore(kube, objects):
    """Create each object as it was, with its field managers and its status."""

    async def create(wire):
        endpoint = await kube._cluster.cache.discovery.find(parse_gvk(wire["apiVersion"], wire["kind"]))
        key = ObjectKey(wire["metadata"]["name"], wire["metadata"].get("namespace", ""))
        await endpoint.write("POST", key, wire, JSON, {})
        # A create is recorded under its own manager, so the old ones are put back afterwards.
        return await endpoint.write(
            "PATCH",
            key,
            {"metadata": {"managedFields": wire["metadata"].get("managedFields")}},
            MERGE,
            {},
        )

    uids = {}
    for wire in objects:
        text = json.dumps(wire)
        for old, new in uids.items():
            text = text.replace(old, new)
        wire = json.loads(text)
        old = wire["metadata"].pop("uid")
        made = Unstructured.from_wire(json.loads(kube._cluster.call(create(wire))))
        uids[old] = made.metadata.uid
        if "status" in wire:
            kube.patch(made, {"status": wire["status"]}, status=True)
