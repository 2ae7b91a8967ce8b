"""Plans for kinds that are someone else's, for dependency lists, and for fields."""

from ctrlfwk import GVK, Unstructured
from ctrlfwk.kinds import ConfigMap, Deployment, Namespace, ObjectMeta, Secret
from samples.reloader import RELOAD, Reloader
from samples.replicator import ACCEPT_COPIES, REPLICATE_TO, Replicator
from tests.support.foreign import copier, deselect, foreign, source
from tests.support.plans import diff_of, entries, manifest, states


def outcomes(form):
    return {each["name"]: each["outcome"] for each in form["objects"]}


def test_only_what_the_reconciler_has_to_do_with_is_planned_and_so_is_an_owner_that_is_gone(kube, plan):
    far = kube.new_namespace()
    made = {name: kube.apply(source(far, name=name)) for name in ("deleted", "deselected", "same")}
    operator = kube.run(copier())
    operator.settle()
    operator.stop()
    kube.delete(made["deleted"])
    deselect(kube, made["deselected"])
    kube.apply(source(far, name="new"))
    kube.apply(Secret(), "unrelated")
    plan.namespace = None
    form = plan.json(copier(delete_children_on_release=True), code=1)
    form["objects"] = [each for each in form["objects"] if each["namespace"] == kube.namespace]
    assert outcomes(form) == {"deleted": "deleted", "deselected": "released", "new": "ready", "same": "ready"}
    assert list(states(form).values()) == ["prune", "prune", "create", "unchanged"]
    assert len(kube.list(ConfigMap, namespace=far)) == 3
    assert "serves only the annotation" in plan(copier(), "secret/unrelated", "-n", kube.namespace).stdout


def test_a_new_namespace_in_a_file_gets_its_copy_and_no_value_shows(kube, plan):
    annotations = {REPLICATE_TO: f"team={kube.namespace}"}
    kube.apply(Secret(metadata=ObjectMeta(annotations=annotations), string_data={"key": "correct-horse"}), "registry")
    name = f"{kube.namespace}-planned"
    file = [manifest("Namespace", name, "v1", metadata={"labels": {"team": kube.namespace, ACCEPT_COPIES: ""}})]
    assert states(plan.json(Replicator(), file=file, code=1)) == {
        f"Namespace/{name}": "ready",
        "Secret/registry": "create",
    }
    shown = plan.all_forms(Replicator(), file=file)
    assert "correct-horse" not in shown and "Y29ycmVjdC1ob3JzZQ" not in shown
    assert kube.get(Namespace, name) is None


def test_an_edit_of_a_config_map_shows_the_one_field_that_would_change(kube, plan):
    pod = {"containers": [{"name": "app", "image": "app", "envFrom": [{"configMapRef": {"name": "settings"}}]}]}
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": {"metadata": {"labels": {"a": "b"}}, "spec": pod}}
    kube.apply(ConfigMap(data={"key": "1"}), "settings")
    kube.apply(Deployment.from_wire({"metadata": {"annotations": {RELOAD: "true"}}, "spec": spec}), "shop")
    operator = kube.run(Reloader())
    operator.settle()
    operator.stop()
    assert states(plan.json(Reloader(), "deploy/shop", code=0))["Deployment/shop"] == "unchanged"
    form = plan.json(Reloader(), file=[manifest("ConfigMap", "settings", "v1", data={"key": "2"})], code=1)
    (update,) = (entry for entry in entries(form) if entry["state"] == "update")
    assert list(diff_of(update)) == ['spec.template.metadata.annotations["ctrlfwk.com/rolls-on"]']


def test_an_unstructured_kind_goes_by_kubectls_names(kube, plan):
    made = foreign(Unstructured)
    made.kind = GVK("", "v1", "ConfigMap")
    kube.apply(ConfigMap(), "plain")
    assert outcomes(plan.json(made, "cm/plain", code=0)) == {"plain": "ready"}
