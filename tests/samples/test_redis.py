"""What needs no Redis. The upgrade itself is tested in real pods, in tests/e2e."""

from ctrlfwk.kinds import StatefulSet
from samples.redis import Cache, CacheReconciler, CacheSpec
from tests.support.command import ctrlfwk


def start(kube):
    operator = kube.run(CacheReconciler())
    cache = kube.apply(Cache(spec=CacheSpec(image="redis:1")), "shop")
    return operator, cache, kube.wait_until(lambda: kube.get(StatefulSet, "shop"))


def test_a_plan_of_a_new_image_lists_the_stages(kube, embedded, tmp_path):
    operator, cache, members = start(kube)
    kube.roll_out(members)
    kube.wait_for_ready(cache)
    operator.stop()
    edit = tmp_path / "cache.yaml"
    edit.write_text("{apiVersion: samples.ctrlfwk.com/v1, kind: Cache, metadata: {name: shop}, spec: {image: next}}")
    plan = ctrlfwk("plan", "samples.redis", "--kubeconfig", embedded.kubeconfig, "-n", kube.namespace, "-f", edit)
    assert plan.returncode == 1 and "It would run snapshot, roll." in plan.stdout


def test_a_first_image_that_never_started_is_replaced_with_no_snapshot(kube):
    _, cache, members = start(kube)
    kube.patch(cache, {"spec": {"image": "redis:2"}})
    kube.wait_for(members, lambda it: it.spec.template.spec.containers[0].image == "redis:2")


def test_the_snapshot_waits_for_members_that_are_up_and_out_of_reach(kube):
    _, cache, members = start(kube)
    kube.roll_out(members)
    kube.patch(kube.wait_for_ready(cache), {"spec": {"image": "redis:2"}})
    kube.wait_for(cache, lambda it: "no primary answers" in it.status.get_condition("Ready").message)
    assert kube.get(StatefulSet, "shop").spec.template.spec.containers[0].image == "redis:1"
