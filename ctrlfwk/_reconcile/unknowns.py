"""What a deletion could not find out before it began, and so which of the author's code must not run yet."""

from collections.abc import Sequence
from typing import NamedTuple

from ctrlfwk._reconcile.blocker import Blocker
from ctrlfwk._reconcile.declarations.step import ResourceStep
from ctrlfwk._reconcile.results import StepResult
from ctrlfwk._runtime.log import log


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
        if each.was_read and each.wire is None and each.dependency._output and not each.dependency._optional
    ]
    unknowns = Unknowns(None, unloaded, "".join(absent))
    for result in results:
        for blocker in result.blockers:
            log.debug("While finalizing: {}", blocker.message)
            if blocker.reason in ("RequestFailed", "Forbidden"):
                unknowns = unknowns._replace(unread=blocker)
            if isinstance(result.step, ResourceStep):
                unknowns = unknowns._replace(resources=unknowns.explain(blocker))
    return unknowns
