"""Runs the manual's shell blocks, from the pages' own text and in their order, on embedded clusters."""

import re
import subprocess

import pytest
import yaml

from ctrlfwk import GVK
from tests.support.kubectl import Kubectl
from tests.support.manifests import crd_yaml
from tests.support.manual import PAGES, blocks, shell_commands
from tests.support.reader import Reader
from tests.support.tools import find_helm

# These are only parsed. Each rule is a page, the start of a command, and why that command is not run here.
SKIPPED = [
    ("readme", "make (demo|test) ", "test_demo.py runs the one, and the other is this suite"),
    ("performance", "make bench", "it takes many minutes"),
    ("readme|tutorial|project", "pip (install|uninstall|wheel) ", "it needs an index; see cli/test_installed.py"),
    ("tutorial|project", "python3 -m venv ", "it would stay empty; the suite's own stands in"),
    ("project", "rm vendor/", "pip wheel would have to refill it"),
    ("project", "docker build ", "it needs an engine and a registry"),
    ("project", "make publish ", "so does this; cli/test_init.py builds the chart, and reads the rest"),
    ("project", "pytest$", "cli/test_installed.py runs it in a new project"),
    ("project", "ctrlfwk dev ", "the README's runs the same template, and each costs a cluster"),
    ("testing", "ctrlfwk check ", "samples/test_check.py runs it on each sample"),
    (
        "testing",
        r"python -m samples\.ensemble |kill |kubectl .*(choir|ensemble.yaml)",
        "test_ensemble.py plays it",
    ),
]
RUNNING = "The operator is running"


def to_run(page):
    rules = [start for pages, start, _ in SKIPPED if page in pages.split("|")]
    return [command for command in shell_commands(page) if not any(re.match(rule, command) for rule in rules)]


def served(crd):
    return f"until kubectl get {crd}; do sleep 0.1; done"


def create_namespace(reader):
    """Two pages create it in one cluster, where nothing would finish its deletion."""
    reader.follow("kubectl create namespace", status=int("my-operator" in reader.type("kubectl get namespaces")))


def save(path, *texts):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n\n".join(texts))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh", "bash")])
def test_each_shell_block_parses_and_what_is_not_skipped_has_a_test(page):
    for text in blocks(page, "sh", "bash"):
        subprocess.run(["sh", "-n"], input=text, text=True, check=True)
    assert not to_run(page) or any(name.startswith(f"test_the_{page}_") for name in globals())


def test_each_rule_skips_something_on_each_of_its_pages():
    for pages, start, _ in SKIPPED:
        for page in pages.split("|"):
            assert any(re.match(start, command) for command in shell_commands(page)), (page, start)


def test_the_tutorial_leads_from_an_empty_folder_to_a_ready_site_and_a_manifest(tmp_path):
    reader = Reader(to_run("tutorial"), tmp_path)
    reader.follow("ctrlfwk init")
    reader.follow("cd")
    save(reader.folder / "site_operator.py", *blocks("tutorial", "python")[:3])
    save(reader.folder / "blog.yaml", *blocks("tutorial", "yaml"))

    with reader.start("ctrlfwk dev") as session:
        line = session.expect("export KUBECONFIG=")
        reader.type(line)
        kubectl = Kubectl.pasted(line)

        def pause_until(text):
            """A reader is slower than the operator."""
            session.wait_until(lambda: text in str(kubectl.get("site", "blog").get("status")), text)

        session.expect(RUNNING)
        reader.follow("kubectl apply")
        pause_until("blog-token")
        assert re.search(r"blog +False +DependencyNotFound", reader.follow("kubectl get"))
        reader.follow("kubectl create secret")
        pause_until("Deployment default/blog")
        assert {"configmap/blog", "deployment.apps/blog"} <= set(reader.follow("kubectl get").split())
        assert "Waiting for Deployment default/blog" in reader.follow("ctrlfwk plan")
        reader.follow("kubectl patch")
        assert "condition met" in reader.follow("kubectl wait")
    assert session.wait() == 0, session.output

    reader.type("mv site_operator.py sites/__init__.py")
    assert "name: sites.tutorial.example.com" in reader.follow("ctrlfwk manifests")
    assert reader.left == []


@pytest.fixture(scope="module")
def quick_start(tmp_path_factory):
    """The README's reader, once `ctrlfwk dev` is up, and the line that it printed. The other pages use its cluster."""
    reader = Reader(to_run("readme"), tmp_path_factory.mktemp("readme"))
    reader.follow("ctrlfwk init")
    with reader.start("ctrlfwk dev") as session:
        line = session.expect("export KUBECONFIG=")
        session.expect(RUNNING)
        yield reader, line


@pytest.fixture
def open_page(quick_start, tmp_path):
    def open_page(page):
        reader = Reader(to_run(page), tmp_path)
        reader.type(quick_start[1])
        return reader

    return open_page


