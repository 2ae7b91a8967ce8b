"""Kubernetes' own StatefulSet and disruption controllers run here, and the tests play only the kubelet."""

import pytest

from ctrlfwk import ProcedureBuilder, RequeueIn, ResourceBuilder, RolloutBuilder
from ctrlfwk._client.auth.login import Login
from ctrlfwk._deploy.plan.forms.text_form import to_text
from ctrlfwk._deploy.plan.planner import make_plan
from ctrlfwk._features.procedures.members import REVISION, Members
from ctrlfwk._features.readiness.pod_trouble import is_ready
from ctrlfwk.kinds import Pod, PodDisruptionBudget, StatefulSet
from ctrlfwk.testing._clusters.embedded.processes import ProcessGroup
from tests.support.gadgets import gadget, ready, reconciler

LABELS = {"app": "db"}


@pytest.fixture
def _ctrlfwk_rbac():
    return True


@pytest.fixture(scope="module", autouse=True)
def controllers(embedded):
    group = ProcessGroup()
    flags = [f"--kubeconfig={embedded.kubeconfig}", "--leader-elect=false", "--secure-port=0", "--kube-api-qps=500"]
    group.start(embedded._binaries / "kube-controller-manager", [*flags, "--controllers=statefulset,disruption"])
    yield
    group.close()


def members(ctx, image, strategy="OnDelete"):
    spec = {
        "replicas": ctx.object.spec.count,
        "updateStrategy": {"type": strategy},
        "selector": {"matchLabels": LABELS},
        "template": {"metadata": {"labels": LABELS}, "spec": {"containers": [{"name": "main", "image": image}]}},
    }
    builder = ResourceBuilder(ctx, StatefulSet).with_name("db").with_can_be_paused()
    return builder.with_mutator(lambda _: StatefulSet.from_wire({"spec": spec})).build()


class Database:
    def __init__(self, kube, customize=lambda builder: builder, undo=None):
        self.undo = undo
        self.kube, self.customize, self.started, self.fewest_up = kube, customize, [], 0
        self.operator, self.demo = kube.run(self.make()), gadget(kube, count=3, target="v1")
        self.until(self.is_ready)
        self.started, self.fewest_up = [], 2

    def make(self):
        def resources(ctx):
            upgrade = ProcedureBuilder(ctx, "upgrade").with_target(ctx.object.spec.target)
            stateful_set = members(ctx, upgrade.value_from("roll"))
            rollout = self.customize(RolloutBuilder(ctx, stateful_set)).build()
            return [upgrade.with_stage("roll", rollout, undo=self.undo).build(), rollout, stateful_set]

        return reconciler(resources=resources, owns=(StatefulSet,))

    def edit(self, **spec):
        self.demo = self.kube.patch(self.demo, {"spec": spec})

    def images(self):
        return [pod.spec.containers[0].image for pod in self.kube.list(Pod)]

    def is_ready(self):
        condition = ready(self.kube, self.demo)
        return condition and (condition.status, condition.observed_generation) == (
            "True",
            self.demo.metadata.generation,
        )

    def says(self, words):
        self.until(lambda: words in ready(self.kube, self.demo).message)

    def until(self, check):
        def play():
            pods = self.kube.list(Pod)
            assert sum(is_ready(pod.to_wire()) for pod in pods) >= self.fewest_up
            if result := check():
                return result
            for pod in pods:
                if not is_ready(pod.to_wire()) and (image := pod.spec.containers[0].image) != "bad":
                    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
                    self.kube.patch(pod, {"status": status}, status=True)
                    self.started.append(f"{pod.name[-1]}:{image}")
            return None

        self.kube.wait_until(play, timeout=60)


def test_the_order_the_gates_and_the_hook_are_followed(kube):
    def step_down(ctx, pod):
        hooked.append(pod.name[-1])
        return RequeueIn(0.1, "a failover") if len(hooked) == 1 else None

    def customize(builder):
        builder.with_order(lambda pod: pod.name == "db-1").with_before_replace(step_down)
        return builder.with_gate("caught-up", lambda _, pod: pod.name not in lagging)

    hooked, lagging = [], {"db-0"}
    database = Database(kube, customize)
    database.edit(target="v2")
    database.says("the gate caught-up holds pod db-0")
    plan = make_plan([database.make()], Login(kube._cluster.kubeconfig, None), namespace=kube.namespace)
    assert "It would replace db-0, db-1." in to_text(kube._cluster.call(plan))
    lagging.clear()
    database.until(database.is_ready)
    assert database.started == ["2:v2", "0:v2", "1:v2"] and hooked == ["2", "2", "0", "1"]


@pytest.mark.parametrize("cure", ["v1", "v3"])
def test_an_image_that_does_not_start_stops_at_one_member_and_another_heals_it_past_any_gate(kube, cure):
    database = Database(kube, lambda it: it.with_gate("whole", lambda *_: "bad" not in database.images()))
    database.edit(target="bad")
    database.says("pod db-2 is not ready")
    database.operator.resync()
    assert database.images() == ["v1", "v1", "bad"]
    database.edit(target=cure)
    database.until(database.is_ready)
    assert database.images() == [cure] * 3 and len(database.started) == (1 if cure == "v1" else 3)


