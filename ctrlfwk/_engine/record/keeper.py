"""Stores the inventory on the reconciled object, together with the finalizers that it calls for."""

import asyncio

from ctrlfwk._engine.primary.metadata_keys import INVENTORY
from ctrlfwk._engine.primary.primary import Primary
from ctrlfwk._engine.record.record import Inventory, metadata_patch
from ctrlfwk._model.model import Json

_EMPTY = Inventory()


class InventoryWriter:
    def __init__(self, primary: Primary) -> None:
        self._primary = primary
        self._reconciler = primary.ownership.reconciler
        self.finalizers = primary.inventory.finalizers(self._reconciler)
        """Those that are ours to remove once the inventory needs them no more."""
        self._lock = asyncio.Lock()
        self._saved: tuple[Json, Inventory, set[str]] | None = None
        """A version of the object, and the inventory and finalizers that it is known to need no write for."""
        # An annotation that decodes to nothing is garbage, and is to be removed.
        if primary.inventory != _EMPTY or primary.annotation(INVENTORY + self._reconciler) is None:
            self._note_saved()

    async def save(self) -> None:
        async with self._lock:  # Children that are applied side by side would conflict with each other.
            while not await self.try_save():
                pass

    async def try_save(self) -> bool:
        """Write what differs from the stored object. False after a conflict."""
        primary, inventory = self._primary, self._primary.inventory
        if self._saved and self._saved[0] is primary.wire and self._saved[1:] == (inventory, self.finalizers):
            return True
        inventory = inventory.copy()  # More may be added while this is written.
        needed = inventory.finalizers(self._reconciler)
        self.finalizers |= needed
        primary.check_unchanged()
        changes = metadata_patch(primary.metadata, self._reconciler, inventory, self.finalizers)
        if changes and not await primary.try_patch({"metadata": changes}):
            return False
        if needed == self.finalizers and inventory == primary.inventory:
            self._note_saved()
        return True

    def _note_saved(self) -> None:
        if self.finalizers.issubset(self._primary.finalizers):
            self._saved = self._primary.wire, self._primary.inventory.copy(), set(self.finalizers)
