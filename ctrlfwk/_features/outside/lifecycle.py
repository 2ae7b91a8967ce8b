"""Takes one declared thing through a reconcile: is it there, is it ours, does it hold what is declared?"""

import random
from dataclasses import replace

from cachetools import LRUCache

from ctrlfwk._engine.context.client import load
from ctrlfwk._engine.outcome.blocker import Blocked, Blocker, not_ready
from ctrlfwk._engine.outcome.results import ResourceResult
from ctrlfwk._engine.primary.metadata_keys import TAKE_OVER
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.steps.resource import Resource
from ctrlfwk._engine.teardown import Skipped
from ctrlfwk._features.outside.connections import Connections
from ctrlfwk._features.outside.declaration import ThingDeclaration, differences, reference_of, shown, split_secrets
from ctrlfwk._features.outside.entry import HINTS, Address, Entries, Entry, entries_in, strike_entry
from ctrlfwk._features.outside.identity import Identity, owner_in
from ctrlfwk._features.outside.provider import OutsideObject, name_of_provider, providers_in
from ctrlfwk._features.outside.remote import SOON_SECONDS, Remote
from ctrlfwk._features.outside.things import Things, removal_of_thing
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import ObjectKey, short_digest
from ctrlfwk._runtime.logs.redaction import MASK

# Updates that change nothing are tried this often before the owner counts as ready, with a warning.
_TRIES = 3


def _stubborn() -> LRUCache[tuple[str, Address], tuple[str, int, float]]:
    """The updates that have not shown, each with how often, and when to try again."""
    return LRUCache(16384)


async def take_turn(resource: ThingDeclaration, state: ReconcileState, result: ResourceResult) -> Blocker | None:
    provider, things, record = resource._provider, state.feature(Things), state.record
    if name_of_provider(provider) not in providers_in(state.profile.holdings):
        raise UsageError(
            f"Its provider is not in {state.profile.title}.owns, so nothing could prune it. List it there."
        )
    address, entries = await resource._address(state), entries_in(record)
    things.addresses[resource] = address
    if address in things.declared:
        raise UsageError("It is declared twice, and the two would undo each other. Declare it once.")
    if resource._is_skipped():
        _skip(resource, state, result, address, entries)
        return None
    connection = _connection(resource, state, result)
    if address is None or (address.connection and connection is None):
        result.action = "waiting"
        return not_ready(f"Waiting for {resource._describe(result.key)}: it has no connection")
    things.declared.add(address)
    state.due_at = min(state.due_at, state.session.clock.now() + provider.poll * random.uniform(0.9, 1))
    inside = await reference_of(state, resource._inside) if resource._inside else ""
    cluster = await state.services.shared(Identity).cluster(state.session)
    remote = Remote(state, provider, entries.get(address) or Entry(*address), connection, cluster)
    edges = (result.order if resource._is_retained else result.order.in_full()).edges
    remote.entry = replace(remote.entry, retained=resource._is_retained, edges=tuple(sorted(edges)), inside=inside)
    if remote.is_recorded:  # Before any call: a system that is down must not keep a `with_retain` from counting.
        remote.record()
    elif address in record[HINTS]:
        record[HINTS] = {**record[HINTS], address: remote.entry.as_hint()}
    is_held = (
        resource._is_retained
        or not address.connection
        or await state.feature(Connections).hold(state, address.connection)
    )
    if not (is_held or remote.is_recorded):
        raise Blocked(not_ready("its connection is being deleted"))
    earlier = None if address in entries else things.elsewhere(address, entries)
    live = await _converge(resource, state, result, remote, earlier)
    state.set_output(resource, live)
    result.obj, result.after = live, result.after or {"metadata": {}}
    if resource._wait is False or not resource._is_ready or resource._is_ready(live):
        return None
    message = f"Waiting for {resource._describe(result.key)}: it is not ready"
    if state.session.dry_run and result.action != "unchanged":
        result.skipped_wait = message
        return None
    return not_ready(message, min(provider.poll, SOON_SECONDS))


def _skip(
    resource: ThingDeclaration, state: ReconcileState, result: ResourceResult, address: Address | None, entries: Entries
) -> None:
    state.set_output(resource, None)
    result.action = "absent"
    if address and (entry := entries.get(address)):  # With no connection, pruning sees to it.
        state.feature(Things).declared.add(address)
        entry = replace(entry, retained=resource._is_retained, edges=(*entry.edges, *result.order.in_full().edges))
        state.feature(Skipped).pending.append(removal_of_thing(state, entry, "delete", True, result))


def _connection(resource: ThingDeclaration, state: ReconcileState, result: ResourceResult) -> object:
    if not isinstance(resource._connection, Resource):
        return resource._connection
    turn = _turn_of(resource._connection, resource, result)
    return turn.after and load(resource._connection._model, turn.after)


def _turn_of(prerequisite: Resource, resource: Resource, result: ResourceResult) -> ResourceResult:
    return result.prerequisites[resource._depends_on.index(prerequisite)]


