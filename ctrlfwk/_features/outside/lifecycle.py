"""Takes one declared thing through a reconcile: is it there, is it ours, does it hold what is declared?"""

import contextlib
import random
from dataclasses import replace

from cachetools import LRUCache

from ctrlfwk._engine.context.client import load
from ctrlfwk._engine.outcome.blocker import Blocked, Blocker, not_ready
from ctrlfwk._engine.outcome.results import Order, ResourceResult
from ctrlfwk._engine.primary.metadata_keys import TAKE_OVER
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.steps.resource import Resource
from ctrlfwk._engine.teardown import Skipped
from ctrlfwk._features.outside.connections import Connections
from ctrlfwk._features.outside.declaration import ThingDeclaration, reference_of, shown, split_secrets
from ctrlfwk._features.outside.entry import HINTS, THINGS, Address, Entry, entries_in, strike_entry
from ctrlfwk._features.outside.identity import Identity, owner_in
from ctrlfwk._features.outside.provider import OutsideObject, name_of_provider, providers_in
from ctrlfwk._features.outside.remote import SOON_SECONDS, Remote
from ctrlfwk._features.outside.things import Things, reach, removal_of_thing
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import ObjectKey, short_digest
from ctrlfwk._runtime.logs.redaction import MASK

# Updates that change nothing are tried this often before the owner counts as ready, with a warning.
_TRIES = 3


def _stubborn() -> LRUCache[tuple[str, Address], tuple[str, int, float]]:
    """The updates that have not shown, each with how often, and when to try again."""
    return LRUCache(16384)


