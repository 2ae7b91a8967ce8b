"""Runs `ctrlfwk plan` in this process, against the server behind `kube`."""

import json
import subprocess
import sys
import types

import pytest
import yaml
from typer.testing import CliRunner

from ctrlfwk._cli.app import app
from ctrlfwk._manager import log_sink


class Planner:
    def __init__(self, kubeconfig, namespace, monkeypatch):
        self.kubeconfig = kubeconfig
        self.namespace = namespace
        self._monkeypatch = monkeypatch

    def __call__(self, reconcilers, *args, file=None):
        module = types.ModuleType("planned")
        for index, each in enumerate(reconcilers if isinstance(reconcilers, list) else [reconcilers]):
            setattr(module, f"reconciler{index}", each)
        self._monkeypatch.setitem(sys.modules, "planned", module)
        args = ["plan", "planned", "--kubeconfig", str(self.kubeconfig), *args]
        args += ["-n", self.namespace] if self.namespace else []
        args += ["-f", "-"] if file is not None else []
        text = yaml.safe_dump_all(file) if isinstance(file, list) else file
        return CliRunner().invoke(app, args, input=text, catch_exceptions=False)

    def json(self, reconcilers, *args, file=None, code):
        result = self(reconcilers, *args, "-o", "json", file=file)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout)

    def all_forms(self, reconcilers, *args, file=None):
        return "".join(self(reconcilers, *args, "-o", form, file=file).output for form in ("text", "json", "mermaid"))


@pytest.fixture
def plan(kube, embedded, monkeypatch):
    monkeypatch.setattr(log_sink, "install", lambda *_: None)  # It would change the whole test run's sinks.
    return Planner(embedded.kubeconfig, kube.namespace, monkeypatch)


@pytest.fixture
def kubectl_apply(kube, embedded, tmp_path):
    def apply(*objects, flags=()):
        command = [embedded.kubectl, "--kubeconfig", embedded.kubeconfig, "--cache-dir", tmp_path, "-n", kube.namespace]
        text = yaml.safe_dump_all(objects).encode()
        subprocess.run([*command, "apply", "--validate=false", *flags, "-f", "-"], input=text, check=True)

    return apply
