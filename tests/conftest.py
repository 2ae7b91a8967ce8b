"""Fixtures that all tests share."""

import pytest

from ctrlfwk._cluster.embedded import EmbeddedCluster


@pytest.fixture(scope="session")
def embedded():
    with EmbeddedCluster() as cluster:
        yield cluster
