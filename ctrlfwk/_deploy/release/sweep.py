"""Searches a cluster for the marks of an operator that no record leads to, and takes them off."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Sequence

from ctrlfwk._client.api import JSON
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError, UnknownKind
from ctrlfwk._engine.primary.metadata_keys import DEPENDENCIES_FINALIZER, OWNER_LABEL
from ctrlfwk._engine.primary.tags import owner_of, tags_of
from ctrlfwk._engine.profile import Profile
from ctrlfwk._engine.services import ExecutorServices
from ctrlfwk._features.children.apply.field_applier import owned_fields, remove_manager
from ctrlfwk._features.children.removal import holds_of, patch_holds
from ctrlfwk._features.dependencies.managed_by import Annotator, Referrer, referrers
from ctrlfwk._features.dependencies.references import unlisting
from ctrlfwk._model.errors import TerminalError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.wire import Json, annotations_of, finalizers_of, key_of
from ctrlfwk._reconciler.registration import Registration
from ctrlfwk._runtime.cache.cache import Cache
from ctrlfwk._runtime.observer import Observer
from ctrlfwk._runtime.session import Session
from ctrlfwk._webhook.configuration import CONFIGURATION_LABEL, MUTATING, SERVED_BY, SERVED_NAMESPACES, VALIDATING

_TIMEOUT_SECONDS = 3600.0


class Sweep:
    def __init__(self, cache: Cache, namespaces: Sequence[str], say: Callable[[str], None], *, dry_run: bool) -> None:
        """`say` is told at once, so that an interruption hides nothing. A dry run's connection must store nothing."""
        self.cache = cache
        self.namespaces = namespaces
        self.say = say
        self.dry_run = dry_run
        self.failures = self.strays = 0
        self.released: list[tuple[Endpoint, ObjectKey, Sequence[Registration]]] = []
        self._services = ExecutorServices(Observer(), _TIMEOUT_SECONDS)
        self._said: dict[str, set[tuple[str, ObjectKey]]] = defaultdict(set)
        """Each removal that was told, with the kinds and keys of its owners. A dry run would find it again."""
        self._freed: set[tuple[str, str, ObjectKey]] = set()
        """The owners that have lost their finalizer, or in a dry run would have."""

    def covers(self, owner: ObjectKey) -> bool:
        return not self.namespaces or owner.namespace in self.namespaces

    def tell(self, gvk: GVK, key: ObjectKey, *lines: str) -> None:
        if lines:
            self.say("\n  ".join([f"{gvk.kind} {key}", *lines]))

    def count_failure(self, reason: object) -> str:
        """Gives its line."""
        self.failures += 1
        return f"FAILED: {reason}"

    async def find(self, gvk: GVK) -> Endpoint | None:
        try:
            return await self.cache.discovery.find_any_version(gvk)
        except UnknownKind:
            return None

    async def objects(self, gvk: GVK, **selector: str) -> AsyncIterator[tuple[Endpoint, Json]]:
        """Only their metadata. A kind that the cluster lacks has none."""
        if endpoint := await self.find(gvk):
            for place in (endpoint.namespaced and self.namespaces) or [""]:
                for wire in await endpoint.items(place, selector, whole=False):
                    yield endpoint, wire

    async def _release_configurations(self, names: Collection[str]) -> None:
        """Those that name one of these reconcilers or webhook classes. They would go on refusing writes."""
        for gvk in (MUTATING, VALIDATING):
            async for endpoint, wire in self.objects(gvk, labelSelector=CONFIGURATION_LABEL):
                if _listed(wire, SERVED_BY).isdisjoint(names):
                    continue
                served, key = _listed(wire, SERVED_NAMESPACES), key_of(wire)
                if self.namespaces and not (served and served.issubset(self.namespaces)):
                    self.tell(gvk, key, "keep it, since it serves other namespaces too")
                    continue
                try:
                    if not self.dry_run:
                        options = {"preconditions": {"uid": wire["metadata"]["uid"]}}
                        await endpoint.write("DELETE", key, options, JSON, {})
                except ApiError as error:
                    if error.code != 404:
                        raise
                self.tell(gvk, key, "delete it")

    async def _release_fields(self, gvk: GVK, reconcilers: Sequence[Profile]) -> None:
        """Each owner's field manager names it, so its fields are found with no record."""
        async for endpoint, wire in self.objects(gvk):
            for manager in tags_of(wire["metadata"]):
                owners = filter(None, (owner_of(each.name, manager) for each in reconcilers))
                line = f"give up the fields of {manager} in {gvk.kind} {key_of(wire)}"
                if not any(map(self.covers, owners)) or owned_fields(wire, manager) is None or line in self._said:
                    continue
                self._said[line] = set()
                try:
                    if not self.dry_run:
                        await remove_manager(endpoint, wire, manager, Session(self.cache))
                except ApiError as error:
                    line = self.count_failure(error)
                self.released.append((endpoint, key_of(wire), ()))
                self.tell(gvk, key_of(wire), line)

    async def _release_holds(self, gvk: GVK, reconcilers: Sequence[Profile]) -> None:
        """No record leads to the children of a foreign or gone owner, and a held one could never be deleted."""
        for each in reconcilers:
            async for endpoint, wire in self.objects(gvk, labelSelector=OWNER_LABEL + each.name):
                if holds := holds_of(wire):
                    if not self.dry_run:
                        await patch_holds(Session(self.cache), endpoint, wire, ())
                    self.tell(gvk, key_of(wire), f"remove the finalizer {', '.join(holds)}")

    async def _release_strays(self, annotated: GVK, kind: GVK, owners: Endpoint | None) -> None:
        """The managed-by references that nothing else will remove: their owners are gone, or lack the finalizer."""
        async for endpoint, wire in self.objects(annotated):
            key = key_of(wire)
            for owner in filter(self.covers, referrers(annotations_of(wire), kind)):
                is_told = (kind.kind, owner) in self._said[unlisting(annotated, key)]
                if not is_told and await self._is_stray(owner, owners):
                    if not self.dry_run and (fresh := await self.cache.get(endpoint, key)):
                        annotator, referrer = self._services.shared(Annotator), Referrer(kind, owner)
                        await annotator.set(Session(self.cache), endpoint, fresh, referrer, listed=False)
                    self.strays += 1
                    self.tell(annotated, key, f"remove the stray reference to {kind.kind} {owner}")

    async def _is_stray(self, owner: ObjectKey, owners: Endpoint | None) -> bool:
        if owners is None or (owners.gvk.group, owners.gvk.kind, owner) in self._freed:
            return True
        try:
            wire = await self.cache.get(owners, owners.key(*owner))
        except TerminalError:  # Anyone who can edit the dependency can write a name that nothing can have.
            return False
        return DEPENDENCIES_FINALIZER not in finalizers_of(wire)


def _listed(wire: Json, annotation: str) -> set[str]:
    return set(filter(None, annotations_of(wire).get(annotation, "").split(",")))
