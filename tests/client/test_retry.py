"""Which failures are sent again, and when, on a virtual clock."""

import asyncio
import gc
import json
import weakref
from itertools import pairwise

import pytest

from ctrlfwk._client.errors import ApiError, from_reply
from ctrlfwk._client.retry import ATTEMPTS, may_repeat, retry

UNREACHABLE, BROKEN = (0, "Unreachable", ""), (0, "Interrupted", "")


@pytest.mark.parametrize(
    ("error", "others", "post"),
    [
        (UNREACHABLE, True, True),
        ((429, "TooManyRequests", ""), True, True),
        (BROKEN, True, False),
        ((0, "Timeout", ""), True, False),
        *(((code, "", ""), True, False) for code in (500, 502, 503, 504)),
        ((500, "", "failed to create typed patch object: no such field"), False, False),
        ((500, "", "failed to convert new object (a) to proper version: conversion webhook failed"), True, False),
        ((0, "Untrusted", ""), False, False),
        *(((code, "", ""), False, False) for code in (400, 401, 403, 404, 409, 410, 413, 422)),
    ],
)
def test_only_passing_faults_are_repeated_and_a_post_only_if_it_cannot_have_landed(error, others, post):
    assert [may_repeat(method, ApiError(*error)) for method in ("GET", "PATCH", "PUT", "DELETE")] == [others] * 4
    assert may_repeat("POST", ApiError(*error)) is post


async def outcome_of(first, *later):
    clock = asyncio.get_running_loop().time
    answers, times = iter(later), [clock()]

    async def send():
        times.append(clock())
        if isinstance(answer := next(answers), ApiError):
            raise answer
        return answer

    try:
        outcome = await retry("PATCH", first, send)
    except ApiError as error:
        outcome = error
    return outcome, [after - before for before, after in pairwise(times)]


@pytest.mark.looptime
async def test_it_gives_up_after_a_few_growing_pauses():
    error, pauses = await outcome_of(*(ApiError(503, "", str(number)) for number in range(1, 10)))
    assert error.message == str(ATTEMPTS) == str(len(pauses) + 1)
    assert all(0.05 * 2**n <= pause <= 0.1 * 2**n for n, pause in enumerate(pauses))


@pytest.mark.looptime
@pytest.mark.parametrize(
    ("header", "details", "least"),
    [("7", {}, 7), (None, {"retryAfterSeconds": 3}, 3), ("86400", {}, 60), ("Fri, 01 Jan 2100 00:00:00 GMT", {}, 0.05)],
)
async def test_retry_after_is_obeyed_for_up_to_a_minute(header, details, least):
    throttled = from_reply(429, json.dumps({"kind": "Status", "details": details}).encode(), header)
    outcome, (pause,) = await outcome_of(throttled, "done")
    assert outcome == "done" and least <= pause <= max(least * 1.2, 0.1)


@pytest.mark.looptime
@pytest.mark.parametrize(("first", "may_be_ours"), [(BROKEN, True), (UNREACHABLE, False), ((429, "", ""), False)])
async def test_a_conflict_says_whether_our_own_first_try_may_have_caused_it(first, may_be_ours):
    error, _ = await outcome_of(ApiError(*first), ApiError(409, "Conflict", ""))
    assert (error.code, error._repeated) == (409, may_be_ours)


@pytest.mark.looptime
async def test_a_request_that_fails_for_good_leaves_nothing_of_its_caller_to_the_garbage_collector():
    async def send():
        raise ApiError(*UNREACHABLE)

    async def caller(held):
        await retry("GET", ApiError(*UNREACHABLE), send)

    held = asyncio.Event()
    watched, call = weakref.ref(held), caller(held)
    del held
    gc.disable()
    try:
        with pytest.raises(ApiError):
            await call
        assert watched() is None
    finally:
        gc.enable()
