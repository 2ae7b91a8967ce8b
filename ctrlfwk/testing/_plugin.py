"""The fixtures. Nothing heavy is imported until a test asks for one."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ctrlfwk._cluster.embedded import EmbeddedCluster
    from ctrlfwk.testing._cluster import Cluster
    from ctrlfwk.testing._kube import Kube


@pytest.fixture(scope="session")
def _ctrlfwk_embedded() -> "Iterator[EmbeddedCluster]":
    from ctrlfwk._cluster.embedded import EmbeddedCluster

    with EmbeddedCluster() as embedded:
        yield embedded


@pytest.fixture(scope="session")
def _ctrlfwk_cluster(request: pytest.FixtureRequest) -> "Iterator[Cluster]":
    from ctrlfwk.testing._cluster import Cluster

    embedded = request.getfixturevalue("_ctrlfwk_embedded")
    with Cluster(embedded.kubeconfig, embedded=embedded) as cluster:
        yield cluster


@pytest.fixture
def kube(_ctrlfwk_cluster: "Cluster") -> "Iterator[Kube]":
    """A fresh namespace in a real cluster, with helpers to run an operator there."""
    from ctrlfwk.testing._kube import Kube

    with Kube(_ctrlfwk_cluster) as kube:
        yield kube
