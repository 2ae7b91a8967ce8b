"""Ready gives the reason of a workload's pods. Here the tests stand in for the kubelet; tests/e2e has a real one."""

from datetime import UTC, datetime, timedelta

import pytest

from ctrlfwk import DependencyBuilder, Reconciler
from ctrlfwk._features.readiness import judge
from ctrlfwk._features.readiness.pod_trouble import describe_pod
from ctrlfwk.kinds import Deployment, Event, Pod, ReplicaSet
from tests.support.rigs import KINDS, Rig, RigReconciler, RigSpec, workload

POD = {"containers": [{"name": "app", "image": "example.com/app:1"}]}
CRASH = {"terminated": {"exitCode": 3, "reason": "Error", "message": "password hunter2"}}


def container(**status):
    fixed = {"name": "app", "image": "app", "imageID": "", "ready": False, "restartCount": 0}
    return {"containerStatuses": [fixed | status]}


def waiting(reason, message="", **status):
    return container(state={"waiting": {"reason": reason, "message": message}}, **status)


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        (
            [
                waiting("ErrImagePull", "not found"),
                waiting("ImagePullBackOff", 'Back-off pulling image "app:1": ErrImagePull: not found'),
            ],
            "container app cannot get its image (ImagePullBackOff: not found)",
        ),
        (
            [
                waiting("CrashLoopBackOff", "back-off 10s", lastState=CRASH),
                container(state=CRASH, restartCount=2),
                container(state={"running": {}}, lastState=CRASH, restartCount=3),
                {"initContainerStatuses": container(state=CRASH, restartCount=1)["containerStatuses"]},
            ],
            "container app keeps crashing (CrashLoopBackOff: exit code 3)",
        ),
        (
            [container(state={"terminated": {"exitCode": 137, "reason": "OOMKilled"}})],
            "container app has crashed (exit code 137, OOMKilled)",
        ),
        ([waiting("RunContainerError", "bad variable A=hunter2")], "container app cannot start (RunContainerError)"),
        (
            [waiting("CreateContainerConfigError", "error SubPath `/hunter2` must not be an absolute path")],
            "container app cannot start (CreateContainerConfigError)",
        ),
        ([{"phase": "Failed", "reason": "Evicted", "message": "Low"}], "it has failed (Evicted: Low)"),
        (
            [
                {},
                waiting("ContainerCreating"),
                container(state={"running": {}}),
                container(state={"running": {"startedAt": "2020-01-01T00:00:00Z"}}, lastState=CRASH, restartCount=1),
                container(state={"running": {}}, lastState=CRASH, restartCount=1, ready=True),
                {"phase": "Succeeded", **container(lastState=CRASH, restartCount=1)},
            ],
            None,
        ),
    ],
)
def test_a_trouble_has_the_same_words_in_each_of_its_phases_and_quotes_no_container(statuses, expected):
    assert {describe_pod({"status": status}) for status in statuses} == {expected}


def start(kube, kind):
    rig = kube.apply(Rig(spec=RigSpec(kind=kind, pod=POD)), "web")
    return rig, kube.wait_until(lambda: kube.get(KINDS[kind], "web"))


def add_pod(kube, owner, name, status, **spec):
    if owner.kind == "Deployment":
        replicas = ReplicaSet(spec={"selector": owner.spec.selector, "template": owner.spec.template})
        owner = kube.apply(replicas, f"{owner.name}-5d8f")
    reference = {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name, "uid": owner.metadata.uid}
    metadata = {"labels": owner.spec.template.metadata.labels, "ownerReferences": [reference | {"controller": True}]}
    return kube.patch(kube.apply(Pod(metadata=metadata, spec=POD | spec), name), {"status": status}, status=True)


def observe(kube, owner, **status):
    """As its controller would. That also wakes the operator."""
    seen = {"startTime": "2030-01-01T00:00:00Z"} if owner.kind == "Job" else {"observedGeneration": 1}
    kube.patch(owner, {"status": seen | status}, status=True)


