"""Turns the reading of an output whose producer is still awaited into a wait."""

from collections.abc import Iterable

from ctrlfwk._engine.outcome.blocker import Blocker, Severity
from ctrlfwk._engine.outcome.results import DependencyResult, ResourceResult


def await_producers(results: Iterable[DependencyResult | ResourceResult]) -> list[Blocker]:
    """The blockers of a step's dependencies or resources, which are given in the order of their turns."""
    awaited: dict[str, str] = {}
    blockers = []
    for result in results:
        declaration = result.dependency if isinstance(result, DependencyResult) else result.resource
        subject = declaration._describe(result.key) if declaration else ""
        result.blockers = [_as_wait(each, subject, awaited) for each in result.blockers]
        blockers += result.blockers
        is_missing = not result.found if isinstance(result, DependencyResult) else result.obj is None
        if declaration and declaration._output and is_missing and result.blockers:
            awaited[declaration._output] = subject
    return blockers


def _as_wait(blocker: Blocker, subject: str, awaited: dict[str, str]) -> Blocker:
    error = blocker.error
    if not isinstance(error, AttributeError) or not error.name:
        return blocker
    # A field whose default is None gives an error that names no field. If it has another cause, it will come back.
    producer = ", ".join(awaited.values()) if error.obj is None else awaited.get(error.name)
    if producer:
        return Blocker(Severity.WAIT, "Waiting", f"{subject} waits for {producer}", None, is_consequence=True)
    return blocker
