"""Removes the managed-by references that no record knows of."""

import contextlib
from collections.abc import Callable

import orjson

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._deploy.release.lister import Lister
from ctrlfwk._engine.primary.metadata_keys import DEPENDENCIES_FINALIZER, MANAGED_BY
from ctrlfwk._features.dependencies.managed_by import Annotator, Referrer
from ctrlfwk._features.dependencies.references import unlisting
from ctrlfwk._model.errors import TerminalError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._runtime.cache.store import key_of
from ctrlfwk._runtime.session import Session


class Strays:
    def __init__(self, lister: Lister, annotator: Annotator, say: Callable[[str], None], *, dry_run: bool) -> None:
        self.count = 0
        self.freed: set[tuple[str, str, ObjectKey]] = set()
        """The owners that have lost their finalizer, or in a dry run would have."""
        self.unlisted: set[tuple[str, str, ObjectKey]] = set()
        """What was said of each reference that a record has led to already, and its owner."""
        self._say = say
        self._dry_run = dry_run
        self._lister = lister
        self._annotator = annotator

    async def sweep(self, annotated: GVK, kind: GVK, owners: Endpoint | None) -> None:
        """Remove the references that nothing else ever will: their owners are gone, or lack the finalizer."""
        if (endpoint := await self._lister.find(annotated)) is None:
            return
        for wire in await self._lister.metadata(endpoint):
            key = key_of(wire)
            for referrer in _referrers(wire):
                if (
                    (referrer.gvk.group, referrer.gvk.kind) == (kind.group, kind.kind)
                    and (not self._lister.namespaces or referrer.key.namespace in self._lister.namespaces)
                    and (unlisting(annotated, key), kind.kind, referrer.key) not in self.unlisted
                    and await self._is_stray(referrer, owners)
                ):
                    if not self._dry_run and (fresh := await self._lister.cache.get(endpoint, key)):
                        await self._annotator.set(Session(self._lister.cache), endpoint, fresh, referrer, listed=False)
                    self.count += 1
                    self._say(f"{annotated.kind} {key}\n  remove the stray reference to {kind.kind} {referrer.key}")

    async def _is_stray(self, referrer: Referrer, owners: Endpoint | None) -> bool:
        if owners is None or (referrer.gvk.group, referrer.gvk.kind, referrer.key) in self.freed:
            return True
        try:
            wire = await self._lister.cache.get(owners, owners.key(*referrer.key))
        except TerminalError:  # Anyone who can edit the dependency can write a name that nothing can have.
            return False
        return wire is None or DEPENDENCIES_FINALIZER not in (wire["metadata"].get("finalizers") or ())


def _referrers(wire: Json) -> list[Referrer]:
    """The entries of a managed-by annotation that can be understood."""
    found = []
    with contextlib.suppress(ValueError, TypeError):
        for entry in orjson.loads((wire["metadata"].get("annotations") or {}).get(MANAGED_BY, "[]")):
            with contextlib.suppress(TypeError, KeyError, AttributeError):
                gvk = GVK(*(str(entry["gvk"].get(part, "")) for part in ("Group", "Version", "Kind")))
                found.append(Referrer(gvk, ObjectKey(str(entry["name"]), str(entry.get("namespace", "")))))
    return found
