"""Which children go with their owner, and which are only let go of."""

from collections.abc import Awaitable, Callable
from functools import partial

from ctrlfwk._client.api import MERGE
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._engine.feature import Removal
from ctrlfwk._engine.outcome.results import StepResult, edge_to
from ctrlfwk._engine.primary.metadata_keys import DELETE, DELETION_POLICY_LABEL, RETAIN
from ctrlfwk._engine.primary.ownership import deletion_policy_of, last_written
from ctrlfwk._engine.record.search import Found
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.children.apply.field_managers import is_stray
from ctrlfwk._features.children.finder import CHILDREN, find_undeclared, has_owner, list_all, name_of_child
from ctrlfwk._features.children.holds import holds_of
from ctrlfwk._features.children.hooks import observed
from ctrlfwk._features.children.removal import AFTER_DELETE, end_holds, removal_of
from ctrlfwk._model.model import Json
from ctrlfwk._runtime.cache.store import key_of


async def finalize(state: ReconcileState, found: Found, result: StepResult) -> list[Removal]:
    """Delete what the garbage collector will not."""
    ownership, removals = state.primary.ownership, []
    found = [each for each in found if ownership.may_remove(each[1]["metadata"])]
    if not found or "orphan" in state.primary.finalizers:
        return []
    # The garbage collector may have been through with an orphaning before we came to look.
    if not all(has_owner(wire) for _, wire in found):
        siblings = (
            await find_undeclared(state, result)
            if ownership.is_foreign
            else await list_all(state, state.record[CHILDREN], result)
        )
        if result.blockers or _shows_orphaning(state, siblings):
            return []
    declared = {edge_to(turn.gvk, turn.key): (turn, resource) for turn, resource in observed(state) if turn.key}
    for endpoint, wire in found:
        turn, resource = declared.get(name_of_child(endpoint, wire), (None, None))
        if resource and resource._is_retained:
            continue
        if AFTER_DELETE in holds_of(wire) and (cause := state.unknowns.resources) and not state.is_abandoned:
            result.blockers.append(cause.about("The after_delete hooks cannot be loaded"))
            break
        is_known = turn is not None and turn.obj is not None
        removals.append(removal := removal_of(state, endpoint, wire, "delete", turn if is_known else None))
        if ownership.can_reference(key_of(wire).namespace) and AFTER_DELETE not in holds_of(wire):
            required = (
                resource._delete_on_finalize
                if resource and is_known
                else deletion_policy_of(wire["metadata"]) == DELETE
            )
            removal.is_optional = not (required(turn and turn.obj) if callable(required) else required)
    return removals


async def collect_garbage(state: ReconcileState, found: Found) -> list[Removal]:
    """Delete what was made for a foreign owner that is gone, whether or not a new one has its name."""
    primary, ownership = state.primary, state.primary.ownership
    earlier = [each for each in found if ownership.is_from_earlier_owner(each[1]["metadata"])]
    # The garbage collector sees to the children that have an owner reference.
    distant = [each for each in found if not ownership.can_reference(key_of(each[1]).namespace)]
    # The kept children are still to go when their owner does, and a filtered watch would not show that.
    is_owed = not primary.is_gone and any(each not in earlier for each in distant)
    if is_owed and not await state.session.watch_existence(ownership.gvk, primary.key):
        await primary.confirm(afresh=True)
    garbage = [each for each in distant if each in earlier and ownership.may_remove(each[1]["metadata"])]
    if garbage and _shows_orphaning(state, earlier):
        return [_retaining(state, *each) for each in garbage]
    return [removal_of(state, *each, "prune") for each in garbage]


def _shows_orphaning(state: ReconcileState, children: Found) -> bool:
    """Whether all that we gave an owner reference have lost it, as to `kubectl delete --cascade=orphan`."""
    ownership = state.primary.ownership
    near = [
        wire
        for _, wire in children
        if ownership.can_reference(key_of(wire).namespace) and deletion_policy_of(wire["metadata"]) != RETAIN
        if last_written(wire, ownership.manager) and not is_stray(wire, state.primary.wire, ownership)
    ]
    return bool(near) and not any(map(has_owner, near))


def _retaining(state: ReconcileState, endpoint: Endpoint, wire: Json) -> Removal:
    """The sibling that shows an orphaning may be deleted later, and this one must then still stay."""
    patch = {"metadata": {"uid": wire["metadata"]["uid"], "labels": {DELETION_POLICY_LABEL: RETAIN}}}
    send = partial(state.session.patch, endpoint, key_of(wire), patch, MERGE, {"fieldManager": "ctrlfwk"})
    return _step(endpoint, "orphaning", partial(state.door.write, send))


def letting_go(state: ReconcileState, endpoint: Endpoint, wire: Json) -> Removal:
    return _step(endpoint, "letting go of", partial(end_holds, state, endpoint, wire, None))


def _step(endpoint: Endpoint, verb: str, work: Callable[[], Awaitable[object]]) -> Removal:
    async def run(*_: object) -> None:
        await work()

    return Removal(f"{verb} {endpoint.gvk.kind}", run, rbac=(endpoint.gvk.kind, "owns"))
