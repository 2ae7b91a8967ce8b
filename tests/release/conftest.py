import pytest

from tests.support.released import released_source


@pytest.fixture
def released(request):
    """A folder with the source of a release, by default 1.1. `python -m ctrlfwk`, started there, is that release."""
    try:
        return released_source(getattr(request, "param", "1.1"))
    except SystemExit as absence:
        pytest.skip(str(absence))
