"""ctrlfwk as users get it: installed outside the checkout, in a virtual environment of its own."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from ctrlfwk.kinds import ConfigMap, Secret
from samples.widget import Ref, Widget, WidgetSpec
from tests.support.program import Program

ROOT = Path(__file__).parents[2]
# With no index to ask, a requirement by name alone could not be met.
OFFLINE = ("--quiet", "--no-index", "--no-build-isolation")


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("GIT_", "PYTEST_"))}
    environment.pop("PYTHONPATH", None)
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout.strip()


class Environment:
    """It borrows every library from the one that runs the tests, to need no download; but not ctrlfwk."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder, self.bin = folder, folder / "bin"
        [self.packages] = folder.glob("lib/python*/site-packages")
        borrowed = folder / "borrowed"
        borrowed.mkdir()
        for each in Path(sysconfig.get_path("purelib")).iterdir():
            if "ctrlfwk" not in each.name:
                (borrowed / each.name).symlink_to(each)
        (self.packages / "borrowed.pth").write_text(str(borrowed))

    def python(self, *arguments, cwd=None):
        return run(self.bin / "python", "-m", *arguments, cwd=cwd or self.folder)

    def install(self, *arguments, cwd=None):
        for old in self.packages.glob("ctrlfwk*"):
            shutil.rmtree(old)
        self.python("pip", "install", *OFFLINE, *arguments, cwd=cwd)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("venv"))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The checkout as it is now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("ctrlfwk", "samples", "tests"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    settings = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for step in (["init"], ["add", "."], ["commit", "--no-verify", "--message=test"]):
        run("git", *settings, *step, cwd=folder)
    return folder


@pytest.mark.soak
def test_from_a_wheel_and_from_a_git_url_it_runs_the_widget(environment, repository, embedded, kube, tmp_path):
    environment.python("pip", "wheel", *OFFLINE, "--no-deps", "--wheel-dir", tmp_path, repository)
    [wheel] = tmp_path.glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == set(run("git", "ls-files", "ctrlfwk", cwd=repository).splitlines())
    assert {"ctrlfwk/py.typed", "ctrlfwk/_deploy/project/template/Dockerfile.tmpl"} <= packed

    shutil.copy(ROOT / "samples/widget.py", tmp_path)
    kube.install(Widget)
    kube.apply(Secret(string_data={"username": "ada", "password": "x"}), "credentials")
    for name, source in (("wheel", wheel), ("git", f"git+{repository.as_uri()}")):
        environment.install(source)
        flags = (f"--kubeconfig={embedded.kubeconfig}", f"--namespace={kube.namespace}")
        with Program(environment.bin / "ctrlfwk", "run", "widget.py", *flags, cwd=tmp_path) as operator:
            operator.expect("Starting")
            kube.wait_for_ready(kube.apply(Widget(spec=WidgetSpec(secret_ref=Ref(name="credentials"))), name))
        assert operator.wait() == 0, operator.output
        assert kube.get(ConfigMap, f"{name}-config").data == {"username": "ada"}


@pytest.mark.soak
def test_a_new_project_installs_and_passes_its_tests_ruff_and_mypy(environment, repository, embedded, kube, tmp_path):
    if not any(environment.packages.glob("ctrlfwk-*")):  # The test above leaves this very install.
        environment.install(f"git+{repository.as_uri()}")
    run(environment.bin / "ctrlfwk", "init", "first-place/my-operator", cwd=tmp_path)
    project = (tmp_path / "first-place/my-operator").rename(tmp_path / "moved away")

    environment.install("--editable", ".[dev]", cwd=project)
    assert "1 passed" in environment.python("pytest", cwd=project)
    environment.python("mypy", "--strict", cwd=project)
    for check in (["check"], ["format", "--check"]):
        run(sys.executable, "-m", "ruff", *check, cwd=project)

    kube.apply_yaml(environment.python("ctrlfwk", "crds", "my_operator"))
    flags = (f"--kubeconfig={embedded.kubeconfig}", f"--namespace={kube.namespace}")
    with Program(environment.bin / "ctrlfwk", "run", "my_operator", *flags, cwd=tmp_path) as operator:
        operator.expect("Starting")
        kube.wait_for_ready(kube.apply_yaml(project / "example.yaml")[0])
    assert kube.get(ConfigMap, "example-message").data == {"message": "Hello, world!"}
