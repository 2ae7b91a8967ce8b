"""Knows an owner's things, and deletes those that must go, by the record alone."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, cast

from ctrlfwk._engine.feature import Feature, Removal, Why
from ctrlfwk._engine.outcome.blocker import Blocked, Blocker, Severity, not_ready
from ctrlfwk._engine.outcome.results import Action, ResourceResult, StepResult
from ctrlfwk._engine.primary.metadata_keys import ABANDON
from ctrlfwk._engine.profile import Profile
from ctrlfwk._engine.record.search import search
from ctrlfwk._engine.rights import CLUSTER, HOME, Catalog, Right
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.steps.resource import Resource
from ctrlfwk._features.outside.connections import hold_edge, load_connection
from ctrlfwk._features.outside.declaration import ThingDeclaration
from ctrlfwk._features.outside.entry import HINTS, THINGS, Address, Entries, Entry, entries_in, place_of, strike_entry
from ctrlfwk._features.outside.identity import Identity, key_name, owner_in
from ctrlfwk._features.outside.provider import Provider, model_of_provider, name_of_provider, providers_in
from ctrlfwk._features.outside.remote import SOON_SECONDS, Remote
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._runtime.logs.log import log


class Things(Feature):
    section = THINGS

    def __init__(self) -> None:
        self.declared: set[Address] = set()
        self.addresses: dict[Resource, Address | None] = {}
        self.just_deleted: object = None
        """The sort of the thing whose removal came last, if its mark makes it safe to look for it again."""
        self._connections: list[str] | None = None

    def elsewhere(self, address: Address, entries: Entries) -> Entry | None:
        """The same thing on another connection, on which it has not been declared."""
        if self._connections is None:  # Any that are recorded later in the pass are declared.
            self._connections = sorted({each.connection for each in entries})
        others = (address._replace(connection=each) for each in self._connections)
        return next((entries[each] for each in others if each in entries and each not in self.declared), None)

    @classmethod
    def rights(cls, profile: Profile, catalog: Catalog) -> Iterable[Right]:
        if providers_in(profile.holdings):
            yield Right("get", "", "namespaces", "kube-system", CLUSTER)
            yield from (Right(verb, "", "secrets", key_name(profile.name), HOME) for verb in ("get", "create", "patch"))

    async def recover(self, state: ReconcileState) -> object:
        """Nothing can list a system. The hints lead to what has its mark."""
        return {}

    async def undo(self, state: ReconcileState, why: Why, result: StepResult) -> Sequence[Removal]:
        if not (state.record.values.keys() & {THINGS, HINTS}):
            return ()
        entries, retained = entries_in(state.record), set()
        if why == "release" and (state.primary.is_gone or not state.profile.delete_children_on_release):
            for line in () if state.profile.is_retired else await self.leftovers(state):
                log.warning("Releasing it: {}", line)
            return ()
        reachable = {(each.provider, each.connection) for each in self.declared}
        for read in (each for step in state.results if step.is_only_read for each in step.resources):
            if isinstance(declared := read.resource, ThingDeclaration):
                address = await declared._address(state)
                reachable.update([(address.provider, address.connection)] if address else ())
                if declared._is_retained:  # The spec may have come to retain it since the last reconcile.
                    retained.add((name_of_provider(declared._provider), declared._resolve_key().name))
        # One that could not be made may be the successor of an undeclared one.
        in_the_way = {each.gvk.version for each in state.turns.values() if each.blockers and each.gvk.group == GROUP}
        removals = []
        for address in sorted(entries.keys() - self.declared):
            entry = replace(entries[address], retained=True) if address[:2] in retained else entries[address]
            is_reachable = not entry.connection or (entry.provider, entry.connection) in reachable
            removal = removal_of_thing(state, entry, "prune" if why == "prune" else "delete", is_reachable)
            removal.run = None if entry.provider in in_the_way else removal.run
            removals.append(removal)
        return removals

    async def conclude(self, state: ReconcileState) -> None:
        """At the end of a pass, so that its new things share one write of the annotation."""
        if entries := state.record.values.get(THINGS):
            hints = {address: each.as_hint() for address, each in entries.items() if not each.is_unsure}
            state.record[HINTS] = {**state.record[HINTS], **hints}

    async def leftovers(self, state: ReconcileState) -> Sequence[str]:
        left = (each for _, each in sorted(entries_in(state.record).items()) if not each.retained)
        return [f"leave {_describe(state, each)}: NOTHING will delete it" for each in left]


class Hints(Feature):
    section = HINTS

    async def recover(self, state: ReconcileState) -> object:
        return {}


GROUP = "outside.ctrlfwk.com"


def gvk_of_provider(provider: Provider[Any]) -> GVK:
    return GVK(GROUP, name_of_provider(provider), model_of_provider(cast(type, type(provider))).__name__)


def removal_of_thing(
    state: ReconcileState, entry: Entry, action: Action, is_reachable: bool, turn: ResourceResult | None = None
) -> Removal:
    """`is_reachable` says whether its connection is declared, without which a hint counts for nothing."""

    async def run(result: StepResult, _: bool) -> Blocker | None:
        things = state.feature(Things)
        last, things.just_deleted = things.just_deleted, None
        try:
            if entry.retained:
                await _mark(state, entry)
            elif deleted := await _delete(state, entry, is_reachable, last):
                if turn:
                    turn.action = action
                else:
                    result.resources.append(ResourceResult(deleted, ObjectKey(entry.name), action))
        except Blocked as blocked:
            blocker = blocked.blocker.about(subject)
            if not await _goes_with_its_host(state, entry):
                return _for_a_deletion(blocker) if state.primary.is_deleted else blocker
            log.info("Leaving it to go with what it is in: {}", blocker.message)
        strike_entry(state.record, entry.address)
        return None

    edges = frozenset([*entry.edges, *([hold_edge(place_of(entry.connection))] if entry.connection else ())])
    subject = f"{'pruning' if action == 'prune' else 'deleting'} {_describe(state, entry)}"
    return Removal(subject, run, entry.address.edge, edges)


async def _mark(state: ReconcileState, entry: Entry) -> None:
    """Finish a `create` that was cut short, or no later owner could take the thing back."""
    provider = providers_in(state.profile.holdings).get(entry.provider)
    if not (entry.token and provider and provider.has_marks) or state.session.dry_run:
        return
    try:
        remote = await reach(state, provider, entry)
    except Blocked:  # Nothing keeps the connection of a retained thing.
        return
    if (live := await remote.find()) and not owner_in(live.mark) and not remote.obstacle(live, adopts=False):
        await remote.update(live, live)


async def _delete(state: ReconcileState, entry: Entry, is_reachable: bool, last: object) -> GVK | None:
    """Gives its kind, if there was one of ours to delete."""
    cluster = await state.services.shared(Identity).cluster(state.session)
    provider = providers_in(state.profile.holdings).get(entry.provider)
    if entry.cluster != cluster and not (is_reachable and provider and provider.has_marks):
        state.warn("NotDeleted", f"{_describe(state, entry)} is left, since only a backup says that it is ours")
        return None
    if provider is None:
        message = f"{state.profile.title}.owns has no provider named {entry.provider}. List it there again"
        raise Blocked(Blocker(Severity.FAILURE, "CleanupMissing", message))
    remote = await reach(state, provider, entry)
    if (live := await remote.find()) is None or remote.obstacle(live, adopts=False):
        return None
    if provider.has_marks and owner_in(live.mark) and live.mark != remote.mark:  # It is yet to be taken over.
        return None
    if not state.session.dry_run:
        if remote.entry.since:  # It has been seen, so its absence can be believed from now on.
            found = None if provider.identity == "name" else live.id
            remote.record(id=remote.entry.id or found, since=0, is_unsure=False)
        # Storing the record after each would be quadratic. Those of one sort need each other for nothing, so a crash
        # only has them looked for again. An edit of the owner may want the rest kept, which the write then finds out.
        sort = entry.provider, entry.connection, entry.edges
        is_edited = state.session.has_newer(state.primary.endpoint, state.primary.wire)
        await remote.delete(live, is_door_open=sort == last and remote.entry == entry and not is_edited)
        state.feature(Things).just_deleted = sort if provider.has_marks and not entry.token else None
        if (live := await remote.find()) and not remote.obstacle(live, adopts=False):
            raise Blocked(not_ready("it is being deleted", min(provider.poll, SOON_SECONDS)))
        state.session.log_change("Deleted", gvk_of_provider(provider), ObjectKey(entry.name))
    return gvk_of_provider(provider)


async def reach(state: ReconcileState, provider: Provider[Any], entry: Entry) -> Remote:
    """Through the connection that is recorded."""
    cluster = await state.services.shared(Identity).cluster(state.session)
    if not entry.connection:
        return Remote(state, provider, entry, None, cluster)
    for _, wire in await search(state.session, place := place_of(entry.connection), {}):
        return Remote(state, provider, entry, load_connection(state, place.gvk, wire), cluster)
    message = f"its connection, {place.gvk.kind} {place.key}, is gone. Put it back"
    raise Blocked(Blocker(Severity.FAILURE, "CleanupFailed", message))


async def _goes_with_its_host(state: ReconcileState, entry: Entry) -> bool:
    if not entry.inside:
        return False
    for _, wire in await search(state.session, place := place_of(entry.inside), {}):
        is_declared = state.is_declared(place.gvk, place.key) or "orphan" in state.primary.finalizers
        is_to_go = state.primary.ownership.may_remove(wire["metadata"]) and not is_declared
        return is_to_go or "deletionTimestamp" in wire["metadata"]
    return True


def _for_a_deletion(blocker: Blocker) -> Blocker:
    if blocker.severity is Severity.WAIT:
        return blocker._replace(reason="CleanupPending")
    reason = blocker.reason if blocker.severity is Severity.FAILURE else "CleanupFailed"
    return blocker._replace(reason=reason, message=f"{blocker.message}. To give up, annotate it with {ABANDON}")


def _describe(state: ReconcileState, entry: Entry) -> str:
    provider = providers_in(state.profile.holdings).get(entry.provider)
    known_as = f" ({entry.id})" if entry.id else ""
    return f"{gvk_of_provider(provider).kind if provider else entry.provider} {entry.name}{known_as}"
