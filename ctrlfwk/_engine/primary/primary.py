"""The object under reconcile: the newest that is known of it, and patches that never overwrite a newer version."""

from collections.abc import Callable
from typing import Self

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.primary.metadata_keys import INVENTORY, MANAGED_BY
from ctrlfwk._engine.primary.ownership import Ownership
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.wire import Json, annotations_of, finalizers_of, key_of
from ctrlfwk._runtime.session import Session

_MOST_CONFLICTS = 8


class Superseded(BaseException):
    """The object is not what this reconcile took it for. The change that shows it will bring another reconcile."""


class Postponed(Superseded):
    """The reconcile is put off with no word in the status, since nothing is wrong but a queue elsewhere."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class Primary:
    def __init__(
        self, wire: Json, endpoint: Endpoint, reconciler: str, session: Session, *, is_foreign: bool = False
    ) -> None:
        metadata = wire["metadata"]
        self.wire = wire
        self.key = key_of(wire)
        self.generation: int = metadata.get("generation", 0)
        self.is_deleted = bool(metadata.get("deletionTimestamp"))
        self.is_gone = False
        self.ownership = Ownership(reconciler, endpoint.gvk, self.key, metadata["uid"], is_foreign=is_foreign)
        self.endpoint = endpoint
        self._loaded = wire
        self._session = session
        self._is_confirmed = False
        self._conflicts = 0

    @classmethod
    def gone(cls, key: ObjectKey, endpoint: Endpoint, reconciler: str, session: Session) -> Self:
        """Stands for a foreign object that the server has just said does not exist."""
        metadata = {"name": key.name, "namespace": key.namespace, "uid": ""}
        primary = cls({"metadata": metadata}, endpoint, reconciler, session, is_foreign=True)
        primary.is_gone = True
        return primary

    @property
    def metadata(self) -> Json:
        metadata: Json = self.wire["metadata"]
        return metadata

    @property
    def finalizers(self) -> list[str]:
        return finalizers_of(self.wire)

    @property
    def is_edited(self) -> bool:
        """Whether a later generation has been seen. The start of a deletion raises it too."""
        return bool(self.metadata.get("generation", 0) != self.generation)

    def hash_of_edits(self) -> int:
        """Changes with each edit by a user, and not with our bookkeeping or the status."""
        content, *marks = _intent(self._loaded)
        return hash(repr((self.generation or content, marks)))

    def annotation(self, name: str) -> str | None:
        return annotations_of(self.wire).get(name)

    def is_same(self, gvk: GVK, key: ObjectKey) -> bool:
        return key == self.key and (gvk.group, gvk.kind) == (self.ownership.gvk.group, self.ownership.gvk.kind)

    async def confirm(self, *, afresh: bool = False) -> None:
        """Before an act that a later reconcile cannot take back, make sure that the cache is not showing the past."""
        if (afresh or not self._is_confirmed) and not self.is_gone:
            await self._reload()
            self.check_unchanged()
            self._is_confirmed = True

    def check_unchanged(self) -> None:
        """Raises `Superseded` if what this reconcile works from has been edited by someone else."""
        if not self.ownership.is_foreign:
            if self.is_edited:
                raise Superseded
        elif self.wire is not self._loaded:
            known = (self._loaded, self._session.last_reply(self.ownership.uid) or self._loaded)
            if _intent(self.wire) not in map(_intent, known):
                raise Superseded

    async def patch_status(self, changes: Callable[[Json], Json], part: str = "/status") -> bool:
        """`changes` takes the stored object, and is asked again after a conflict. True if something was written."""
        while not self.is_gone and (patch := changes(self.wire)):
            if await self.try_patch({"status": patch}, part):
                return True
        return False

    async def try_patch(self, patch: Json, part: str = "") -> bool:
        """False if the object had changed. It has then been read again."""
        # A merge patch replaces a list whole, so it names the version whose lists it was made from.
        version = patch.setdefault("metadata", {})["resourceVersion"] = self.metadata["resourceVersion"]
        try:
            self.wire = await self._session.patch_primary(self.endpoint, self.wire, patch, self.ownership.manager, part)
        except ApiError as error:
            self._conflicts += 1
            if error.code not in (404, 409) or self._conflicts > _MOST_CONFLICTS:
                raise
            await self._reload()
            if error.code == 404 and part and version == self.metadata["resourceVersion"]:
                raise UsageError("The CRD has no status subresource. Apply the one from `ctrlfwk crds`.") from None
            return False
        self._conflicts = 0
        if not part:
            self._is_confirmed = True
            self.is_gone = self.is_deleted and not self.finalizers
        return True

    async def _reload(self) -> None:
        wire = await self._session.refresh(self.endpoint, self.wire)
        if wire is None or wire["metadata"]["uid"] != self.ownership.uid:
            self.is_gone = True
            raise Superseded
        self.wire = wire


def _intent(wire: Json) -> tuple[object, ...]:
    """All that users edit. Many kinds have no generation, and none counts labels and annotations in it."""
    metadata = wire["metadata"]
    annotations = (metadata.get("annotations") or {}).items()
    return (
        {name: part for name, part in wire.items() if name not in ("metadata", "status")},
        metadata.get("labels") or {},
        {name: text for name, text in annotations if not name.startswith((INVENTORY, MANAGED_BY))},
        metadata.get("deletionTimestamp"),
    )