async def _converge(
    resource: ThingDeclaration, state: ReconcileState, result: ResourceResult, remote: Remote, earlier: Entry | None
) -> OutsideObject:
    """`earlier` is the same thing on another connection, which may well lead to the same system."""
    hosts = (each for each in (resource._connection, resource._inside) if isinstance(each, Resource))
    is_unborn = state.session.dry_run and any(_turn_of(each, resource, result).action == "create" for each in hosts)
    if earlier:
        remote.entry = replace(remote.entry, id=earlier.id)
    live = None if is_unborn else await remote.find(lambda: resource._desired(None))
    if live is None:
        return await _create(resource, state, result, remote)
    remote.claim(live, adopts=resource._adopt)
    if earlier:  # Pruned through the old connection, it would be gone from the new one too.
        strike_entry(state.record, earlier.address)
        remote.entry = replace(remote.entry, secrets=earlier.secrets)
    result.action = "unchanged"
    return await _update(resource, state, result, remote, live)


async def _create(
    resource: ThingDeclaration, state: ReconcileState, result: ResourceResult, remote: Remote
) -> OutsideObject:
    desired, has_vanished = resource._desired(None), remote.is_recorded and not remote.entry.is_unsure
    result.after = shown(desired)
    if state.session.dry_run:
        result.action = "create"
        return desired
    await remote.create(desired, await _digest(state, remote, desired, ""))
    result.action = "create"
    state.session.log_change("Created", result.gvk, ObjectKey(remote.entry.name))
    if has_vanished:
        state.warn("Vanished", f"{resource._describe(result.key)} was gone, and has been made again")
    if (live := await remote.find()) is None:
        raise Blocked(not_ready("it does not show yet", SOON_SECONDS))
    remote.claim(live, adopts=False)
    return await _update(resource, state, result, remote, live, desired)


async def _update(
    resource: ThingDeclaration,
    state: ReconcileState,
    result: ResourceResult,
    remote: Remote,
    live: OutsideObject,
    created_as: OutsideObject | None = None,
) -> OutsideObject:
    entry, is_left_alone = remote.entry, resource._create_only and not remote.entry.token
    desired = created_as or (live if is_left_alone else resource._desired(live))
    digest = entry.secrets if is_left_alone else await _digest(state, remote, desired, entry.secrets)
    _note_seen(remote, live)
    if not (wrong := _wrong_fields(remote, desired, live)) and digest == entry.secrets:
        return live
    if result.action == "unchanged":
        result.before = shown(live) | dict.fromkeys(split_secrets(desired)[1], MASK)
        result.after = shown(live) | shown(desired, is_secret_new=digest != entry.secrets)
        result.after |= {"mark": remote.mark} if "mark" in wrong else {}
    if state.session.dry_run:
        result.action = "update"
        return live.model_copy(update={name: getattr(desired, name) for name in wrong if name != "mark"})
    stubborn, who = state.services.shared(_stubborn), (state.primary.ownership.uid, entry.address)
    intent, now = short_digest(repr((shown(desired), digest))), state.session.clock.wall()
    last, tries, due = stubborn.get(who, (intent, 0, now))
    if last != intent or due < now - 2 * remote.provider.poll:
        tries, due = 0, now
    if due <= now:
        await remote.update(desired, live)
        is_moved = owner_in(live.mark) and "mark" in wrong
        remote.record(secrets=digest, took_over=state.primary.annotation(TAKE_OVER) if is_moved else entry.took_over)
        result.action = "update" if result.action == "unchanged" else result.action
        state.session.log_change("Updated", result.gvk, ObjectKey(entry.name))
        live = await remote.find() or live
        _note_seen(remote, live)
        if not (wrong := _wrong_fields(remote, desired, live)):
            stubborn.pop(who, None)
            return live
        tries, due = tries + 1, now + min(2**tries, remote.provider.poll)
        stubborn[who] = intent, min(tries, 20), due
    message = f"its update does not show in {', '.join(wrong)}"
    if tries < _TRIES:
        raise Blocked(not_ready(message, due - now))
    result.warning = f"{resource._describe(result.key)} is in a write loop, and backs off: {message}"
    state.ctx.event("WriteLoop", result.warning, warning=True)
    state.ctx.requeue_after(due - now)
    return live


def _note_seen(remote: Remote, live: OutsideObject) -> None:
    """Until it has its mark, only the intent says that it is ours."""
    provider, entry = remote.provider, remote.entry
    token = entry.token if provider.has_marks and live.mark != remote.mark else ""
    id = None if provider.identity == "name" else live.id or entry.id
    remote.record(id=id, token=token, since=0, is_unsure=False, fields=None)


def _wrong_fields(remote: Remote, desired: OutsideObject, live: OutsideObject) -> list[str]:
    return differences(desired, live) + ["mark"] * (remote.provider.has_marks and live.mark != remote.mark)


async def _digest(state: ReconcileState, remote: Remote, desired: OutsideObject, last: str) -> str:
    return await state.services.shared(Identity).digest(state, remote.entry.address, split_secrets(desired)[1], last)
