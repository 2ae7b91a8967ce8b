"""Deletes the children, and gives up the fields, that nothing declares."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError, UnknownKind
from ctrlfwk._engine.blocker import Severity
from ctrlfwk._engine.record.record import ChildScope, DependencyRef
from ctrlfwk._engine.results import ResourceResult, StepResult
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.teardown import Deletion, tear_down
from ctrlfwk._features.children.apply.field_applier import give_up_fields
from ctrlfwk._features.children.declared import DeclaredChildren
from ctrlfwk._features.children.finder import find_children, find_patched, list_children, read_all
from ctrlfwk._model.errors import TerminalError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._runtime.cache.store import key_of


async def prune(
    state: ReconcileState, declared: DeclaredChildren, in_the_way: Sequence[ResourceResult], result: StepResult
) -> StepResult:
    """After a full pass: delete what it did not declare, and strike from the inventory the scopes left empty."""
    primary, session, inventory = state.primary, state.session, state.primary.inventory
    tag, is_foreign = primary.ownership.tag, primary.ownership.is_foreign
    # A child that could not be made may be the successor of an undeclared one of its kind and namespace.
    held_back = {(each.gvk.group, each.gvk.kind, each.key and each.key.namespace) for each in in_the_way}
    undeclared: defaultdict[ChildScope, list[tuple[GVK, ObjectKey]]] = defaultdict(list)
    for gvk, key in await _find_children(state, result) if is_foreign else session.tagged(tag):
        if not declared.has(gvk, key):
            undeclared[ChildScope(gvk, key.namespace)].append((gvk, key))
    searched, deletions = [], list(declared.skipped)
    for scope in sorted({*inventory.children, *undeclared} if is_foreign else inventory.children):
        if (scope.gvk.group, scope.gvk.kind, scope.namespace) in held_back:
            continue
        try:
            if scope not in inventory.children or (scope in declared.scopes and session.watch_tag(*scope, tag)):
                found = await read_all(state, sorted(undeclared.get(scope, ())))
            else:
                endpoint, listed = await list_children(state, scope)
                found = [(endpoint, wire) for wire in listed if endpoint and not declared.has(scope.gvk, key_of(wire))]
            deletions += _removable(state, found)
            searched.append(scope)
        except ApiError as error:
            result.blockers.append(state.explain(error, scope.gvk.kind, "owns").about(f"pruning {scope.gvk.kind}"))
    left = await _delete(state, declared, deletions, result) if deletions else ()
    unfinished = {(each.scope.gvk.group, each.scope.gvk.kind, each.scope.namespace) for each in left}
    for scope in searched:
        if unfinished and (scope.gvk.group, scope.gvk.kind, scope.namespace) in unfinished:
            continue
        if scope in declared.scopes:
            inventory.children[scope] = declared.scopes[scope]
        else:
            inventory.children.pop(scope, None)
    if inventory.is_ordered and not (result.blockers or in_the_way):
        inventory.is_ordered = declared.is_ordered
    await give_up_undeclared_fields(state, declared, result)
    inventory.jobs &= declared.jobs
    inventory.has_finalize_hooks = declared.has_finalize_hooks
    return result


async def delete_skipped(state: ReconcileState, declared: DeclaredChildren, result: StepResult) -> None:
    """At the end of a step. One whose dependents are still there holds up no later step: pruning comes back to it."""
    ended = StepResult(result.name)
    declared.skipped = await _delete(state, declared, declared.skipped, ended)
    result.blockers += [blocker for blocker in ended.blockers if blocker.severity is not Severity.WAIT]


async def collect_garbage(state: ReconcileState, result: StepResult) -> None:
    """Delete what was made for a foreign owner that is gone, whether or not a new one has its name."""
    primary, ownership = state.primary, state.primary.ownership
    found = await read_all(state, await _find_children(state, result))
    # The garbage collector sees to the children that have an owner reference.
    found = [each for each in found if not ownership.can_reference(key_of(each[1]).namespace)]
    orphans = [each for each in found if ownership.is_from_earlier_owner(each[1]["metadata"])]
    await tear_down(state, _removable(state, orphans), result)
    # The kept children are still to go when their owner does, and a filtered watch would not show that.
    is_owed = not primary.is_gone and len(orphans) < len(found)
    if is_owed and not await state.session.watch_existence(ownership.gvk, primary.key):
        await primary.confirm(afresh=True)


async def give_up_undeclared_fields(
    state: ReconcileState, declared: DeclaredChildren | None, result: StepResult
) -> None:
    """With no declarations, all of them."""
    primary, session, recorded = state.primary, state.session, state.primary.inventory.fields
    refs = set(recorded)
    if primary.ownership.is_foreign:
        try:
            refs.update(DependencyRef(*each) for each in await find_patched(state) if not primary.is_same(*each))
        except ApiError as error:
            result.blockers.append(state.explain(error, "", "patches").about("looking for its fields"))
    if "managedFields" in primary.metadata and not primary.is_deleted:
        refs.add(DependencyRef(primary.ownership.gvk, primary.key))
    for ref in sorted(refs):
        try:
            if not (declared and declared.has(*ref)):
                if primary.is_same(*ref):
                    endpoint, live = primary.endpoint, primary.wire
                else:
                    endpoint = await session.discovery.find_any_version(ref.gvk)
                    live = await session.read(endpoint, ref.key) or {}
                if live and (after := await give_up_fields(endpoint, live, state)):
                    result.resources.append(ResourceResult(ref.gvk, ref.key, "update", live, after))
        except (UnknownKind, TerminalError):
            pass  # The kind is gone, or the inventory was edited to name something that cannot exist.
        except ApiError as error:
            subject = f"giving up its fields in {ref.gvk.kind} {ref.key}"
            result.blockers.append(state.explain(error, ref.gvk.kind, "patches").about(subject))
            continue
        if not (declared and ref in declared.fields):
            recorded.discard(ref)


async def _find_children(state: ReconcileState, result: StepResult) -> list[tuple[GVK, ObjectKey]]:
    try:
        return await find_children(state)
    except ApiError as error:
        result.blockers.append(state.explain(error, "", "owns").about("looking for its children"))
        return []


def _removable(state: ReconcileState, found: Iterable[tuple[Endpoint, Json]]) -> list[Deletion]:
    may_remove = state.primary.ownership.may_remove
    return [Deletion(endpoint, wire, "prune") for endpoint, wire in found if may_remove(wire["metadata"])]


async def _delete(
    state: ReconcileState, declared: DeclaredChildren, deletions: list[Deletion], result: StepResult
) -> list[Deletion]:
    """A child that is neither declared so far nor among these may be about to go, so what it depends on stays."""
    found: list[tuple[Endpoint, Json]] = []
    if state.primary.inventory.is_ordered:
        for scope in sorted(state.primary.inventory.children):
            endpoint, listed = await list_children(state, scope)
            found += [(endpoint, wire) for wire in listed if endpoint]
    elif declared.is_ordered:  # A foreign owner has no inventory.
        found = await read_all(state, await find_children(state))
    going = {each.name for each in deletions}
    others = [each for each in _removable(state, found) if not declared.has(each.endpoint.gvk, key_of(each.wire))]
    in_use = {edge for each in others if each.name not in going for edge in each.edges}
    return await tear_down(state, deletions, result, in_use=in_use)
