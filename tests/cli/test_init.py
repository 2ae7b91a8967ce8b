import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
import yaml

from ctrlfwk._deploy.project.wheel import pack_running_copy
from tests.support.command import ctrlfwk
from tests.support.operators import write
from tests.support.tools import Helm, find_helm


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_the_project_asks_for_ctrlfwk_only_as_the_wheel_that_it_carries(folder):
    status, output, _ = ctrlfwk("init", "my-operator")
    assert status == 0 and "  cd my-operator\n" in output and "  ctrlfwk dev my_operator\n" in output
    project = tomllib.loads((folder / "my-operator/pyproject.toml").read_text())["project"]
    [wheel] = (folder / "my-operator/vendor").iterdir()
    assert [each for each in project["dependencies"] + project["optional-dependencies"]["dev"] if "ctrl" in each] == [
        f"ctrlfwk @ {{root:uri}}/vendor/{wheel.name}",
        f"ctrlfwk[dev,test] @ {{root:uri}}/vendor/{wheel.name}",
    ]
    assert wheel.read_bytes() == pack_running_copy()[1]
    assert "ctrlfwk/_deploy/project/template/.gitignore.tmpl" in zipfile.ZipFile(wheel).namelist()
    assert not [name for name in zipfile.ZipFile(wheel).namelist() if "direct_url" in name or name.endswith(".pyc")]
    assert not [name for name, text in contents(folder).items() if text and bytes(Path(__file__).parents[2]) in text]


def test_long_names_still_give_a_tidy_project_whose_example_fits_its_crd(folder):
    name, kind = "Zonal_Database-backup-operator", "DatabaseRetentionPolicy"
    assert ctrlfwk("init", f"deep/{name}", "--kind", kind, "--group", "ops.example.org")[0] == 0
    project = folder / "deep" / name
    for check in (["check"], ["format", "--check"]):
        subprocess.run([sys.executable, "-m", "ruff", *check], cwd=project, check=True)
    crd = yaml.safe_load(ctrlfwk("crds", f"deep/{name}/zonal_database_backup_operator")[1])["spec"]
    example = next(yaml.safe_load_all((project / "example.yaml").read_text()))
    assert (example["apiVersion"], example["kind"]) == ("ops.example.org/v1", kind)
    assert (crd["group"], crd["names"]["kind"]) == ("ops.example.org", kind)


def test_publishing_pushes_the_image_and_then_a_chart_that_names_it(folder):
    ctrlfwk("init", "greeter")
    path = os.pathsep.join([str(find_helm().parent), str(Path(sys.executable).parent), os.environ["PATH"]])

    def make(*arguments):
        variables = os.environ | {"PATH": path, "HOME": str(folder)}
        return subprocess.run(["make", *arguments], cwd="greeter", env=variables, capture_output=True, text=True)

    assert "Name your registry" in make("publish").stderr
    assert make("chart", "REGISTRY=registry.example.com/team").returncode == 0
    image, chart = "registry.example.com/team/greeter:0.1.0", "dist/greeter-0.1.0.tgz"
    assert f'image: "{image}"' in Helm(folder)("template", f"greeter/{chart}")
    planned = make("--dry-run", "--no-print-directory", "publish", "REGISTRY=registry.example.com/team").stdout
    assert [line.split() for line in planned.splitlines()[-3:]] == [
        ["docker", "build", "--tag", image, "."],
        ["docker", "push", image],
        ["helm", "push", chart, "oci://registry.example.com/team/charts"],
    ]
    workflow = yaml.safe_load((folder / "greeter/.github/workflows/publish.yaml").read_text())
    assert workflow["jobs"]["publish"]["steps"][-1] == {"run": "make publish"}


@pytest.mark.parametrize("mine", ["Dockerfile", "greeter/model.py", "tests", "vendor"])
def test_a_file_in_the_way_stops_it_with_nothing_changed(folder, mine):
    write(folder, {f"greeter/{mine}": "mine"})
    before = contents(folder)
    status, _, errors = ctrlfwk("init", "greeter")
    assert status == 2 and mine in errors and "Nothing was written" in errors
    assert contents(folder) == before


def test_it_does_not_write_through_a_dangling_link(folder):
    (folder / "greeter").mkdir()
    (folder / "greeter/Dockerfile").symlink_to(folder / "elsewhere")
    assert ctrlfwk("init", "greeter")[0] == 2
    assert not (folder / "elsewhere").exists()


def test_a_fresh_repository_keeps_its_readme_and_gets_the_rest(folder, monkeypatch):
    write(folder, {"greeter/README.md": "mine"})
    monkeypatch.chdir("greeter")
    assert ctrlfwk("init", ".")[0] == 0
    assert (folder / "greeter/README.md").read_text() == "mine"
    assert (folder / "greeter/greeter/reconciler.py").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["9lives"], "cannot name a project"),
        (["my operator"], "cannot name a project"),
        (["x" * 41], "cannot name a project"),
        *(([name], f"such as my-{name}") for name in ("operator", "class", "ctrlfwk", "yaml", "tests")),
        (["greeter", "--kind=backup"], "cannot name a kind. Give --kind up to 50 letters and digits, from a capital"),
        (["greeter", "--kind=ConfigMap"], "another use for the name ConfigMap"),
        (["greeter", "--kind=None"], "another use for the name None"),
        (["greeter", "--group=nodot"], "cannot name an API group"),
        (["greeter", "--group=my.k8s.io"], "reserved for Kubernetes"),
    ],
)
def test_a_name_that_would_not_work_is_refused(folder, arguments, message):
    status, _, errors = ctrlfwk("init", *arguments)
    assert status == 2 and message in errors
    assert contents(folder) == {}
