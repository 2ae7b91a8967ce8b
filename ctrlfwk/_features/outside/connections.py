"""Keeps the object that says how to reach a system from going, for as long as an owner may have to delete there."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from importlib import import_module
from weakref import WeakValueDictionary

from ctrlfwk._client.api import MERGE
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.context.client import load
from ctrlfwk._engine.context.context import Event
from ctrlfwk._engine.feature import Feature, Removal, Why
from ctrlfwk._engine.outcome.blocker import Blocked
from ctrlfwk._engine.outcome.results import StepResult, edge_to
from ctrlfwk._engine.primary.metadata_keys import CONNECTION
from ctrlfwk._engine.profile import Profile
from ctrlfwk._engine.record.places import Place, places_section
from ctrlfwk._engine.record.search import search
from ctrlfwk._engine.record.section import own_finalizer
from ctrlfwk._engine.report.events import EventRecorder
from ctrlfwk._engine.rights import Catalog, Right
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.outside.entry import THINGS, place_of
from ctrlfwk._features.outside.provider import providers_in
from ctrlfwk._model.identity import GVK, ObjectKey, short_digest
from ctrlfwk._model.model import Json
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._model.objects.unstructured import Unstructured
from ctrlfwk._runtime.session import Session
from ctrlfwk.kinds._index import KINDS

CONNECTIONS = places_section("connections", own_finalizer, is_remembered=True)
_SECRET = GVK("", "v1", "Secret")
_MOST_CONFLICTS = 10


class Holds:
    """One for the operator. The changes that wait for one connection share a write, since thousands may use it."""

    def __init__(self) -> None:
        self._waiting: dict[Place, dict[str, bool]] = {}
        self._locks: WeakValueDictionary[Place, asyncio.Lock] = WeakValueDictionary()
        self.events: EventRecorder | None = None

    async def set(self, session: Session, endpoint: Endpoint, key: ObjectKey, finalizer: str, is_held: bool) -> None:
        place = Place.of(endpoint.gvk, key)
        self._waiting.setdefault(place, {})[finalizer] = is_held
        try:
            async with self._locks.setdefault(place, asyncio.Lock()):
                if finalizer in self._waiting.get(place, ()):  # Or else the write that held the lock carried it.
                    for name in await _write(session, endpoint, key, dict(self._waiting[place])):
                        self._waiting[place].pop(name, None)
        finally:
            self._waiting.get(place, {}).pop(finalizer, None)
            if not self._waiting.get(place):
                self._waiting.pop(place, None)


class Connections(Feature):
    section = CONNECTIONS

    def __init__(self) -> None:
        self._needed: set[Place] = set()
        self._removals: dict[Place, Removal] = {}

    @classmethod
    def rights(cls, profile: Profile, catalog: Catalog) -> Iterator[Right]:
        """Any other kind than a Secret goes into `patches`."""
        if providers_in(profile.holdings):
            yield from (Right(verb, "", "events") for verb in ("create", "patch"))
            if _SECRET in profile.reads:
                yield from catalog.rights(_SECRET, ("get", "patch"), to_undo=("get", "patch"))

    async def hold(self, state: ReconcileState, reference: str) -> bool:
        """False if it is too late for that."""
        place, finalizer, session, profile = place_of(reference), _finalizer(state), state.session, state.profile
        if place in self._needed:
            return True
        endpoint = await session.discovery.find(place.gvk)
        wire = await session.read(
            endpoint, place.key, watch=place.gvk in (*profile.reads, *profile.owns, *profile.patches)
        )
        metadata = wire["metadata"] if wire else {}
        is_held = finalizer in (metadata.get("finalizers") or ())
        if not (is_held or session.dry_run) and (wire is None or metadata.get("deletionTimestamp")):
            return False
        state.record[CONNECTIONS] = {**state.record[CONNECTIONS], place: False}
        if not is_held:
            try:
                await _set(state, endpoint, place.key, is_held=True)
            except ApiError as error:
                raise Blocked(state.explain(error, place.gvk.kind, "patches")) from None
        elif wire and metadata.get("deletionTimestamp") and not session.dry_run:
            await _explain(state, wire, finalizer)
        self._needed.add(place)
        return True

    async def recover(self, state: ReconcileState) -> object:
        return {place_of(each.connection): False for each in state.record.values.get(THINGS) or () if each.connection}

    async def undo(self, state: ReconcileState, why: Why, result: StepResult) -> Sequence[Removal]:
        self._removals = {each: _removal(state, each) for each in state.record[CONNECTIONS] if each not in self._needed}
        return list(self._removals.values())

    def undone(self, state: ReconcileState, why: Why) -> None:
        if done := [place for place, removal in self._removals.items() if removal.is_done]:
            state.record[CONNECTIONS] = {place: False for place in state.record[CONNECTIONS] if place not in done}


def hold_edge(place: Place) -> str:
    """What must go before the connection is let go of has this edge."""
    return f"hold/{edge_to(place.gvk, place.key)}"


def load_connection(state: ReconcileState, gvk: GVK, wire: Json) -> KubeObject:
    """In the model that the author's code would have, as far as the reconciler's lists tell."""
    if model := state.profile.models.get(gvk):
        return load(model, wire)
    known = KINDS.get((gvk.group, gvk.kind))
    return load(getattr(import_module(known.module), known.class_name) if known else Unstructured, wire)


def _finalizer(state: ReconcileState) -> str:
    ownership = state.primary.ownership
    return (
        f"{CONNECTION}{ownership.value[:-25]}-{short_digest(f'{ownership.reconciler}/{ownership.value}')[:12]}".replace(
            "/-", "/"
        )
    )


def _removal(state: ReconcileState, place: Place) -> Removal:
    async def run(result: StepResult, _: bool) -> None:
        for endpoint, wire in await search(state.session, place, {}):
            if _finalizer(state) in (wire["metadata"].get("finalizers") or ()):
                await _set(state, endpoint, place.key, is_held=False)
                result.notes.append(f"remove its finalizer from {place.gvk.kind} {place.key}")

    subject, edges = f"letting go of {place.gvk.kind} {place.key}", frozenset([edge_to(place.gvk, place.key)])
    return Removal(subject, run, hold_edge(place), edges, rbac=(place.gvk.kind, "patches"))


async def _set(state: ReconcileState, endpoint: Endpoint, key: ObjectKey, *, is_held: bool) -> None:
    if not state.session.dry_run:
        await state.door.write(
            partial(state.services.shared(Holds).set, state.session, endpoint, key, _finalizer(state), is_held)
        )


async def _write(session: Session, endpoint: Endpoint, key: ObjectKey, changes: Mapping[str, bool]) -> Iterable[str]:
    conflicts, wire = 0, session.peek(endpoint, key) or await session.read(endpoint, key)
    while wire:
        metadata = wire["metadata"]
        present = dict.fromkeys(metadata.get("finalizers") or (), True)
        wanted = present | {
            name: is_held
            for name, is_held in changes.items()
            if name in present or not metadata.get("deletionTimestamp")
        }
        patch = {
            "finalizers": [name for name in wanted if wanted[name]],
            "resourceVersion": metadata["resourceVersion"],
        }
        try:
            await session.patch(endpoint, key, {"metadata": patch}, MERGE, {"fieldManager": "ctrlfwk"}, wakes="none")
            break
        except ApiError as error:
            if error.code not in (404, 409) or (conflicts := conflicts + 1) > _MOST_CONFLICTS:
                raise
        wire = await session.read(endpoint, key)
    return changes


async def _explain(state: ReconcileState, wire: Json, finalizer: str) -> None:
    holds = state.services.shared(Holds)
    holds.events = holds.events or EventRecorder(state.session.api, state.profile.name)
    message = (
        f"{state.profile.gvk.kind} {state.primary.key} keeps it from going, and needs it to delete things outside the "
        f"cluster. To replace it, edit it, or make another and point that object there. Its finalizer is {finalizer}"
    )
    await holds.events.record(wire, Event("InUse", message, warning=True))
