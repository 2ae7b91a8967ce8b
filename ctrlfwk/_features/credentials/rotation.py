"""Takes one credential through a reconcile. A version is drawn and stored, then installed, and only then published.

Each of those is saved in the store before the next begins, so that the Secret never holds what does not work.
"""

import base64
import contextlib
import math
import secrets
import string
from collections.abc import Callable, Mapping
from functools import partial

from cachetools import LRUCache
from pydantic import SecretStr

from ctrlfwk._client.api import MERGE
from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.outcome.blocker import Blocked, Blocker, Severity, not_ready
from ctrlfwk._engine.outcome.results import ResourceResult
from ctrlfwk._engine.primary.metadata_keys import ROTATE, VERSION
from ctrlfwk._engine.primary.primary import Postponed
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.steps.builder import check_all_built
from ctrlfwk._engine.steps.resource import Resource
from ctrlfwk._engine.steps.resource_step import take_inner_turns
from ctrlfwk._features.background.schedule import parse_schedule
from ctrlfwk._features.children.child import Child
from ctrlfwk._features.children.lifecycle import ChildResource, in_the_way
from ctrlfwk._features.credentials.credentials import CREDENTIALS, Credentials
from ctrlfwk._features.credentials.versions import MOST_RETIRING, STORE_KEY, CredentialVersion, Versions
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey, child_name, short_digest
from ctrlfwk._model.secrets import ASTERISKS
from ctrlfwk._model.wire import Json, annotations_of
from ctrlfwk._runtime import threads
from ctrlfwk._runtime.logs.redaction import PLAIN_KEYS
from ctrlfwk.kinds import Secret

# A restore brings its objects back in any order, and says nothing when it is through.
_RESTORE_SECONDS = 300
_ALPHABET = string.ascii_letters + string.digits  # Safe in a URL, a shell and a command's arguments.


def _restores() -> LRUCache[str, float]:
    """When each restored owner was first seen. It is not stored, so a restart only makes the wait longer."""
    return LRUCache(16384)


class Credential(ChildResource):
    _installer: Callable[[CredentialVersion], object] | None = None
    _data: Callable[[CredentialVersion], object] | None = None
    _generator: Callable[[], object] | None = None
    _period: object = None
    _timezone: object = None
    _overlap: float = 3600
    _is_irreplaceable: bool = False

    async def _reconcile(self, state: ReconcileState, key: ObjectKey, result: ResourceResult) -> Blocker | None:
        return await Rotation(self, state, key, result).take_turn()

    @property
    def _can_rotate(self) -> bool:
        return bool(self._installer or self._period is not None) and not self._is_irreplaceable

    async def _draw(self) -> str:
        if self._generator is None:
            return "".join(secrets.choice(_ALPHABET) for _ in range(32))
        drawn = await threads.call(self._generator)
        value = drawn.get_secret_value() if isinstance(drawn, SecretStr) else drawn
        if not (isinstance(value, str) and value):
            raise UsageError("The function of with_generator must return a str or a SecretStr that is not empty.")
        return value

    def _installing(self, version: CredentialVersion) -> list[Resource]:
        given = self._installer(version) if self._installer else []
        is_single = isinstance(given, Resource) or hasattr(given, "build")
        return check_all_built([given] if is_single else given, Resource, "with_installer")

    def _content(self, version: CredentialVersion) -> tuple[dict[str, str], list[str]]:
        """The Secret's texts, and the keys of those that are no secret."""
        given = self._data(version) if self._data else {"password": version.value}
        if not (isinstance(given, Mapping) and all(isinstance(each, str | SecretStr) for each in given.values())):
            raise UsageError("The function of with_data must return a dict whose values are each a str or a SecretStr.")
        texts = {key: each if isinstance(each, str) else each.get_secret_value() for key, each in given.items()}
        if any(ASTERISKS in text for text in texts.values()):
            raise UsageError(
                "with_data has put a SecretStr into a text, which gives asterisks. Use its get_secret_value()."
            )
        value = version.value.get_secret_value()
        return texts, sorted(key for key, each in given.items() if isinstance(each, str) and value not in each)

    def _value_in(self, secret: Json, number: int) -> str | None:
        """The value that gives what a Secret holds, alone or within a text such as a URL."""

        def content(value: str) -> tuple[dict[str, str], list[str]]:
            return self._content(CredentialVersion(number, SecretStr(value)))

        for key, encoded in (secret.get("data") or {}).items():
            with contextlib.suppress(Exception):  # The author's function may parse what it is given.
                texts, plain = content(text := base64.b64decode(encoded).decode())
                before, found, after = texts[key].partition(text)
                value = text[len(before) : len(text) - len(after)]
                # A key that does not vary with the value, such as a user's name, matches itself too.
                varies = found and value and key not in plain and content(value + "\n")[0][key] != text
                if varies and content(value)[0][key] == text:
                    return value
        return None


class Rotation:
    def __init__(self, credential: Credential, state: ReconcileState, key: ObjectKey, result: ResourceResult) -> None:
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
            return await ChildResource(**vars(credential))._reconcile(state, self._key, self._result)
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
        published = credential._installing(versions.version(versions.published)) if is_catching_up else ()
        goes_first = is_catching_up and not any(each._output for each in published)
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
        if secret and (blocker := in_the_way(Child(credential, self._endpoint, self._key), secret, state)):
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
                message = f"its owner was restored, so it is given {_RESTORE_SECONDS // 60} minutes to come back too"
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
        by_version = {each: self._credential._installing(versions.version(each)) for each in sorted(versions.values)}
        winners = {_identity(each): each for resources in by_version.values() for each in resources}
        results = await take_inner_turns(list(winners.values()), self._state, self._result)
        turns = dict(zip(winners, results, strict=True))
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
        return await child._reconcile(self._state, self._key, self._result)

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
        values = {str(number): value for number, value in versions.values.items()}
        self._state.session.learn({"kind": "Secret", "stringData": values})

    def _child(self, key: ObjectKey, **fields: object) -> Resource:
        shared = ("_gvk", "_model", "_namespace", "_is_retained", "_retain")
        return ChildResource(**{name: getattr(self._credential, name) for name in shared}, _key=key, **fields)

    def _waiting(self, what: str) -> Blocker:
        self._result.action = "waiting" if self._result.action == "failed" else self._result.action
        message = f"{self._credential._describe(self._key)} waits for {what}"
        return not_ready(message, None, is_consequence=True)


def _identity(resource: Resource) -> tuple[GVK, ObjectKey]:
    return resource._gvk, resource._resolve_key()
