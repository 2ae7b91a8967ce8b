"""Decides whether an object is ready, asking the cluster where the object alone does not say."""

from collections.abc import Callable, Iterator
from typing import Any

from ctrlfwk._engine.outcome.blocker import Blocker, Severity, shorten
from ctrlfwk._engine.rights import Catalog, Right
from ctrlfwk._features.readiness.pod_inspector import EVENT, with_pod_reason
from ctrlfwk._features.readiness.rules import NotReady, usual_rule
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.wire import Json
from ctrlfwk._runtime.cache.sampler import Sampler
from ctrlfwk._runtime.logs.redaction import Redactor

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
    """An author's function has the last word. Where it says no, the usual rule may still know of a failure."""
    if is_ready and is_ready(obj):
        return None
    verdict = usual_rule(gvk, wire, expects_ready=expects_ready and not is_ready)
    if is_ready and not (verdict and verdict.has_failed):
        verdict = NotReady("")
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


def waiting_for(role: str, subject: str, verdict: NotReady, redactor: Redactor) -> Blocker:
    detail = shorten(redactor.clean(verdict.detail))
    if verdict.has_failed:
        return Blocker(Severity.FAILURE, f"{role}Failed", f"{subject} has failed: {detail or 'no reason is given'}")
    return Blocker(Severity.WAIT, f"{role}NotReady", f"Waiting for {subject}: {detail or 'it is not ready'}")
