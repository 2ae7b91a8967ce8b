"""The sample `redis`, with a real Redis and a client that never stops writing."""

import contextlib
import itertools

import pytest

from ctrlfwk._features.readiness.pod_trouble import is_ready
from ctrlfwk.kinds import Pod, PodDisruptionBudget, Service
from samples.redis import LABEL, POD_NAME, Cache, CacheSpec
from tests.e2e import images
from tests.e2e.test_lifecycle import KILL
from tests.e2e.traffic import traffic

PATIENCE = 120


class Site:
    """A Cache, and a pod that writes to it."""

    def __init__(self, operator, kube, kubectl):
        self.operator, self.kube, self.kubectl = operator, kube, kubectl
        operator.install("samples.redis")
        self.cache = kube.apply(Cache(spec=CacheSpec(image=images.REDIS)), "cache")
        self.wait_for_ready()
        password = {"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "cache-password", "key": "password"}}}
        writer = {"name": "writer", "image": images.REDIS, "command": ["python3", "/writer.py"], "env": [password]}
        kube.apply(Pod(spec={"restartPolicy": "Never", "containers": [writer]}), "writer")
        self.wait_for_writes()

    def members(self):
        return self.kube.list(Pod, selector=LABEL)

    def images(self):
        return [pod.spec.containers[0].image for pod in self.members()]

    def redis(self, pod, *command):
        return self.kubectl.run("exec", "-n", self.kube.namespace, pod, "--", "redis-cli", *command, check=False).stdout

    def primary(self):
        return self.kube.get(Service, "cache").spec.selector[POD_NAME]

    def aim(self, image):
        self.cache = self.kube.patch(self.cache, {"spec": {"image": image}})

    def wait_for_ready(self):
        self.kube.wait_for_ready(self.cache, timeout=PATIENCE)

    def wait_for_message(self, words):
        self.kube.wait_for(self.cache, lambda it: words in it.status.get_condition("Ready").message, timeout=PATIENCE)

    def acknowledged(self):
        log = self.kubectl.run("logs", "-n", self.kube.namespace, "writer", check=False).stdout
        return {key: float(time) for key, time in map(str.split, log.splitlines())}

    def wait_for_writes(self):
        before = len(self.acknowledged())
        self.kube.wait_until(lambda: len(self.acknowledged()) > before + 100, timeout=PATIENCE)

    def check_writes(self):
        self.wait_for_writes()
        written = self.acknowledged()
        assert not written.keys() - set(self.redis(self.primary(), "keys", "*").split())
        pause = max(later - earlier for earlier, later in itertools.pairwise(written.values()))
        print(f"None of {len(written)} acknowledged writes is lost. The longest pause was {pause:.1f} s.")

    @contextlib.contextmanager
    def at_most_one_down(self):
        def count_up():
            return sum(is_ready(pod.to_wire()) and not pod.metadata.deletion_timestamp for pod in self.members())

        with traffic(count_up, pause=0.1) as counts:
            yield
        assert min(counts) == 2

    def protect(self, pod):
        spec = {"minAvailable": 1, "selector": {"matchLabels": {POD_NAME: pod}}}
        return self.kube.apply(PodDisruptionBudget.from_wire({"spec": spec}), pod)

    def kill_operator(self, stage):
        leader = self.operator.leader()
        killer = {"name": "killer", "image": images.APP, "command": ["python3", "-c", KILL, leader]}
        self.kube.apply(Pod(spec={"hostPID": True, "restartPolicy": "Never", "containers": [killer]}), f"kill-{leader}")

        def last_exit():
            [status] = self.operator.pods()[leader]["status"]["containerStatuses"]
            return status["state"].get("terminated") or status["lastState"].get("terminated")

        assert self.kube.wait_until(last_exit, timeout=PATIENCE)["exitCode"] == 137
        assert f"in the stage {stage}" in self.kube.get(Cache, "cache").status.get_condition("Ready").message
        self.operator.run("delete", "pod", leader)  # A new pod has no backoff to wait out.


@pytest.fixture
def site(operator, kube, kubectl):
    return Site(operator, kube, kubectl)


def test_an_upgrade_loses_no_write_though_the_operator_is_killed_in_each_stage(site, kube):
    # A slow snapshot and two budgets hold the upgrade at each place where the operator is to die.
    budgets = {pod: site.protect(pod) for pod in ("cache-1", "cache-0")}
    site.redis("cache-0", "config", "set", "rdb-key-save-delay", str(15_000_000 // len(site.acknowledged())))
    with site.at_most_one_down():
        site.aim(images.REDIS_NEXT)
        site.wait_for_message("cache-0 is saving")
        site.redis("cache-0", "config", "set", "rdb-key-save-delay", "0")
        site.kill_operator("snapshot")
        for pod, primary, old in (("cache-1", "cache-0", 2), ("cache-0", "cache-1", 1)):
            site.wait_for_message(f"a disruption budget holds pod {pod}")
            assert (site.primary(), site.images()) == (primary, [images.REDIS] * old + [images.REDIS_NEXT] * (3 - old))
            assert "rdb_saves:0" not in site.redis("cache-0", "info", "persistence")
            site.kill_operator("roll")
            kube.delete(budgets[pod])
        site.wait_for_ready()
    assert site.images() == [images.REDIS_NEXT] * 3
    site.check_writes()


def test_two_upgrades_that_nothing_holds_up_lose_no_write(site):
    for image, primary in ((images.REDIS_NEXT, "cache-1"), (images.REDIS, "cache-0")):
        with site.at_most_one_down():
            site.aim(image)
            site.wait_for_ready()
        assert (site.images(), site.primary()) == ([image] * 3, primary)
    site.check_writes()


def test_an_image_that_does_not_start_stops_at_one_member_and_the_old_one_heals_it(site, kube):
    spared = [pod.metadata.uid for pod in site.members()[:2]]
    with site.at_most_one_down():
        site.aim(images.REDIS_BROKEN)
        site.wait_for_message("pod cache-2 is not ready")
        kube.wait_for(
            kube.get(Pod, "cache-2"),
            lambda pod: any(each.restart_count >= 2 for each in pod.status.container_statuses or ()),
            timeout=PATIENCE,
        )
        assert site.images() == [images.REDIS, images.REDIS, images.REDIS_BROKEN]
        site.aim(images.REDIS)
        site.wait_for_ready()
    assert site.images() == [images.REDIS] * 3 and [pod.metadata.uid for pod in site.members()[:2]] == spared
    site.check_writes()


def test_a_primary_that_restarts_is_a_replica_until_someone_promotes_another(site, kube):
    site.redis("cache-0", "shutdown")
    site.wait_for_message("does not fail over")
    assert kube.wait_until(lambda: site.redis("cache-0", "role"), timeout=PATIENCE).startswith("slave")
    advice = kube.get(Cache, "cache").status.get_condition("Ready").message
    site.redis(heir := advice.split()[-1], "replicaof", "no", "one")
    site.wait_for_ready()
    assert site.primary() == heir != "cache-0"
    site.check_writes()
