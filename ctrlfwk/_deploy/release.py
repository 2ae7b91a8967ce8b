"""Takes the marks of an operator that is gone off the objects that it served. No code of the author's runs."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import orjson

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError, UnknownKind
from ctrlfwk._deploy.presence import find_live_lease
from ctrlfwk._deploy.rbac import declared_kinds
from ctrlfwk._model.errors import TerminalError, UsageError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.kube_object import gvk_of
from ctrlfwk._model.merge import merged
from ctrlfwk._model.model import Json
from ctrlfwk._reconcile import inventory
from ctrlfwk._reconcile.conditions import READY, by_type, condition_type
from ctrlfwk._reconcile.dependencies.annotator import Annotator
from ctrlfwk._reconcile.dependencies.managed_by import MANAGED_BY, Referrer
from ctrlfwk._reconcile.dependencies.references import release_references
from ctrlfwk._reconcile.inventory import DEPENDENCIES_FINALIZER, INVENTORY, RESOURCES_FINALIZER, Inventory
from ctrlfwk._reconcile.owner import Owner, Superseded
from ctrlfwk._reconcile.reconciler import Reconciler, kind_of, name_of
from ctrlfwk._reconcile.report import Report
from ctrlfwk._reconcile.resources.pruner import list_children
from ctrlfwk._reconcile.run import Run
from ctrlfwk._runtime.cache import Cache
from ctrlfwk._runtime.log import LogScope
from ctrlfwk._runtime.store import key_of
from ctrlfwk._runtime.tracker import Tracker

_IN_FLIGHT = 16
_ATTEMPTS = 5


class Party(NamedTuple):
    """A reconciler whose marks are to go."""

    name: str
    condition: str | None = None
    """`None` for one that is known only by its name, so that only its inventory can tell."""


class Duty(NamedTuple):
    """What there is to release for one kind."""

    gvk: GVK
    parties: Sequence[Party]
    annotates: Sequence[GVK] = ()
    """Where to look for references that no inventory knows of."""


def duties_of(reconcilers: Sequence[Reconciler[Any, Any]]) -> list[Duty]:
    duties: dict[tuple[str, str], Duty] = {}
    for each in sorted(reconcilers, key=name_of):
        gvk = gvk_of(kind_of(each))
        duty = duties.get((gvk.group, gvk.kind), Duty(gvk, []))
        party = Party(name_of(each), condition_type(each.name) if each.name else READY)
        annotates = sorted({*duty.annotates, *declared_kinds(each, "annotates")})
        duties[gvk.group, gvk.kind] = Duty(gvk, [*duty.parties, party], annotates)
    return list(duties.values())


def duties_by_name(kinds: Sequence[GVK], names: Sequence[str]) -> list[Duty]:
    """For reconcilers that the code need not have any more."""
    distinct = {(gvk.group, gvk.kind): gvk for gvk in kinds}
    return [Duty(gvk, [Party(name) for name in sorted(set(names))]) for gvk in distinct.values()]


class Release:
    """One run of `ctrlfwk release`. `say` gets what was done as it happens, so that an interruption hides nothing."""

    def __init__(self, cache: Cache, namespaces: Sequence[str], say: Callable[[str], None], *, dry_run: bool) -> None:
        self.released: list[tuple[Endpoint, ObjectKey, Sequence[Party]]] = []
        self.strays = 0
        """References that no inventory knew of."""
        self.failures = 0
        self._cache = cache
        self._namespaces = namespaces
        self._say = say
        self._dry_run = dry_run
        self._annotator = Annotator(cache)
        self._freed: set[tuple[str, str, ObjectKey]] = set()
        self._unlisted: set[tuple[str, ObjectKey, str, ObjectKey]] = set()

    async def run(self, duties: Sequence[Duty]) -> None:
        await self._refuse_if_running({f"{party.name}.{duty.gvk.group}" for duty in duties for party in duty.parties})
        for gvk, parties, annotates in duties:
            endpoint = await self._find(gvk)
            if endpoint is None:
                self._say(f"The cluster has no kind {gvk.kind}.")
            elif self._namespaces and not endpoint.namespaced:
                self._say(f"{gvk.kind} is in no namespace, so it is left alone. Leave out --namespace to release it.")
                continue
            else:
                await self._release_all(endpoint, parties)
            for annotated in annotates:
                try:
                    await self._sweep(annotated, gvk, endpoint)
                except ApiError as error:
                    self._say(f"Did not look for stray references on {annotated.kind}: {error}")
        await self._check_it_holds()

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

    async def _find(self, gvk: GVK) -> Endpoint | None:
        try:
            return await self._cache.discovery.find_any_version(gvk)
        except UnknownKind:
            return None

    async def _list(self, endpoint: Endpoint) -> list[Json]:
        places = (endpoint.namespaced and self._namespaces) or [""]
        return [
            item for place in places async for page in endpoint.pages(place, {}, whole=False) for item in page["items"]
        ]

    async def _release_all(self, endpoint: Endpoint, parties: Sequence[Party]) -> None:
        keys = iter([key_of(item) for item in await self._list(endpoint)])

        async def work() -> None:
            for key in keys:
                lines: list[str] = []
                try:
                    await self._release_object(endpoint, key, parties, lines)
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
        self, endpoint: Endpoint, key: ObjectKey, parties: Sequence[Party], lines: list[str]
    ) -> None:
        for _ in range(_ATTEMPTS):
            if (wire := await self._cache.get(endpoint, key)) is None:
                wire = {"metadata": {"deletionTimestamp": bool(lines)}}  # One party's release may have ended it.
                break
            try:
                for party in parties:
                    if _is_marked(wire, party):
                        wire = await self._release_party(endpoint, wire, party, lines)
                break
            except Superseded:
                continue
        else:
            raise UsageError("It keeps changing. Stop what writes to it, and try again.")
        metadata = wire["metadata"]
        finalizers = metadata.get("finalizers") or []
        if lines:
            self.released.append((endpoint, key, parties))
        if DEPENDENCIES_FINALIZER not in finalizers:
            self._freed.add((endpoint.gvk.group, endpoint.gvk.kind, key))
        if lines or any(party.condition for party in parties):
            for name in sorted(inventory.others(metadata, "")):
                lines.append(f"keep the marks of the reconciler {name}; if it is gone, use --reconciler {name}")
            if metadata.get("deletionTimestamp"):
                waits = f"its deletion still waits for {', '.join(finalizers)}"
                lines.append(waits if finalizers else "its deletion ends")

    async def _release_party(self, endpoint: Endpoint, wire: Json, party: Party, lines: list[str]) -> Json:
        """The references go first: the inventory is all that can find them again if this is cut short."""
        tracker = Tracker(self._cache, None)
        owner = Owner(wire, endpoint, party.name, tracker, dry_run=self._dry_run)
        run = Run(Reconciler(), owner, tracker, LogScope(step=""), lambda _: False, self._dry_run)
        owner.finalizers.add(RESOURCES_FINALIZER + party.name)
        if party.condition == READY:  # The inventory may be lost, or Go ctrlfwk may have put it there.
            owner.finalizers.add(DEPENDENCIES_FINALIZER)
        record, children = owner.inventory, await _children_left(run)
        await self._release_references(run, lines)
        condition = record.condition or party.condition or READY
        try:
            had_condition = condition in by_type(owner.wire.get("status"))
            await Report(run, condition, lambda _: ()).withdraw()
            if had_condition and not (condition == READY and _sums_up_others(owner.wire, party)):
                lines.append(f"remove the condition {condition}")
        except (ApiError, UsageError) as error:  # A stale condition holds nothing up, and a finalizer does.
            lines.append(f"keep the condition {condition}: {error}")
        before, owner.inventory = owner.metadata, Inventory()
        patch = inventory.metadata_patch(before, party.name, owner.inventory, owner.finalizers)
        await owner.save_inventory()
        removed = sorted(set(before["finalizers"]) - set(patch["finalizers"])) if "finalizers" in patch else []
        if "annotations" in patch:
            lines.append(f"remove the annotation {INVENTORY}{party.name}")
        for name in removed:
            lines.append(f"remove the finalizer {name}")
            if name in record.cleanups:
                lines.append(f"SKIP the cleanup {name}: what it would undo must be undone by hand")
        if record.has_finalize_hooks:
            lines.append(f"SKIP the after_finalize hooks of the reconciler {party.name}")
        lines += children
        # A dry run writes nothing, and the write that ends a deletion is answered with the object as it was before.
        is_unseen = self._dry_run or before.get("deletionTimestamp")
        return merged(owner.wire, {"metadata": patch}) if is_unseen else owner.wire

    async def _release_references(self, run: Run, lines: list[str]) -> None:
        owner = run.owner
        targets = sorted(owner.inventory.dependencies)
        others = inventory.others(owner.metadata, owner.claim.reconciler).values()
        shared = {(each.gvk.kind, each.key) for other in others for each in other.dependencies}
        troubles = await release_references(run, self._annotator, targets)
        for gvk, key in sorted(set(targets) - owner.inventory.dependencies):
            if (gvk.kind, key) not in shared:
                self._unlisted.add((gvk.kind, key, owner.claim.gvk.kind, owner.key))
                lines.append(f"remove its reference from {gvk.kind} {key}")
        if troubles:
            left = ", ".join(f"{gvk.kind} {key}" for gvk, key in sorted(owner.inventory.dependencies))
            raise UsageError(
                f"Its reference stays on {left}, so its finalizers stay too: {troubles[0].error or troubles[0].message}"
            )

    async def _sweep(self, annotated: GVK, kind: GVK, owners: Endpoint | None) -> None:
        """Remove the references that nothing else ever will: their owners are gone, or lack the finalizer."""
        if (endpoint := await self._find(annotated)) is None:
            return
        for wire in await self._list(endpoint):
            key = key_of(wire)
            for referrer in _referrers(wire):
                if (
                    (referrer.gvk.group, referrer.gvk.kind) == (kind.group, kind.kind)
                    and (not self._namespaces or referrer.key.namespace in self._namespaces)
                    and (annotated.kind, key, kind.kind, referrer.key) not in self._unlisted
                    and await self._is_stray(referrer, owners)
                ):
                    if not self._dry_run and (fresh := await self._cache.get(endpoint, key)):
                        await self._annotator.set(endpoint, key, fresh, referrer, listed=False)
                    self.strays += 1
                    self._say(f"{annotated.kind} {key}\n  remove the stray reference to {kind.kind} {referrer.key}")

    async def _is_stray(self, referrer: Referrer, owners: Endpoint | None) -> bool:
        if owners is None or (referrer.gvk.group, referrer.gvk.kind, referrer.key) in self._freed:
            return True
        try:
            wire = await self._cache.get(owners, owners.key(*referrer.key))
        except TerminalError:  # Anyone who can edit the dependency can write a name that nothing can have.
            return False
        return wire is None or DEPENDENCIES_FINALIZER not in (wire["metadata"].get("finalizers") or ())

    async def _check_it_holds(self) -> None:
        if self._dry_run or not self.released:
            return
        await _settle()
        for endpoint, key, parties in self.released[:_IN_FLIGHT]:
            wire = await self._cache.get(endpoint, key)
            annotations = (wire["metadata"].get("annotations") or {}) if wire else {}
            if any(INVENTORY + party.name in annotations for party in parties):
                self.failures += 1
                self._say(f"FAILED: {endpoint.gvk.kind} {key} is marked again, so the operator still runs. Stop it.")
                return


async def _settle() -> None:
    """Time for an operator that holds no Lease to give itself away, by marking the objects again."""
    await asyncio.sleep(1)


def _is_marked(wire: Json, party: Party) -> bool:
    metadata = wire["metadata"]
    finalizers = metadata.get("finalizers") or ()
    if INVENTORY + party.name in (metadata.get("annotations") or ()) or RESOURCES_FINALIZER + party.name in finalizers:
        return True
    has_condition = party.condition in by_type(wire.get("status"))
    if party.condition != READY:
        return has_condition
    # These two carry no name, so they are ours only where no other reconciler may have put them.
    return (has_condition or DEPENDENCIES_FINALIZER in finalizers) and not inventory.others(metadata, party.name)


def _sums_up_others(wire: Json, party: Party) -> bool:
    return any(other.condition for other in inventory.others(wire["metadata"], party.name).values())


def _referrers(wire: Json) -> list[Referrer]:
    """The entries of a managed-by annotation that can be understood."""
    found = []
    with contextlib.suppress(ValueError, TypeError):
        for entry in orjson.loads((wire["metadata"].get("annotations") or {}).get(MANAGED_BY, "[]")):
            with contextlib.suppress(TypeError, KeyError, AttributeError):
                gvk = GVK(*(str(entry["gvk"].get(part, "")) for part in ("Group", "Version", "Kind")))
                found.append(Referrer(gvk, ObjectKey(str(entry["name"]), str(entry.get("namespace", "")))))
    return found


async def _children_left(run: Run) -> list[str]:
    claim, lines = run.owner.claim, []
    for place in sorted(run.owner.inventory.children):
        try:
            _, found = await list_children(run, place)
        except ApiError as error:
            lines.append(f"leave its children of kind {place.gvk.kind}: {error}")
            continue
        for wire in found:
            if claim.is_ours(wire["metadata"]):
                is_collected = any(each["uid"] == claim.uid for each in wire["metadata"].get("ownerReferences") or ())
                fate = "Kubernetes deletes it with its owner" if is_collected else "NOTHING will delete it"
                lines.append(f"leave {place.gvk.kind} {key_of(wire)}: {fate}")
    return lines
