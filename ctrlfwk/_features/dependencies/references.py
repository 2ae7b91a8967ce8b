"""Keeps an owner's managed-by references equal to what it declares.

A reference is recorded before it is added, and removed before it is struck from the record, so that a crash at any
point leaves none that cannot be found.
"""

from collections.abc import Iterable, Iterator, Sequence

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.feature import Feature, Removal, Stage, Why
from ctrlfwk._engine.outcome.results import StepResult
from ctrlfwk._engine.primary.metadata_keys import DEPENDENCIES_FINALIZER
from ctrlfwk._engine.profile import Profile
from ctrlfwk._engine.record.places import ANYWHERE, Place
from ctrlfwk._engine.record.search import search
from ctrlfwk._engine.report.conditions import by_type
from ctrlfwk._engine.rights import SERVED, WATCH, Catalog, Right
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.teardown import tear_down
from ctrlfwk._features.dependencies.dependency import DEPENDENCIES, Dependency, DependencyStep
from ctrlfwk._features.dependencies.managed_by import Annotator, Referrer, referrers
from ctrlfwk._features.readiness.judge import rights_to_judge
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.wire import Json, annotations_of, key_of

_ANNOTATE = ("get", "patch")


class References(Feature):
    section = DEPENDENCIES
    stage = Stage.REFERENCES
    _steps: Sequence[object] | None = None

    @classmethod
    def rights(cls, profile: Profile, catalog: Catalog) -> Iterator[Right]:
        for gvk in (*profile.reads, *profile.annotates):
            yield from rights_to_judge(catalog, gvk, SERVED)
        for gvk in profile.reads:
            yield from catalog.rights(gvk, WATCH)
        for gvk in profile.annotates:
            verbs = (*_ANNOTATE, *(WATCH if profile.watch_dependencies else ()))
            yield from catalog.rights(gvk, verbs, to_undo=_ANNOTATE)

    async def recover(self, state: ReconcileState) -> object:
        """The steps name the declared ones again. Only an edit can have left others, which it takes a list to find."""
        primary, places = state.primary, dict[Place, bool]()
        seen = (each.get("observedGeneration") for each in by_type(primary.wire.get("status")).values())
        is_edited = any(generation and generation != primary.generation for generation in seen)
        if state.profile.watch_dependencies and (is_edited or DEPENDENCIES in state.record.values):
            for gvk in state.profile.annotates:
                for _, wire in await search(state.session, Place(gvk, ANYWHERE), {}):
                    if primary.key in referrers(annotations_of(wire), state.profile.gvk):
                        places[Place.of(gvk, key_of(wire))] = False
        return places

    async def begin(self, state: ReconcileState, steps: Sequence[object]) -> None:
        self._steps = steps

    async def conclude(self, state: ReconcileState) -> None:
        """Release what is declared no more, and annotate what is new. A pass that stops early may know both."""
        recorded, result = state.record[DEPENDENCIES], StepResult("")
        if not recorded:
            return
        read = [(each, each.dependency) for each in state.dependencies if isinstance(each.dependency, Dependency)]
        annotated = {Place.of(each.gvk, each.key): each.found for each, of in read if of._managed_by and each.key}
        if (stale := recorded.keys() - annotated.keys()) and (unread := self._unread(state)) is not None:
            unread += [dependency for each, dependency in read if not each.was_read]
            stale = {place for place in stale if not any(_may_be(place, each) for each in unread)}
            # An entry in the annotation names no version of the dependency, so one that has only moved keeps it.
            removals = {place: _removal(state, place) for place in sorted(stale) if not _is_among(place, annotated)}
            await tear_down(state, list(removals.values()), result)
            stale -= {place for place, removal in removals.items() if not removal.is_done}
            state.record[DEPENDENCIES] = {place: False for place in recorded if place not in stale}
        await state.keeper.save()
        annotator, referrer = state.services.shared(Annotator), Referrer(state.profile.gvk, state.primary.key)
        for place, found in annotated.items():
            if found and annotator.needs_adding(place, found[0], referrer) and not state.session.dry_run:
                try:
                    await _set(state, await state.session.discovery.find(place.gvk), found[0], listed=True)
                except ApiError as error:
                    result.blockers.append(state.explain(error, place.gvk.kind, "annotates").about(_subject(place)))
        state.troubles += [each.message for each in result.blockers]

    async def undo(self, state: ReconcileState, why: Why, result: StepResult) -> Sequence[Removal]:
        if why == "prune":
            return ()
        if not state.profile.is_named:  # Go ctrlfwk may have put this one there, with no record.
            state.keeper.finalizers.add(DEPENDENCIES_FINALIZER)
        return [_removal(state, place) for place in sorted(state.record[DEPENDENCIES])]

    def _unread(self, state: ReconcileState) -> list[Dependency] | None:
        """Those of the steps that did not get through, or `None` if they are not all known."""
        pairs = zip(self._steps or (), state.results, strict=False)
        unread = [step._dependency for step, ran in pairs if isinstance(step, DependencyStep) and not ran.is_complete]
        is_known = self._steps is not None and len(state.results) >= len(self._steps) and all(unread)
        return list(filter(None, unread)) if is_known else None


def _removal(state: ReconcileState, place: Place) -> Removal:
    async def run(result: StepResult, _: bool) -> None:
        # Another reconciler of the owner may be leaving the same entry to us. The slower of the two then starts over.
        others = state.keeper.others(must_hold=True).values()
        if not any(_is_among(place, other.values.get(DEPENDENCIES) or ()) for other in others):
            # From the server: a cache that has not yet seen our entry would take it for removed.
            for endpoint, wire in await search(state.session, place, {}):
                if not state.session.dry_run:
                    await _set(state, endpoint, wire, listed=False)
                result.notes.append(unlisting(place.gvk, place.key))

    return Removal(_subject(place), run, rbac=(place.gvk.kind, "annotates"))


async def _set(state: ReconcileState, endpoint: Endpoint, wire: Json, *, listed: bool) -> None:
    annotator, referrer = state.services.shared(Annotator), Referrer(state.profile.gvk, state.primary.key)
    await state.door.write(lambda: annotator.set(state.session, endpoint, wire, referrer, listed=listed))


def unlisting(gvk: GVK, key: ObjectKey) -> str:
    return f"remove its reference from {gvk.kind} {key}"


def _subject(place: Place) -> str:
    return f"the managed-by annotation of {place.gvk.kind} {place.key}"


def _is_among(place: Place, others: Iterable[Place]) -> bool:
    return any(each.holds(place.gvk, place.key) for each in others)


def _may_be(place: Place, unread: Dependency) -> bool:
    if not unread._managed_by or (unread._gvk.group, unread._gvk.kind) != (place.gvk.group, place.gvk.kind):
        return False
    if callable(unread._key):
        return True
    key = unread._resolve_key()
    return key.name == place.name and place.namespace in ("", key.namespace)
