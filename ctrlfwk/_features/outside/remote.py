"""One thing as its provider reaches it: how it is found after an unknown outcome, and whose it is."""

import asyncio
import json
import math
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple, cast

from cachetools import LRUCache

from ctrlfwk._client.fence import check_fence
from ctrlfwk._engine.context.client import Client, load
from ctrlfwk._engine.context.context import Context
from ctrlfwk._engine.feature import Feature
from ctrlfwk._engine.outcome.blocker import WAIT_SECONDS, Blocked, Blocker, Severity, not_ready
from ctrlfwk._engine.primary.metadata_keys import CREATE_AGAIN, TAKE_OVER
from ctrlfwk._engine.primary.ownership import client_manager
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.outside.declaration import differences, split_secrets
from ctrlfwk._features.outside.entry import HINTS, THINGS, Entry, put_entry, strike_entry
from ctrlfwk._features.outside.gate import Gate, gates
from ctrlfwk._features.outside.identity import Identity, mark_of, owner_in
from ctrlfwk._features.outside.provider import OutsideObject, OutsideRef, Provider, RetryAfter, model_of_provider
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.objects.status import RECORD_FIELD
from ctrlfwk._model.objects.tolerant_reader import read_unchecked
from ctrlfwk._model.objects.unstructured import Unstructured
from ctrlfwk._model.wire import Json
from ctrlfwk._runtime import threads

SOON_SECONDS = 5.0
"""How often a thing is read while it is awaited."""


class Call(NamedTuple):
    provider: Provider[Any]
    verb: str
    ctx: Context[Any, Any]
    ref: OutsideRef
    args: tuple[OutsideObject, ...] = ()

    def send(self) -> Awaitable[Any]:
        return threads.call(getattr(self.provider, self.verb), self.ctx, self.ref, *self.args)


class _Throttled(Blocked):
    """The system has turned the call away, so it has made nothing."""


def _failed_creates() -> LRUCache[str, Blocker]:
    """By token, so that `Ready` keeps the system's words while the thing may yet show."""
    return LRUCache(4096)


class Visits(Feature):
    """The gates that this reconcile has been admitted to, each with why it is not to be tried again."""

    def __init__(self) -> None:
        self.gates: dict[Gate, Blocker | None] = {}


