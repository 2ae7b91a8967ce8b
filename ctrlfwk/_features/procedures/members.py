"""Which pod of a StatefulSet may be replaced next. It is pure, and is given only what the server has just said."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ctrlfwk._features.readiness.pod_trouble import describe_pod, is_ready
from ctrlfwk._model.wire import Json

REVISION = "controller-revision-hash"


class Members(NamedTuple):
    stateful_set: Json
    pods: Sequence[Json]

    @property
    def names(self) -> list[str]:
        """Of the pods that it is to have, by ordinal."""
        spec = self.stateful_set["spec"]
        first = (spec.get("ordinals") or {}).get("start", 0)
        return [f"{self.stateful_set['metadata']['name']}-{first + n}" for n in range(spec.get("replicas", 1))]

    @property
    def outdated(self) -> list[Json]:
        """By ordinal."""
        by_name, wanted = {name_of(pod): pod for pod in self.pods}, self.stateful_set["status"].get("updateRevision")
        pods = (by_name[name] for name in self.names if name in by_name)
        return [pod for pod in pods if (pod["metadata"].get("labels") or {}).get(REVISION) != wanted]

    def choose(self, order: Callable[[Json], Any]) -> Json | str:
        """The pod, or else what to wait for."""
        metadata, spec, status = (self.stateful_set.get(part) or {} for part in ("metadata", "spec", "status"))
        if status.get("observedGeneration") != metadata["generation"]:
            return "its controller has yet to see the change"
        if going := [pod for pod in self.pods if "deletionTimestamp" in pod["metadata"]]:
            return f"pod {name_of(going[0])} is being deleted"
        names, outdated, ready = self.names, self.outdated, {name_of(pod) for pod in self.pods if is_ready(pod)}
        down, present = [name for name in names if name not in ready], set(map(name_of, self.pods))
        replaced = set(down).difference(map(name_of, outdated))
        for pod in (each for each in outdated if name_of(each) in down):
            # One that is only unready may recover, and the new revision may be why another is down.
            is_blocking = name_of(pod) == down[0] and replaced.isdisjoint(present)
            if not replaced or describe_pod(pod) or (is_blocking and spec.get("podManagementPolicy") != "Parallel"):
                return pod
        if down:
            return f"pod {down[0]} {'is not ready' if down[0] in present else 'does not exist yet'}"
        if extra := sorted(present.difference(names)):
            return f"pod {extra[0]} is yet to be scaled away"
        if not outdated or (spec.get("minReadySeconds") and status.get("availableReplicas", 0) < len(names)):
            return "its pods are yet to be available"
        return min(reversed(outdated), key=order)


def name_of(pod: Json) -> str:
    return str(pod["metadata"]["name"])
