"""Webhooks run under their generated rules, as they would in a user's project."""

import pytest

from tests.support.kubectl import Kubectl


@pytest.fixture
def _ctrlfwk_rbac():
    return True


@pytest.fixture
def kubectl(embedded, kube):
    """In the test's namespace."""

    class InNamespace(Kubectl):
        def run(self, *args, **options):
            return super().run(f"--namespace={kube.namespace}", *args, **options)

    return InNamespace(embedded)
