"""Fixtures that all tests share. `kube` comes from ctrlfwk's own pytest plugin."""

import os

import pytest
from hypothesis import settings

from ctrlfwk._runtime.logs.redaction import seen_secrets
from tests.support.fault_proxy import FaultProxy

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def embedded(_ctrlfwk_cluster):
    """The control plane behind `kube`, for tests that need its files. Do not kill it."""
    return _ctrlfwk_cluster.embedded or pytest.skip("It needs the embedded cluster.")


@pytest.fixture
def _ctrlfwk_rbac():
    """A file or a folder overrides this, to have its operators run under their generated rules."""
    return False


@pytest.fixture
def kube(kube, _ctrlfwk_rbac):
    kube._rbac |= _ctrlfwk_rbac
    return kube


@pytest.fixture(scope="session", autouse=True)
def no_cluster_by_default(tmp_path_factory):
    """Whatever a test forgets to configure must not find the user's own cluster or settings."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(tmp_path_factory.mktemp("kubeconfig") / "absent"))
        for name in list(os.environ):
            if name.startswith(("CTRLFWK_", "KUBERNETES_SERVICE_")) and name != "CTRLFWK_KUBERNETES_VERSION":
                patch.delenv(name)
        yield


@pytest.fixture(autouse=True)
def no_secrets_of_earlier_tests():
    """The process remembers Secret values, and one such as "no" would be masked in a later test."""
    seen_secrets.clear()


@pytest.fixture
def selectable_fields(_ctrlfwk_cluster):
    if _ctrlfwk_cluster.minor_version < 31:
        pytest.skip("A CRD's selectable fields need Kubernetes 1.31.")


@pytest.fixture
def proxy(embedded, tmp_path):
    """Ask for it before `kube`, so that it outlives the operators."""
    with FaultProxy(embedded, tmp_path) as proxy:
        yield proxy
