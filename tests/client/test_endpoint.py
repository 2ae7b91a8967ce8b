import pytest

from ctrlfwk._client.endpoint import next_page_size


@pytest.mark.parametrize(
    ("limit", "count", "size", "following"),
    [
        (10, 10, 3_000, 20),
        (320, 320, 100_000, 500),
        (500, 500, 500 * 2**14, 32),
        (10, 10, 10 * 2**20, 10),
        (10, 0, 100, 20),  # A selector can leave a page empty.
    ],
)
def test_a_page_at_most_doubles_and_shrinks_at_once_to_fit_large_objects(limit, count, size, following):
    assert next_page_size(limit, count, size) == following
