"""What a deletion could not find out before it began, and so which of the author's code must not run yet."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ctrlfwk._engine.blocker import Blocker
from ctrlfwk._engine.results import DependencyResult, StepResult
from ctrlfwk._engine.steps.resource_step import DependencyStep, ResourceStep
from ctrlfwk._features.dependencies.dependency_list import DependencyList
from ctrlfwk._runtime.logs.log import log


class Unknowns(NamedTuple):
    unread: Blocker | None = None
    """Why an object was not read. The author's code must not take it for missing."""
    resources: Blocker | None = None
    """Why the resources, and so their finalize hooks, are not all known."""
    absent: str = ""
    """Names the outputs that are `None` in spite of their type."""

    def explain(self, failure: Blocker) -> Blocker:
        """The author's code failed, and a required dependency that is gone is the usual cause."""
        return failure._replace(reason="CleanupFailed", message=failure.message + self.absent)


def find_unknowns(unloaded: Blocker | None, results: Sequence[StepResult]) -> Unknowns:
    """`unloaded` says why there are no steps, and `results` come from the walk that only reads."""
    absent = [
        f" ({each.dependency._describe(each.key)} is gone, so ctx.data.{each.dependency._output} is None)"
        for result in results
        for each in result.dependencies
        if _is_gone(each) and each.dependency._output and not each.dependency._optional
    ]
    unread = [blocker for result in results for blocker in _unread(result)]
    unknowns = Unknowns(unread[0] if unread else None, unloaded, "".join(absent))
    for result in results:
        for blocker in result.blockers:
            log.debug("While finalizing: {}", blocker.message)
            if isinstance(result.step, ResourceStep):
                unknowns = unknowns._replace(resources=unknowns.explain(blocker))
    return unknowns


def _is_gone(result: DependencyResult) -> bool:
    return result.was_read and result.wire is None and not isinstance(result.dependency, DependencyList)


def _unread(result: StepResult) -> Iterator[Blocker]:
    """The failures that leave an output `None` though its object may exist."""
    yield from (blocker for blocker in result.blockers if blocker.reason in ("RequestFailed", "Forbidden"))
    for each in result.dependencies:
        for blocker in () if _is_gone(each) else each.blockers:
            # With a key, a terminal error says that nothing can have this name. With none, a hook or a selector failed.
            if _may_pass(blocker) or (each.key is None and blocker.reason == "TerminalError"):
                yield blocker
    for child in result.resources:
        if child.resource and child.resource._output:
            yield from filter(_may_pass, child.blockers)
    if isinstance(result.step, DependencyStep) and not result.is_complete:
        yield from filter(_may_pass, result.blockers[-1:])


def _may_pass(blocker: Blocker) -> bool:
    """Code that fails for want of a dependency that is gone, or of a step that a deletion skips, never will."""
    error = blocker.error
    lacks_data = isinstance(error, AttributeError | TypeError) and (
        "NoneType" in str(error) or "ctx.data" in str(error)
    )
    return error is not None and not lacks_data
