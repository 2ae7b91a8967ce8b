import pytest

from ctrlfwk._runtime import backoff
from tests.support.fault_proxy import FaultProxy


@pytest.fixture
def proxy(embedded, tmp_path):
    """Ask for it before `kube`, so that it outlives the operators."""
    with FaultProxy(embedded, tmp_path) as proxy:
        yield proxy


@pytest.fixture
def quick_reconnect(monkeypatch):
    monkeypatch.setattr(backoff, "LONGEST_RECONNECT", 0.15)
