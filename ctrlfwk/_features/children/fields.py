"""Knows the objects of others in which an owner has fields, and gives up those that nothing declares."""

from collections.abc import Iterable, Iterator, Sequence

from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.feature import Feature, Removal, Why
from ctrlfwk._engine.outcome.results import ResourceResult, StepResult
from ctrlfwk._engine.primary.tags import owner_of
from ctrlfwk._engine.profile import Profile
from ctrlfwk._engine.record.places import ANYWHERE, Place, Places, places_section, with_place
from ctrlfwk._engine.record.search import search
from ctrlfwk._engine.record.section import own_finalizer
from ctrlfwk._engine.rights import WATCH, Catalog, Right
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.children.apply.field_applier import give_up_fields, owned_fields
from ctrlfwk._features.children.child import Child
from ctrlfwk._features.children.finder import find_tagged
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.wire import Json, key_of

FIELDS = places_section("fields", own_finalizer, lists_resources=True)


class Fields(Feature):
    section = FIELDS

    def __init__(self) -> None:
        self._kept: Places = {}
        self._removals: list[Removal] | None = None
        """`None` until all have been looked for."""

    @classmethod
    def rights(cls, profile: Profile, catalog: Catalog) -> Iterator[Right]:
        for gvk in profile.patches:
            yield from catalog.rights(gvk, (*WATCH, "patch"), to_undo=("get", "list", "patch"))

    def expect(self, state: ReconcileState, child: Child, *, is_kept: bool) -> None:
        ownership, served = state.primary.ownership, state.session.namespaces
        # The reconciled object takes its own fields with it, and a foreign one's are found by its manager's name.
        is_found = ownership.is_foreign and owner_of(ownership.reconciler, ownership.fields_manager) is not None
        if not (is_found or state.primary.is_same(child.endpoint.gvk, child.key)):
            place = Place.of(child.endpoint.gvk, child.key)
            state.record[FIELDS] = with_place(state.record[FIELDS], place, False, served)
            self._kept = with_place(self._kept, place, False, served) if is_kept else self._kept

    async def recover(self, state: ReconcileState) -> object:
        places: Places = {}
        for place in await _find(state, state.profile.patches):
            places = with_place(places, place, False, state.session.namespaces)
        return places

    async def undo(self, state: ReconcileState, why: Why, result: StepResult) -> Sequence[Removal]:
        primary, profile, recorded = state.primary, state.profile, state.record[FIELDS]
        places, wide = {each for each in recorded if each.name}, [each for each in recorded if not each.name]
        self._removals = None
        try:
            if wide or profile.is_foreign:
                watched = (gvk for gvk in profile.patches if profile.is_foreign or Place(gvk, ANYWHERE) in wide)
                places.update(await _find(state, watched))
            for place in (each for each in wide if each.gvk not in profile.patches):
                found = await search(state.session, place, {})
                places.update(Place.of(place.gvk, key_of(wire)) for _, wire in found if _has_fields(state, wire))
        except ApiError as error:
            result.blockers.append(state.explain(error, "", "patches").about("looking for its fields"))
            return ()
        if _has_fields(state, primary.wire) and not primary.is_deleted:
            places.add(Place.of(profile.gvk, primary.key))
        self._removals = [_removal(state, each) for each in sorted(places) if not state.is_declared(each.gvk, each.key)]
        return self._removals

    def undone(self, state: ReconcileState, why: Why) -> None:
        if why == "prune" and self._removals is not None and all(each.is_done for each in self._removals):
            state.record[FIELDS] = self._kept


def _removal(state: ReconcileState, place: Place) -> Removal:
    async def run(result: StepResult, _: bool) -> None:
        primary = state.primary
        is_self = primary.is_same(place.gvk, place.key)
        for endpoint, live in [(primary.endpoint, primary.wire)] if is_self else await search(state.session, place, {}):
            if after := await give_up_fields(endpoint, live, state):
                result.resources.append(ResourceResult(place.gvk, place.key, "update", live, after))
                result.notes.append(f"give up the fields of {primary.ownership.fields_manager} in {subject}")

    subject = f"{place.gvk.kind} {place.key}"
    return Removal(f"giving up its fields in {subject}", run, rbac=(place.gvk.kind, "patches"))


def _has_fields(state: ReconcileState, wire: Json) -> bool:
    return owned_fields(wire, state.primary.ownership.fields_manager) is not None


async def _find(state: ReconcileState, kinds: Iterable[GVK]) -> list[Place]:
    found = await find_tagged(state, kinds, state.primary.ownership.fields_manager, {})
    return [Place.of(*each) for each in found if not state.primary.is_same(*each)]
