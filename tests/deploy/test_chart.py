"""The Helm chart, as Helm itself lints, renders and installs it."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from ctrlfwk._deploy.manifest.chart_template import to_template
from ctrlfwk.testing._clusters.embedded.embedded import EmbeddedCluster
from tests.support.command import ctrlfwk, forget_modules_of
from tests.support.kubectl import Kubectl
from tests.support.tools import Helm
from tests.support.waiting import eventually

DIGEST = "sha256:" + "0123456789abcdef" * 4
CLEANUP = ("get", "clusterroles", "-o", "name", "-l", "ctrlfwk.com/cleanup-rights,ctrlfwk.com/operator=shop")


def chart(folder, *flags, target="samples.widget"):
    done = ctrlfwk(
        "manifests", target, "--image=registry.example.com/op:1.0", "--format=helm", "--output", folder, *flags
    )
    assert done.returncode == 0, done.stderr
    return folder


def by_identity(text):
    """Without the annotations that only Helm reads."""
    found = {}
    for each in filter(None, yaml.safe_load_all(text)):
        metadata = each["metadata"]
        annotations = {key: text for key, text in metadata.pop("annotations", {}).items() if "helm.sh/" not in key}
        found[each["kind"], metadata.get("namespace"), metadata["name"]] = each | {"annotations": annotations}
    return found


def deployment_of(text):
    return next(each for each in yaml.safe_load_all(text) if each and each["kind"] == "Deployment")


@pytest.fixture(scope="module")
def helm(tmp_path_factory):
    return Helm(tmp_path_factory.mktemp("helm"))


@pytest.fixture(scope="module")
def widget_chart(tmp_path_factory):
    return chart(tmp_path_factory.mktemp("chart"))


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "samples.backup --cert-manager --watch-namespace=OWN --volume=secret:keys:/keys",
        "--no-crds --monitoring --name=123 --replicas=0",
        "--watch-namespace=OWN,shop --shards=3 --env=A={{.Values}} --env=B= --env-from-secret=s --image-pull-secret=p",
    ],
)
def test_with_its_defaults_it_renders_the_one_file_in_any_namespace(helm, tmp_path, flags):
    chart(tmp_path, "--namespace=ops", *flags.replace("OWN", "ops").split())
    helm("lint", "--strict", tmp_path)
    for namespace in ("elsewhere", "123"):
        given = ["--image=registry.example.com/op:1.0", "-n", namespace, *flags.replace("OWN", namespace).split()]
        file = ctrlfwk("manifests", "samples.widget", *given).stdout
        assert by_identity(helm("template", tmp_path, "-n", namespace)) == by_identity(file)


def test_each_value_reaches_its_place(helm, widget_chart, tmp_path):
    pod = {
        "imagePullSecrets": [{"name": "registry"}],
        "nodeSelector": {"disk": "no"},
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"nodeAffinity": {}},
        "priorityClassName": "123",
        "terminationGracePeriodSeconds": 10_000_000,
    }
    container = {"env": [{"name": "A", "value": "{{ b }}\n"}], "envFrom": [{"configMapRef": {"name": "c"}}]}
    volume, mount = {"name": "data", "emptyDir": {}}, {"name": "data", "mountPath": "/data"}
    values = pod | container | {"volumes": [volume], "volumeMounts": [mount], "replicaCount": 3}
    values |= {"podLabels": {"team": "1"}, "podAnnotations": {"note": "yes"}, "podSecurityContext": {"fsGroup": 65532}}
    values |= {"resources": {"limits": {"memory": "1Gi"}}, "securityContext": {"readOnlyRootFilesystem": False}}
    values |= {"image": {"repository": "mirror/op", "tag": "2", "pullPolicy": "Never"}, "crds": {"enabled": False}}
    values |= {"monitoring": {"enabled": True, "labels": {"release": "prometheus"}}}
    assert values.keys() == yaml.safe_load((widget_chart / "values.yaml").read_text()).keys()
    (tmp_path / "values.json").write_text(json.dumps(values))
    text = helm("template", widget_chart, "--values", tmp_path / "values.json")

    spec = deployment_of(text)["spec"]
    metadata, got = spec["template"]["metadata"], spec["template"]["spec"]
    [operator] = got["containers"]
    assert pod.items() <= got.items() and container.items() <= operator.items() and spec["replicas"] == 3
    assert (got["volumes"][1:], operator["volumeMounts"][1:]) == ([volume], [mount])
    assert metadata["labels"].items() > (spec["selector"]["matchLabels"] | {"team": "1"}).items()
    assert metadata["annotations"] == {"note": "yes"}
    assert got["securityContext"]["runAsNonRoot"] and got["securityContext"]["fsGroup"] == 65532
    assert operator["securityContext"]["readOnlyRootFilesystem"] is False
    assert operator["resources"] == {"limits": {"memory": "1Gi"}, "requests": {"cpu": "100m", "memory": "256Mi"}}
    assert (operator["image"], operator["imagePullPolicy"]) == ("mirror/op:2", "Never")
    kinds = {kind: each for (kind, *_), each in by_identity(text).items()}
    assert "CustomResourceDefinition" not in kinds
    assert kinds["PodMonitor"]["metadata"]["labels"]["release"] == "prometheus"


@pytest.fixture(scope="module")
def furnished_chart(tmp_path_factory):
    flags = ("--env=CTRLFWK_WEBHOOK_CERT_DIR=/tls", "--env=LEVEL=1", "--env-from-secret=keys", "--image-pull-secret=a")
    return chart(tmp_path_factory.mktemp("chart"), *flags, "--watch-namespace=ops", "-nops", target="samples.backup")


def pod_with(helm, folder, **values):
    flags = [f"--set-json={name}={json.dumps(value)}" for name, value in values.items()]
    return deployment_of(helm("template", folder, *flags))["spec"]["template"]["spec"]


def test_a_list_in_the_values_joins_the_operators_own_by_name(helm, furnished_chart):
    env = [{"name": "LEVEL", "value": "2"}, {"name": "POD_NAMESPACE", "value": "mine"}, {"name": "NEW"}]
    source, secrets = {"configMapRef": {"name": "more"}}, [{"name": "b"}]
    pod = pod_with(helm, furnished_chart, env=env, envFrom=[source], imagePullSecrets=secrets)
    [operator] = pod["containers"]
    assert [each["name"] for each in operator["env"][:2]] == [
        "CTRLFWK_WEBHOOK_CERT_DIR",
        "CTRLFWK_WEBHOOK_CONFIGURATION",
    ]
    assert operator["env"][2:] == env
    assert operator["envFrom"] == [{"secretRef": {"name": "keys", "optional": True}}, source]
    assert pod["imagePullSecrets"] == [{"name": "a"}, {"name": "b"}]


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("replicas=2", "replicas"),
        ('replicaCount="two"', "replicaCount"),
        ("image.tag=1.0", "Put it in quotes"),
        ('env=[{"name": "PORT", "value": 80}]', "env"),
        ('env=[{"name": "CTRLFWK_SHARDS", "value": "2"}]', "env"),
        ('env=[{"name": "CTRLFWK_LOGLEVEL", "value": "debug"}]', "CTRLFWK_LOG_LEVEL"),
        ('podLabels={"ctrlfwk.com/operator": "other"}', "ctrlfwk.com/operator"),
    ],
)
def test_a_value_that_would_not_work_is_refused(helm, widget_chart, setting, named):
    done = helm.run("template", widget_chart, "--set-json", setting)
    assert done.returncode == 1 and named in done.stderr


@pytest.mark.parametrize(
    ("image", "version"),
    [
        ("localhost:5000/op", "0.0.0"),
        ("op:v2", "2.0.0"),
        ("op:1.10.3-rc.1", "1.10.3-rc.1"),
        ("op:2024.01.05", "0.0.0"),
        (f"op@{DIGEST}", "0.0.0"),
        (f"localhost:5000/op:1.2@{DIGEST}", "1.2.0"),
    ],
)
def test_the_image_is_kept_and_its_tag_gives_the_charts_version(helm, tmp_path, image, version):
    chart(tmp_path, f"--image={image}")
    helm("lint", "--strict", tmp_path)
    assert yaml.safe_load((tmp_path / "Chart.yaml").read_text())["version"] == version

    def rendered(*flags):
        return deployment_of(helm("template", tmp_path, *flags))["spec"]["template"]["spec"]["containers"][0]["image"]

    assert rendered() in (image, f"{image}:latest")
    assert rendered("--set", "image.tag=20240105").endswith("op:20240105")


PIECES = ["{{", "}}", "{", "{{-", "-}}", "{{/*", '"', "'", "`", "\\", "\n", " ", "---", "<no value>", "é", "word " * 30]


@settings(max_examples=3)
@given(st.randoms(use_true_random=True))
def test_any_text_stays_text(helm, tmp_path_factory, chance):
    texts = ["".join(chance.choices(PIECES, k=chance.randint(1, 8))) for _ in range(200)]
    objects = [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"c{index}"}, "data": {text: text, "z": text}}
        for index, text in enumerate(texts)
    ]
    folder = tmp_path_factory.mktemp("texts")
    (folder / "Chart.yaml").write_text("{apiVersion: v2, name: texts, version: 1.0.0}")
    (folder / "templates").mkdir()
    (folder / "templates/texts.yaml").write_text(to_template(objects))
    assert list(yaml.safe_load_all(helm("template", folder))) == objects


def write_operator(folder, docstring):
    (folder / "wordy.py").write_text(f"""
