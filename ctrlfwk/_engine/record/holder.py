"""The record of a foreign object, which we do not write to. A Lease in the operator's own namespace holds it.

There no user of the object can edit it, it outlasts the object's namespace, and it takes no right in anyone else's.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.primary.metadata_keys import HOLDER_LABEL, HOLDER_OF, HOLDER_RECORD
from ctrlfwk._engine.primary.ownership import last_written
from ctrlfwk._engine.primary.primary import Primary
from ctrlfwk._engine.profile import Profile
from ctrlfwk._model.identity import GVK, ObjectKey, short_digest
from ctrlfwk._model.wire import Json, annotations_of, key_of
from ctrlfwk._runtime.cache.cache import Cache
from ctrlfwk._runtime.logs.log import log
from ctrlfwk._runtime.session import Session

LEASE = GVK("coordination.k8s.io", "v1", "Lease")
_RESTORE_TIME = timedelta(hours=1)


class Holders:
    """Those of one reconciler."""

    def __init__(self, profile: Profile, cache: Cache, namespace: str = "") -> None:
        """With no `namespace` they are listed once, wherever they are: a command cannot know the operator's."""
        self.namespace = namespace
        self.label = _label(profile)
        self._selector = holder_selector(profile)
        self._discovery = cache.discovery
        self._informer = cache.primary(LEASE, namespace, self._selector) if namespace and profile.is_foreign else None
        self._listed: dict[str, Json] | None = None if profile.is_foreign else {}

    async def sync(self) -> None:
        try:
            if self._informer:
                await self._informer.wait_until_synced()
            elif self._listed is None:
                found = await (await self._discovery.find(LEASE)).items("", self._selector, whole=True)
                self._listed = {each["metadata"]["name"]: each for each in found}
        except ApiError as error:
            if error.code != 403:
                raise
            # Most reconcilers need no record. An effect that does first reads its Lease, and reports the refusal.
            if self._listed is None and not self._informer:
                log.warning("You may not list Leases, so this goes without the records of foreign objects")
            self._listed = {}

    def name_for(self, owner: ObjectKey) -> str:
        return f"ctrlfwk-{self.label}-{short_digest(str(owner))}"

    def find(self, owner: ObjectKey) -> Json | None:
        if self._informer:
            return self._informer.read(ObjectKey(self.name_for(owner), self.namespace))
        return self._listed.get(self.name_for(owner)) if self._listed else None

    def text_of(self, owner: ObjectKey) -> str | None:
        return annotations_of(wire).get(HOLDER_RECORD, "") if (wire := self.find(owner)) else None

    def owners(self) -> Iterator[ObjectKey]:
        watched = (self._informer.read(key) for key, _ in self._informer.store.watched()) if self._informer else ()
        for wire in filter(None, (*watched, *(self._listed or {}).values())):
            namespace, _, name = annotations_of(wire).get(HOLDER_OF, "").rpartition("/")[0].rpartition("/")
            if self.name_for(owner := ObjectKey(name, namespace)) == wire["metadata"]["name"]:
                yield owner


class Holder:
    def __init__(self, holders: Holders, primary: Primary, session: Session) -> None:
        self._holders = holders
        self._primary = primary
        self._session = session
        self._wire = holders.find(primary.key)
        self._is_confirmed = False

    @property
    def text(self) -> str | None:
        """One that names another UID was an earlier object's, unless both have come back from a backup."""
        is_gone = not self._primary.ownership.uid  # Then only this leads to what the last object has left.
        if (wire := self._wire) and (is_gone or self._names_owner(wire) or self._is_restored(wire)):
            return annotations_of(wire).get(HOLDER_RECORD, "")
        return None

    def needs_write(self, text: str | None) -> bool:
        if self._wire is None:  # In a deletion the annotation will do, and the operator's namespace may be going too.
            return bool(text and self._holders.namespace) and not self._primary.is_deleted
        if self._primary.is_gone and self._is_restored(self._wire):  # Its object may be about to come back too.
            age = datetime.now(UTC) - datetime.fromisoformat(self._wire["metadata"]["creationTimestamp"])
            return age > _RESTORE_TIME
        return text is None or text != self.text or not self._names_owner(self._wire)

    async def confirm(self) -> None:
        if not self._is_confirmed and self._key.namespace:
            self._wire = await self._session.read(await self._session.discovery.find(LEASE), self._key)
        self._is_confirmed = True

    async def try_write(self, text: str | None) -> None:
        session, ownership, key = self._session, self._primary.ownership, self._key
        endpoint = await session.discovery.find(LEASE)
        version = {part: self._wire["metadata"][part] for part in ("uid", "resourceVersion")} if self._wire else {}
        annotations = {HOLDER_OF: f"{ownership.key}/{ownership.uid}", HOLDER_RECORD: text}
        metadata = {**key._asdict(), "labels": {HOLDER_LABEL: self._holders.label}, "annotations": annotations}
        body = {"apiVersion": LEASE.api_version, "kind": LEASE.kind, "metadata": metadata | version}
        try:
            if text is None:
                await session.delete(endpoint, key, {"preconditions": version})
                self._wire = None
            elif self._wire:
                self._wire = await session.apply(endpoint, self._wire, body, ownership.manager)
            else:
                self._wire = await session.create(endpoint, key, body, ownership.manager)
        except ApiError as error:
            before, self._is_confirmed = self._wire, False
            if error.code in (404, 409, 422):
                await self.confirm()
            if self._wire == before:
                raise
        self._is_confirmed = True

    @property
    def _key(self) -> ObjectKey:
        name = self._holders.name_for(self._primary.key)
        return key_of(self._wire) if self._wire else ObjectKey(name, self._holders.namespace)

    def _is_restored(self, wire: Json) -> bool:
        """A restore drops our entry in managedFields, or keeps the original's. A new one's can be a second early."""
        written, created = last_written(wire, self._primary.ownership.manager), wire["metadata"]["creationTimestamp"]
        return not written or datetime.fromisoformat(created) - datetime.fromisoformat(written) > timedelta(seconds=30)

    def _names_owner(self, wire: Json) -> bool:
        return annotations_of(wire).get(HOLDER_OF, "").rpartition("/")[2] == self._primary.ownership.uid


def holder_selector(profile: Profile) -> dict[str, str]:
    return {"labelSelector": f"{HOLDER_LABEL}={_label(profile)}"}


def _label(profile: Profile) -> str:
    return f"{profile.name[:40]}-{short_digest(f'{profile.name}/{profile.gvk.group}/{profile.gvk.kind}')[:8]}"


def is_holder(name: str) -> bool:
    return bool(re.fullmatch(r"ctrlfwk-.+-[0-9a-f]{8}-[0-9a-f]{24}", name))
