"""The samples run under their generated ServiceAccounts, as they would in a user's project."""

import pytest

from tests.support.postgres import postgres, postgres_server  # noqa: F401


@pytest.fixture
def _ctrlfwk_rbac():
    return True
