"""Removes the managed-by references that no record knows of."""

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._deploy.release.sweep import Sweep
from ctrlfwk._engine.primary.metadata_keys import DEPENDENCIES_FINALIZER
from ctrlfwk._engine.primary.shared_metadata import finalizers_of
from ctrlfwk._features.dependencies.managed_by import Annotator, Referrer, referrers
from ctrlfwk._features.dependencies.references import unlisting
from ctrlfwk._model.errors import TerminalError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._runtime.cache.store import key_of
from ctrlfwk._runtime.session import Session


class Strays:
    def __init__(self, sweep: Sweep, annotator: Annotator) -> None:
        self.count = 0
        self.freed: set[tuple[str, str, ObjectKey]] = set()
        """The owners that have lost their finalizer, or in a dry run would have."""
        self.unlisted: set[tuple[str, str, ObjectKey]] = set()
        """What was said of each reference that a record has led to already, and its owner."""
        self._sweep = sweep
        self._annotator = annotator

    async def remove(self, annotated: GVK, kind: GVK, owners: Endpoint | None) -> None:
        """Remove the references that nothing else ever will: their owners are gone, or lack the finalizer."""
        sweep = self._sweep
        async for endpoint, wire in sweep.objects(annotated):
            key = key_of(wire)
            for owner in filter(sweep.covers, referrers(wire["metadata"].get("annotations") or {}, kind)):
                is_told = (unlisting(annotated, key), kind.kind, owner) in self.unlisted
                if not is_told and await self._is_stray(owner, owners):
                    if not sweep.dry_run and (fresh := await sweep.cache.get(endpoint, key)):
                        await self._annotator.set(
                            Session(sweep.cache), endpoint, fresh, Referrer(kind, owner), listed=False
                        )
                    self.count += 1
                    sweep.tell(annotated, key, f"remove the stray reference to {kind.kind} {owner}")

    async def _is_stray(self, owner: ObjectKey, owners: Endpoint | None) -> bool:
        if owners is None or (owners.gvk.group, owners.gvk.kind, owner) in self.freed:
            return True
        try:
            wire = await self._sweep.cache.get(owners, owners.key(*owner))
        except TerminalError:  # Anyone who can edit the dependency can write a name that nothing can have.
            return False
        return DEPENDENCIES_FINALIZER not in finalizers_of(wire)
