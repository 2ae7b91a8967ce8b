"""Each sample, in a pod, from its generated manifest and under its generated RBAC."""

from ctrlfwk.kinds import ConfigMap, Deployment, Pod, Role, Secret
from samples.bundle import Installation
from samples.ensemble import LABEL, Ensemble, EnsembleSpec
from samples.reloader import RELOAD
from samples.replicator import ACCEPT_COPIES, REPLICATE_TO
from samples.webapp import DatabaseRef, WebApp, WebAppSpec
from samples.widget import Ref, Widget, WidgetSpec
from tests.e2e import images
from tests.support.manifests import deployment


def test_the_widget_follows_its_secret(operator, kube):
    operator.install("samples.widget")
    widget = kube.apply(Widget(spec=WidgetSpec(secret_ref=Ref(name="login"))), "demo")
    kube.wait_for_condition(widget, status=False, reason="DependencyNotFound")
    kube.apply(Secret(string_data={"username": "ada", "password": "x"}), "login")
    kube.wait_for_ready(widget)
    kube.apply(Secret(string_data={"username": "grace", "password": "x"}), "login")
    kube.wait_for(kube.get(ConfigMap, "demo-config"), lambda config: config.data == {"username": "grace"})


def test_the_ensemble_keeps_its_voices_and_its_key(operator, kube):
    operator.install("samples.ensemble")

    def keys():
        return operator.run("exec", operator.leader(), "--", "ls", "/tmp/ensemble-registry").stdout.split()

    choir = kube.wait_for_ready(kube.apply(Ensemble(spec=EnsembleSpec(voices=5)), "choir"))
    assert len(kube.list(ConfigMap, selector=LABEL)) == 5 and keys() == [f"{kube.namespace}.choir"]
    kube.delete(choir)
    kube.wait_until_gone(choir)
    assert keys() == []


def test_the_bundle_is_installed_with_its_role(operator, kube):
    operator.install("samples.bundle")
    assert kube.wait_for_ready(kube.apply(Installation(), "demo")).status.version
    assert kube.get(Role, "greeter").rules[0].resource_names == ["greeter"]


def test_the_webapp_serves_and_rolls_with_its_database(operator, kube, kubectl):
    operator.install("samples.webapp")

    def answer():
        path = f"/api/v1/namespaces/{kube.namespace}/services/shop:http/proxy/"
        return kubectl.run("get", "--raw", path, check=False).stdout

    kube.apply(Secret(string_data={"dsn": "first"}), "database")
    app = kube.apply(WebApp(spec=WebAppSpec(image=images.APP, database_ref=DatabaseRef(name="database"))), "shop")
    kube.wait_for_ready(app)
    assert kube.get(Deployment, "shop").status.available_replicas == len(kube.list(Pod)) == 1
    kube.wait_until(lambda: answer() == "first")
    kube.apply(Secret(string_data={"dsn": "second"}), "database")
    kube.wait_until(lambda: answer() == "second")
    kube.wait_for_ready(app)


def test_the_replicator_copies_a_secret_and_cleans_up_what_went_while_it_was_down(operator, kube, kubectl):
    operator.install("samples.replicator")
    shop = kube.new_namespace()
    source = Secret(metadata={"annotations": {REPLICATE_TO: f"team={kube.namespace}"}}, string_data={"token": "x"})
    source = kube.apply(source, "registry")
    kubectl("label", "namespace", shop, f"team={kube.namespace}", f"{ACCEPT_COPIES}=")
    copy = kube.wait_until(lambda: kube.get(Secret, "registry", namespace=shop))
    assert copy.text("token") == "x"
    assert kube.get(Secret, "registry").metadata.resource_version == source.metadata.resource_version

    operator.scale(0)
    kube.delete(source)
    operator.scale(1)
    kube.wait_until_gone(copy)


def test_the_reloader_rolls_the_pods_when_their_config_map_changes(operator, kube, kubectl):
    operator.install("samples.reloader")

    def seen():
        return kubectl.run(
            "exec", "-n", kube.namespace, "deployment/web", "--", "printenv", "COLOR", check=False
        ).stdout

    kube.apply(ConfigMap(data={"COLOR": "red"}), "settings")
    web = deployment(image=images.APP, envFrom=[{"configMapRef": {"name": "settings"}}])
    web.metadata.annotations[RELOAD] = "true"
    web = kube.wait_for(kube.apply(web, "web"), lambda live: live.spec.template.metadata.annotations)
    kube.roll_out(web)
    kube.wait_until(lambda: seen() == "red\n")
    kube.apply(ConfigMap(data={"COLOR": "blue"}), "settings")
    kube.wait_until(lambda: seen() == "blue\n")
    kube.patch(web, {"metadata": {"annotations": {RELOAD: None}}})
    kube.wait_for(web, lambda live: not live.spec.template.metadata.annotations)
    assert "ctrlfwk" not in str(kube.get(Deployment, "web").metadata.finalizers)
