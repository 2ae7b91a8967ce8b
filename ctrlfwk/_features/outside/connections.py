"""Keeps the object that says how to reach a system from going, for as long as an owner may have to delete there.

The first owners each have a finalizer of their own on it, and all further ones share one.

A shared finalizer goes with the last owner whose record names it. Replicas may let go and join at the same moment, so
whoever lets go annotates the connection, then looks at the records, then removes it from that very version. Whoever
joins stores its record, then reads the connection, and takes the annotation off. So either the look shows the
newcomer, or the removal meets a conflict.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from importlib import import_module
from weakref import WeakValueDictionary

from cachetools import LRUCache

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.context.client import load
from ctrlfwk._engine.context.context import Event
from ctrlfwk._engine.feature import Feature, Removal, Why
from ctrlfwk._engine.outcome.blocker import Blocked
from ctrlfwk._engine.outcome.results import StepResult, edge_to
from ctrlfwk._engine.primary.metadata_keys import CONNECTION, HOLDER_RECORD
from ctrlfwk._engine.primary.shared_metadata import patch_metadata, until_stored
from ctrlfwk._engine.primary.tags import COPIED, copied_finalizers, finalizer_suffix
from ctrlfwk._engine.profile import Profile
from ctrlfwk._engine.record.holder import LEASE, holder_selector
from ctrlfwk._engine.record.keeper import annotated_texts
from ctrlfwk._engine.record.places import Place
from ctrlfwk._engine.record.record import decode
from ctrlfwk._engine.record.search import search
from ctrlfwk._engine.record.section import Section, expect, own_finalizer
from ctrlfwk._engine.record.status_copy import status_texts
from ctrlfwk._engine.report.events import EventRecorder
from ctrlfwk._engine.rights import Catalog, Right
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.outside.entry import THINGS, place_of
from ctrlfwk._features.outside.provider import providers_in
from ctrlfwk._model.identity import GVK, SECRET, ObjectKey, short_digest
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._model.objects.unstructured import Unstructured
from ctrlfwk._model.wire import Json, annotations_of, finalizers_of, key_of
from ctrlfwk._runtime.logs.log import log
from ctrlfwk.kinds._index import KINDS

# Each reconcile reads them all. But the last to leave a shared one lists all owners, which a few are not worth.
MOST_OWN = 32


class _Locks(WeakValueDictionary[Place, asyncio.Lock]):
    """So that one operator's reconciles do not conflict with each other."""


class Hold:
    """One owner's, on one connection."""

    def __init__(self, state: ReconcileState, place: Place) -> None:
        self._state = state
        self._place = place
        ownership = state.primary.ownership
        self.own = self._name(ownership.value[:-25], ownership.value)

    def choose(self, recorded: str, present: Collection[str]) -> str:
        """An owner stays with the finalizer that it has recorded, since `present` may be from before it took that."""
        home = self._state.primary.key.namespace
        shared = self._shared(home if home == self._place.namespace or self._state.session.namespaces else "")
        if recorded in (self.own, shared) or recorded in present:
            return recorded
        has_room = sum(name.startswith(CONNECTION) for name in present) < MOST_OWN
        return self.own if has_room or self.own in present else shared

    async def take(self, name: str) -> bool:
        """False if it is too late for that."""

        async def change(endpoint: Endpoint, wire: Json) -> bool:
            metadata = wire["metadata"]
            if name not in finalizers_of(wire) and metadata.get("deletionTimestamp"):
                return False
            if name not in finalizers_of(wire) or name in (metadata.get("annotations") or ()):
                await self._patch(endpoint, wire, {name: True}, {name: None})
            return True

        return await self._edit(change)

    async def let_go(self) -> bool:
        """True if a finalizer has been removed."""
        state, home = self._state, self._state.primary.key.namespace

        async def change(endpoint: Endpoint, wire: Json) -> bool:
            present, sharers = finalizers_of(wire), state.services.shared(Sharers)
            spare = [self.own] if self.own in present else []
            for scope in {home, ""}:
                if (name := self._shared(scope)) in present and not await sharers.exist(state, name, scope):
                    wire = await self._patch(endpoint, wire, {}, {name: "letting go"})
                    spare += [] if await sharers.exist(state, name, scope) else [name]
            return bool(spare and await self._patch(endpoint, wire, dict.fromkeys(spare, False), dict.fromkeys(spare)))

        return await self._edit(change)

    async def free_copy(self) -> None:
        async def change(endpoint: Endpoint, wire: Json) -> bool:
            copied = dict.fromkeys(copied_finalizers(wire["metadata"]), False)
            return bool(copied and await self._patch(endpoint, wire, copied, {}))

        await self._edit(change)

    def _shared(self, namespace: str) -> str:
        """For the owners in one namespace, or with `""` in all."""
        gvk = self._state.profile.gvk
        return self._name("shared", f"{gvk.group}/{gvk.kind}/{namespace}/{self._place.gvk.kind}")

    def _name(self, label: str, holder: str) -> str:
        digest = short_digest(f"{self._state.primary.ownership.reconciler}/{holder}")[:12]
        return CONNECTION + f"{label}-{digest}".lstrip("-") + finalizer_suffix(self._place.key)

    async def _edit(self, change: Callable[[Endpoint, Json], Awaitable[bool]]) -> bool:
        """Store the record, and only then read the connection from the server. False if it is gone."""
        await self._state.door.open()
        async with self._state.services.shared(_Locks).setdefault(self._place, asyncio.Lock()):
            for endpoint, wire in await search(session := self._state.session, self._place, {}):
                return bool(await until_stored(session, endpoint, wire, partial(change, endpoint)))
        return False

    async def _patch(self, endpoint: Endpoint, wire: Json, finalizers: dict[str, bool], annotations: Json) -> Json:
        session, wanted = self._state.session, dict.fromkeys(finalizers_of(wire), True) | finalizers
        changes = {"finalizers": [name for name in wanted if wanted[name]], "annotations": annotations}
        return wire if session.dry_run else await patch_metadata(session, endpoint, wire, changes, "none")


