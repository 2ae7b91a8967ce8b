"""A child's `managedFields` can be wiped while its kind's conversion webhook is down."""

from ctrlfwk import CustomResource, Model, Reconciler, ResourceBuilder
from ctrlfwk.kinds import ConfigMap


class KeeperSpec(Model):
    names: list[str] = []


class Keeper(CustomResource, group="wiped.test", version="v1"):
    spec: KeeperSpec


class KeeperReconciler(Reconciler[Keeper]):
    owns = (ConfigMap,)

    def get_resources(self, ctx):
        builders = (ResourceBuilder(ctx, ConfigMap).with_name(name) for name in ctx.object.spec.names)
        return [each.with_mutator(lambda _: ConfigMap()).build() for each in builders]


def test_a_wiped_child_is_pruned_and_a_copy_of_it_is_not(kube, kubectl):
    operator = kube.run(KeeperReconciler())
    keeper = kube.wait_for_ready(kube.apply(Keeper(spec=KeeperSpec(names=["child"])), "keeper"))
    operator.stop()
    child = kube.patch(kube.get(ConfigMap, "child"), {"metadata": {"managedFields": [{}]}})
    assert "managedFields" not in kubectl.get("configmap/child", "--show-managed-fields")["metadata"]
    copy = child.metadata.model_copy(update={"uid": None, "resource_version": None, "creation_timestamp": None})
    kube.apply(ConfigMap(metadata=copy), "copy")
    kube.patch(keeper, {"spec": {"names": []}})
    kube.run(KeeperReconciler()).settle()
    assert [each.name for each in kube.list(ConfigMap)] == ["copy"]
