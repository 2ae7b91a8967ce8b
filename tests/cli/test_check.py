"""`ctrlfwk check`, as a process: it starts a cluster of its own."""

import json
import os
import subprocess
import sys
from typing import get_args
from unittest.mock import Mock

import pytest

from ctrlfwk import UsageError
from ctrlfwk._model.documents.reader import read_documents
from ctrlfwk._runtime.logs.redaction import Redactor
from ctrlfwk.testing._safety.example import to_example
from ctrlfwk.testing._safety.exploration.reproducer import write_test
from ctrlfwk.testing._safety.plan import Kind
from ctrlfwk.testing._safety.scenario import Scenario
from samples.replicator import Replicator
from samples.widget import WidgetReconciler
from tests.support.command import ctrlfwk, forget_modules_of
from tests.support.manual import ROOT

OPERATOR = """
import os
from pydantic import Field, SecretStr
from ctrlfwk import CustomResource, Model, Reconciler, ResourceBuilder, Step, steps
from ctrlfwk.kinds import ConfigMap

print("KUBECONFIG is", os.environ["KUBECONFIG"])

class RaftSpec(Model):
    size: int = Field(ge=1, le=40)
    token: SecretStr

class Raft(CustomResource, group="check.ctrlfwk.com", version="v1"):
    spec: RaftSpec

class RaftReconciler(Reconciler[Raft]):
    owns = (ConfigMap,)

    def get_steps(self, ctx):
        return [Step("launch", self.launch)]

    async def launch(self, ctx):
        if ctx.object.spec.size > 7:
            raise ValueError(f"{ctx.object.spec.token.get_secret_value()} cannot float")
"""
EXAMPLE = "{apiVersion: check.ctrlfwk.com/v1, kind: Raft, metadata: {name: a}, spec: {size: %d, token: open-sesame}}"
NO_TRIALS = [f"--skip={kind}" for kind in get_args(Kind)]


def check(folder, *arguments):
    (mine := folder / "my-kubeconfig").write_text("It is not even YAML: [")
    variables = os.environ | {"KUBECONFIG": str(mine), "CTRLFWK_KUBECONFIG": str(mine)}
    command = [sys.executable, "-m", "ctrlfwk", "check", *arguments, "-f", "example.yaml"]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert "my-kubeconfig" not in done.stderr and "open-sesame" not in done.stdout + done.stderr
    assert not (folder / ".hypothesis").exists()
    return done


@pytest.mark.soak
def test_a_finding_is_shrunk_and_printed_as_a_test_that_fails_until_the_bug_is_mended(kube, tmp_path, monkeypatch):
    (source := tmp_path / "raft.py").write_text(OPERATOR)
    (tmp_path / "example.yaml").write_text(EXAMPLE % 2)
    done = check(tmp_path, "raft.py", "--explore=3", "--skip=spec.token", "-o", "json", *NO_TRIALS)
    assert done.returncode == 1, done.stderr
    assert done.stderr.index("really be called, many times: the steps of RaftReconciler") < done.stderr.index(
        "explored 1"
    )
    report = json.loads(done.stdout)
    assert report["changes"] == ["spec.size=3", "spec.size=1", "spec.size=40"]
    [finding] = report["findings"]
    assert finding["kind"] == "exception" and "With spec.size=8, the operator raises" in finding["message"]

    def run_the_test():
        forget_modules_of(tmp_path)
        exec(finding["test"], names := {})
        names["test_exception_spec_size"](kube)

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(AssertionError, match="cannot float"):
        run_the_test()
    source.write_text(OPERATOR.replace("> 7", "> 700"))
    run_the_test()


def test_an_example_that_never_becomes_ready_is_told_so_in_readys_words(tmp_path):
    (tmp_path / "example.yaml").write_text((ROOT / "samples/examples/widget.yaml").read_text().split("---")[0])
    done = check(tmp_path, str(ROOT / "samples/widget.py"))
    assert (done.returncode, done.stdout) == (2, "")
    assert "It never became Ready" in done.stderr and "DependencyNotFound" in done.stderr


def test_an_error_is_json_too_where_that_is_asked_for(tmp_path):
    status, output, errors = ctrlfwk("check", "samples.widget", "-f", tmp_path / "absent.yaml", "-o", "json")
    message = json.loads(output)["error"]
    assert (status, errors) == (2, f"Error: {message}\n") and message.startswith("Cannot read")


@pytest.mark.soak
def test_a_new_project_passes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ctrlfwk("init", "greeter")
    done = check(tmp_path / "greeter", "greeter")
    assert done.returncode == 0 and done.stdout.startswith("No findings. Changes explored: 20."), done.stdout


def example(text, reconciler=WidgetReconciler):
    return to_example(read_documents(text.encode(), "a.yaml"), "a.yaml", [reconciler()])


WIDGET = "apiVersion: samples.ctrlfwk.com/v1\nkind: Widget\n"
SECRET = "apiVersion: v1\nkind: Secret\nmetadata: {name: login, namespace: %s}\n---\n"


@pytest.mark.parametrize(
    ("text", "reconciler", "words"),
    [
        (SECRET % "a", WidgetReconciler, "a.yaml holds no object that the operator reconciles. Add a Widget of sam"),
        (SECRET % "a", Replicator, "Add a Secret of v1 that matches"),
        (WIDGET + "metadata: {name: a}\nspec: {}", WidgetReconciler, r"a.yaml:1: .*secretRef"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_with_the_cure(text, reconciler, words):
    with pytest.raises(UsageError, match=words):
        example(text, reconciler)


def test_objects_saved_from_a_cluster_lose_what_it_gave_them_and_move_into_the_trials_namespace():
    metadata = "{name: a, namespace: shop, uid: u, finalizers: [f], annotations: {inventory.ctrlfwk.com/widget: x}}"
    made = example(
        f"{SECRET % 'shop'}{SECRET % 'far'}{WIDGET}metadata: {metadata}\nspec: {{secretRef: {{name: login}}}}"
    )
    assert made.subject.to_wire()["metadata"] == {"name": "a"}
    assert [each.object["metadata"] for each in made.given] == [
        {"name": "far"},
        {"name": "login"},
        {"name": "login", "namespace": "far"},
    ]


def test_empty_metadata_fields_are_none():
    made = example(f"{WIDGET}metadata:\n  name: a\n  annotations:\n  labels:\nspec: {{secretRef: {{name: login}}}}")
    assert made.subject.to_wire()["metadata"] == {"name": "a"}


def test_a_misspelt_field_is_told_with_its_file_and_line(kube, tmp_path):
    (file := tmp_path / "a.yaml").write_text(
        f"\n{WIDGET}metadata: {{name: a}}\nspec: {{secretRef: {{name: a}}, confg: {{}}}}"
    )
    with pytest.raises(UsageError, match=r"a\.yaml:2: \.spec\.confg: field not declared in schema\. Correct it"):
        kube.check_safety(WidgetReconciler, file)


def test_a_test_for_an_example_from_stdin_holds_its_objects_and_no_secret_value():
    text = (ROOT / "samples/examples/widget.yaml").read_bytes()
    scenario = Scenario(WidgetReconciler, to_example(read_documents(text, "-"), "-", [WidgetReconciler()]))
    exec(test := write_test(scenario, "a", Redactor()), names := {})
    names["test_a"](kube := Mock())
    (_, create), options = kube.check_safety.call_args
    assert [each.name for each in (create, *options["given"])] == ["demo", "demo-credentials", "shared-settings"]
    assert "analytical-engine" not in test
