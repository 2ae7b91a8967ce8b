"""Deletes children in the reverse of their order: each one only once those that depend on it are seen gone."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._engine.blocker import Blocker, Severity
from ctrlfwk._engine.record.record import ChildScope
from ctrlfwk._engine.results import Action, ResourceResult, StepResult
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.steps.builder import Hook
from ctrlfwk._features.children.edges import edge_to, edges_of
from ctrlfwk._features.children.finder import list_children
from ctrlfwk._features.children.removal import remove
from ctrlfwk._model.model import Json
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._runtime.cache.store import key_of
from ctrlfwk._runtime.threads import AUTHOR_ERRORS

# The kinds of children that are still going may be watched no more, so they are polled.
_POLL_SECONDS = 2.0
_WORKLOAD_GROUPS = ("apps", "batch")


@dataclass(eq=False)
class Deletion:
    """A child that is to go."""

    endpoint: Endpoint
    wire: Json
    action: Action
    after_delete: Hook | None = None
    obj: KubeObject | None = None
    """What the hook is given."""
    result: ResourceResult | None = None
    """That of a skipped resource, which is to say that it was deleted."""
    has_begun: bool = False

    @cached_property
    def scope(self) -> ChildScope:
        return ChildScope(self.endpoint.gvk, key_of(self.wire).namespace)

    @cached_property
    def name(self) -> str:
        """What an edge to it says."""
        return edge_to(self.endpoint.gvk, key_of(self.wire))

    @cached_property
    def edges(self) -> frozenset[str]:
        return edges_of(self.wire)


async def tear_down(
    state: ReconcileState, deletions: Iterable[Deletion], result: StepResult, *, in_use: Collection[str] = ()
) -> list[Deletion]:
    """Gives those that a later reconcile must come back to. `in_use` are edges of children that cannot go yet."""
    pending, is_final = list(deletions), state.primary.is_deleted
    left: list[Deletion] = []
    while pending:
        needed = set(in_use).union(*(each.edges for each in (*pending, *left)))
        free = [each for each in pending if each.name not in needed]
        if not free and (left or any(each.name in in_use for each in pending)):
            break
        # With none free and nothing to wait for, the edges form a cycle: a crash can leave one half turned round.
        free, pending = free or pending, [each for each in pending if free and each.name in needed]
        later = {each.name for each in pending}
        failed: set[ChildScope] = set()
        for each in free:
            if each.scope not in failed and not await _delete(state, each, result, is_awaited=bool(each.edges & later)):
                failed.add(each.scope)
        left += [each for each in free if each.scope in failed]
        awaited = [each for each in free if each.scope not in failed and (is_final or each.edges & later)]
        left += await _still_there(state, awaited, result)
    return left + pending


async def _delete(state: ReconcileState, deletion: Deletion, result: StepResult, *, is_awaited: bool) -> bool:
    """False if that failed."""
    gvk, key = deletion.endpoint.gvk, key_of(deletion.wire)
    # A workload is gone, for what it depends on, only once its pods are.
    policy = "Foreground" if is_awaited and gvk.group in _WORKLOAD_GROUPS else "Background"
    try:
        if not deletion.has_begun and await remove(state, deletion.endpoint, deletion.wire, policy):
            deletion.has_begun = True
            if deletion.result:
                deletion.result.action = deletion.action
            else:
                result.resources.append(ResourceResult(gvk, key, deletion.action, deletion.wire))
            await state.call_hook(deletion.after_delete, deletion.obj, has_effects=True)
    except AUTHOR_ERRORS as error:
        verb = "pruning" if deletion.action == "prune" else "deleting"
        result.blockers.append(state.explain(error, gvk.kind, "owns").about(f"{verb} {gvk.kind}"))
        return False
    return True


async def _still_there(state: ReconcileState, deleted: list[Deletion], result: StepResult) -> list[Deletion]:
    present: set[str] = set()
    for scope in sorted({each.scope for each in deleted}):
        present.update(wire["metadata"]["uid"] for wire in (await list_children(state, scope))[1])
    lingering = [each for each in deleted if each.wire["metadata"]["uid"] in present]
    reason = "CleanupPending" if state.primary.is_deleted else "ResourceNotReady"
    for each in lingering:
        message = f"Waiting for {each.scope.gvk.kind} {key_of(each.wire)}: it is being deleted"
        result.blockers.append(Blocker(Severity.WAIT, reason, message, _POLL_SECONDS))
    return lingering
