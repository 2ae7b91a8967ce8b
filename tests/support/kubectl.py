"""Drives a cluster as an administrator does: with kubectl, the `ctrlfwk` command, and operators as processes."""

import contextlib
import io
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import pytest
import yaml

from ctrlfwk._cli.app import main

ROOT = Path(__file__).parents[2]


def ctrlfwk(*args, env=None):
    """In this process, which saves a second of imports each time."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["ctrlfwk", *map(str, args)]),
        mock.patch.object(sys, "path", list(sys.path)),
        mock.patch.dict(os.environ, env or {}),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as end,
    ):
        main()
    return subprocess.CompletedProcess(args, end.value.code, out.getvalue(), err.getvalue())


def eventually(check, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.1)
    return result


class Kubectl:
    def __init__(self, cluster, folder):
        self.cluster = cluster
        self.folder = folder

    def run(self, *args, stdin=None, check=True):
        flags = [f"--kubeconfig={self.cluster.kubeconfig}", f"--cache-dir={self.folder / 'cache'}"]
        command = [self.cluster.kubectl, *flags, *args]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
        assert done.returncode == 0 or not check, done.stderr
        return done

    def __call__(self, *args, stdin=None):
        return self.run(*args, stdin=stdin).stdout

    def apply(self, *objects):
        return self("apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))

    def install(self, manifest):
        output = self("apply", "-f", "-", stdin=manifest)
        crds = [each for each in yaml.safe_load_all(manifest) if each["kind"] == "CustomResourceDefinition"]
        self("wait", "--for=condition=Established", *(f"crd/{each['metadata']['name']}" for each in crds))
        return output

    def get(self, *args):
        return json.loads(self("get", *args, "--ignore-not-found", "-o", "json") or "null")

    def kubeconfig_of(self, namespace, account):
        config = json.loads(self.cluster.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": self("create", "token", account, "-n", namespace).strip()}
        path = self.folder / f"{namespace}-{account}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    @contextlib.contextmanager
    def pod(self, namespace, name):
        """Stands in for a kubelet: runs the live Deployment's arguments under its ServiceAccount. Gives the log."""
        spec = self.get("deployment", name, "-n", namespace)["spec"]["template"]["spec"]
        container = spec["containers"][0]
        args = [arg.partition("=")[0] + "=0" if "-bind-address=" in arg else arg for arg in container["args"]]
        env = {each["name"]: each.get("value", "") for each in container.get("env", ())}
        env["KUBECONFIG"] = str(self.kubeconfig_of(namespace, spec["serviceAccountName"]))
        env["CTRLFWK_LEADER_ELECTION_RETRY_PERIOD"] = "0.3"
        with self.operator(*args, env=env) as log:
            yield log

    @contextlib.contextmanager
    def operator(self, *args, env):
        log = self.folder / f"operator-{time.monotonic_ns()}.log"
        with log.open("w") as output:
            command = [sys.executable, "-m", "ctrlfwk", *args]
            process = subprocess.Popen(command, stdout=output, stderr=output, cwd=ROOT, env=os.environ | env)
        try:
            yield log
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()
                print(log.read_text())
        assert process.returncode == 0
