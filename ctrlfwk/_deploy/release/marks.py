"""Takes the marks of an operator that is gone off the objects that it served. No code of the author's runs."""

import asyncio
from collections.abc import Callable, Sequence

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError
from ctrlfwk._deploy.release.lister import Lister
from ctrlfwk._deploy.release.presence import find_live_lease
from ctrlfwk._deploy.release.scope import ReconcilerRef, ReleaseScope
from ctrlfwk._deploy.release.strays import Strays
from ctrlfwk._deploy.release.webhooks import remove_configurations
from ctrlfwk._engine.primary.metadata_keys import DEPENDENCIES_FINALIZER, INVENTORY, RESOURCES_FINALIZER
from ctrlfwk._engine.primary.primary import Primary, Superseded
from ctrlfwk._engine.primary.tags import owner_of, tags_of
from ctrlfwk._engine.record import record as inventory
from ctrlfwk._engine.record.keeper import InventoryWriter
from ctrlfwk._engine.record.record import Inventory
from ctrlfwk._engine.report.conditions import READY, by_type
from ctrlfwk._engine.report.status_writer import StatusWriter
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.children.apply.field_applier import owned_fields, remove_manager
from ctrlfwk._features.children.finder import list_children
from ctrlfwk._features.dependencies.annotator import Annotator
from ctrlfwk._features.dependencies.references import References
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._model.patches.merge import merged
from ctrlfwk._reconciler.reconciler import Reconciler
from ctrlfwk._runtime.cache.cache import Cache
from ctrlfwk._runtime.cache.store import key_of
from ctrlfwk._runtime.session import DryRunSession, Session

_IN_FLIGHT = 16
_ATTEMPTS = 5