def test_the_readme_starts_a_project_that_runs_plans_and_ships(quick_start):
    reader, line = quick_start
    reader.type(line)
    reader.type("kubectl apply -f example.yaml && kubectl wait --for=condition=Ready greeting/example --timeout=60s")
    assert "Greeting default/example" in reader.follow("ctrlfwk plan")
    kinds = {each["kind"] for each in yaml.safe_load_all(reader.follow("ctrlfwk manifests"))}
    assert {"CustomResourceDefinition", "Deployment"} <= kinds
    assert reader.left == []


def test_the_project_page_ends_in_a_manifest_that_the_server_takes(open_page):
    reader = open_page("project")
    reader.follow("ctrlfwk init")
    reader.follow("cd")
    reader.follow("ctrlfwk manifests")
    create_namespace(reader)
    assert "deployment.apps/my-operator created" in reader.follow("kubectl apply")
    assert reader.left == []
    reader.type("kubectl delete deployment my-operator -n my-operator")


def test_the_deploying_page_installs_uninstalls_and_releases(open_page):
    reader = open_page("deploying")
    reader.type("ctrlfwk init my-operator --kind Site --group example.com && cd my-operator")
    reader.follow("ctrlfwk manifests")
    create_namespace(reader)
    assert "deployment.apps/my-operator created" in reader.follow("kubectl apply")
    reader.follow("OURS=")
    reader.follow("kubectl delete clusterroles")
    reader.follow("kubectl apply")

    # What an operator that ran would have left.
    save(reader.folder / "lease.yaml", "apiVersion: coordination.k8s.io/v1\nkind: Lease\nmetadata: {name: my-operator}")
    is_served = served("sites.example.com")
    reader.type(f"{is_served} && kubectl apply -n my-operator -f lease.yaml -f example.yaml")
    reader.follow("OURS=")
    assert " deleted" in reader.follow("kubectl delete sites")
    for kind in ("mutatingwebhookconfigurations", "validatingadmissionpolicies"):
        assert "No resources found" in reader.follow(f"kubectl delete {kind}")
    for kind in ("deployment", "clusterroles", "crd", "lease"):
        assert " deleted" in reader.follow(f"kubectl delete {kind}")

    reader.type(
        f"kubectl apply -f operator.yaml && {is_served} && kubectl delete deployment my-operator -n my-operator"
    )
    for _ in range(3):
        assert " 0 objects" in reader.follow("ctrlfwk release")
    assert "--format helm" in reader.left[0]


def test_the_deploying_page_installs_a_chart_and_a_moved_kustomization(open_page, tmp_path):
    reader = open_page("deploying")
    while "--format helm" not in reader.left[0]:  # The test above follows those.
        reader.left.pop(0)
    reader.type(f"export PATH={find_helm().parent}:$PATH HELM_CACHE_HOME={tmp_path} HELM_CONFIG_HOME={tmp_path}")
    reader.type("ctrlfwk init my-operator --group helm.example.com && cd my-operator")
    reader.follow("ctrlfwk manifests")
    for verb in ("install", "upgrade", "rollback", "uninstall"):
        reader.follow(f"helm {verb}")
    assert reader.follow("kubectl delete").count(":cleanup-") == 2
    reader.follow("ctrlfwk manifests")
    save(reader.folder / "deploy/production/kustomization.yaml", *blocks("deploying", "yaml"))
    reader.follow("kubectl apply")
    assert "my-operator:1.1" in reader.type("kubectl get deployment my-operator -n operators -o wide")
    assert reader.left == []
    reader.type("kubectl delete deployment my-operator -n operators")


def test_the_plan_page_plans_a_widget_in_each_way(open_page):
    reader = open_page("plan")
    save(reader.folder / "my/operator.py", "from samples.widget import WidgetReconciler")
    widget = "apiVersion: samples.ctrlfwk.com/v1\nkind: Widget\nmetadata: {name: demo, namespace: shop}\nspec: %s"
    save(reader.folder / "widget.yaml", widget % "{secretRef: {name: login}}")
    reader.type("ctrlfwk crds my.operator | kubectl apply -f -")
    # Server-side, since the server delays a plain create of a new kind by 2 s.
    reader.type(
        "kubectl create namespace shop"
        " && kubectl create secret generic login -n shop --from-literal=username=ada --from-literal=password=x"
        f" && {served('widgets.samples.ctrlfwk.com')} && kubectl apply --server-side -f widget.yaml"
    )
    while reader.left:
        assert "ConfigMap shop/demo-config" in reader.follow("ctrlfwk", status=1)


def test_the_models_page_generates_models_from_a_file_and_from_the_cluster(open_page):
    reader = open_page("models")
    save(reader.folder / "cert-manager.yaml", crd_yaml(GVK("cert-manager.io", "v1", "Certificate")))
    reader.type("kubectl apply -f cert-manager.yaml")
    while reader.left:
        reader.follow("ctrlfwk models")
        assert "class Certificate(" in (reader.folder / "cert_manager.py").read_text()


def test_the_testing_page_installs_the_kill_labs_crd(open_page):
    reader = open_page("testing")
    assert "ensembles.samples.ctrlfwk.com created" in reader.follow("ctrlfwk crds")
    assert reader.left == []
