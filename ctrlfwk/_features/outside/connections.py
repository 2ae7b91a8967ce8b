"""Keeps the object that says how to reach a system from going, for as long as an owner may have to delete there."""

import contextlib
from collections.abc import Iterator, Sequence
from importlib import import_module

from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.context.client import load
from ctrlfwk._engine.context.context import Event
from ctrlfwk._engine.feature import Feature, Removal, Why
from ctrlfwk._engine.outcome.blocker import Blocked
from ctrlfwk._engine.outcome.results import StepResult, edge_to
from ctrlfwk._engine.primary.tags import COPIED
from ctrlfwk._engine.profile import Profile
from ctrlfwk._engine.record.places import Place
from ctrlfwk._engine.report.events import EventRecorder
from ctrlfwk._engine.rights import Catalog, Right
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.outside.entry import THINGS, place_of
from ctrlfwk._features.outside.holds import CONNECTIONS, Hold
from ctrlfwk._features.outside.provider import providers_in
from ctrlfwk._model.identity import GVK, SECRET
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._model.objects.unstructured import Unstructured
from ctrlfwk._model.wire import Json, finalizers_of
from ctrlfwk.kinds._index import KINDS


class Notices:
    """One for the operator, so that a connection gets only so many events, however many owners it has."""

    events: EventRecorder | None = None


class Connections(Feature):
    section = CONNECTIONS

    def __init__(self) -> None:
        self._needed: set[str] = set()
        self._removals: dict[str, Removal] = {}

    @classmethod
    def rights(cls, profile: Profile, catalog: Catalog) -> Iterator[Right]:
        """Any other kind than a Secret goes into `patches`."""
        if providers_in(profile.holdings):
            yield from (Right(verb, "", "events") for verb in ("create", "patch"))
            if SECRET in profile.reads:
                yield from catalog.rights(SECRET, ("get", "patch"), to_undo=("get", "patch"))

    async def hold(self, state: ReconcileState, reference: str) -> bool:
        """False if it is too late for that."""
        place, session, profile, record = place_of(reference), state.session, state.profile, state.record
        if reference in self._needed:
            return True
        endpoint = await session.discovery.find(place.gvk)
        wire = await session.read(
            endpoint, place.key, watch=place.gvk in (*profile.reads, *profile.owns, *profile.patches)
        )
        metadata, present, hold = wire["metadata"] if wire else {}, finalizers_of(wire), Hold(state, place)
        recorded = record[CONNECTIONS].get(reference, "")
        name = hold.choose(recorded, present)
        is_held = name in present and name in (recorded, hold.own)
        if not (is_held or session.dry_run) and (wire is None or metadata.get("deletionTimestamp")):
            return False
        record[CONNECTIONS] = {**record[CONNECTIONS], reference: name}
        # No thing is made before the server has confirmed a share, so any thing shows that it has.
        is_sure = name == hold.own or any(each.connection == reference for each in record[THINGS])
        if not (session.dry_run or (is_held and is_sure and name not in (metadata.get("annotations") or ()))):
            try:
                if not await hold.take(name):
                    return False
            except ApiError as error:
                raise Blocked(state.explain(error, place.gvk.kind, "patches")) from None
        if is_held and wire and metadata.get("deletionTimestamp") and not session.dry_run:
            await _explain(state, wire, name)
        self._needed.add(reference)
        await _free_copies(state, place.gvk)
        return True

    async def recover(self, state: ReconcileState) -> object:
        return {each.connection: "" for each in state.record.values.get(THINGS) or () if each.connection}

    async def undo(self, state: ReconcileState, why: Why, result: StepResult) -> Sequence[Removal]:
        self._removals = {each: _removal(state, each) for each in state.record[CONNECTIONS] if each not in self._needed}
        return list(self._removals.values())

    def undone(self, state: ReconcileState, why: Why) -> None:
        if done := [reference for reference, removal in self._removals.items() if removal.is_done]:
            state.record.keep_only(CONNECTIONS, state.record[CONNECTIONS].keys() - done)


def hold_edge(place: Place) -> str:
    """What must go before the connection is let go of has this edge."""
    return f"hold/{edge_to(place.gvk, place.key)}"


def load_connection(state: ReconcileState, gvk: GVK, wire: Json) -> KubeObject:
    """In the model that the author's code would have, as far as the reconciler's lists tell."""
    if model := state.profile.models.get(gvk):
        return load(model, wire)
    known = KINDS.get((gvk.group, gvk.kind))
    return load(getattr(import_module(known.module), known.class_name) if known else Unstructured, wire)


def _removal(state: ReconcileState, reference: str) -> Removal:
    async def run(result: StepResult, _: bool) -> None:
        hold, recorded = Hold(state, place), state.record[CONNECTIONS]
        if recorded[reference] != hold.own:  # Or two that leave at once would each leave the finalizer to the other.
            state.record[CONNECTIONS] = {**recorded, reference: ""}
        await _free_copies(state, place.gvk)
        if await hold.let_go():
            result.notes.append(f"remove its finalizer from {place.gvk.kind} {place.key}")

    place = place_of(reference)
    subject, edges = f"letting go of {place.gvk.kind} {place.key}", frozenset([edge_to(place.gvk, place.key)])
    return Removal(subject, run, hold_edge(place), edges, rbac=(place.gvk.kind, "patches"))


async def _free_copies(state: ReconcileState, gvk: GVK) -> None:
    """A connection's YAML brings its finalizers along, and no owner would ever let go of them."""
    for key in (key for kind, key in state.session.tagged(COPIED) if kind == gvk):
        with contextlib.suppress(ApiError):  # It is none of this owner's trouble.
            await Hold(state, Place.of(gvk, key)).free_copy()


async def _explain(state: ReconcileState, wire: Json, finalizer: str) -> None:
    notices = state.services.shared(Notices)
    notices.events = notices.events or EventRecorder(state.session.api, state.profile.name)
    message = (
        f"{state.profile.gvk.kind} {state.primary.key} keeps it from going, and needs it to delete things outside the "
        f"cluster. To replace it, edit it, or make another and point that object there. Its finalizer is {finalizer}"
    )
    await notices.events.record(wire, Event("InUse", message, warning=True))