class Release:
    """One run of `ctrlfwk release`. `say` gets what was done as it happens, so that an interruption hides nothing."""

    def __init__(self, cache: Cache, namespaces: Sequence[str], say: Callable[[str], None], *, dry_run: bool) -> None:
        self.released: list[tuple[Endpoint, ObjectKey, Sequence[ReconcilerRef]]] = []
        self.failures = 0
        self._cache = cache
        self._namespaces = namespaces
        self._say = say
        self._dry_run = dry_run
        self._annotator = Annotator()
        self._given_up: set[tuple[str, str]] = set()
        self._lister = Lister(cache, namespaces)
        self.strays = Strays(self._lister, self._annotator, say, dry_run=dry_run)

    async def run(self, scopes: Sequence[ReleaseScope], webhooks: Sequence[str] | None) -> None:
        """`webhooks` names the classes of the operator's own. With `None`, its configurations are left alone."""
        names = {f"{each.name}.{scope.gvk.group}".rstrip(".") for scope in scopes for each in scope.reconcilers}
        names.update(webhooks or ())
        await self._refuse_if_running(names)
        if webhooks is not None:
            await self._remove_configurations(names, is_expected=bool(webhooks))
        for gvk, reconcilers, annotates, patches in scopes:
            endpoint = await self._lister.find(gvk)
            if endpoint is None:
                self._say(f"The cluster has no kind {gvk.kind}.")
            elif self._namespaces and not endpoint.namespaced:
                self._say(f"{gvk.kind} is in no namespace, so it is left alone. Leave out --namespace to release it.")
                continue
            else:
                await self._release_all(endpoint, reconcilers)
            for patched in patches:
                await self._release_fields(patched, reconcilers)
            for annotated in annotates:
                try:
                    await self.strays.sweep(annotated, gvk, endpoint)
                except ApiError as error:
                    self._say(f"Did not look for stray references on {annotated.kind}: {error}")
        await self._check_it_holds()

    async def _remove_configurations(self, names: set[str], *, is_expected: bool) -> None:
        """They are looked for in any case, since an earlier release may have had webhooks."""
        try:
            discovery = self._cache.discovery
            await remove_configurations(discovery, names, self._namespaces, self._say, dry_run=self._dry_run)
        except ApiError as error:
            if is_expected or error.code != 403:
                self.failures += 1
                self._say(f"FAILED: {error}")

    async def _refuse_if_running(self, names: set[str]) -> None:
        try:
            lease = await find_live_lease(self._cache.api, names, self._namespaces)
        except ApiError as error:
            if error.code != 403:
                raise
            self._say("Cannot tell whether the operator still runs, without listing Deployments and Leases.")
            return
        if lease:
            running = f"The operator is still running: it renews the Lease {lease}."
            if not self._dry_run:
                raise UsageError(f"{running} Delete the objects, so that it cleans up, or stop it and try again.")
            self._say(f"{running} Stop it before a real run.")

    async def _release_all(self, endpoint: Endpoint, reconcilers: Sequence[ReconcilerRef]) -> None:
        # A condition does not show in the metadata. A foreign object has none, and most of them need no request.
        is_foreign = all(each.is_foreign for each in reconcilers)
        found = await self._lister.metadata(endpoint)
        keys = iter(
            [key_of(wire) for wire in found if not is_foreign or any(_is_marked(wire, each) for each in reconcilers)]
        )

        async def work() -> None:
            for key in keys:
                lines: list[str] = []
                try:
                    await self._release_object(endpoint, key, reconcilers, lines)
                except (ApiError, UsageError) as error:
                    self.failures += 1
                    lines.append(f"FAILED: {error}")
                finally:
                    if lines:
                        self._say("\n  ".join([f"{endpoint.gvk.kind} {key}", *lines]))

        async with asyncio.TaskGroup() as group:
            for _ in range(_IN_FLIGHT):
                group.create_task(work())

    async def _release_object(
        self, endpoint: Endpoint, key: ObjectKey, reconcilers: Sequence[ReconcilerRef], lines: list[str]
    ) -> None:
        for _ in range(_ATTEMPTS):
            if (wire := await self._cache.get(endpoint, key)) is None:
                wire = {"metadata": {"deletionTimestamp": bool(lines)}}  # One reconciler's release may have ended it.
                break
            try:
                for reconciler in reconcilers:
                    if _is_marked(wire, reconciler):
                        wire = await self._release_from(endpoint, wire, reconciler, lines)
                break
            except Superseded:
                continue
        else:
            raise UsageError("It keeps changing. Stop what writes to it, and try again.")
        metadata = wire["metadata"]
        finalizers = metadata.get("finalizers") or []
        if lines:
            self.released.append((endpoint, key, reconcilers))
        if DEPENDENCIES_FINALIZER not in finalizers:
            self.strays.freed.add((endpoint.gvk.group, endpoint.gvk.kind, key))
        if lines or any(reconciler.condition for reconciler in reconcilers):
            for name in sorted(inventory.others(metadata, "")):
                lines.append(f"keep the marks of the reconciler {name}; if it is gone, use --reconciler {name}")
            if metadata.get("deletionTimestamp"):
                waits = f"its deletion still waits for {', '.join(finalizers)}"
                lines.append(waits if finalizers else "its deletion ends")

    async def _release_from(self, endpoint: Endpoint, wire: Json, reconciler: ReconcilerRef, lines: list[str]) -> Json:
        """The references go first: the inventory is all that can find them again if this is cut short."""
        session = DryRunSession(self._cache) if self._dry_run else Session(self._cache)
        owner = Primary(wire, endpoint, reconciler.name, session)
        state = ReconcileState(Reconciler(), session, owner, writer := InventoryWriter(owner))
        references = References(state, self._annotator)
        writer.finalizers.add(RESOURCES_FINALIZER + reconciler.name)
        if reconciler.condition == READY:  # The inventory may be lost, or Go ctrlfwk may have put the finalizer there.
            writer.finalizers.add(DEPENDENCIES_FINALIZER)
        record, children = owner.inventory, await _children_left(state)
        await self._release_references(owner, references, lines)
        for ref in sorted(record.fields):
            if (target := await self._lister.find(ref.gvk)) and (live := await session.read(target, ref.key)):
                lines += await self._remove_manager(target, live, owner.ownership.fields_manager)
        condition = record.condition or reconciler.condition or READY
        try:
            had_condition = not reconciler.is_foreign and condition in by_type(owner.wire.get("status"))
            if not reconciler.is_foreign:
                await StatusWriter(owner, condition, lambda _: (), session.redactor).withdraw()
            if had_condition and not (condition == READY and _sums_up_others(owner.wire, reconciler)):
                lines.append(f"remove the condition {condition}")
        except (ApiError, UsageError) as error:  # A stale condition holds nothing up, and a finalizer does.
            lines.append(f"keep the condition {condition}: {error}")
        before, owner.inventory = owner.metadata, Inventory()
        patch = inventory.metadata_patch(before, reconciler.name, owner.inventory, writer.finalizers)
        await references.save_inventory()
        removed = sorted(set(before["finalizers"]) - set(patch["finalizers"])) if "finalizers" in patch else []
        if "annotations" in patch:
            lines.append(f"remove the annotation {INVENTORY}{reconciler.name}")
        for name in removed:
            lines.append(f"remove the finalizer {name}")
            if name in record.cleanups:
                lines.append(f"SKIP the cleanup {name}: what it would undo must be undone by hand")
        if record.has_finalize_hooks:
            lines.append(f"SKIP the after_finalize hooks of the reconciler {reconciler.name}")
        lines += children
        # A dry run writes nothing, and the write that ends a deletion is answered with the object as it was before.
        is_unseen = self._dry_run or before.get("deletionTimestamp")
        return merged(owner.wire, {"metadata": patch}) if is_unseen else owner.wire

    async def _release_fields(self, gvk: GVK, reconcilers: Sequence[ReconcilerRef]) -> None:
        """Each owner's field manager names it, so its fields are found with no inventory."""
        endpoint = await self._lister.find(gvk)
        for wire in await self._lister.metadata(endpoint) if endpoint else ():
            for tag in tags_of(wire["metadata"]):
                owners = filter(None, (owner_of(each.name, tag) for each in reconcilers))
                if endpoint and any(not self._namespaces or key.namespace in self._namespaces for key in owners):
                    try:
                        lines = await self._remove_manager(endpoint, wire, tag)
                    except ApiError as error:
                        self.failures += 1
                        lines = [f"FAILED: {error}"]
                    if lines:
                        self.released.append((endpoint, key_of(wire), ()))
                        self._say("\n  ".join([f"{gvk.kind} {key_of(wire)}", *lines]))

    async def _remove_manager(self, endpoint: Endpoint, live: Json, manager: str) -> list[str]:
        if owned_fields(live, manager) is None or (identity := (live["metadata"]["uid"], manager)) in self._given_up:
            return []
        self._given_up.add(identity)
        if not self._dry_run:
            await remove_manager(endpoint, live, manager, Session(self._cache))
        return [f"give up the fields of {manager} in {endpoint.gvk.kind} {key_of(live)}"]

    async def _release_references(self, owner: Primary, references: References, lines: list[str]) -> None:
        targets = sorted(owner.inventory.dependencies)
        others = owner.other_inventories().values()
        shared = {(each.gvk.kind, each.key) for other in others for each in other.dependencies}
        troubles = await references.release(targets)
        for gvk, key in sorted(set(targets) - owner.inventory.dependencies):
            if (gvk.kind, key) not in shared:
                self.strays.unlisted.add((gvk.kind, key, owner.ownership.gvk.kind, owner.key))
                lines.append(f"remove its reference from {gvk.kind} {key}")
        if troubles:
            left = ", ".join(f"{gvk.kind} {key}" for gvk, key in sorted(owner.inventory.dependencies))
            raise UsageError(
                f"Its reference stays on {left}, so its finalizers stay too: {troubles[0].error or troubles[0].message}"
            )

    async def _check_it_holds(self) -> None:
        if self._dry_run or not self.released:
            return
        await _settle()
        for endpoint, key, reconcilers in self.released[:_IN_FLIGHT]:
            wire = await self._cache.get(endpoint, key)
            annotations = (wire["metadata"].get("annotations") or {}) if wire else {}
            if any(INVENTORY + reconciler.name in annotations for reconciler in reconcilers):
                self.failures += 1
                self._say(f"FAILED: {endpoint.gvk.kind} {key} is marked again, so the operator still runs. Stop it.")
                return


