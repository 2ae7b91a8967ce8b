import pytest

from tests.support.released import released_source


@pytest.fixture
def released():
    """A folder with the source of 1.0. `python -m ctrlfwk`, started there, is that release."""
    try:
        return released_source()
    except SystemExit as absence:
        pytest.skip(str(absence))
