"""What users and their tools do to whole objects."""

import json

from ctrlfwk import Unstructured
from ctrlfwk._client.api import JSON
from ctrlfwk._model.identity import ObjectKey, parse_gvk
from ctrlfwk._model.objects.kube_object import gvk_of


def stored(kube, obj):
    """As the server has it, with the record and the field managers that a model leaves out."""
    endpoint = kube._cluster.call(kube._cluster.cache.discovery.find(gvk_of(obj)))
    body = kube._cluster.call(endpoint.get(ObjectKey(obj.name, obj.namespace)))
    return body and json.loads(body)


def send(kube, method, wire, manager):
    endpoint = kube._cluster.call(kube._cluster.cache.discovery.find(parse_gvk(wire["apiVersion"], wire["kind"])))
    key = ObjectKey(wire["metadata"]["name"], wire["metadata"].get("namespace", ""))
    reply = kube._cluster.call(endpoint.write(method, key, wire, JSON, {"fieldManager": manager}))
    return Unstructured.from_wire(json.loads(reply))


def _only(wire, *parts):
    metadata = {name: value for name, value in wire["metadata"].items() if name in ("name", "namespace", *parts)}
    return {name: value for name, value in wire.items() if name != "status"} | {"metadata": metadata}


def replace(kube, obj, **metadata):
    """`kubectl replace`, with the file that it was made from."""
    wire = _only(stored(kube, obj), "labels", "resourceVersion")
    return send(kube, "PUT", wire | {"metadata": wire["metadata"] | metadata}, "kubectl-replace")


def create_from(kube, wire, **metadata):
    """A restore from a backup or, with another name, a copy."""
    wire = _only(wire, "labels", "annotations", "finalizers")
    return send(kube, "POST", wire | {"metadata": wire["metadata"] | metadata}, "velero")


def lose(kube, obj):
    """It goes, and no finalizer holds it up."""
    kube.patch(obj, {"metadata": {"finalizers": None}})
    kube.delete(obj)