def _decode(stored: object, _: str) -> Mapping[str, str]:
    return {reference: expect(str, name) for reference, name in expect(dict, stored).items() if place_of(reference)}


CONNECTIONS = Section[Mapping[str, str]]("connections", {}, _decode, is_remembered=True, finalizers=own_finalizer)
"""Each with the finalizer on it that the owner counts on, or `""` while it lets go."""


class Sharers:
    """One for the operator. Those that the last list showed are asked first, so that thousands leave on one list."""

    def __init__(self) -> None:
        self._listed: LRUCache[str, list[ObjectKey]] = LRUCache(1024)
        self._left_in_plan: set[tuple[str, str]] = set()
        """Each finalizer with an owner that has let go of it in a dry run, which no stored record shows."""

    async def exist(self, state: ReconcileState, finalizer: str, namespace: str) -> bool:
        try:
            return await self._search(state, finalizer, namespace)
        except ApiError as error:
            if error.code != 403 or namespace or not state.session.namespaces:
                raise
            log.warning("The finalizer {} stays on a connection: other namespaces may share it", finalizer)
            return True

    async def _search(self, state: ReconcileState, finalizer: str, namespace: str) -> bool:
        session, profile, owners = state.session, state.profile, state.primary.endpoint
        if session.dry_run:
            self._left_in_plan.add((finalizer, str(state.primary.key)))

        def shares(wire: Json) -> bool:
            text = (annotated_texts(wire["metadata"]) | dict(status_texts(wire))).get(profile.name)
            key = str(key_of(wire))  # A copied YAML has the original's record.
            return _sharer(text, finalizer) == key and (finalizer, key) not in self._left_in_plan

        while listed := self._listed.get(finalizer):
            if (wire := await session.read(owners, listed[-1])) and shares(wire):
                return True
            listed.pop()
        listed = self._listed[finalizer] = []
        async for page in owners.pages(namespace, {}, whole=not profile.is_foreign):
            listed += map(key_of, filter(shares, page["items"]))
        if listed or not profile.is_foreign:
            return bool(listed)
        # A foreign owner that was replaced, or is gone, has its record in the Lease alone.
        leases = await session.discovery.find(LEASE)
        holders = await leases.items(state.services.namespace, holder_selector(profile), whole=False)
        texts = (annotations_of(each).get(HOLDER_RECORD) for each in holders)
        others = {_sharer(text, finalizer) for text in texts} - {None, str(state.primary.key)}
        return any((finalizer, each) not in self._left_in_plan for each in others)


def _sharer(text: str | None, finalizer: str) -> str | None:
    """The owner that a record names, if it counts on this finalizer."""
    copy = decode(text, "", _only_connections)
    return str(copy.owner) if finalizer in (copy.values.get(CONNECTIONS) or {}).values() else None


def _only_connections(_: object) -> list[Section[Mapping[str, str]]]:
    """Not a lambda: `decode` caches by its arguments, and a new one for each owner would empty that cache."""
    return [CONNECTIONS]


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
        is_watched = place.gvk in (*profile.reads, *profile.owns, *profile.patches)
        wire = await session.read(endpoint, place.key, watch=is_watched)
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
