"""Takes one credential through a reconcile. A version is drawn and stored, then installed, and only then published.

Each of those is saved in the store before the next begins, so that the Secret never holds what does not work.
"""

import math
from functools import partial

from cachetools import LRUCache

from ctrlfwk._client.api import MERGE
from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.outcome.blocker import Blocked, Blocker, Severity, not_ready
from ctrlfwk._engine.outcome.results import ResourceResult
from ctrlfwk._engine.primary.metadata_keys import ROTATE, VERSION
from ctrlfwk._engine.primary.primary import Postponed
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.steps.resource import Resource
from ctrlfwk._engine.steps.resource_step import take_inner_turns
from ctrlfwk._features.background.schedule import parse_schedule
from ctrlfwk._features.children import lifecycle
from ctrlfwk._features.children.builder import ChildResource
from ctrlfwk._features.children.child import Child
from ctrlfwk._features.credentials.credentials import CREDENTIALS, Credentials
from ctrlfwk._features.credentials.declaration import CredentialDeclaration
from ctrlfwk._features.credentials.versions import MOST_RETIRING, STORE_KEY, Versions
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey, child_name, short_digest
from ctrlfwk._model.wire import Json, annotations_of
from ctrlfwk._runtime.logs.redaction import PLAIN_KEYS
from ctrlfwk.kinds import Secret

# A restore brings its objects back in any order, and says nothing when it is through.
_RESTORE_SECONDS = 300


def _restores() -> LRUCache[str, float]:
    """When each restored owner was first seen. It is not stored, so a restart only makes the wait longer."""
    return LRUCache(16384)


