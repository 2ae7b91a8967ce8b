import pytest

from ctrlfwk._runtime import backoff


@pytest.fixture
def quick_reconnect(monkeypatch):
    monkeypatch.setattr(backoff, "LONGEST_RECONNECT", 0.15)
