"""An operator in real pods, as its administrator handles it."""

import json
import re
import sys
import tempfile
from pathlib import Path

import yaml

from tests.e2e import images
from tests.support.command import ctrlfwk
from tests.support.images import run
from tests.support.tools import Helm
from tests.support.waiting import eventually

NAME = "operator"
ROLES = "clusterroles,clusterrolebindings,roles,rolebindings"
WEBHOOKS = "validatingwebhookconfigurations,mutatingwebhookconfigurations"
POLICIES = "validatingadmissionpolicies,validatingadmissionpolicybindings"
# In the server's words, and in the framework's. A quota's refusal is a 403 too.
RBAC_REFUSAL = re.compile(r"is forbidden: ([Uu]ser|cannot set) |\(403\)\. Add ")


class Installation:
    def __init__(self, kubectl, namespace):
        self.kubectl, self.namespace = kubectl, namespace
        self.selector = f"ctrlfwk.com/operator={NAME}"
        self.crds = set()

    def manifests(self, *arguments, image=images.SAMPLES):
        """The output of `ctrlfwk manifests`, from the version that the image holds."""
        command = ("manifests", f"--image={image}", f"--name={NAME}", f"--namespace={self.namespace}")
        command += ("--no-create-namespace", "--cpu=10m", *arguments)
        if version := images.RELEASED.get(image):
            return run(sys.executable, "-m", "ctrlfwk", *command, cwd=images.released_source(version))
        done = ctrlfwk(*command)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def install(self, *arguments, image=images.SAMPLES):
        self.apply(self.manifests(*arguments, image=image))

    def install_file(self, path, *, wait=True):
        """An operator that the image does not hold: its one file is mounted, by the values of its chart."""
        self.run("create", "configmap", "code", f"--from-file={path}")
        values = {
            "volumes": [{"name": "code", "configMap": {"name": "code"}}],
            "volumeMounts": [{"name": "code", "mountPath": "/code"}],
            "env": [{"name": "PYTHONPATH", "value": "/code"}],
        }
        with tempfile.TemporaryDirectory() as chart:
            self.manifests(path, "--format=helm", f"--output={chart}")
            flags = [f"--set-json={name}={json.dumps(value)}" for name, value in values.items()]
            manifest = Helm(Path(chart))("template", chart, f"--namespace={self.namespace}", *flags)
        self.apply(manifest, wait=wait)

    def apply(self, manifest, *, wait=True):
        self.kubectl("apply", "-f", "-", stdin=manifest)
        self.note_crds(manifest)
        if wait:
            self.wait_for_rollout()

    def note_crds(self, manifest):
        objects = filter(None, yaml.safe_load_all(manifest))
        self.crds |= {each["metadata"]["name"] for each in objects if each["kind"] == "CustomResourceDefinition"}

    def wait_for_rollout(self):
        eventually(lambda: self.run("rollout", "status", f"deployment/{NAME}", "--timeout=60s").returncode == 0, 120)
        eventually(lambda: not [pod for pod in self.pods().values() if pod["metadata"].get("deletionTimestamp")])

    def restart(self):
        assert self.run("rollout", "restart", f"deployment/{NAME}").returncode == 0
        self.wait_for_rollout()

    def scale(self, replicas):
        assert self.run("scale", f"deployment/{NAME}", f"--replicas={replicas}").returncode == 0
        eventually(lambda: len(self.pods()) == replicas)

    def run(self, *arguments):
        return self.kubectl.run("--namespace", self.namespace, *arguments, check=False)

    def pods(self):
        found = json.loads(self.run("get", "pods", "-l", self.selector, "-o", "json").stdout)["items"]
        return {pod["metadata"]["name"]: pod for pod in found}

    def lease(self):
        return (self.kubectl.get("lease", NAME, "-n", self.namespace) or {}).get("spec", {})

    def leader(self):
        """The name of the pod that holds the Lease."""
        return eventually(lambda: [pod for pod in self.pods() if pod in self.lease().get("holderIdentity", "")])[0]

    def metrics(self, source):
        return self.kubectl("get", "--raw", f"/api/v1/namespaces/{self.namespace}/{source}/proxy/metrics")

    def check_health(self):
        """No pod has restarted, and none was refused by its RBAC."""
        log = self.run("logs", "-l", self.selector, "--tail=-1", "--prefix").stdout
        print(log)
        assert not RBAC_REFUSAL.search(log)
        statuses = [each for pod in self.pods().values() for each in pod["status"].get("containerStatuses", ())]
        assert not [each for each in statuses if each["restartCount"]]

    def delete_objects(self):
        for crd in self.crds:
            self.kubectl("delete", crd, "--all", "-A", "--timeout=60s")

    def uninstall(self):
        """In the manual's order: the objects go first, while the operator runs."""
        try:
            self.delete_objects()
        finally:
            self.kubectl("delete", f"{WEBHOOKS},{POLICIES}", "-l", self.selector)
            self.kubectl("delete", "deployment,serviceaccount,service,pdb", "-n", self.namespace, "-l", self.selector)
            self.kubectl("delete", ROLES, "-A", "-l", self.selector)
            eventually(lambda: not self.pods())
            while self.crds:
                self.kubectl("delete", "crd", self.crds.pop(), "--timeout=60s")
