"""Decides whether an object is ready, asking the cluster where the object alone does not say.

A workload's pods are looked at, so that Ready can give their own reason. Nothing is watched: a cluster has many pods,
and a reconcile that waits comes round again by itself.
"""

import asyncio
from collections.abc import Iterator
from datetime import timedelta

from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.outcome.blocker import Blocker, Severity, shorten
from ctrlfwk._engine.rights import Catalog, Right
from ctrlfwk._engine.steps.builder import Declaration
from ctrlfwk._engine.steps.resource import Resource
from ctrlfwk._features.readiness import pod_trouble
from ctrlfwk._features.readiness.rules import NotReady, usual_rule
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.selectors.selector import to_selector
from ctrlfwk._model.wire import Json, annotations_of, controller_of, key_of
from ctrlfwk._runtime.cache.sampler import Sampler
from ctrlfwk._runtime.logs.log import log
from ctrlfwk._runtime.session import Session

POD, EVENT = GVK("", "v1", "Pod"), GVK("", "v1", "Event")
_WORKLOADS = frozenset(
    [("apps", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")]
    + [("batch", "Job"), ("", "ReplicationController"), ("", "Pod")]
)
# A younger pod is taken to be starting, so that a sound rollout reads no events.
_STARTUP = timedelta(seconds=10)
_LONGEST_SECONDS = 5
_CLAIM = GVK("", "v1", "PersistentVolumeClaim")
_STORAGE_CLASS = GVK("storage.k8s.io", "v1", "StorageClass")
_LAZY = "WaitForFirstConsumer"


def rights_to_judge(catalog: Catalog, gvk: GVK, namespace: str) -> Iterator[Right]:
    if gvk == _CLAIM:  # An operator for some namespaces gets no right outside them, and goes by the claim's events.
        yield from catalog.rights(EVENT if catalog.is_scoped else _STORAGE_CLASS, ["list"], namespace)


async def judge(
    declared: Declaration, wire: Json, obj: object, session: Session, *, expects_ready: bool, with_reason: bool = True
) -> Blocker | None:
    """An author's function has the last word. Where it says no, the usual rule may still know of a failure."""
    gvk, is_ready = declared._gvk, declared._is_ready
    if is_ready and is_ready(obj):
        return None
    verdict = usual_rule(gvk, wire, expects_ready=expects_ready and not is_ready)
    if is_ready and not (verdict and verdict.has_failed):
        verdict = NotReady("")
    if verdict is None or (gvk == _CLAIM and not is_ready and await _awaits_its_pod(wire, session.sampler)):
        return None
    if with_reason:
        verdict = await _with_pod_reason(verdict, gvk, wire, session.sampler)
    return waiting_for(declared, key_of(wire), verdict, session)


async def _awaits_its_pod(claim: Json, sampler: Sampler) -> bool:
    """Such a claim is bound only once a pod that uses it is scheduled, so that pod must not wait for it."""
    name = claim["spec"].get("storageClassName")
    is_placed = "volume.kubernetes.io/selected-node" in annotations_of(claim) or claim["spec"].get("volumeName")
    if not name or is_placed or claim["metadata"].get("deletionTimestamp"):
        return False
    if classes := await sampler.sample(_STORAGE_CLASS, "", {"fieldSelector": f"metadata.name={name}"}):
        return bool(classes[0].get("volumeBindingMode") == _LAZY)
    return bool(await _events_of(claim, f"reason={_LAZY}", sampler))


def waiting_for(declared: Declaration, key: ObjectKey, verdict: NotReady, session: Session) -> Blocker:
    role, subject = "Resource" if isinstance(declared, Resource) else "Dependency", declared._describe(key)
    detail = shorten(session.redactor.clean(verdict.detail))
    if verdict.has_failed:
        return Blocker(Severity.FAILURE, f"{role}Failed", f"{subject} has failed: {detail or 'no reason is given'}")
    return Blocker(Severity.WAIT, f"{role}NotReady", f"Waiting for {subject}: {detail or 'it is not ready'}")


def is_workload(gvk: GVK) -> bool:
    return (gvk.group, gvk.kind) in _WORKLOADS


async def _with_pod_reason(verdict: NotReady, gvk: GVK, wire: Json, sampler: Sampler) -> NotReady:
    """The verdict, with the pods' reason if one can be found. Looking for it fails no reconcile."""
    if not (is_workload(gvk) and wire.get("status")):  # With no status, no controller has made a pod.
        return verdict
    try:
        async with asyncio.timeout(_LONGEST_SECONDS):
            if gvk.kind == "Pod":
                _, reason = await _find_trouble([wire], sampler)
                return verdict._replace(detail=reason or verdict.detail)
            reason = await _describe_workload(gvk.kind, wire, sampler)
    except (ApiError, TimeoutError) as error:
        log.debug("Cannot look at the pods of {} {}: {!r}", gvk.kind, wire["metadata"]["name"], error)
        return verdict
    return verdict._replace(detail=", and ".join(filter(None, [verdict.detail, reason])))


async def _describe_workload(kind: str, workload: Json, sampler: Sampler) -> str | None:
    selector = workload["spec"]["selector"]
    labels = to_selector({"matchLabels": selector} if kind == "ReplicationController" else selector).labels
    found = await sampler.sample(POD, workload["metadata"]["namespace"], {"labelSelector": labels})
    pods = [pod for pod in found if is_made_by(pod, kind, workload)]
    pod, reason = await _find_trouble(pods, sampler)
    if reason:
        return f"pod {pod['metadata']['name']}: {reason}"
    if not _lacks_pods(kind, workload, pods):
        return None
    # A refusal from before the newest pod was made has been overcome.
    since = max((pod["metadata"]["creationTimestamp"] for pod in pods), default="")
    refusal = pod_trouble.describe_event(await _events_of(workload, "type=Warning", sampler), ["FailedCreate"], since)
    return refusal and f"a pod cannot be created ({refusal})"


async def _find_trouble(pods: list[Json], sampler: Sampler) -> tuple[Json, str | None]:
    """One pod, and its trouble. The newest come first, since they are of the latest spec."""
    living = [pod for pod in pods if not pod["metadata"].get("deletionTimestamp")]
    living.sort(key=lambda pod: (pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]), reverse=True)
    for pod in living:
        if reason := pod_trouble.describe_pod(pod):
            return pod, reason
    old = (pod for pod in living if pod_trouble.age(pod["metadata"]["creationTimestamp"]) > _STARTUP)
    slow = next((pod for pod in old if not pod_trouble.is_ready(pod)), None)
    if slow is None:
        return {}, None
    if not pod_trouble.has_no_container_yet(slow):
        return slow, pod_trouble.describe_unready(slow)
    failure = pod_trouble.describe_event(await _events_of(slow, "type=Warning", sampler), pod_trouble.SETUP_EVENTS)
    return slow, failure and f"it cannot start ({failure})"


async def _events_of(wire: Json, term: str, sampler: Sampler) -> list[Json]:
    selector = f"involvedObject.uid={wire['metadata']['uid']},{term}"
    return await sampler.sample(EVENT, wire["metadata"]["namespace"], {"fieldSelector": selector})


def is_made_by(pod: Json, kind: str, workload: Json) -> bool:
    """A selector may match the pods of others too."""
    owner = controller_of(pod["metadata"])
    if owner and kind == "Deployment":
        # Its ReplicaSets are named after it, with the template's hash. A very long name is cut to make room.
        name, stem = workload["metadata"]["name"], owner["name"].rpartition("-")[0]
        return bool(owner["kind"] == "ReplicaSet" and stem == (name[: len(stem)] if len(owner["name"]) > 250 else name))
    return bool(owner and owner["uid"] == workload["metadata"]["uid"])


def _lacks_pods(kind: str, workload: Json, pods: list[Json]) -> bool:
    """For the kinds that tell of a pod that was refused only in an event."""
    spec, status = workload["spec"], workload["status"]
    if kind == "StatefulSet":  # It makes its next pod only once the others are ready.
        is_its_turn = spec.get("podManagementPolicy") == "Parallel" or all(map(pod_trouble.is_ready, pods))
        return bool(is_its_turn and status.get("replicas", 0) < spec.get("replicas", 1))
    if kind == "DaemonSet":
        return bool(status.get("currentNumberScheduled", 0) < status.get("desiredNumberScheduled", 0))
    return kind == "Job" and not (status.get("active") or spec.get("suspend"))
