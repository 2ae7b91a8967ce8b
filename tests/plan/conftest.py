"""Runs `ctrlfwk plan` in this process, against the server behind `kube`."""

import json
import sys
import types

import pytest
import yaml

from tests.support.command import ctrlfwk
from tests.support.kubectl import Kubectl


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
        return ctrlfwk(*args, stdin=text or "")

    def json(self, reconcilers, *args, file=None, code):
        result = self(reconcilers, *args, "-o", "json", file=file)
        assert result.returncode == code, result.output
        return json.loads(result.stdout)

    def all_forms(self, reconcilers, *args, file=None):
        return "".join(self(reconcilers, *args, "-o", form, file=file).output for form in ("text", "json", "mermaid"))


@pytest.fixture
def plan(kube, embedded, monkeypatch):
    return Planner(embedded.kubeconfig, kube.namespace, monkeypatch)


@pytest.fixture
def kubectl_apply(kube, embedded):
    def apply(*objects, flags=()):
        text = yaml.safe_dump_all(objects)
        Kubectl(embedded)("apply", "-n", kube.namespace, "--validate=false", *flags, "-f", "-", stdin=text)

    return apply
