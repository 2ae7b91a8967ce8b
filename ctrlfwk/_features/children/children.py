"""Knows where an owner's children are, and which of them must go: to prune, to finalize or to release."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import cast

from ctrlfwk._client.api import MERGE
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.feature import Feature, Removal, Why
from ctrlfwk._engine.outcome.results import ResourceResult, StepResult, edge_to
from ctrlfwk._engine.primary.metadata_keys import DELETE, DELETION_POLICY_LABEL, RETAIN
from ctrlfwk._engine.primary.ownership import deletion_policy_of, has_own_finalizer, last_written
from ctrlfwk._engine.profile import Profile
from ctrlfwk._engine.record.places import ANYWHERE, Place, Places, with_place
from ctrlfwk._engine.record.search import Found
from ctrlfwk._engine.rights import SERVED, WATCH, Catalog, Right
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.teardown import Skipped
from ctrlfwk._features.children import finder
from ctrlfwk._features.children.apply.field_managers import is_stray
from ctrlfwk._features.children.child import Child
from ctrlfwk._features.children.finder import CHILDREN, expect_child, name_of_child
from ctrlfwk._features.children.hooks import observed
from ctrlfwk._features.children.removal import AFTER_DELETE, end_holds, holds_of, removal_of, set_holds
from ctrlfwk._features.readiness.judge import EVENT, POD, is_workload, rights_to_judge
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.wire import Json, controller_of, key_of

# An apply is a `patch`, and a `create` too if the object is new.
_OWN = (*WATCH, "create", "patch", "delete")


def rights_to_own(catalog: Catalog, gvk: GVK, namespace: str) -> Iterator[Right]:
    yield from catalog.rights(gvk, _OWN, namespace, to_undo=("get", "list", "delete", *["patch"] * (gvk.kind == "Job")))
    yield from rights_to_judge(catalog, gvk, namespace)
    if is_workload(gvk):  # To say why its pods do not run. Whoever may make pods gains little by seeing them.
        yield from catalog.rights(POD, ["list"], namespace) + catalog.rights(EVENT, ["list"], namespace)


class Children(Feature):
    section = CHILDREN

    def __init__(self) -> None:
        self._kept: Places = {}
        """Where the declared ones are."""
        self._searched: list[Place] = []
        self._going: list[tuple[GVK, ObjectKey, Removal]] = []
        self._skipped: list[tuple[GVK, ObjectKey, Removal]] = []

    @classmethod
    def rights(cls, profile: Profile, catalog: Catalog) -> Iterator[Right]:
        for gvk in profile.owns:
            yield from rights_to_own(catalog, gvk, SERVED)

    def expect(self, state: ReconcileState, child: Child, *, is_kept: bool = False) -> None:
        """With `is_kept`, it has had its turn and stays."""
        ownership, policy = state.primary.ownership, child.deletion_policy
        place = Place(child.endpoint.gvk, child.key.namespace)
        is_held = not ownership.is_foreign and bool(holds_of(child.live) if child.live else child.hold)
        # A foreign owner's are found by their labels, so that it need not be written to.
        if is_held or policy == DELETE or not (policy == RETAIN or ownership.is_foreign):
            flag = is_held or policy == DELETE or not ownership.can_reference(place.namespace)
            expect_child(state, place, flag)
            if is_kept:
                self._kept = with_place(self._kept, place, flag, state.session.namespaces)

    def skip(self, state: ReconcileState, child: Child, live: Json, turn: ResourceResult) -> None:
        state.feature(Skipped).pending.append(removal := removal_of(state, child.endpoint, live, "delete", turn))
        self._skipped.append((child.endpoint.gvk, child.key, removal))

    async def recover(self, state: ReconcileState) -> object:
        ownership, places = state.primary.ownership, cast(Places, {})
        for endpoint, wire in await finder.read_all(state, await finder.find_children(state, state.profile.owns)):
            place = Place(endpoint.gvk, key_of(wire).namespace)
            flag = deletion_policy_of(wire["metadata"]) == DELETE or not ownership.can_reference(place.namespace)
            if ownership.may_remove(wire["metadata"]) or holds_of(wire):
                places = with_place(places, place, flag or bool(holds_of(wire)), state.session.namespaces)
        return places

    async def undo(self, state: ReconcileState, why: Why, result: StepResult) -> Sequence[Removal]:
        deletes = why == "release" and state.profile.delete_children_on_release and not state.primary.is_gone
        if why == "prune" or deletes:
            return await self._prune(state, result)
        places = [place for place, flag in state.record[CHILDREN].items() if flag]
        # A release looks only for holds. Unless there may be a Job, one is too unlikely to be waited for.
        is_needed = why == "finalize" or any(place.gvk.kind == "Job" for place in places)
        found = await finder.list_all(state, places, result if is_needed else StepResult(""))
        if why == "finalize":
            removals = await finalize(state, found, result)
        elif state.profile.is_foreign and not state.profile.is_retired:
            removals = await collect_garbage(state, found := await finder.find_undeclared(state, result))
        else:
            removals = []
        deleted = {each.name for each in removals if not each.is_optional}
        held = (each for each in found if holds_of(each[1]) and name_of_child(*each) not in deleted)
        return removals + [letting_go(state, *each) for each in held]

    def undone(self, state: ReconcileState, why: Why) -> None:
        """A place that was searched, and has nothing left to go, is struck unless something is declared there."""
        if why == "prune" and state.record[CHILDREN] != self._kept:
            left = [(gvk, key) for gvk, key, removal in (*self._going, *self._skipped) if not removal.is_done]
            state.record[CHILDREN] = {
                place: flag
                for place, flag in state.record[CHILDREN].items()
                if place not in self._searched or any(place.holds(*each) for each in left)
            }
            for place, flag in self._kept.items():
                expect_child(state, place, flag)

    async def tend(self, state: ReconcileState) -> None:
        """A foreign owner that does not wait for us may wait for its children, as a Namespace does."""
        primary, profile = state.primary, state.profile
        if profile.is_foreign and primary.is_deleted and not has_own_finalizer(primary.metadata, profile.name):
            for endpoint, wire in await finder.find_undeclared(state, StepResult("")):
                await set_holds(state, endpoint, wire, ())

    async def leftovers(self, state: ReconcileState) -> Sequence[str]:
        ownership, lines = state.primary.ownership, []
        for endpoint, wire in await finder.list_all(state, state.record[CHILDREN], result := StepResult("")):
            if ownership.is_ours(metadata := wire["metadata"]):
                fate = "Kubernetes deletes it with its owner" if controller_of(metadata) else "NOTHING will delete it"
                lines.append(f"leave {endpoint.gvk.kind} {key_of(wire)}: {fate}")
        return lines + [f"leave some children: {each.message}" for each in result.blockers]

    async def _prune(self, state: ReconcileState, result: StepResult) -> list[Removal]:
        session, ownership, found = state.session, state.primary.ownership, Found()
        tagged = [each for each in session.tagged(ownership.tag) if not state.is_declared(*each)]
        self._searched = []
        if ownership.is_foreign:
            found = await finder.find_undeclared(state, result)
        elif tagged:  # An earlier copy of the owner may have been put back, with its record.
            unrecorded = (each for each in tagged if not any(place.holds(*each) for place in state.record[CHILDREN]))
            found = await finder.read_all(state, unrecorded)
        for place in sorted(state.record[CHILDREN]):
            try:
                places = (session.namespaces or [""]) if place.namespace == ANYWHERE else [place.namespace]
                if place in self._kept and all(session.watch_tag(place.gvk, each, ownership.tag) for each in places):
                    found += await finder.read_all(state, sorted(each for each in tagged if place.holds(*each)))
                else:
                    found += await finder.list_children(state, place)
                self._searched.append(place)
            except ApiError as error:
                result.blockers.append(state.explain(error, place.gvk.kind, "owns").about(f"pruning {place.gvk.kind}"))
        self._going = []
        for endpoint, wire in {name_of_child(*each): each for each in found}.values():
            gvk, key = endpoint.gvk, key_of(wire)
            if state.is_declared(gvk, key):
                continue
            if ownership.may_remove(wire["metadata"]):
                self._going.append((gvk, key, removal_of(state, endpoint, wire, "prune")))
            elif holds_of(wire):
                self._going.append((gvk, key, letting_go(state, endpoint, wire)))
        # A child that could not be made may be the successor of an undeclared one of its kind and namespace.
        in_the_way = (each for each in state.turns.values() if each.blockers) if self._going else ()
        held_back = {Place(each.gvk, each.key.namespace) for each in in_the_way if each.key}
        for gvk, key, removal in self._going:
            if any(place.holds(gvk, key) for place in held_back):
                removal.run = None
        return [removal for _, _, removal in self._going]


async def finalize(state: ReconcileState, found: Found, result: StepResult) -> list[Removal]:
    """Delete what the garbage collector will not."""
    ownership, removals = state.primary.ownership, []
    found = [each for each in found if ownership.may_remove(each[1]["metadata"])]
    if not found or "orphan" in state.primary.finalizers:
        return []
    # The garbage collector may have been through with an orphaning before we came to look.
    if not all(controller_of(wire["metadata"]) for _, wire in found):
        if ownership.is_foreign:
            siblings = await finder.find_undeclared(state, result)
        else:
            siblings = await finder.list_all(state, state.record[CHILDREN], result)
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
            is_labelled = deletion_policy_of(wire["metadata"]) == DELETE
            required = resource._delete_on_finalize if resource and is_known else is_labelled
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
    return bool(near) and not any(controller_of(wire["metadata"]) for wire in near)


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