class OutsideResource(ThingDeclaration):
    async def _reconcile(self, state: ReconcileState, key: ObjectKey, result: ResourceResult) -> Blocker | None:
        provider, things, record = self._provider, state.feature(Things), state.record
        if name_of_provider(provider) not in providers_in(state.profile.holdings):
            raise UsageError(f"Its provider is not in {state.profile.title}.owns, so nothing could prune it. Add it.")
        address, entries = await self._address(state), entries_in(record)
        things.addresses[self] = address
        if address in things.declared:
            raise UsageError("It is declared twice, and the two would undo each other. Declare it once.")
        if self._is_skipped():
            state.set_output(self, None)
            result.action = "absent"
            if address and (entry := entries.get(address)):  # With no connection, pruning sees to it.
                things.declared.add(address)
                edges = (*entry.edges, *result.order.in_full().edges)
                entry = replace(entry, retained=self._is_retained, edges=edges)
                state.feature(Skipped).pending.append(removal_of_thing(state, entry, "delete", True, result))
            return None
        connection: object = self._connection
        if isinstance(connection, Resource):
            connection = (wire := self._turn_of(connection, result).after) and load(connection._model, wire)
        if address is None or (address.connection and connection is None):
            result.action = "waiting"
            return not_ready(f"Waiting for {self._describe(result.key)}: it has no connection")
        things.declared.add(address)
        state.due_at = min(state.due_at, state.session.clock.now() + provider.poll * random.uniform(0.9, 1))
        inside = await reference_of(state, self._inside) if self._inside else ""
        cluster = await state.services.shared(Identity).cluster(state.session)
        remote = Remote(state, provider, entries.get(address) or Entry(*address), connection, cluster)
        edges = tuple(sorted(self._order_to_store(result).edges))
        remote.entry = replace(remote.entry, retained=self._is_retained, edges=edges, inside=inside)
        if remote.is_recorded:  # Before any call: a system that is down must not keep `with_retain` from counting.
            remote.record()
        elif address in record[HINTS]:
            record[HINTS] = {**record[HINTS], address: remote.entry.as_hint()}
        needs_hold = address.connection and not self._is_retained
        if needs_hold and not (await state.feature(Connections).hold(state, address.connection) or remote.is_recorded):
            raise Blocked(not_ready("its connection is being deleted"))
        earlier = None if address in entries else things.elsewhere(address, entries)
        live = await self._converge(result, remote, earlier)
        state.set_output(self, live)
        result.obj, result.after = live, result.after or {"metadata": {}}
        if self._wait is False or not self._is_ready or self._is_ready(live):
            return None
        message = f"Waiting for {self._describe(result.key)}: it is not ready"
        if state.session.dry_run and result.action != "unchanged":
            result.skipped_wait = message
            return None
        return not_ready(message, min(provider.poll, SOON_SECONDS))

    async def _converge(self, result: ResourceResult, remote: Remote, earlier: Entry | None) -> OutsideObject:
        """`earlier` is the same thing on another connection, which may well lead to the same system."""
        hosts = (each for each in (self._connection, self._inside) if isinstance(each, Resource))
        is_unborn = remote.state.session.dry_run and any(self._turn_of(of, result).action == "create" for of in hosts)
        if earlier:
            remote.entry = replace(remote.entry, id=earlier.id)
        live = None if is_unborn else await remote.find(lambda: self._desired(None))
        if live is None:
            return await self._create(result, remote)
        remote.claim(live, adopts=self._adopt)
        if earlier:  # Pruned through the old connection, it would be gone from the new one too.
            strike_entry(remote.state.record, earlier.address)
            remote.entry = replace(remote.entry, secrets=earlier.secrets)
        result.action = "unchanged"
        return await self._update(result, remote, live)

    async def _create(self, result: ResourceResult, remote: Remote) -> OutsideObject:
        state, desired, has_vanished = (
            remote.state,
            self._desired(None),
            remote.is_recorded and not remote.entry.is_unsure,
        )
        result.after = shown(desired)
        if state.session.dry_run:
            result.action = "create"
            return desired
        await remote.create(desired)
        result.action = "create"
        state.session.log_change("Created", result.gvk, ObjectKey(remote.entry.name))
        if has_vanished:
            state.warn("Vanished", f"{self._describe(result.key)} was gone, and has been made again")
        if (live := await remote.find()) is None:
            raise Blocked(not_ready("it does not show yet", SOON_SECONDS))
        remote.claim(live, adopts=False)
        return await self._update(result, remote, live, desired)

    async def _update(
        self, result: ResourceResult, remote: Remote, live: OutsideObject, created_as: OutsideObject | None = None
    ) -> OutsideObject:
        state, entry, is_left_alone = remote.state, remote.entry, self._create_only and not remote.entry.token
        desired = created_as or (live if is_left_alone else self._desired(live))
        digest = entry.secrets if is_left_alone else await remote.digest(desired, entry.secrets)
        remote.note_seen(live)
        if not (wrong := remote.wrong_fields(desired, live)) and digest == entry.secrets:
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
            took_over = state.primary.annotation(TAKE_OVER) if is_moved else entry.took_over
            remote.record(secrets=digest, took_over=took_over)
            result.action = "update" if result.action == "unchanged" else result.action
            state.session.log_change("Updated", result.gvk, ObjectKey(entry.name))
            live = await remote.find() or live
            remote.note_seen(live)
            if not (wrong := remote.wrong_fields(desired, live)):
                stubborn.pop(who, None)
                return live
            tries, due = tries + 1, now + min(2**tries, remote.provider.poll)
            stubborn[who] = intent, min(tries, 20), due
        message = f"its update does not show in {', '.join(wrong)}"
        if tries < _TRIES:
            raise Blocked(not_ready(message, due - now))
        result.warning = f"{self._describe(result.key)} is in a write loop, and backs off: {message}"
        state.ctx.event("WriteLoop", result.warning, warning=True)
        state.ctx.requeue_after(due - now)
        return live

    @property
    def _is_read_in_deletion(self) -> bool:
        return bool(self._output)

    async def _read(self, state: ReconcileState, key: ObjectKey, result: ResourceResult) -> None:
        """A system that is down leaves the output `None`. It holds up only the thing's own deletion."""
        address = await self._address(state)
        if address and (entry := state.record[THINGS].get(address)) and not (entry.is_unsure or state.is_abandoned):
            with contextlib.suppress(Blocked):
                remote = await reach(state, self._provider, entry)
                if (live := await remote.find()) and not remote.obstacle(live, adopts=False):
                    result.obj = live

    def _order_behind(self, state: ReconcileState, result: ResourceResult) -> Order:
        address = state.feature(Things).addresses.get(self)
        order = self._order_through(result, frozenset([address.edge] if address else ()))
        return order._replace(is_ours_to_delete=result.order.is_ours_to_delete or not self._is_retained)

    def _turn_of(self, prerequisite: Resource, result: ResourceResult) -> ResourceResult:
        return result.prerequisites[self._depends_on.index(prerequisite)]