def test_a_disruption_budget_is_honoured_and_it_can_be_scaled_in_mid_roll(kube):
    database = Database(kube)
    kube.apply(PodDisruptionBudget.from_wire({"spec": {"minAvailable": 3, "selector": {"matchLabels": LABELS}}}), "db")
    database.edit(target="v2")
    database.says("a disruption budget holds pod db-2")
    database.edit(count=4)
    database.until(database.is_ready)
    assert database.started == ["3:v2", "2:v2", "1:v2", "0:v2"]


def test_a_member_that_goes_down_during_the_hook_saves_the_next(kube):
    async def hook(ctx, pod):
        path = f"/api/v1/namespaces/{kube.namespace}/pods/db-0/status"
        patch = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
        await kube._cluster.api.request("PATCH", path, body=patch, content_type="application/merge-patch+json")

    database = Database(kube, lambda it: it.with_before_replace(hook))
    before = kube.get(Pod, "db-2").metadata.uid
    database.edit(target="v2")
    kube.wait_until(lambda: (pod := kube.get(Pod, "db-0")) and pod.spec.containers[0].image == "v2")
    assert kube.get(Pod, "db-2").metadata.uid == before


def test_a_gate_that_answers_as_a_step_does_lets_no_pod_through(kube):
    database = Database(kube, lambda it: it.with_gate("caught-up", lambda *_: RequeueIn(5)))
    database.edit(target="v2")
    database.says("Return True or False")
    assert database.images() == ["v1"] * 3


def test_a_stateful_set_that_is_paused_in_mid_roll_keeps_its_pods(kube):
    lagging = {"db-1"}
    database = Database(kube, lambda it: it.with_gate("caught-up", lambda _, pod: pod.name not in lagging))
    database.edit(target="v2")
    database.says("holds pod db-1")
    paused = kube.patch(kube.get(StatefulSet, "db"), {"metadata": {"labels": {"ctrlfwk.com/pause": ""}}})
    database.says("it is paused")
    lagging.clear()
    database.operator.resync()
    assert database.images() == ["v1", "v1", "v2"]
    kube.patch(paused, {"metadata": {"labels": {"ctrlfwk.com/pause": None}}})
    database.until(database.is_ready)


def test_a_run_that_is_being_undone_spreads_its_image_no_further(kube):
    def undo(*_):
        return RequeueIn(0.2) if "undo" in held else None

    held = {"db-1", "undo"}
    database = Database(kube, lambda it: it.with_gate("caught-up", lambda _, pod: pod.name not in held), undo)
    database.edit(target="v2")
    database.says("holds pod db-1")
    database.edit(target="v1")
    database.says("its stage is being undone")
    held.clear()
    database.until(database.is_ready)
    assert database.started == ["2:v2", "2:v1"]


def test_it_can_be_scaled_down_past_a_member_that_does_not_start(kube):
    database = Database(kube)
    database.edit(target="bad")
    database.says("pod db-2 is not ready")
    database.edit(count=2, target="v1")
    database.until(database.is_ready)
    assert database.images() == ["v1"] * 2 and database.started == []


def test_another_strategy_is_refused_before_it_is_applied(kube):
    def resources(ctx):
        return [stateful_set := members(ctx, "v1", "RollingUpdate"), RolloutBuilder(ctx, stateful_set).build()]

    kube.run(reconciler(resources=resources, owns=(StatefulSet,)))
    assert 'type="OnDelete"' in kube.wait_for_condition(gadget(kube), status=False, reason="UsageError").message
    assert kube.list(StatefulSet) == []


@pytest.mark.parametrize(
    ("pods", "policy", "chosen"),
    [
        ("old old old", "Parallel", "db-2"),
        ("old old new-unready", "Parallel", None),
        ("old old -", "Parallel", None),
        ("old-unready old -", "Parallel", None),
        ("old-unready - -", "OrderedReady", "db-0"),
        ("old-unready old new-unready", "OrderedReady", None),
        ("old-crashing old-crashing new-unready", "Parallel", "db-0"),
        ("old-crashing old old-going", "Parallel", None),
        ("old old old new", "Parallel", None),
    ],
)
def test_no_second_member_is_taken_down(pods, policy, chosen):
    def pod(ordinal, words):
        metadata = {"name": f"db-{ordinal}", "labels": {REVISION: words[:3]}}
        status = {"conditions": [{"type": "Ready", "status": str("-" not in words)}]}
        status["containerStatuses"] = [{"name": "main", "state": {"terminated": {"exitCode": int("crash" in words)}}}]
        return {"metadata": metadata | ({"deletionTimestamp": ""} if "going" in words else {}), "status": status}

    stateful_set = {
        "metadata": {"name": "db", "generation": 1},
        "spec": {"replicas": 3, "podManagementPolicy": policy},
        "status": {"observedGeneration": 1, "updateRevision": "new"},
    }
    found = Members(stateful_set, [pod(*each) for each in enumerate(pods.split()) if each[1] != "-"]).choose(bool)
    assert (None if isinstance(found, str) else found["metadata"]["name"]) == chosen
