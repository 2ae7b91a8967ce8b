"""Why a workload's pods do not run, read from their status and their events.

The words stay the same while the trouble does, since each change rewrites a condition and records an event. So they
hold no count and no time. Nor do they quote a container or its runtime, which may repeat a Secret that we never read.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta

from ctrlfwk._features.readiness.rules import condition_in, why
from ctrlfwk._model.wire import Json

# The kubelet's own words, which name an image, a Secret or a key, and no value.
_QUOTABLE = ("ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError")
_STARTING = ("ContainerCreating", "PodInitializing")
# After this long the kubelet, too, forgets that a container has crashed.
_RECOVERED = timedelta(minutes=10)
_NOISE = re.compile(
    r'\(combined from similar events\): |Back-off pulling image "[^"]*": ErrImagePull: |Error creating: '
    r'|pods "[^"]*" is forbidden: | (no new claims to deallocate, )?preemption: .*'
)
SETUP_EVENTS = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")


def describe_pod(pod: Json) -> str | None:
    """`None` for a pod that is well, or that is only still starting."""
    status = pod.get("status", {})
    if is_ready(pod) or status.get("phase") == "Succeeded":
        return None
    if (scheduled := condition_in(pod.get("status", {}), "PodScheduled")).get("status") == "False":
        return f"it cannot be scheduled ({_quote(scheduled)})"
    if status.get("phase") == "Failed" and status.get("reason"):
        return f"it has failed ({_quote(status)})"
    for container in _containers(pod):
        if not container.get("ready") and (trouble := _describe_container(container)):
            return f"container {container['name']} {trouble}"
    return None


def _describe_container(container: Json) -> str | None:
    state = container.get("state", {})
    waiting = state.get("waiting", {})
    # A pull that fails alternates between these two.
    reason = "ImagePullBackOff" if waiting.get("reason") == "ErrImagePull" else waiting.get("reason")
    if reason in _QUOTABLE:
        # The kubelet quotes a bad subPath after it has filled in the variables.
        is_safe = "subpath" not in waiting.get("message", "").lower()
        what = "cannot start" if reason == "CreateContainerConfigError" else "cannot get its image"
        return f"{what} ({_quote({'reason': reason, 'message': is_safe and waiting.get('message')})})"
    if (started := state.get("running", {}).get("startedAt")) and age(started) > _RECOVERED:
        return None
    ended = state.get("terminated") or container.get("lastState", {}).get("terminated")
    if ended and (container.get("restartCount") or reason == "CrashLoopBackOff"):
        return f"keeps crashing (CrashLoopBackOff: {_ending(ended)})"
    if ended and ended.get("exitCode"):
        return f"has crashed ({_ending(ended)})"
    return f"cannot start ({reason})" if reason and reason not in _STARTING else None


def describe_unready(pod: Json) -> str | None:
    """For a pod that has had time to start, and has no other trouble."""
    for container in pod.get("status", {}).get("containerStatuses", ()):
        if "running" in container.get("state", {}) and not container.get("ready"):
            return f"container {container['name']} does not pass its readiness or startup probe"
    return None


def describe_event(events: Iterable[Json], reasons: Sequence[str], since: str = "") -> str | None:
    """The latest with one of these reasons."""
    fitting = [each for each in events if each.get("reason") in reasons and _last_seen(each) >= since]
    return _quote(max(fitting, key=_last_seen)) if fitting else None


def has_no_container_yet(pod: Json) -> bool:
    """The kubelet is at its volumes or its network, and tells of a failure there only in an event."""
    states = [each.get("state", {}).get("waiting", {}).get("reason") for each in _containers(pod)]
    return bool(pod["spec"].get("nodeName")) and all(state in _STARTING for state in states)


def is_ready(pod: Json) -> bool:
    return condition_in(pod.get("status", {}), "Ready").get("status") == "True"


def age(timestamp: str) -> timedelta:
    return datetime.now(UTC) - datetime.fromisoformat(timestamp)


def _containers(pod: Json) -> list[Json]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _ending(ended: Json) -> str:
    reason = ended.get("reason")
    return f"exit code {ended.get('exitCode')}" + (f", {reason}" if reason not in (None, "Error", "Completed") else "")


def _quote(source: Json) -> str:
    return _NOISE.sub("", why(source))


def _last_seen(event: Json) -> str:
    return str(event.get("lastTimestamp") or event["metadata"]["creationTimestamp"])
