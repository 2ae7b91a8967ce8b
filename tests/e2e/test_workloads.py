"""What an operator learns of real pods, and does to them."""

from itertools import product

from ctrlfwk.kinds import Pod, ResourceQuota, Secret, StatefulSet
from samples.webapp import DatabaseRef, WebApp, WebAppSpec
from tests.e2e import images
from tests.e2e.operators import visitor
from tests.support import rigs
from tests.support.rigs import Rig, RigSpec

ABSENT = "localhost/absent:1"


def pod(container=None, **fields):
    app = {"name": "app", "image": images.APP, **(container or {})}
    return {"containers": [app], "terminationGracePeriodSeconds": 1, **fields}


def from_secret(name):
    return {"env": [{"name": "DATABASE_DSN", "valueFrom": {"secretKeyRef": {"name": name, "key": "dsn"}}}]}


TROUBLES = {
    "image": (pod({"image": ABSENT}), "container app cannot get its image (ImagePullBackOff"),
    "crash": (pod(from_secret("database")), "exit code 3"),
    "variable": (pod(from_secret("absent")), 'CreateContainerConfigError: secret "absent" not found'),
    "volume": (
        pod(
            {"volumeMounts": [{"name": "keys", "mountPath": "/keys"}]},
            volumes=[{"name": "keys", "secret": {"secretName": "absent"}}],
        ),
        'FailedMount: MountVolume.SetUp failed for volume "keys" : secret "absent" not found',
    ),
    "room": (pod({"resources": {"requests": {"cpu": "1000"}}}), "Insufficient cpu"),
    "quota": (pod(), "exceeded quota: none"),
}


def message_of(kube, obj):
    conditions = kube.get(type(obj), obj.name, namespace=obj.namespace).status.conditions
    return "".join(each.message for each in conditions)


def test_a_webapp_names_its_missing_image_within_a_minute_and_recovers(operator, kube):
    operator.install("samples.webapp")
    kube.apply(Secret(string_data={"dsn": "first"}), "database")
    app = kube.apply(WebApp(spec=WebAppSpec(image=ABSENT, database_ref=DatabaseRef(name="database"))), "shop")
    kube.wait_until(lambda: "ImagePullBackOff" in message_of(kube, app), timeout=60)
    print(message := message_of(kube, app))
    assert ABSENT in message
    kube.wait_for_ready(kube.patch(app, {"spec": {"image": images.APP}}))


def test_each_kind_of_workload_names_each_trouble_of_its_pods(operator, kube):
    operator.install_file(rigs.__file__)
    full = kube.new_namespace()
    quota = kube.apply(ResourceQuota(metadata={"namespace": full}, spec={"hard": {"pods": "0"}}), "none")
    kube.wait_for(quota, lambda live: live.status and live.status.hard)
    kube.apply(Secret(string_data={"dsn": "broken-hunter2"}), "database")
    cases = []
    for kind, (trouble, (spec, words)) in product(rigs.KINDS, TROUBLES.items()):
        metadata = {"namespace": full if trouble == "quota" else kube.namespace}
        rig = kube.apply(Rig(metadata=metadata, spec=RigSpec(kind=kind, pod=spec)), f"{kind.lower()}-{trouble}")
        cases.append((rig, words))
    for rig, words in cases:
        try:
            kube.wait_until(lambda rig=rig, words=words: words in message_of(kube, rig), timeout=120)
        finally:
            print(message_of(kube, rig))
    assert not [rig for rig, _ in cases if "hunter2" in message_of(kube, rig) + str(kube.events(rig))]


def test_a_stateful_set_is_made_anew_while_its_pods_keep_running(operator, kube):
    def running():
        return {
            (each.metadata.uid, each.status.container_statuses[0].container_id, each.metadata.deletion_timestamp)
            for each in kube.list(Pod)
        }

    operator.install_file(rigs.__file__)
    rig = kube.wait_for_ready(kube.apply(Rig(spec=RigSpec(kind="StatefulSet", pod=pod(), more={"replicas": 2})), "db"))
    old, before = kube.get(StatefulSet, "db"), running()
    kube.wait_for_ready(kube.patch(rig, {"spec": {"more": {"podManagementPolicy": "Parallel"}}}))
    new = kube.get(StatefulSet, "db")
    assert new.metadata.uid != old.metadata.uid and new.spec.pod_management_policy == "Parallel"
    assert len(before) == 2 and running() == before
    assert {each.metadata.owner_references[0].uid for each in kube.list(Pod)} == {new.metadata.uid}


def test_a_step_can_exec_read_logs_and_forward_a_port(operator, kube):
    operator.install_file(visitor.__file__)
    app = {"env": [{"name": "DATABASE_DSN", "value": "hello"}], "readinessProbe": {"tcpSocket": {"port": 8080}}}
    kube.roll_out(kube.apply(Pod(spec=pod(app)), "host"))
    seen = kube.wait_for_ready(kube.apply(visitor.Visit(), "host")).status
    assert (seen.executed, seen.logged, seen.answered) == ("65532", "Serving", "hello")