class Remote:
    def __init__(
        self, state: ReconcileState, provider: Provider[Any], entry: Entry, connection: object, cluster: str
    ) -> None:
        self.provider = provider
        self.entry = entry if entry.cluster == cluster else entry.as_hint()
        self.mark = mark_of(state.primary.ownership, entry.name, cluster)
        self._cluster = cluster
        self.state = state
        self._connection = connection
        self._model = model_of_provider(cast(type, type(provider)))
        self._gate = state.services.shared(gates).setdefault(entry.connection or entry.provider, Gate())
        self._title = type(provider).__name__
        self._was_sent = False

    @property
    def is_recorded(self) -> bool:
        """Whether the copy that users cannot write says that it is ours."""
        return bool(self.entry.cluster)

    def record(self, **changes: Any) -> None:
        self.entry = replace(self.entry, cluster=self._cluster, **changes)
        put_entry(self.state.record, self.entry)

    def forget(self) -> None:
        strike_entry(self.state.record, self.entry.address)
        self.entry = replace(self.entry.as_hint(), id=None, inside=self.entry.inside)

    async def find(self, desired: Callable[[], OutsideObject] | None = None) -> OutsideObject | None:
        """`None` only where its absence can be believed. `desired` gives the secrets for a repeated `create`."""
        identity = self.provider.identity
        if self.entry.is_unsure and identity in ("token", "none"):
            await self._settle(desired)
        live = await self._read(self.entry.id) if self.entry.id or identity == "name" else None
        if live is None and identity == "mark":
            live = await self._read(None)
        if live is None and self.entry.since and not (self.entry.is_unsure and identity == "name"):
            left = self.entry.since + self.provider.visible_within - self.state.session.clock.wall()
            if left > 0 and (failure := self.state.services.shared(_failed_creates).get(self.entry.token)):
                raise Blocked(failure._replace(again_in=min(left, SOON_SECONDS), error=None))
            if left > 0:
                raise Blocked(not_ready("it does not show yet", min(left, 1.0)))
        return live

    def obstacle(self, live: OutsideObject, *, adopts: bool) -> str | None:
        """Why it is not ours, if it is not."""
        owner, entry = owner_in(live.mark) if self.provider.has_marks else None, self.entry
        if owner is None:
            # Under a name that we had marked, someone may have made another.
            is_half_made = entry.token and not self.provider.marks_at_once
            has_our_id = self.provider.identity != "name" and live.id == entry.id
            is_the_same = is_half_made or has_our_id or not self.provider.has_marks
            is_ours = adopts or (self.is_recorded and is_the_same)
            return None if is_ours else "it is not ours. Take it over with with_adopt, or use another name"
        if owner != owner_in(self.mark):
            return "it belongs to another owner. Use another name"
        asked = self.state.primary.annotation(TAKE_OVER)
        if live.mark == self.mark or not (asked in (None, entry.took_over) or self.state.primary.is_deleted):
            return None
        return (
            "it belongs to this object's namesake in another cluster. If that one has moved here for good, give this "
            f"one the annotation {TAKE_OVER}, with a new value"
        )

    def claim(self, live: OutsideObject, *, adopts: bool) -> None:
        """Raises if it is not ours. A hint is kept, so that no other is made beside one that has been taken from us."""
        if obstacle := self.obstacle(live, adopts=adopts):
            if self.is_recorded:
                strike_entry(record := self.state.record, self.entry.address)
                record[HINTS] = {**record[HINTS], self.entry.address: self.entry.as_hint()}
            raise Blocked(Blocker(Severity.FAILURE, "ResourceInTheWay", f"it is in the way: {obstacle}"))

    def note_seen(self, live: OutsideObject) -> None:
        """Until it has its mark, only the intent says that it is ours."""
        token = self.entry.token if self.provider.has_marks and live.mark != self.mark else ""
        id = None if self.provider.identity == "name" else live.id or self.entry.id
        self.record(id=id, token=token, since=0, is_unsure=False, fields=None)

    def wrong_fields(self, desired: OutsideObject, live: OutsideObject) -> list[str]:
        return differences(desired, live) + ["mark"] * (self.provider.has_marks and live.mark != self.mark)

    async def digest(self, desired: OutsideObject, last: str) -> str:
        identity = self.state.services.shared(Identity)
        return await identity.digest(self.state, self.entry.address, split_secrets(desired)[1], last)

    async def create(self, desired: OutsideObject) -> None:
        """The intent is saved first, so that whatever becomes of the call, the thing is found again."""
        digest = await self.digest(desired, "")
        before, was_unsure, self._was_sent = self.entry, self.entry.is_unsure, False
        fields = self._to_repeat(desired) if self.provider.identity == "token" else None
        self._admit()
        since, token = self.state.session.clock.wall(), before.token if was_unsure else secrets.token_hex(16)
        if self.provider.identity == "mark":  # After a crash, the call may have been at work for that long.
            since += self.provider.timeout
        self.state.services.shared(_failed_creates).pop(token, None)
        self.record(id=None, token=token, since=round(since, 3), is_unsure=True, fields=fields, secrets=digest)
        try:
            self._note_made(await self._call("create", None, desired))
        except BaseException as error:
            is_terminal = isinstance(error, Blocked) and error.blocker.reason == "TerminalError"
            is_refused = is_terminal or isinstance(error, _Throttled)
            if not self._was_sent or (is_refused and not was_unsure):
                self.forget()
                if was_unsure:
                    put_entry(self.state.record, before)
            elif self.provider.identity == "mark" and isinstance(error, Blocked):
                self.record(since=round(self.state.session.clock.wall(), 3))
                self.state.services.shared(_failed_creates)[token] = error.blocker
            raise

    async def update(self, desired: OutsideObject, live: OutsideObject) -> None:
        await self._call("update", live.id or self.entry.id, desired, live)

    async def delete(self, live: OutsideObject, *, is_door_open: bool) -> None:
        await self._call("delete", live.id or self.entry.id, is_door_open=is_door_open)

    async def _settle(self, desired: Callable[[], OutsideObject] | None) -> None:
        """Learn the ID from the system, or from a person that there is none."""
        entry, state, lifetime = self.entry, self.state, self.provider.token_lifetime or math.inf
        if state.primary.annotation(CREATE_AGAIN) == entry.token:
            self.forget()
        elif self.provider.identity == "none" or state.session.clock.wall() - entry.since > lifetime:
            when = datetime.fromtimestamp(entry.since, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            message = (
                f"it may have been made at {when}, and there is no way to ask. Look for it, delete it if it is there, "
                f"and then annotate this object with {CREATE_AGAIN}={entry.token}"
            )
            raise Blocked(Blocker(Severity.FAILURE, "OutcomeUnknown", message, None))
        elif state.session.dry_run:
            raise Blocked(not_ready("its create is to be repeated, which a plan cannot"))
        else:
            # A secret that is declared no more is `None`, even where the model requires it.
            plain, hidden = split_secrets(desired()) if desired else ({}, {})
            sent = {name: plain.get(name) if value is None else value for name, value in (entry.fields or {}).items()}
            self._note_made(await self._call("create", None, read_unchecked(self._model, sent | hidden)))

    def _to_repeat(self, desired: OutsideObject) -> Json:
        """For the status. `None` stands for a field with a secret in it that its type does not tell of."""
        clean, (plain, _) = self.state.session.redactor.clean, split_secrets(desired)
        return {name: value if clean(text := json.dumps(value)) == text else None for name, value in plain.items()}

    def _note_made(self, made: OutsideObject | None) -> None:
        identity = self.provider.identity
        if identity != "name" and not (made and made.id) and (identity != "mark" or made):
            raise UsageError(f"{self._title}.create gave no id. With identity = {identity!r}, return a thing with one.")
        now = round(self.state.session.clock.wall(), 3)
        self.record(id=made.id if made and identity != "name" else None, since=now, is_unsure=False, fields=None)

    async def _read(self, id: str | None) -> OutsideObject | None:
        live: OutsideObject | None = await self._call("read", id)
        if live and self.provider.identity != "name" and not (live.id or id):
            raise UsageError(f"{self._title}.read gave no id. Fill in that of the thing that it has found.")
        return live

    def _admit(self) -> None:
        visits, session = self.state.feature(Visits).gates, self.state.session
        if (pause := self._gate.closed_until - session.clock.wall()) > 0:
            raise Blocked(not_ready("its system has asked for a pause", pause))
        if self._gate not in visits and session.reader:
            calls = sum(each.connection == self.entry.connection for each in self.state.record[THINGS])
            self._gate.admit(self.provider.rate, max(calls, 1))
        if failure := visits.setdefault(self._gate, None):
            raise Blocked(failure)

    async def _call(self, verb: str, id: str | None, *args: OutsideObject, is_door_open: bool = False) -> Any:
        state, entry = self.state, self.entry
        self._admit()
        id = entry.name if self.provider.identity == "name" else id
        ref = OutsideRef(entry.name, id, self.mark, entry.token, self._connection)
        send = partial(self._send, Call(self.provider, verb, state.context or _plain_context(state), ref, args))
        answer = await (send() if verb == "read" or is_door_open else state.door.write(send))
        if verb in ("read", "create") and not isinstance(answer, self._model | None):
            wanted = self._model.__name__
            raise UsageError(f"{self._title}.{verb} returned a {type(answer).__name__}. Return a {wanted}, or None.")
        return answer

    async def _send(self, call: Call) -> Any:
        state, provider = self.state, self.provider
        if call.verb == "create" and not state.keeper.has_second_copy:
            raise UsageError(
                f"The CRD drops status.{RECORD_FIELD}, so a crash could lose it. Apply `ctrlfwk crds` again."
            )
        deadline = asyncio.timeout(None)
        try:
            async with self._gate.passing(provider.rate), deadline:
                check_fence()
                deadline.reschedule(asyncio.get_running_loop().time() + provider.timeout)
                self._was_sent = True
                with state.services.observer.provider_call(state.profile.name, self.entry.provider, call.verb):
                    return await state.session.call_outside(call)
        except RetryAfter as pause:
            self._gate.closed_until = max(self._gate.closed_until, state.session.clock.wall() + pause.seconds)
            raise _Throttled(not_ready("its system has asked for a pause", pause.seconds)) from None
        except Exception as error:
            # No event tells that the system is well again, so the backoff stays short.
            blocker = state.explain(error)._replace(again_in=min(provider.poll, WAIT_SECONDS))
            if deadline.expired():  # Each further call would take as long.
                message = f"no answer within {provider.timeout:g} s"
                blocker = blocker._replace(reason="Timeout", message=message, error=None)
                state.feature(Visits).gates[self._gate] = blocker
            raise Blocked(blocker.about(f"{self._title}.{call.verb}")) from None


def _plain_context(state: ReconcileState) -> Context[Any, Any]:
    """For an owner that does not fit its model, or that is only being released."""
    session, key = state.session, state.primary.key
    client = Client(session, key.namespace, client_manager(state.profile.name), key)
    owner = load(Unstructured, state.primary.wire)
    return Context(owner, None, client, session.api.login, session.dry_run, session.clock)