class Rotation:
    def __init__(
        self, credential: CredentialDeclaration, state: ReconcileState, key: ObjectKey, result: ResourceResult
    ) -> None:
        self._credential = credential
        self._state = state
        self._key = key
        self._store_key = key._replace(name=child_name(key.name, "-versions"))
        self._result = result
        self._entry = short_digest(str(key))
        self._now = round(state.session.clock.now(), 3)
        asked = state.primary.annotation(ROTATE)
        self._asked = None if asked is None else short_digest(asked)
        self._store: Json = {}
        self._in_secret = 0
        self._turns: dict[int, list[ResourceResult]] = {}
        """Those of each version's resources."""

    async def take_turn(self) -> Blocker | None:
        credential, state = self._credential, self._state
        if credential._is_skipped():
            await take_inner_turns([self._child(self._store_key, _skip=True)], state, self._result)
            return await lifecycle.take_turn(credential, state, self._key, self._result)
        if child_name(self._key.name) != self._key.name:  # Or a value would be installed, and never published.
            raise UsageError("No Secret can have that name. Make one that fits with child_name.")
        state.feature(Credentials).declared.add(self._entry)
        self._endpoint, _ = await state.session.locate(credential._gvk, self._key, watch=True)
        versions = await self._open_store()
        if versions is None:
            return self._waiting("its store")
        versions = await self._save(versions, versions.without_retired(self._now, credential._overlap))
        if not versions.is_pending and self._due(versions) <= self._now and self._has_room(versions):
            versions = await self._draw_next(versions)
        # One that is known to be installed goes out before anything else can fail, unless that may take an output.
        is_catching_up = None in versions.retiring.values()
        goes_first = is_catching_up and not any(
            each._output for each in credential._installing(versions.version(versions.published))
        )
        blocker = await self._publish(versions) if goes_first else None
        installed = await self._install(versions)
        if versions.is_pending and versions.newest in installed and not is_catching_up:
            versions = await self._save(versions, versions.installed(self._now))
            state.session.log_change(f"Publishing version {versions.published} in", credential._gvk, self._key)
        elif self._is_given_up(versions):
            versions, state.due_at = await self._draw_next(versions), self._now
        if versions.published and not goes_first:
            blocker = await self._publish(versions)
        if not blocker:
            versions = await self._save(versions, versions.shown(self._now))
        self._look_ahead(versions)
        return blocker or (None if versions.published in installed else self._waiting("its installation"))

    async def _draw_next(self, versions: Versions) -> Versions:
        self._result.note = f"It would rotate, to version {versions.newest + 1}."
        value = await self._credential._draw()
        return await self._save(versions, versions.drawn(value, self._now, self._asked or versions.asked))

    def _is_given_up(self, versions: Versions) -> bool:
        """A request replaces a version that fails to install, since its value or its number may be the cause."""
        severities = {blocker.severity for turn in self._turns[versions.newest] for blocker in turn.blockers}
        is_stuck = versions.is_pending and bool(severities - {Severity.WAIT}) and versions.newest != self._in_secret
        return is_stuck and self._credential._can_rotate and self._asked not in (None, versions.asked)

    async def _open_store(self) -> Versions | None:
        """`None` if the store's own turn has a blocker."""
        credential, state, session = self._credential, self._state, self._state.session
        # A stale view could lead to a new value, or back to an old one. Only what never changes comes from the cache.
        store = await session.read(self._endpoint, self._store_key, watch=not credential._can_rotate)
        if Versions.of(store) is None:
            for key in (self._store_key, self._key):  # Either may yet be restored.
                await session.watch_existence(credential._gvk, key)
            store = await session.read(self._endpoint, self._store_key)
        stored = Versions.of(store)
        secret = await session.read(self._endpoint, self._key, watch=stored is not None)
        if secret and (blocker := lifecycle.in_the_way(Child(credential, self._endpoint, self._key), secret, state)):
            state.declare(credential._gvk, self._store_key)
            raise Blocked(blocker._replace(message=blocker.message.replace(credential._describe(self._key), "it", 1)))
        text = annotations_of(secret).get(VERSION, "") if secret else ""
        number = int(text) if text.isdecimal() else 1
        self._in_secret = number if secret else 0
        # A store from an older backup would bring back a value that has been retired.
        is_outdated = stored and secret and number > stored.newest and credential._value_in(secret, number)
        wanted = stored if stored and not is_outdated else await self._recover(secret, number)
        self._learn(wanted)
        child = self._child(
            self._store_key,
            _create_only=True,
            _adopt=credential._adopt and stored is not None,
            _mutator=lambda _: Secret.from_wire({"data": {STORE_KEY: wanted.encode()}}),
        )
        (turn,) = await take_inner_turns([child], state, self._result)
        if turn.blockers or not turn.after:
            return None
        self._store = turn.after
        if (found := Versions.of(turn.after)) not in (stored, wanted):  # Someone else has made it meanwhile.
            raise Postponed(0)
        return await self._save(found, wanted)

    async def _recover(self, secret: Json | None, number: int) -> Versions:
        """With no store: what the Secret holds, or else a new value."""
        credential, state = self._credential, self._state
        if not (secret and (value := credential._value_in(secret, number))):
            last, _, uid = state.record[CREDENTIALS].get(self._entry, "").partition(" ")
            self._check_it_may_be_drawn(secret, uid)
            await state.door.open()
            value = await credential._draw()
            number = max(int(last) if last.isdecimal() else 0, number * bool(secret)) + 1
            if uid:
                subject = credential._describe(self._key)
                state.warn("CredentialLost", f"No copy of {subject} was left, so a new value is drawn")
        return Versions(values={number: value}, since=self._now, asked=self._asked or "")

    def _check_it_may_be_drawn(self, secret: Json | None, uid: str) -> None:
        primary = self._state.primary
        if secret and VERSION not in annotations_of(secret):
            message = "it has no value under the keys of with_data, and is kept. Give with_data its keys, or delete it"
            raise Blocked(Blocker(Severity.FAILURE, "CredentialLost", message))
        if self._credential._is_irreplaceable and (uid or secret):
            message = f"its value is lost, and is irreplaceable. Restore it or {self._store_key.name} from a backup"
            raise Blocked(Blocker(Severity.FAILURE, "CredentialLost", message))
        if uid and uid != primary.ownership.uid:
            now, restores = self._state.session.clock.wall(), self._state.services.shared(_restores)
            if (left := restores.setdefault(primary.ownership.uid, now) + _RESTORE_SECONDS - now) > 0:
                message = (
                    f"its owner has been restored, so it is given {_RESTORE_SECONDS // 60} minutes to come back too"
                )
                raise Blocked(not_ready(message, left))

    async def _save(self, stored: Versions | None, versions: Versions) -> Versions:
        state = self._state
        self._learn(versions)
        if versions != stored and not state.session.dry_run:
            version = {"resourceVersion": self._store["metadata"]["resourceVersion"]}
            patch, params = {"data": {STORE_KEY: versions.encode()}, "metadata": version}, {"fieldManager": "ctrlfwk"}
            send = partial(state.session.patch, self._endpoint, self._store_key, patch, MERGE, params)
            try:
                self._store = await state.door.write(send)
            except ApiError as error:
                raise Postponed(0) if error.code in (404, 409) else error from None
        # Only once it is stored, or a crash would leave a record of a value that never was.
        entry = f"{versions.newest} {state.primary.ownership.uid}"
        state.record[CREDENTIALS] = {**state.record[CREDENTIALS], self._entry: entry}
        return versions

    async def _install(self, versions: Versions) -> set[int]:
        """Gives the versions whose resources are ready. Where two give the same one, the newer wins."""
        by_version = {
            number: self._credential._installing(versions.version(number)) for number in sorted(versions.values)
        }
        winners = {_identity(each): each for resources in by_version.values() for each in resources}
        turns = dict(
            zip(winners, await take_inner_turns(list(winners.values()), self._state, self._result), strict=True)
        )
        self._turns = {number: [turns[_identity(each)] for each in mine] for number, mine in by_version.items()}
        return {number for number, mine in self._turns.items() if not any(turn.blockers for turn in mine)}

    async def _publish(self, versions: Versions) -> Blocker | None:
        # All versions share an output's field, and `with_data` must not pair one's value with another's ID.
        for turn in self._turns.get(versions.published, ()):
            if turn.resource and turn.resource._output:
                if turn.obj is None and turn.blockers:
                    return self._waiting("its installation")
                self._state.set_output(turn.resource, turn.obj)
        texts, plain = self._credential._content(versions.version(versions.published))
        annotations = {VERSION: str(versions.published)} | ({PLAIN_KEYS: ",".join(plain)} if plain else {})
        secret = Secret.from_wire({"metadata": {"annotations": annotations}, "stringData": texts})
        child = ChildResource(**vars(self._credential) | {"_mutator": lambda _: secret})
        return await lifecycle.take_turn(child, self._state, self._key, self._result)

    def _due(self, versions: Versions) -> float:
        credential = self._credential
        if not credential._can_rotate:
            return math.inf
        if self._asked not in (None, versions.asked):
            return self._now
        if credential._period is not None:
            try:
                return parse_schedule(credential._period, credential._timezone).after(versions.published_at)
            except ValueError as error:  # What is published goes on working.
                message = f"{credential._describe(self._key)}: {error}"
                self._result.blockers[:] = [Blocker(Severity.TERMINAL, "InvalidSchedule", message, None)]
        return math.inf

    def _has_room(self, versions: Versions) -> bool:
        """A schedule waits for an overlap to end. A person's request cuts the oldest short."""
        is_asked = self._asked not in (None, versions.asked)
        return None not in versions.retiring.values() and (is_asked or len(versions.retiring) < MOST_RETIRING)

    def _look_ahead(self, versions: Versions) -> None:
        state, due = self._state, versions.since if versions.is_pending else self._due(versions)
        times = [left + self._credential._overlap for left in versions.retiring.values() if left]
        if not versions.is_pending and self._has_room(versions):
            times.append(due)
        state.due_at = min([state.due_at, *times])
        if versions.published:
            is_waiting = not (versions.is_pending or self._has_room(versions))
            lateness = -math.inf if is_waiting else self._now - due
            state.feature(Credentials).ages[self._key] = self._now - versions.published_at, lateness

    def _learn(self, versions: Versions) -> None:
        self._state.session.learn(
            {"kind": "Secret", "stringData": {str(n): value for n, value in versions.values.items()}}
        )

    def _child(self, key: ObjectKey, **fields: object) -> Resource:
        shared = ("_gvk", "_model", "_namespace", "_is_retained", "_retain")
        return ChildResource(**{name: getattr(self._credential, name) for name in shared}, _key=key, **fields)

    def _waiting(self, what: str) -> Blocker:
        self._result.action = "waiting" if self._result.action == "failed" else self._result.action
        message = f"{self._credential._describe(self._key)} waits for {what}"
        return not_ready(message, None, is_consequence=True)


def _identity(resource: Resource) -> tuple[GVK, ObjectKey]:
    return resource._gvk, resource._resolve_key()
