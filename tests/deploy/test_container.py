"""The samples' image, built by `make image` and run as its manifest says, with no engine and no registry."""

import json
import os
import shlex
import shutil
import signal
import socket
import sys
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import yaml

from ctrlfwk.testing._clusters.embedded.embedded import EmbeddedCluster
from tests.support.images import BASE_IMAGE, add_base_image, buildah_flags, run
from tests.support.kubectl import Kubectl
from tests.support.program import Program
from tests.tools.demo import WIDGET

ROOT = Path(__file__).parents[2]
MISSING = [name for name in ("buildah", "debootstrap", "make") if not shutil.which(name)]

pytestmark = [
    pytest.mark.soak,
    pytest.mark.skipif(bool(MISSING), reason=f"building the image needs {' and '.join(MISSING)}"),
    pytest.mark.skipif(os.geteuid() != 0, reason="debootstrap, and Buildah without user namespaces, need root"),
]

INSPECTION = """
import importlib.metadata, importlib.util, json, os, pathlib, sys
import samples.widget
from ctrlfwk import Manager
loaded = [each.__spec__.origin for each in list(sys.modules.values()) if getattr(each, "__spec__", None)]
sources = [*pathlib.Path(sys.prefix).rglob("*.py"), *loaded]
print(json.dumps({
    "installed": [each.name.lower() for each in importlib.metadata.distributions()],
    "uncompiled": [
        str(path) for path in sources
        if str(path).endswith(".py") and not os.access(importlib.util.cache_from_source(path), os.R_OK)
    ],
    "writable": [str(path) for path in pathlib.Path(sys.prefix).rglob("*") if os.access(path, os.W_OK)],
}))
"""


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def fetch(address, path):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{address}{path}") as reply:
            return reply.read().decode() or "ok"
    except OSError:
        return None


@pytest.fixture
def buildah(tmp_path):
    storage = tmp_path / "storage"
    yield ("buildah", "--storage-driver=vfs", f"--root={storage}/root", f"--runroot={storage}/run")
    shutil.rmtree(storage, ignore_errors=True)  # It is a gigabyte, and pytest would keep it.


def test_the_image_runs_the_widget_with_the_manifests_arguments_and_stops_cleanly(buildah, tmp_path):
    add_base_image(buildah)
    variables = {"ENGINE": shlex.join(buildah), "BASE_IMAGE": BASE_IMAGE, "BUILD_FLAGS": shlex.join(buildah_flags())}
    run("make", "image", "IMAGE=localhost/samples", *(f"{name}={value}" for name, value in variables.items()), cwd=ROOT)

    config = json.loads(run(*buildah, "inspect", "--type=image", "localhost/samples"))["OCIv1"]["config"]
    assert (config["Entrypoint"], config["User"]) == (["ctrlfwk"], "65532:65532")
    assert not [each for each in config["Env"] if each.startswith("PIP_")]
    container = run(*buildah, "from", "--pull-never", "localhost/samples")
    inside = (*buildah, "run", "--isolation=chroot")
    found = json.loads(run(*inside, container, "--", "python", "-c", INSPECTION))
    assert "ctrlfwk" in found["installed"]
    assert not {"pip", "pytest", "pytest-kind", "py-rattler", "watchfiles", "hatchling"} & set(found["installed"])
    assert (found["uncompiled"], found["writable"]) == ([], [])

    command = ("manifests", "samples.widget", "--image=localhost/samples", "--namespace=widgets")
    manifest = run(sys.executable, "-m", "ctrlfwk", *command, cwd=ROOT)
    [pod] = [each["spec"]["template"]["spec"] for each in yaml.safe_load_all(manifest) if each["kind"] == "Deployment"]
    [operator] = pod["containers"]
    assert "command" not in operator

    with EmbeddedCluster() as cluster:
        kubectl = Kubectl(cluster)
        kubectl.install(manifest)
        account = tmp_path / "serviceaccount"
        account.mkdir()
        (account / "token").write_text(kubectl("create", "token", pod["serviceAccountName"], "-n", "widgets"))
        (account / "namespace").write_text("widgets")
        shutil.copy(cluster.ca_file, account / "ca.crt")
        for path in (account, *account.iterdir()):
            path.chmod(0o755)

        # The one departure from the manifest. This container shares the machine's network, so the two bind addresses,
        # :8080 and :8081, are overridden with free ports on loopback.
        metrics, probes = free_address(), free_address()
        arguments = [*operator["args"], f"--metrics-bind-address={metrics}", f"--health-probe-bind-address={probes}"]
        with Program(
            *inside,
            # /var/run is a link to /run, through which Buildah cannot mount.
            f"--volume={account}:/run/secrets/kubernetes.io/serviceaccount:ro",
            "--env=KUBERNETES_SERVICE_HOST=127.0.0.1",
            f"--env=KUBERNETES_SERVICE_PORT={urlsplit(cluster.server).port}",
            *(container, "--", *config["Entrypoint"], *arguments),
        ) as running:
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                path = operator[probe]["httpGet"]["path"]
                running.wait_until(lambda path=path: fetch(probes, path), probe)
            login = ("--from-literal=username=ada", "--from-literal=password=x")
            kubectl("create", "secret", "generic", "demo-credentials", *login)
            kubectl("apply", "-f", "-", stdin=WIDGET)
            kubectl("wait", "--for=condition=Ready", "widget/demo", "--timeout=60s")
            assert 'controller="widget"' in fetch(metrics, "/metrics")
            holder = ("get", "leases", "-n", "widgets", "-o", "jsonpath={.items[*].spec.holderIdentity}")
            assert kubectl(*holder)

            # The container's only process is the operator, so it is the one that a kubelet would signal.
            family = psutil.Process(running.process.pid).children(recursive=True)
            [process] = [each for each in family if not each.cmdline()[0].startswith("buildah")]
            assert (process.cmdline()[1], process.uids().real) == ("/opt/venv/bin/ctrlfwk", 65532)
            process.send_signal(signal.SIGTERM)
            assert running.wait() == 0, running.output
        assert kubectl(*holder) == ""
        assert {json.loads(line)["level"] for line in running.lines} == {"info"}, running.output
