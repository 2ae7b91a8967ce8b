"""Drives a cluster as an administrator does: with kubectl, and with operators as processes."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import yaml

from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]


class Kubectl:
    """Its cache and other files go to `folder`, or else go away with the cluster. They stay out of ~/.kube."""

    def __init__(self, cluster, folder=None):
        self.cluster = cluster
        self.folder = folder or cluster.kubeconfig.parent

    @classmethod
    def pasted(cls, line):
        """The one that a user has after pasting this line into a shell."""
        script = f"set -e\n{line}\nprintenv KUBECONFIG\ncommand -v kubectl"
        kubeconfig, kubectl = subprocess.check_output(["sh", "-c", script], text=True).splitlines()
        return cls(SimpleNamespace(kubeconfig=Path(kubeconfig), kubectl=Path(kubectl)))

    def run(self, *args, stdin=None, check=True):
        flags = [f"--kubeconfig={self.cluster.kubeconfig}", f"--cache-dir={self.folder / 'kubectl-cache'}"]
        command = [self.cluster.kubectl, *flags, *args]
        done = subprocess.run(command, input=stdin or "", capture_output=True, text=True, timeout=90)
        if check and done.returncode:
            raise AssertionError(f"kubectl {' '.join(map(str, args))} failed: {done.stderr}")
        return done

    def __call__(self, *args, stdin=None):
        return self.run(*args, stdin=stdin).stdout.rstrip("\n")

    def apply(self, *objects):
        return self("apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))

    def ensure_namespace(self, name):
        done = self.run("create", "namespace", name, check=False)
        assert done.returncode == 0 or "AlreadyExists" in done.stderr, done.stderr

    def install(self, manifest):
        objects = list(yaml.safe_load_all(manifest))
        for name in {each["metadata"]["namespace"] for each in objects if each["kind"] == "Deployment"}:
            self.ensure_namespace(name)
        output = self("apply", "-f", "-", stdin=manifest)
        crds = [each for each in objects if each["kind"] == "CustomResourceDefinition"]
        # Not `kubectl wait`: discovery, which the next command needs, may lag behind the condition Established.
        kinds = ",".join(each["metadata"]["name"] for each in crds)
        eventually(lambda: self.run("get", kinds, check=False).returncode == 0)
        return output

    def get(self, *args):
        return json.loads(self("get", *args, "--ignore-not-found", "-o", "json") or "null")

    def kubeconfig_of(self, namespace, account):
        config = json.loads(self.cluster.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": self("create", "token", account, "-n", namespace).strip()}
        config["contexts"][0]["context"]["namespace"] = namespace
        path = self.folder / f"{namespace}-{account}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    @contextlib.contextmanager
    def pod(self, namespace, name):
        """Stands in for a kubelet: runs the live Deployment's arguments under its ServiceAccount. Gives the log."""
        spec = self.get("deployment", name, "-n", namespace)["spec"]["template"]["spec"]
        container = spec["containers"][0]
        args = [arg.partition("=")[0] + "=0" if "-bind-address=" in arg else arg for arg in container["args"]]
        args = [arg.replace("webhook-bind-address=0", "webhook-bind-address=127.0.0.1:0") for arg in args]
        args = [arg.replace("$(POD_NAMESPACE)", namespace) for arg in args]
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
