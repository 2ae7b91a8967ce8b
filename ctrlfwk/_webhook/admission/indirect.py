"""A Scale or an Eviction changes an object without carrying it. This gives the write that it comes to."""

import functools
from collections.abc import Sequence
from typing import Any

from ctrlfwk._client.api import parse
from ctrlfwk._client.discovery import Discovery
from ctrlfwk._model.identity import CRD, GVK, ObjectKey
from ctrlfwk._model.objects.custom_resource import CustomResource, is_foreign
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._model.wire import Json
from ctrlfwk.kinds._index import KINDS

CARRIERS = {"scale": GVK("autoscaling", "v1", "Scale"), "eviction": GVK("policy", "v1", "Eviction")}
_SCALABLE = {("apps", "Deployment"), ("apps", "ReplicaSet"), ("apps", "StatefulSet"), ("", "ReplicationController")}
_REPLICAS = ("spec", "replicas")


def indirect_subresource(model: type[KubeObject], gvk: GVK, operations: Sequence[str]) -> str:
    """The one through which these operations can be had too, or `""`."""
    if (gvk.group, gvk.kind) == ("", "Pod"):
        return "eviction" if "DELETE" in operations else ""
    # Of another project's kind, only the cluster knows.
    may_scale = needs_crd(model, gvk) or _declared_path(model) or (gvk.group, gvk.kind) in _SCALABLE
    return "scale" if may_scale and "UPDATE" in operations else ""


def needs_crd(model: type[KubeObject], gvk: GVK) -> bool:
    """Whether it takes the kind's CRD to tell which field a Scale sets."""
    return (gvk.group, gvk.kind) not in KINDS and is_foreign(model)


async def read_indirect(
    review: Json, model: type[KubeObject], gvk: GVK, discovery: Discovery
) -> tuple[Json | None, Sequence[str]]:
    """The review as if the object itself were written, or `None` if that is gone, and the path of its replicas.

    Should the object change after this, the API server asks about a Scale again.
    """
    endpoint, declared, carrier = await discovery.find(gvk), _declared_path(model), review["object"]
    key = ObjectKey(review.get("name") or carrier["metadata"].get("name", ""), review.get("namespace", ""))
    if not (stored := parse(await endpoint.get(key) or b"{}")):
        return None, ()
    if needs_crd(model, gvk):
        crd = await (await discovery.find(CRD)).get(ObjectKey(f"{endpoint.plural}.{gvk.group}"))
        for version in _at(parse(crd or b"{}"), ("spec", "versions")) or ():
            if version["name"] == gvk.version:
                declared = _at(version, ("subresources", "scale", "specReplicasPath")) or ""
    path = declared.lstrip(".").split(".") if declared else _REPLICAS
    if review["operation"] == "UPDATE":
        return review | {"oldObject": stored, "object": _with(stored, path, _at(carrier, _REPLICAS))}, path
    is_dry = review.get("dryRun") or _at(carrier, ("deleteOptions", "dryRun"))
    return review | {"oldObject": stored, "object": None, "operation": "DELETE", "dryRun": bool(is_dry)}, path


def carrier_for(scale: Json, edited: Json, path: Sequence[str]) -> Json:
    """The Scale that has the replicas of the mutated object. It has no place for any other edit."""
    replicas = _at(edited, path)
    return scale if replicas == _at(scale, _REPLICAS) else _with(scale, _REPLICAS, replicas)


def _declared_path(model: type[KubeObject]) -> str:
    definition = model.__definition__ if issubclass(model, CustomResource) else None
    return definition.scale.spec_replicas if definition and definition.scale else ""


def _at(wire: Json, path: Sequence[str]) -> Any:
    """0 where there is nothing, which is how a Scale says 0."""
    return functools.reduce(lambda inner, name: (inner or {}).get(name, 0), path, wire)


def _with(wire: Json, path: Sequence[str], value: Any) -> Json:
    return wire | {path[0]: _with(wire.get(path[0]) or {}, path[1:], value) if path[1:] else value}