async def _settle() -> None:
    """Time for an operator that holds no Lease to give itself away, by marking the objects again."""
    await asyncio.sleep(1)


def _is_marked(wire: Json, reconciler: ReconcilerRef) -> bool:
    metadata = wire["metadata"]
    finalizers = metadata.get("finalizers") or ()
    if (
        INVENTORY + reconciler.name in (metadata.get("annotations") or ())
        or RESOURCES_FINALIZER + reconciler.name in finalizers
    ):
        return True
    has_condition = reconciler.condition in by_type(wire.get("status"))
    if reconciler.condition != READY:
        return has_condition
    # These two carry no name, so they are ours only where no other reconciler may have put them.
    return (has_condition or DEPENDENCIES_FINALIZER in finalizers) and not inventory.others(metadata, reconciler.name)


def _sums_up_others(wire: Json, reconciler: ReconcilerRef) -> bool:
    return any(other.condition for other in inventory.others(wire["metadata"], reconciler.name).values())


async def _children_left(state: ReconcileState) -> list[str]:
    ownership, lines = state.primary.ownership, []
    for place in sorted(state.primary.inventory.children):
        try:
            _, found = await list_children(state, place)
        except ApiError as error:
            lines.append(f"leave its children of kind {place.gvk.kind}: {error}")
            continue
        for wire in found:
            if ownership.is_ours(wire["metadata"]):
                is_collected = any(
                    each["uid"] == ownership.uid for each in wire["metadata"].get("ownerReferences") or ()
                )
                outlook = "Kubernetes deletes it with its owner" if is_collected else "NOTHING will delete it"
                lines.append(f"leave {place.gvk.kind} {key_of(wire)}: {outlook}")
    return lines
