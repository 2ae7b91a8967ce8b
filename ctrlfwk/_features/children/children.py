"""Knows where an owner's children are, and which of them must go: to prune, to finalize or to release."""

from collections.abc import Iterator, Sequence
from typing import cast

from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.feature import Feature, Removal, Why
from ctrlfwk._engine.outcome.results import ResourceResult, StepResult
from ctrlfwk._engine.primary.metadata_keys import DELETE, RETAIN
from ctrlfwk._engine.primary.ownership import deletion_policy_of, has_own_finalizer
from ctrlfwk._engine.profile import Profile
from ctrlfwk._engine.record.places import ANYWHERE, Place, Places, with_place
from ctrlfwk._engine.record.search import Found
from ctrlfwk._engine.rights import SERVED, WATCH, Catalog, Right
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.teardown import Skipped
from ctrlfwk._features.children.child import Child
from ctrlfwk._features.children.finder import (
    CHILDREN,
    expect_child,
    find_children,
    find_undeclared,
    has_owner,
    list_all,
    list_children,
    name_of_child,
    read_all,
)
from ctrlfwk._features.children.holds import holds_of, set_holds
from ctrlfwk._features.children.parting import collect_garbage, finalize, letting_go
from ctrlfwk._features.children.removal import removal_of
from ctrlfwk._features.readiness.judge import rights_to_judge
from ctrlfwk._features.readiness.pod_inspector import EVENT, POD, is_workload
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._runtime.cache.store import key_of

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
        ownership, policy, place = (
            state.primary.ownership,
            child.deletion_policy,
            Place(child.endpoint.gvk, child.key.namespace),
        )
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
        for endpoint, wire in await read_all(state, await find_children(state)):
            place = Place(endpoint.gvk, key_of(wire).namespace)
            flag = deletion_policy_of(wire["metadata"]) == DELETE or not ownership.can_reference(place.namespace)
            if ownership.may_remove(wire["metadata"]) or holds_of(wire):
                places = with_place(places, place, flag or bool(holds_of(wire)), state.session.namespaces)
        return places

    async def undo(self, state: ReconcileState, why: Why, result: StepResult) -> Sequence[Removal]:
        if why == "prune" or (
            why == "release" and state.profile.delete_children_on_release and not state.primary.is_gone
        ):
            return await self._prune(state, result)
        places = [place for place, flag in state.record[CHILDREN].items() if flag]
        # A release looks only for holds. Unless there may be a Job, one is too unlikely to be waited for.
        is_needed = why == "finalize" or any(place.gvk.kind == "Job" for place in places)
        found = await list_all(state, places, result if is_needed else StepResult(""))
        if why == "finalize":
            removals = await finalize(state, found, result)
        elif state.profile.is_foreign and not state.profile.is_retired:
            removals = await collect_garbage(state, found := await find_undeclared(state, result))
        else:
            removals = []
        deleted = {each.name for each in removals if not each.is_optional}
        return removals + [
            letting_go(state, *each) for each in found if holds_of(each[1]) and name_of_child(*each) not in deleted
        ]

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
        primary = state.primary
        if (
            state.profile.is_foreign
            and primary.is_deleted
            and not has_own_finalizer(primary.metadata, state.profile.name)
        ):
            for endpoint, wire in await find_undeclared(state, StepResult("")):
                await set_holds(state, endpoint, wire, ())

    async def leftovers(self, state: ReconcileState) -> Sequence[str]:
        ownership, lines = state.primary.ownership, []
        for endpoint, wire in await list_all(state, state.record[CHILDREN], result := StepResult("")):
            if ownership.is_ours(wire["metadata"]):
                outlook = "Kubernetes deletes it with its owner" if has_owner(wire) else "NOTHING will delete it"
                lines.append(f"leave {endpoint.gvk.kind} {key_of(wire)}: {outlook}")
        return lines + [f"leave some children: {each.message}" for each in result.blockers]

    async def _prune(self, state: ReconcileState, result: StepResult) -> list[Removal]:
        session, ownership, found = state.session, state.primary.ownership, Found()
        tagged = [each for each in session.tagged(ownership.tag) if not state.is_declared(*each)]
        self._searched = []
        if ownership.is_foreign:
            found = await find_undeclared(state, result)
        elif tagged:  # An earlier copy of the owner may have been put back, with its record.
            found = await read_all(
                state, (each for each in tagged if not any(place.holds(*each) for place in state.record[CHILDREN]))
            )
        for place in sorted(state.record[CHILDREN]):
            try:
                places = (session.namespaces or [""]) if place.namespace == ANYWHERE else [place.namespace]
                if place in self._kept and all(session.watch_tag(place.gvk, each, ownership.tag) for each in places):
                    found += await read_all(state, sorted(each for each in tagged if place.holds(*each)))
                else:
                    found += await list_children(state, place)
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
