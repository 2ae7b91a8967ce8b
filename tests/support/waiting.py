"""A wait on a condition, for tests that have no `kube`."""

import time


def eventually(check, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.05)
    return result