def warn(kube, about, reason, message, age=0):
    subject = {"kind": about.kind, "namespace": about.namespace, "name": about.name, "uid": about.metadata.uid}
    when = datetime.now(UTC) + timedelta(seconds=1 - age)
    event = Event(involved_object=subject, type="Warning", reason=reason, message=message, last_timestamp=when)
    kube.apply(event, f"{about.name}.{age}")


def wait_for_words(kube, rig, words):
    live = kube.wait_for(rig, lambda live: any(words in each.message for each in live.status.conditions))
    return live.status.conditions[0]


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "Pod"])
def test_each_workload_names_its_own_pod_and_watches_none(kube, kind):
    class Narrow(RigReconciler):
        owns = (KINDS[kind],)

    operator = kube.run(Narrow(), rbac=True)
    rig, owner = start(kube, kind)
    add_pod(kube, owner, "mine", waiting("CreateContainerConfigError", 'secret "login" not found'))
    stranger = add_pod(kube, owner, "stranger", waiting("InvalidImageName"))
    kube.patch(stranger, {"metadata": {"ownerReferences": None}})
    observe(kube, owner, **({"desiredNumberScheduled": 1} if kind == "DaemonSet" else {}))
    ready = wait_for_words(kube, rig, ", and pod ")
    assert ready.reason == "ResourceNotReady"
    assert ready.message.endswith(
        'mine: container app cannot start (CreateContainerConfigError: secret "login" not found)'
    )
    assert {call.verb for call in operator.calls if call.resource == "pods"} == {"list"}


def test_a_refused_pod_is_found_in_the_events_until_a_pod_is_made(kube):
    kube.run(RigReconciler(), rbac=True)
    rig, owner = start(kube, "Job")
    warn(kube, owner, "FailedCreate", 'Error creating: pods "web-x7" is forbidden: exceeded quota: none', age=60)
    observe(kube, owner)
    wait_for_words(kube, rig, "a pod cannot be created (FailedCreate: exceeded quota: none)")
    add_pod(kube, owner, "made", {"phase": "Succeeded"})
    observe(kube, owner, succeeded=1)
    kube.wait_for(rig, lambda live: live.status.conditions[0].message.endswith("it has not completed"))


def test_a_pod_that_is_slow_to_start_is_explained_by_its_events_or_its_probe(kube, monkeypatch):
    monkeypatch.setattr(judge, "_STARTUP", timedelta(0))
    kube.run(RigReconciler(), rbac=True)
    rig, owner = start(kube, "StatefulSet")
    pod = add_pod(kube, owner, "web-0", waiting("ContainerCreating"), nodeName="node")
    warn(kube, pod, "FailedMount", 'secret "keys" not found')
    observe(kube, owner, replicas=1)
    wait_for_words(kube, rig, 'pod web-0: it cannot start (FailedMount: secret "keys" not found)')
    kube.patch(pod, {"status": container(state={"running": {}})}, status=True)
    observe(kube, owner, updatedReplicas=1)
    wait_for_words(kube, rig, "pod web-0: container app does not pass its readiness or startup probe")


@pytest.mark.parametrize("may_list_pods", [True, False])
def test_a_dependency_is_explained_if_rbac_allows_and_else_nothing_is_said_of_it(kube, may_list_pods):
    class Follower(Reconciler[Rig]):
        reads = (Deployment, Pod) if may_list_pods else (Deployment,)

        def get_dependencies(self, ctx):
            return [DependencyBuilder(ctx, Deployment).with_name("web").with_wait_for_ready().with_watch().build()]

    operator = kube.run(Follower(), rbac=True)
    rig = kube.apply(Rig(spec=RigSpec(kind="Deployment", pod=POD)), "web")
    owner = kube.apply(workload(rig), "web")
    add_pod(kube, owner, "mine", waiting("ErrImagePull", "not found"))
    observe(kube, owner)
    wait_for_words(kube, rig, "0 of 1 pods are updated")
    observe(kube, owner, replicas=1, updatedReplicas=1)
    assert ("ImagePullBackOff" in wait_for_words(kube, rig, "0 of 1 pods are available").message) == may_list_pods
    assert len([call for call in operator.calls if call.code == 403]) == (not may_list_pods)
    assert not [line for line in kube.log if "(403)" in line and "DEBUG" not in line]
