"""The mark that an author puts into a step. Production code imports this, so it must import next to nothing."""

from collections.abc import Callable
from contextvars import ContextVar

on_crash_point: ContextVar[Callable[[str], None] | None] = ContextVar("on_crash_point", default=None)
"""Set for each reconcile under `Kube.check_safety`. It follows the reconcile into its threads."""
EFFECT = "the end of "
"""Begins the name of a crash point that the framework puts after each of the author's steps, cleanups and hooks."""


def crash_point(name: str) -> None:
    """Mark a place in a step, hook or cleanup where `Kube.check_safety` should crash the operator.

    Anywhere else it does nothing. Put one between two effects on an outside system, which the check cannot see.
    """
    if reached := on_crash_point.get():
        reached(name)
