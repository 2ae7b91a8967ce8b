"""Runs the manual. A page's Python blocks make one module, and its `test_*` functions are collected from here."""

import importlib.util
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import typer.main
import yaml

import ctrlfwk
from ctrlfwk._cli.app import app
from ctrlfwk.kinds import ConfigMap, Secret
from tests.support.manual import PAGES, ROOT, blocks
from tests.tools.manual import table

FOLDER = tempfile.TemporaryDirectory(prefix="ctrlfwk-docs-")


@pytest.fixture
def _ctrlfwk_rbac():
    """The examples run under their generated RBAC, as they would in a reader's project."""
    return True


def load(page):
    path = Path(FOLDER.name, f"page_{page}.py")
    path.write_text("\n\n".join(blocks(page, "python")))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


MODULES = {page: load(page) for page in PAGES if blocks(page, "python")}
for _page, _module in MODULES.items():
    for _name, _value in vars(_module).items():
        if _name.startswith("test_"):
            globals()[f"test_{_page}_page_{_name.removeprefix('test_')}"] = _value
        elif type(_value).__name__ == "FixtureFunctionDefinition":
            globals()[_name] = _value
# Each is a whole safety check.
pytest.mark.soak(MODULES["outside"].test_inboxes_are_safe)
pytest.mark.soak(MODULES["testing"].test_registering_is_safe)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "yaml", "json")])
def test_each_yaml_and_json_block_can_be_read(page):
    assert all(list(yaml.safe_load_all(text)) for text in blocks(page, "yaml"))
    assert all(json.loads(text) for text in blocks(page, "json"))


def commands(page, program):
    for text in blocks(page, "sh", "console", "bash"):
        for line in text.replace("\\\n", " ").splitlines():
            if match := re.search(rf"(?:^|\$ |\| |&& ){program} ([^|&>#]*)", line):
                yield shlex.split(match[1])


@pytest.mark.parametrize("words", [words for page in PAGES for words in commands(page, "ctrlfwk")], ids=" ".join)
def test_each_ctrlfwk_command_is_one_that_the_command_takes(words):
    command = typer.main.get_command(app).commands[words[0]]
    assert command.make_context(words[0], words[1:]).params


def test_each_make_target_exists_here_or_in_a_new_project():
    targets = {word for page in PAGES.values() for word in re.findall(r"(?:^|`)make (\w+)", page, re.MULTILINE)}
    makefiles = [ROOT / "Makefile", ROOT / "ctrlfwk/_deploy/project/template/Makefile.tmpl"]
    defined = {word for path in makefiles for word in re.findall(r"^(\w+):", path.read_text(), re.MULTILINE)}
    assert {"demo", "test"} <= targets <= defined


def test_every_public_name_is_in_the_reference():
    assert [name for name in ctrlfwk.__all__ if f"::: ctrlfwk.{name}\n" not in PAGES["api"]] == []


def test_each_generated_table_has_rows():
    names = re.findall(r"<!-- table: (\w+) -->", "".join(PAGES.values()))
    assert names and all(table(name).count("\n") > 3 for name in names)


def test_the_readme_links_to_every_page():
    pages = {page.name for page in ROOT.glob("docs/*.md")}
    assert set(re.findall(r"\(docs/([\w-]+\.md)", PAGES["readme"])) == pages


@pytest.mark.parametrize("framework", ["kopf", "ctrlfwk"])
def test_both_versions_of_the_greeter_follow_their_secret(kube, embedded, tmp_path, framework):
    page = MODULES["migrating"]
    kube.install(page.Greeter)
    kube.apply(Secret(string_data={"user": "Ada"}), "who")
    kube.apply(page.Greeter(spec=page.GreeterSpec(secret="who")), "greeter")
    (source := tmp_path / "greeter.py").write_text("\n\n".join(blocks("migrating", "python")[:2]))
    flags = ["--standalone"] if framework == "kopf" else []
    command = [sys.executable, "-m", framework, "run", *flags, "--namespace", kube.namespace, source]
    with subprocess.Popen(command, env=os.environ | {"KUBECONFIG": str(embedded.kubeconfig)}) as operator:
        try:
            config = kube.wait_until(lambda: kube.get(ConfigMap, "greeter"), timeout=60)
            assert config.data == {"greeting": "Hello, Ada"}
            kube.apply(Secret(string_data={"user": "Grace"}), "who")
            kube.wait_for(config, lambda now: now.data == {"greeting": "Hello, Grace"})
        finally:
            operator.kill()
