"""Runs trials at the same time, where they share nothing."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from ctrlfwk.testing._safety.trials.trial import Trial

_T = TypeVar("_T")
_R = TypeVar("_R")
_AT_ONCE = 4


def side_by_side(like: Trial, play: Callable[[_T], _R], items: Iterable[_T]) -> Generator[_R, None, None]:
    """In order, so that the same failure is told each time. If they take turns, none runs while the caller does."""
    at_once, playing = 1 if like.must_run_alone else _AT_ONCE, deque[Future[_R]]()
    with ThreadPoolExecutor(at_once, "ctrlfwk-trial") as pool:
        for item in items:
            playing.append(pool.submit(play, item))
            if len(playing) == at_once:
                yield playing.popleft().result()
        while playing:
            yield playing.popleft().result()
