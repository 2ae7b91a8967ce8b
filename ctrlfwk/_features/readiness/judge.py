"""Decides whether an object is ready, asking the cluster where the object alone does not say."""

from collections.abc import Callable, Iterator
from typing import Any

from ctrlfwk._engine.rights import Catalog, Right
from ctrlfwk._features.readiness.pod_inspector import EVENT, with_pod_reason
from ctrlfwk._features.readiness.rules import NotReady, assess
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.model import Json
from ctrlfwk._runtime.cache.sampler import Sampler

_CLAIM = GVK("", "v1", "PersistentVolumeClaim")
_STORAGE_CLASS = GVK("storage.k8s.io", "v1", "StorageClass")
_LAZY = "WaitForFirstConsumer"


def rights_to_judge(catalog: Catalog, gvk: GVK, namespace: str) -> Iterator[Right]:
    if gvk == _CLAIM:  # An operator for some namespaces gets no right outside them, and goes by the claim's events.
        yield from catalog.rights(EVENT if catalog.is_scoped else _STORAGE_CLASS, ["list"], namespace)


async def judge(
    gvk: GVK,
    wire: Json,
    obj: object,
    is_ready: Callable[[Any], object] | None,
    sampler: Sampler,
    *,
    expects_ready: bool = True,
    with_reason: bool = True,
) -> NotReady | None:
    verdict = assess(gvk, wire, obj, is_ready, expects_ready=expects_ready)
    if verdict is None or (gvk == _CLAIM and not is_ready and await _awaits_its_pod(wire, sampler)):
        return None
    return await with_pod_reason(verdict, gvk, wire, sampler) if with_reason else verdict


async def _awaits_its_pod(claim: Json, sampler: Sampler) -> bool:
    """Such a claim is bound only once a pod that uses it is scheduled, so that pod must not wait for it."""
    metadata, name = claim["metadata"], claim["spec"].get("storageClassName")
    is_placed = "volume.kubernetes.io/selected-node" in (metadata.get("annotations") or ()) or claim["spec"].get(
        "volumeName"
    )
    if not name or is_placed or metadata.get("deletionTimestamp"):
        return False
    if classes := await sampler.sample(_STORAGE_CLASS, "", {"fieldSelector": f"metadata.name={name}"}):
        return bool(classes[0].get("volumeBindingMode") == _LAZY)
    selector = f"involvedObject.uid={metadata['uid']},reason={_LAZY}"
    return bool(await sampler.sample(EVENT, metadata["namespace"], {"fieldSelector": selector}))
