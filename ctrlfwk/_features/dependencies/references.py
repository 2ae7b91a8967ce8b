"""Keeps an owner's managed-by references equal to what it declares.

A reference is recorded in the owner's inventory before it is added, and removed before it is struck from there, so
that a crash at any point leaves none that cannot be found.
"""

from collections.abc import Iterable, Sequence

from ctrlfwk._client.errors import ApiError, UnknownKind
from ctrlfwk._engine.blocker import Blocker
from ctrlfwk._engine.record.record import DependencyRef
from ctrlfwk._engine.results import DependencyResult
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.dependencies.annotator import Annotator
from ctrlfwk._features.dependencies.dependency import Dependency
from ctrlfwk._features.dependencies.managed_by import Referrer
from ctrlfwk._model.errors import TerminalError
from ctrlfwk._model.model import Json
from ctrlfwk._runtime.logs.log import log


class References:
    def __init__(self, state: ReconcileState, annotator: Annotator) -> None:
        self._state = state
        self._annotator = annotator
        self._referrer = Referrer(state.primary.ownership.gvk, state.primary.key)
        self._left_to_others: list[DependencyRef] = []
        """Struck from our inventory and left in the annotation, since another reconciler of the owner needs them."""

    @staticmethod
    def annotated(results: Iterable[DependencyResult]) -> dict[DependencyRef, Json | None]:
        """The managed-by dependencies that were read."""
        return {
            DependencyRef(each.dependency._gvk, each.key): each.wire
            for each in results
            if each.dependency._managed_by and each.is_kind_served and each.key
        }

    async def update(self, results: Sequence[DependencyResult], unreached: list[Dependency] | None) -> list[Blocker]:
        """Release what is declared no more, save the inventory, and annotate what is new."""
        recorded, annotated = self._state.primary.inventory.dependencies, self.annotated(results)
        recorded.update(annotated)
        troubles: list[Blocker] = []
        if unreached is not None and len(recorded) > len(annotated):
            unread = [*unreached, *(each.dependency for each in results if not each.was_read)]
            stale = {ref for ref in recorded - annotated.keys() if not any(_may_be(ref, each) for each in unread)}
            # An entry in the annotation names no version of the dependency, so one that has only moved keeps it.
            recorded -= {ref for ref in stale if _is_among(ref, annotated)}
            troubles += await self.release(stale & recorded)
        await self.save_inventory()
        for ref, wire in self._unlisted(annotated):
            try:
                await self._state.primary.confirm()
                await self._state.session.call(self._add, ref, wire, has_effects=True)
            except ApiError as error:
                troubles.append(self._explain(ref, error))
        return troubles

    async def release(self, refs: Iterable[DependencyRef]) -> list[Blocker]:
        """Take the owner out of these annotations, and these out of its inventory. Call `save_inventory` next."""
        primary, troubles = self._state.primary, []
        for ref in sorted(refs):
            try:
                await primary.confirm()
                if self._is_needed_by_others(ref):
                    self._left_to_others.append(ref)
                else:
                    await self._state.session.call(self._remove, ref, has_effects=True)
                primary.inventory.dependencies.discard(ref)
            except ApiError as error:
                troubles.append(self._explain(ref, error))
        return troubles

    async def save_inventory(self) -> None:
        # A reconciler in another process may be leaving the same entry to us. The slower of the two sees so in the
        # conflict over the owner, and removes the entry.
        while True:
            for ref in [ref for ref in self._left_to_others if not self._is_needed_by_others(ref)]:
                self._left_to_others.remove(ref)
                await self._remove(ref)
            if await self._state.inventory_writer.try_save():
                return

    async def take_back(self, results: Sequence[DependencyResult]) -> None:
        """For an owner that went during this pass. The server ignores a finalizer that is added while a delete runs."""
        for ref, _ in self._unlisted(self.annotated(results)):
            try:
                await self._remove(ref)
            except ApiError as error:
                log.warning("It is gone, but stays listed in {}", self._explain(ref, error).message)

    def _unlisted(self, annotated: dict[DependencyRef, Json | None]) -> list[tuple[DependencyRef, Json]]:
        needs_adding = self._annotator.needs_adding
        return [(ref, wire) for ref, wire in annotated.items() if wire and needs_adding(ref, wire, self._referrer)]

    async def _add(self, ref: DependencyRef, wire: Json) -> None:
        session = self._state.session
        await self._annotator.set(session, await session.discovery.find(ref.gvk), wire, self._referrer, listed=True)

    async def _remove(self, ref: DependencyRef) -> None:
        session = self._state.session
        try:
            endpoint = await session.discovery.find_any_version(ref.gvk)
            # Read from the server: a cache that has not yet seen our entry would take it for removed.
            wire = await session.read(endpoint, ref.key)
        except (UnknownKind, TerminalError):
            return  # The kind is gone, or the inventory was edited to name something that cannot exist.
        if wire is not None:
            await self._annotator.set(session, endpoint, wire, self._referrer, listed=False)

    def _is_needed_by_others(self, ref: DependencyRef) -> bool:
        return any(_is_among(ref, other.dependencies) for other in self._state.primary.other_inventories().values())

    def _explain(self, ref: DependencyRef, error: ApiError) -> Blocker:
        subject = f"the managed-by annotation of {ref.gvk.kind} {ref.key}"
        return self._state.explain(error, ref.gvk.kind, "annotates").about(subject)


def _is_among(ref: DependencyRef, others: Iterable[DependencyRef]) -> bool:
    return any((each.gvk.group, each.gvk.kind, each.key) == (ref.gvk.group, ref.gvk.kind, ref.key) for each in others)


def _may_be(ref: DependencyRef, unread: Dependency) -> bool:
    if not unread._managed_by or (unread._gvk.group, unread._gvk.kind) != (ref.gvk.group, ref.gvk.kind):
        return False
    if callable(unread._key):
        return True
    key = unread._resolve_key()
    return key.name == ref.key.name and ref.key.namespace in ("", key.namespace)
