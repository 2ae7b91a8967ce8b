"""How long to wait before trying again. The figures are controller-runtime's."""

import random

LONGEST_RETRY = 1000.0
LONGEST_RECONNECT = 30.0


def retry_delay(failures: int, longest: float = LONGEST_RETRY) -> float:
    """For an object whose reconcile has failed this many times in a row."""
    return min(0.005 * 2.0 ** min(failures - 1, 40), longest)


def reconnect_delay(failures: int) -> float:
    """For a watch. The jitter keeps replicas from coming back all at once."""
    return min(0.8 * 2.0 ** min(failures - 1, 40), LONGEST_RECONNECT / 1.5) * random.uniform(1, 1.5)
