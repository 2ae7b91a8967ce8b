"""Takes the marks of an operator that is gone off the objects that it served. No code of the author's runs."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError
from ctrlfwk._deploy.release.lister import Lister
from ctrlfwk._deploy.release.presence import find_live_lease
from ctrlfwk._deploy.release.scope import ReleaseScope
from ctrlfwk._deploy.release.strays import Strays
from ctrlfwk._deploy.release.webhooks import remove_configurations
from ctrlfwk._engine.outcome.blocker import summarize
from ctrlfwk._engine.primary.metadata_keys import DEPENDENCIES_FINALIZER, INVENTORY, OWNER_LABEL
from ctrlfwk._engine.primary.primary import Primary, Superseded
from ctrlfwk._engine.primary.tags import owner_of, tags_of
from ctrlfwk._engine.profile import Profile
from ctrlfwk._engine.record.holder import Holders
from ctrlfwk._engine.record.keeper import annotated_texts
from ctrlfwk._engine.record.section import CONDITION
from ctrlfwk._engine.report.conditions import READY, by_type
from ctrlfwk._engine.report.status_writer import StatusWriter
from ctrlfwk._engine.services import ExecutorServices
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.children.apply.field_applier import owned_fields, remove_manager
from ctrlfwk._features.children.removal import holds_of, patch_holds
from ctrlfwk._features.dependencies.managed_by import Annotator
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._model.patches.merge import merged
from ctrlfwk._model.selectors.selector import Selector
from ctrlfwk._reconciler.registration import Registration
from ctrlfwk._runtime.cache.cache import Cache
from ctrlfwk._runtime.cache.store import key_of
from ctrlfwk._runtime.observer import Observer
from ctrlfwk._runtime.session import DryRunSession, Session

_IN_FLIGHT = 16
_ATTEMPTS = 5
_TIMEOUT_SECONDS = 3600.0


class Release:
    """One run of `ctrlfwk release`. `say` gets what was done as it happens, so that an interruption hides nothing.

    For a dry run, the cache's connection must be one that stores nothing.
    """

    def __init__(self, cache: Cache, namespaces: Sequence[str], say: Callable[[str], None], *, dry_run: bool) -> None:
        self.released: list[tuple[Endpoint, ObjectKey, Sequence[Registration]]] = []
        self.failures = 0
        self._cache = cache
        self._namespaces = namespaces
        self._say = say
        self._dry_run = dry_run
        self._services = ExecutorServices(Observer(), _TIMEOUT_SECONDS)
        self._said: set[str] = set()
        """The fields that are given up. A dry run would find them again."""
        self._lister = Lister(cache, namespaces)
        self.strays = Strays(self._lister, self._services.shared(Annotator), say, dry_run=dry_run)

    async def run(self, scopes: Sequence[ReleaseScope], webhooks: Sequence[str] | None) -> None:
        """`webhooks` names the classes of the operator's own. With `None`, its configurations are left alone."""
        names = {f"{each.name}.{scope.gvk.group}".rstrip(".") for scope in scopes for each in scope.reconcilers}
        names.update(webhooks or ())
        await self._refuse_if_running(names)
        if webhooks is not None:
            await self._remove_configurations(names, is_expected=bool(webhooks))
        for scope in scopes:
            gvk, reconcilers = scope.gvk, scope.reconcilers
            endpoint = await self._lister.find(gvk)
            if endpoint is None:
                self._say(f"The cluster has no kind {gvk.kind}.")
            elif self._namespaces and not endpoint.namespaced:
                self._say(f"{gvk.kind} is in no namespace, so it is left alone. Leave out --namespace to release it.")
                continue
            else:
                await self._release_all(endpoint, scope)
            for patched in sorted({kind for each in reconcilers for kind in each.patches}):
                await self._release_fields(patched, reconcilers)
            for owned in sorted({kind for each in reconcilers for kind in each.owns}):
                try:
                    await self._release_holds(owned, reconcilers)
                except ApiError as error:
                    self.failures += 1
                    self._say(f"FAILED: Did not look for its finalizers on each {owned.kind}: {error}")
            for annotated in sorted({kind for each in reconcilers for kind in each.annotates}):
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

    async def _release_all(self, endpoint: Endpoint, scope: ReleaseScope) -> None:
        reconcilers = []
        for each in scope.reconcilers:
            await (holders := Holders(each, self._cache)).sync()
            profile = replace(each, gvk=endpoint.gvk, is_retired=True, delete_children_on_release=False, patches=())
            reconcilers.append(Registration(profile, None, self._services, holders, Selector(), scope.features))
        # A condition does not show in the metadata. A foreign object has none, and most of them need no request.
        found = await self._lister.metadata(endpoint)
        marked = [key_of(wire) for wire in found if any(not r.is_foreign or r.has_claimed(wire) for r in reconcilers)]
        marked += [key for each in reconcilers for key in each.holders.owners() if self._covers(key)]
        keys = iter(dict.fromkeys(marked))

        async def work() -> None:
            for key in keys:
                lines: list[str] = []
                try:
                    await self._release_object(endpoint, key, reconcilers, lines, scope.is_by_name)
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
        self,
        endpoint: Endpoint,
        key: ObjectKey,
        reconcilers: Sequence[Registration],
        lines: list[str],
        is_by_name: bool,
    ) -> None:
        for _ in range(_ATTEMPTS):
            wire = await self._cache.get(endpoint, key)
            try:
                for each in reconcilers:
                    if _is_marked(wire, each, is_by_name) if wire else each.holders.find(key):
                        wire = await self._release_from(endpoint, key, wire, each, lines)
                break
            except Superseded:
                continue
        else:
            raise UsageError("It keeps changing. Stop what writes to it, and try again.")
        metadata = wire["metadata"] if wire else {}
        finalizers = metadata.get("finalizers") or []
        if lines:
            self.released.append((endpoint, key, reconcilers))
        if DEPENDENCIES_FINALIZER not in finalizers:
            self.strays.freed.add((endpoint.gvk.group, endpoint.gvk.kind, key))
        if lines or not (is_by_name or reconcilers[0].is_foreign):
            for name in sorted(annotated_texts(metadata)):
                lines.append(f"keep the marks of the reconciler {name}; if it is gone, use --reconciler {name}")
            if metadata.get("deletionTimestamp"):
                waits = f"its deletion still waits for {', '.join(finalizers)}"
                lines.append(waits if finalizers else "its deletion ends")

    async def _release_from(
        self, endpoint: Endpoint, key: ObjectKey, wire: Json | None, reconciler: Registration, lines: list[str]
    ) -> Json | None:
        """The operator's own release, in words. Gives the object as it then is."""
        session, name = DryRunSession(self._cache) if self._dry_run else Session(self._cache), reconciler.name
        primary = (
            Primary(wire, endpoint, name, session, is_foreign=reconciler.is_foreign)
            if wire
            else Primary.gone(key, endpoint, name, session)
        )
        workflow = reconciler.workflow(primary, session, is_served=False)
        state, last = workflow.state, list[str]()
        holder = reconciler.holders.find(key)
        left, condition = await workflow.leftovers(), state.record[CONDITION]

        async def withdraw() -> None:
            if not reconciler.is_foreign:
                last.extend(
                    await _withdraw(
                        state,
                        condition
                        or (
                            reconciler.condition
                            if reconciler.condition in by_type(primary.wire.get("status"))
                            else READY
                        ),
                    )
                )

        outcome = await workflow.execute(withdraw)
        lines += (notes := [note for result in outcome.steps for note in result.notes])
        self._said.update(notes)
        self.strays.unlisted.update((note, endpoint.gvk.kind, key) for note in notes)
        if outcome.blockers:
            raise UsageError(f"Its finalizers stay: {summarize(outcome.blockers)[1]}")
        # A dry run writes nothing, and the write that ends a deletion is answered with the object as it was before.
        after = merged(primary.wire, {"metadata": state.keeper.metadata_changes()})
        lines += last + [f"remove its record from the Lease {key_of(held)}" for held in [holder] if held]
        if name in annotated_texts((wire or after)["metadata"]):
            lines.append(f"remove the annotation {INVENTORY}{name}")
        removed = set((wire or after)["metadata"].get("finalizers") or ()) - set(
            after["metadata"].get("finalizers") or ()
        )
        lines += [f"remove the finalizer {each}" for each in sorted(removed)] + left
        return wire and after

    def _covers(self, owner: ObjectKey) -> bool:
        return not self._namespaces or owner.namespace in self._namespaces

    async def _release_fields(self, gvk: GVK, reconcilers: Sequence[Profile]) -> None:
        """Each owner's field manager names it, so its fields are found with no record."""
        endpoint = await self._lister.find(gvk)
        for wire in await self._lister.metadata(endpoint) if endpoint else ():
            for tag in tags_of(wire["metadata"]):
                owners = filter(None, (owner_of(each.name, tag) for each in reconcilers))
                if endpoint and any(map(self._covers, owners)):
                    try:
                        lines = await self._remove_manager(endpoint, wire, tag)
                    except ApiError as error:
                        self.failures += 1
                        lines = [f"FAILED: {error}"]
                    if lines:
                        self.released.append((endpoint, key_of(wire), ()))
                        self._say("\n  ".join([f"{gvk.kind} {key_of(wire)}", *lines]))

    async def _release_holds(self, gvk: GVK, reconcilers: Sequence[Profile]) -> None:
        """No record leads to the children of a foreign or gone owner, and a held one could never be deleted."""
        for each in reconcilers:
            endpoint, selector = await self._lister.find(gvk), {"labelSelector": OWNER_LABEL + each.name}
            for wire in await self._lister.metadata(endpoint, selector) if endpoint else ():
                if endpoint and holds_of(wire):
                    if not self._dry_run:
                        await patch_holds(Session(self._cache), endpoint, wire, ())
                    self._say(f"{gvk.kind} {key_of(wire)}\n  remove the finalizer {', '.join(holds_of(wire))}")

    async def _remove_manager(self, endpoint: Endpoint, live: Json, manager: str) -> list[str]:
        line = f"give up the fields of {manager} in {endpoint.gvk.kind} {key_of(live)}"
        if owned_fields(live, manager) is None or line in self._said:
            return []
        self._said.add(line)
        if not self._dry_run:
            await remove_manager(endpoint, live, manager, Session(self._cache))
        return [line]

    async def _check_it_holds(self) -> None:
        if self._dry_run or not self.released:
            return
        await _settle()
        for endpoint, key, reconcilers in self.released[:_IN_FLIGHT]:
            wire = await self._cache.get(endpoint, key)
            if wire and any(each.name in annotated_texts(wire["metadata"]) for each in reconcilers):
                self.failures += 1
                self._say(f"FAILED: {endpoint.gvk.kind} {key} is marked again, so the operator still runs. Stop it.")
                return


async def _settle() -> None:
    """Time for an operator that holds no Lease to give itself away, by marking the objects again."""
    await asyncio.sleep(1)


def _is_marked(wire: Json, reconciler: Registration, is_by_name: bool) -> bool:
    if reconciler.has_claimed(wire):
        return True
    if is_by_name or reconciler.is_foreign:
        return False
    has_condition, metadata = reconciler.condition in by_type(wire.get("status")), wire["metadata"]
    if reconciler.condition != READY:
        return has_condition
    # These two carry no name, so they are ours only where no other reconciler may have put them.
    has_finalizer = DEPENDENCIES_FINALIZER in (metadata.get("finalizers") or ())
    return (has_condition or has_finalizer) and not annotated_texts(metadata)


async def _withdraw(state: ReconcileState, condition: str) -> list[str]:
    is_stored = condition in by_type(state.primary.wire.get("status"))
    is_shared = condition == READY and any(other.values.get(CONDITION) for other in state.keeper.others().values())
    try:
        await StatusWriter(state, condition).withdraw()
    except (ApiError, UsageError) as error:  # A stale condition holds nothing up, and a finalizer does.
        return [f"keep the condition {condition}: {error}"]
    return [f"remove the condition {condition}"] if is_stored and not is_shared else []
