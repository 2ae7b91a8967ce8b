"""What happens to an operator's pods in production, while it has work to do."""

import itertools
import json

import pytest

from ctrlfwk.kinds import ConfigMap, Deployment, Pod, Secret, Service
from samples.ensemble import LABEL, Ensemble, EnsembleSpec
from samples.webapp import DatabaseRef, WebApp, WebAppSpec
from samples.widget import Ref, Widget, WidgetSpec
from tests.e2e import images
from tests.e2e.operators import sluggard
from tests.e2e.traffic import traffic

SAMPLES = ("samples.widget", "samples.ensemble", "samples.webapp")
# From a pod that sees the node's processes: deleting a pod would send SIGTERM first, and let it give up its Lease.
KILL = """
import contextlib, os, pathlib, signal, sys
for process in pathlib.Path("/proc").glob("[0-9]*"):
    with contextlib.suppress(OSError):
        if f"HOSTNAME={sys.argv[1]}" in (process / "environ").read_text().split("\\0"):
            os.kill(int(process.name), signal.SIGKILL)
"""


def voices(kube, name):
    return {each.name for each in kube.list(ConfigMap, selector=f"{LABEL}={name}")}


def resizing(kube, choirs):
    """Gives each Ensemble another size in turn."""
    sizes, turns = itertools.cycle([9, 2, 14, 0, 5]), itertools.cycle(choirs)
    return traffic(lambda: kube.patch(next(turns), {"spec": {"voices": next(sizes)}}), pause=0.2)


def assert_settled(kube, choirs):
    for choir in map(kube.wait_for_ready, choirs):
        assert voices(kube, choir.name) == {f"{choir.name}-voice-{index}" for index in range(choir.spec.voices)}


def start_all_samples(kube):
    kube.apply(Secret(string_data={"username": "ada", "password": "x", "dsn": "first"}), "login")
    objects = (
        kube.apply(Widget(spec=WidgetSpec(secret_ref=Ref(name="login"))), "demo"),
        kube.apply(Ensemble(spec=EnsembleSpec(voices=3)), "choir"),
        kube.apply(WebApp(spec=WebAppSpec(image=images.APP, database_ref=DatabaseRef(name="login"))), "shop"),
    )
    return [kube.wait_for_ready(each) for each in objects]


@pytest.mark.parametrize("shards", [1, 3])
def test_a_rolling_update_loses_no_work(operator, kube, shards):
    operator.install("samples.ensemble", "--replicas=2", f"--shards={shards}")
    choirs = [kube.apply(Ensemble(spec=EnsembleSpec(voices=1)), f"choir-{index}") for index in range(3)]
    before = operator.pods().keys()
    with resizing(kube, choirs) as edits:
        operator.restart()
    assert len(edits) > len(choirs) and len(operator.pods().keys() - before) == 2
    assert_settled(kube, choirs)


def test_the_standby_takes_over_from_a_killed_leader(operator, kube):
    operator.install("samples.ensemble", "--replicas=2")
    choirs = [kube.apply(Ensemble(spec=EnsembleSpec(voices=1)), f"choir-{index}") for index in range(3)]
    leader = operator.leader()
    [standby] = operator.pods().keys() - {leader}
    killer = {"name": "killer", "image": images.APP, "command": ["python3", "-c", KILL, leader]}

    def last_exit():
        return operator.pods()[leader]["status"]["containerStatuses"][0]["lastState"].get("terminated")

    with resizing(kube, choirs):
        kube.apply(Pod(spec={"hostPID": True, "restartPolicy": "Never", "containers": [killer]}), "killer")
        assert kube.wait_until(last_exit)["exitCode"] == 137
        assert operator.leader() == leader  # It had no time to give up its Lease.
        # The kubelet restarts the container, which would be as likely to win the Lease as the standby.
        operator.run("annotate", "pod", leader, "controller.kubernetes.io/pod-deletion-cost=-1")
        operator.scale(1)
        assert operator.leader() == standby
    assert_settled(kube, choirs)


def test_a_pod_that_is_deleted_while_it_imports_ends_without_being_killed(operator, kube):
    operator.install_file(sluggard.__file__, wait=False)
    [pod] = kube.wait_until(operator.pods)
    kube.wait_until(lambda: "Importing" in operator.run("logs", pod).stdout)
    # The kubelet would wait an hour before it sent SIGKILL.
    assert operator.run("delete", "pod", pod, "--grace-period=3600", "--timeout=60s").returncode == 0


@pytest.mark.parametrize("released", images.RELEASED, ids=images.RELEASED.get)
def test_an_upgrade_from_the_released_image_and_back_disturbs_nothing(operator, kube, released):
    def children():
        found = [each for kind in (ConfigMap, Service, Pod) for each in kube.list(kind)]
        # Today's WebApp has made this a credential, which keeps the value and adds an annotation.
        session = kube.get(Secret, "shop-session")
        versions = {(each.kind, each.name, each.metadata.uid, each.metadata.resource_version) for each in found}
        # Today's WebApp uses with_depends_on and that of 1.0 does not, so this one annotation comes and goes.
        shop = kube.get(Deployment, "shop")
        annotations = shop.metadata.annotations.keys() - {"ctrlfwk.com/depends-on"}
        return versions, session.metadata.uid, session.data, shop.metadata.uid, shop.spec, annotations

    operator.install(*SAMPLES, image=released)
    objects = start_all_samples(kube)
    choir = objects[1]
    for image, size in ((images.SAMPLES, 2), (released, 4)):
        before = children()
        operator.install(*SAMPLES, image=image)
        leader = operator.leader()
        assert operator.pods()[leader]["spec"]["containers"][0]["image"] == image
        for name in ("widget", "ensemble", "webapp"):
            done = f'controller_runtime_reconcile_total{{controller="{name}",result="success"}} 0.0'
            kube.wait_until(lambda done=done, leader=leader: done not in operator.metrics(f"pods/{leader}:8080"))
        assert children() == before
        # Each version prunes what the other one recorded.
        kube.patch(choir, {"spec": {"voices": size}})
        assert_settled(kube, [choir])
        operator.check_health()
    for each in objects:
        kube.delete(each)
        kube.wait_until_gone(each)
    assert "ctrlfwk" not in json.dumps(kube.get(Secret, "login").metadata.annotations)


def test_an_uninstall_leaves_no_finalizer_and_no_child_behind(operator, kube, kubectl):
    operator.install(*SAMPLES)
    assert all(each.metadata.finalizers for each in start_all_samples(kube))
    assert "ctrlfwk" in json.dumps(kube.get(Secret, "login").metadata.annotations)
    operator.check_health()
    operator.delete_objects()

    def left():
        return kubectl("get", "all,configmaps,secrets", "-n", kube.namespace, "-o", "name").split()

    kube.wait_until(lambda: left() == ["configmap/kube-root-ca.crt", "secret/login"])
    operator.uninstall()
    assert "ctrlfwk" not in json.dumps(kube.get(Secret, "login").metadata.annotations)
    assert "ctrlfwk" not in kubectl("get", "crds,clusterroles,clusterrolebindings", "-o", "name")
    kubectl("delete", "namespace", kube.namespace, operator.namespace, "--timeout=60s")
