"""The custom resource under reconcile, and the framework's writes to it."""

from collections.abc import Awaitable, Callable

from ctrlfwk._client.api import MERGE
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.model import Json
from ctrlfwk._reconcile import inventory
from ctrlfwk._reconcile.ownership import Ownership
from ctrlfwk._runtime.store import key_of
from ctrlfwk._runtime.tracker import Tracker

_CONFLICTS = 8
_EMPTY = inventory.Inventory()


class Superseded(BaseException):
    """The object is not what this reconcile took it for. The change that shows it will bring another reconcile."""


class Primary:
    def __init__(self, wire: Json, endpoint: Endpoint, reconciler: str, tracker: Tracker, *, dry_run: bool) -> None:
        metadata = wire["metadata"]
        self.wire = wire
        """The newest that is known of it."""
        self.key = key_of(wire)
        self.generation: int = metadata.get("generation", 0)
        self.ownership = Ownership(reconciler, endpoint.gvk, self.key, metadata["uid"])
        annotation = (metadata.get("annotations") or {}).get(inventory.INVENTORY + reconciler)
        self.inventory = inventory.decode(annotation, self.key.namespace)
        self.finalizers = self.inventory.finalizers(reconciler)
        """Those that are ours to remove once the inventory needs them no more."""
        self._saved: tuple[inventory.Inventory, set[str]] | None = None
        """An inventory and finalizers that are known to need no write."""
        if annotation is None or self.inventory != _EMPTY:  # Or else it is garbage, to be removed.
            self._note_saved()
        self.is_gone = False
        self.after_reload: Callable[[], Awaitable[None]] | None = None
        """Revisits what was decided on the strength of an older version."""
        self._endpoint = endpoint
        self._tracker = tracker
        self._dry_run = dry_run
        self._is_confirmed = dry_run

    @property
    def metadata(self) -> Json:
        metadata: Json = self.wire["metadata"]
        return metadata

    async def save_inventory(self) -> None:
        """Write the inventory and its finalizers, if they differ from what is stored."""
        if self._saved == (self.inventory, self.finalizers):
            return
        name = self.ownership.reconciler
        needed = self.inventory.finalizers(name)
        self.finalizers |= needed
        self._saved = None

        def patch(wire: Json) -> Json:
            self._check_generation()
            changes = inventory.metadata_patch(wire["metadata"], name, self.inventory, self.finalizers)
            return {"metadata": changes} if changes else {}

        if await self._patch(patch, ""):
            self._is_confirmed = True
            self.is_gone = bool(self.metadata.get("deletionTimestamp")) and not self.metadata.get("finalizers")
            if needed == self.finalizers:
                self._note_saved()

    async def save_status(self, make_patch: Callable[[Json], Json]) -> bool:
        """`make_patch` takes the stored object, and is asked again after a conflict. True if something was written."""
        return await self._patch(lambda wire: {"status": patch} if (patch := make_patch(wire)) else {}, "/status")

    async def confirm(self, *, afresh: bool = False) -> None:
        """Before an act that a later reconcile cannot take back, make sure that the cache is not showing the past."""
        if not self._is_confirmed or (afresh and not self._dry_run):
            await self._reload()
            self._check_generation()
            self._is_confirmed = True

    async def _patch(self, make_patch: Callable[[Json], Json], part: str) -> bool:
        params = {"fieldManager": self.ownership.manager}
        conflicts = 0
        while not self._dry_run and (patch := make_patch(self.wire)):
            # Lists are replaced whole, and the version keeps us from replacing one that has changed.
            version = patch.setdefault("metadata", {})["resourceVersion"] = self.metadata["resourceVersion"]
            try:
                self.wire = await self._tracker.cache.patch(
                    self._endpoint, self.key, patch, MERGE, params, part=part, author=self._tracker.reader
                )
            except ApiError as error:
                conflicts += 1
                if error.code not in (404, 409) or conflicts > _CONFLICTS:
                    raise
                await self._reload()
                if error.code == 404 and part and version == self.metadata["resourceVersion"]:
                    raise UsageError("The CRD has no status subresource. Apply the one from `ctrlfwk crds`.") from None
            else:
                return True
        return False

    async def _reload(self) -> None:
        wire = await self._tracker.cache.get(self._endpoint, self.key)
        if wire is None or wire["metadata"]["uid"] != self.ownership.uid:
            self.is_gone = True
            raise Superseded
        self.wire, self._saved = wire, None
        if self.after_reload:
            await self.after_reload()

    def _note_saved(self) -> None:
        if self.finalizers.issubset(self.metadata.get("finalizers") or ()):
            self._saved = self.inventory.copy(), set(self.finalizers)

    def _check_generation(self) -> None:
        # The start of a deletion raises the generation too.
        if self.metadata.get("generation", 0) != self.generation:
            raise Superseded
