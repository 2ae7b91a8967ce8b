"""Looks at the pods of a workload that is not ready, so that Ready can give their own reason.

Nothing is watched: a cluster has many pods, and a reconcile that waits comes round again by itself.
"""

import asyncio
from datetime import timedelta

from ctrlfwk._client.errors import ApiError
from ctrlfwk._features.readiness import pod_trouble
from ctrlfwk._features.readiness.rules import NotReady
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.selectors.selector import to_selector
from ctrlfwk._model.wire import Json, controller_of
from ctrlfwk._runtime.cache.sampler import Sampler
from ctrlfwk._runtime.logs.log import log

POD, EVENT = GVK("", "v1", "Pod"), GVK("", "v1", "Event")
_WORKLOADS = frozenset(
    [("apps", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")]
    + [("batch", "Job"), ("", "ReplicationController"), ("", "Pod")]
)
# A younger pod is taken to be starting, so that a sound rollout reads no events.
_STARTUP = timedelta(seconds=10)
_LONGEST_SECONDS = 5


def is_workload(gvk: GVK) -> bool:
    return (gvk.group, gvk.kind) in _WORKLOADS


async def with_pod_reason(verdict: NotReady, gvk: GVK, wire: Json, sampler: Sampler) -> NotReady:
    """The verdict, with the pods' reason if one can be found. Looking for it fails no reconcile."""
    if not (is_workload(gvk) and wire.get("status")):  # With no status, no controller has made a pod.
        return verdict
    try:
        async with asyncio.timeout(_LONGEST_SECONDS):
            if gvk.kind == "Pod":
                _, reason = await _find_trouble([wire], sampler)
                return verdict._replace(detail=reason or verdict.detail)
            # Once a Deployment's deadline has passed, the usual rule speaks only of that.
            if reason := pod_trouble.describe_condition(wire, "ReplicaFailure"):
                reason = None if verdict.detail.startswith(reason.partition(":")[0]) else reason
            else:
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
    refusal = pod_trouble.describe_event(await _warnings(workload, sampler), ["FailedCreate"], since)
    return refusal and f"a pod cannot be created ({refusal})"


async def _find_trouble(pods: list[Json], sampler: Sampler) -> tuple[Json, str | None]:
    """One pod, and its trouble. The newest come first, since they are of the latest spec."""
    living = [pod for pod in pods if not pod["metadata"].get("deletionTimestamp")]
    living.sort(key=lambda pod: (pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]), reverse=True)
    for pod in living:
        if reason := pod_trouble.describe_pod(pod):
            return pod, reason
    slow = next(filter(_is_slow, living), None)
    if slow is None:
        return {}, None
    if not pod_trouble.has_no_container_yet(slow):
        return slow, pod_trouble.describe_unready(slow)
    failure = pod_trouble.describe_event(await _warnings(slow, sampler), pod_trouble.SETUP_EVENTS)
    return slow, failure and f"it cannot start ({failure})"


async def _warnings(wire: Json, sampler: Sampler) -> list[Json]:
    selector = f"involvedObject.uid={wire['metadata']['uid']},type=Warning"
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


def _is_slow(pod: Json) -> bool:
    return pod_trouble.age(pod["metadata"]["creationTimestamp"]) > _STARTUP and not pod_trouble.is_ready(pod)
