"""The samples run under their generated ServiceAccounts, as they would in a user's project."""

import pytest


@pytest.fixture
def _ctrlfwk_rbac():
    return True
