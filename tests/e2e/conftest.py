"""The cluster that `make e2e` has chosen, and operators installed in it as the manual says."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.e2e.installation import Installation
from tests.support.images import run
from tests.support.kubectl import Kubectl
from tests.support.tools import Helm

# These tests need the images that `make e2e` builds, so no other run collects them.
collect_ignore_glob = [] if "E2E_ARCHIVES" in os.environ else ["test_*.py"]


@pytest.fixture(scope="session")
def kubectl(request, tmp_path_factory):
    if "E2E_ARCHIVES" not in os.environ:
        pytest.exit("These tests need a node and its images. Run them with `make e2e`.", 2)
    program = shutil.which("kubectl")
    if request.config.option.ctrlfwk_cluster == "kind":
        kind = request.getfixturevalue("kind_cluster")
        kind.ensure_kubectl()
        program = kind.kubectl_path
        for archive in os.environ["E2E_ARCHIVES"].split(os.pathsep):
            run(kind.kind_path, "load", "image-archive", f"--name={kind.name}", archive)
    cluster = SimpleNamespace(kubeconfig=request.getfixturevalue("_ctrlfwk_cluster").kubeconfig, kubectl=Path(program))
    return Kubectl(cluster, tmp_path_factory.mktemp("kubectl"))


@pytest.fixture
def helm(kubectl, tmp_path_factory):
    return Helm(tmp_path_factory.mktemp("helm"), kubectl.cluster.kubeconfig)


@pytest.fixture
def operator(kubectl, kube):
    """Not yet installed. Its namespace enforces the restricted Pod Security level, and is not the test's own."""
    installation = Installation(kubectl, kube.new_namespace())
    kubectl("label", "namespace", installation.namespace, "pod-security.kubernetes.io/enforce=restricted")
    yield installation
    try:
        installation.check_health()
    finally:
        print(kubectl("get", "pods,events", "--namespace", installation.namespace))
        print(kubectl("get", "pods", "--namespace", kube.namespace))
        installation.uninstall()