from ctrlfwk import CustomResource, Model, Reconciler
class Spec(Model):
    greeting: str = "Hello, {{{{ .name }}}}"
class Wordy(CustomResource, group="charts.ctrlfwk.com", version="v1"):
    {docstring!r}
    spec: Spec
class WordyReconciler(Reconciler[Wordy]): ...
""")
    return folder / "wordy.py"


def test_braces_in_a_docstring_and_in_a_default_stay_text(helm, tmp_path):
    text = helm("template", chart(tmp_path / "chart", target=write_operator(tmp_path, "Fills in {{ name }}.")))
    forget_modules_of(tmp_path)
    assert "Fills in {{ name }}." in text and "Hello, {{ .name }}" in text


@pytest.fixture(scope="module")
def unshared():
    """Other tests leave shops in the shared cluster: Helm would refuse their CRD, and kubectl mistake their kind."""
    with EmbeddedCluster() as cluster:
        yield cluster


@pytest.mark.soak
@pytest.mark.parametrize("version", ["3", "4"])
def test_an_upgrade_that_reuses_the_values_keeps_their_numbers_and_brings_what_is_new(unshared, tmp_path, version):
    helm, kubectl, namespace = Helm(tmp_path, unshared.kubeconfig, version), Kubectl(unshared, tmp_path), f"r{version}"
    old, new = chart(tmp_path / "old", "--no-crds", "--env=A=old"), chart(tmp_path / "new", "--env=A=new")
    release = ("reused", "-n", namespace)
    for tag in ("20270131", "7"):
        numbers = f"--set=image.tag={tag},podSecurityContext.runAsUser=1000680000"
        helm("upgrade", "--install", *release, old, "--create-namespace", "--reset-values", numbers)
        helm("upgrade", *release, new, "--reuse-values")
        pod = kubectl.get("deployment", "samples-widget", "-n", namespace)["spec"]["template"]["spec"]
        assert pod["containers"][0]["image"] == f"registry.example.com/op:{tag}"
        assert pod["containers"][0]["env"] == [{"name": "A", "value": "new"}]
        assert pod["securityContext"]["runAsUser"] == 1000680000
    assert "Put it in quotes" in helm.run("upgrade", *release, new, "--set-json=image.tag=2.0").stderr
    kubectl("delete", "crd", "widgets.samples.ctrlfwk.com")


@pytest.mark.parametrize("version", [pytest.param("3", marks=pytest.mark.soak), "4"])
def test_it_installs_upgrades_rolls_back_and_uninstalls_with_no_object_lost(unshared, tmp_path, version):
    helm, kubectl, namespace = Helm(tmp_path, unshared.kubeconfig, version), Kubectl(unshared, tmp_path), f"h{version}"
    old, new = (chart(tmp_path / each, "--name=shop", target=f"tests.support.shop.{each}") for each in ("v1", "v2"))
    release = ("shop", "-n", namespace)

    def has_motto():
        return "motto" in kubectl("get", "crd", "shops.upgrade.ctrlfwk.com", "-o", "json")

    helm("install", *release, old, "--create-namespace")
    shop = {"apiVersion": "upgrade.ctrlfwk.com/v1", "kind": "Shop", "metadata": {"name": "s"}, "spec": {"owner": "ada"}}
    apply = ("apply", "--server-side", "-n", namespace, "-f", "-")
    eventually(lambda: kubectl.run(*apply, stdin=json.dumps(shop), check=False).returncode == 0)
    [first] = kubectl(*CLEANUP).split()
    assert not has_motto()

    helm("upgrade", *release, new)
    both = kubectl(*CLEANUP).split()
    assert has_motto() and first in both and len(both) == 2
    # As a GitOps tool compares them.
    rendered = helm("template", *release, new)
    assert kubectl.run("diff", "--server-side", "--force-conflicts", "-f", "-", stdin=rendered).stdout == ""

    helm("rollback", *release)
    assert not has_motto() and kubectl(*CLEANUP).split() == both
    helm("uninstall", *release)
    assert kubectl.get("deployment", "shop", "-n", namespace) is None
    assert kubectl.get("shop", "s", "-n", namespace)["spec"]["owner"] == "ada"
    helm("install", *release, old)  # It takes its CRD back.

    helm("uninstall", *release)
    kubectl("delete", "clusterroles,clusterrolebindings", "-l", f"ctrlfwk.com/operator-namespace={namespace}")
    kubectl("delete", "crd", "shops.upgrade.ctrlfwk.com")
