"""Which failed requests are sent again at once, and how soon. Longer outages are left to the caller's backoff."""

import copy
import random
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from ctrlfwk._client.errors import ApiError, NoSuchPath

if TYPE_CHECKING:
    from tenacity import RetryCallState

_T = TypeVar("_T")
ATTEMPTS = 5
_LONGEST_RETRY_AFTER = 60.0


def may_repeat(method: str, error: BaseException) -> bool:
    if not isinstance(error, ApiError) or not error._is_transient or error.reason == "Untrusted":
        return False
    if isinstance(error, NoSuchPath):  # It is the usual answer for a kind that is not served, which discovery settles.
        return False
    # Our other writes are idempotent or conditional. A POST is repeated only when it surely did not land.
    return method != "POST" or not _may_have_landed(error)


def _may_have_landed(error: ApiError) -> bool:
    return error.code != 429 and error.reason != "Unreachable"


def _pause(state: "RetryCallState") -> float:
    error = state.outcome.exception() if state.outcome else None
    if isinstance(error, ApiError) and error._retry_after:
        return min(error._retry_after, _LONGEST_RETRY_AFTER) * random.uniform(1, 1.2)
    return 0.1 * 2.0 ** (state.attempt_number - 1) * random.uniform(0.5, 1)


async def retry(method: str, first: ApiError, send: Callable[[], Awaitable[_T]]) -> _T:
    """Go on after a first failure. tenacity starts only here, since it would add 40 µs to every success."""
    from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt

    failures: list[ApiError] = []

    async def attempt() -> _T:
        try:
            if not failures:
                raise first
            return await send()
        except ApiError as error:
            error._repeated = any(map(_may_have_landed, failures))
            failures.append(error)
            raise

    retrying = AsyncRetrying(
        retry=retry_if_exception(lambda error: may_repeat(method, error)),
        stop=stop_after_attempt(ATTEMPTS),
        wait=_pause,
        reraise=True,
    )
    try:
        return await retrying(attempt)
    except ApiError as error:
        # tenacity keeps the error in a reference cycle, where it would hold on to the frames of a whole reconcile.
        raise copy.copy(error) from None
    finally:
        for failure in failures:
            failure.__traceback__ = failure.__context__ = None
