"""Takes the marks of an operator that is gone off the objects that it served. No code of the author's runs."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError
from ctrlfwk._deploy.release.presence import find_live_lease
from ctrlfwk._deploy.release.scope import ReleaseScope
from ctrlfwk._deploy.release.sweep import Sweep
from ctrlfwk._engine.outcome.blocker import summarize
from ctrlfwk._engine.primary.metadata_keys import DEPENDENCIES_FINALIZER, INVENTORY
from ctrlfwk._engine.primary.primary import Primary, Superseded
from ctrlfwk._engine.record.holder import Holders
from ctrlfwk._engine.record.keeper import annotated_texts
from ctrlfwk._engine.record.section import CONDITION
from ctrlfwk._engine.report.conditions import READY, by_type
from ctrlfwk._engine.report.status_writer import StatusWriter
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.patches.merge import merged
from ctrlfwk._model.selectors.selector import Selector
from ctrlfwk._model.wire import Json, key_of
from ctrlfwk._reconciler.registration import Registration
from ctrlfwk._runtime.session import DryRunSession, Session

_IN_FLIGHT = 16
_ATTEMPTS = 5


class Release(Sweep):
    """One run of `ctrlfwk release`."""

    async def run(self, scopes: Sequence[ReleaseScope], webhooks: Sequence[str] | None) -> None:
        """`webhooks` names the classes of the operator's own. With `None`, its configurations are left alone."""
        names = {f"{each.name}.{scope.gvk.group}".rstrip(".") for scope in scopes for each in scope.reconcilers}
        names.update(webhooks or ())
        await self._refuse_if_running(names)
        try:
            if webhooks is not None:  # Even with none, since an earlier release may have had some.
                await self._release_configurations(names)
        except ApiError as error:
            if webhooks or error.code != 403:
                self.say(self.count_failure(error))
        for scope in scopes:
            gvk, reconcilers = scope.gvk, scope.reconcilers
            endpoint = await self.find(gvk)
            if endpoint is None:
                self.say(f"The cluster has no kind {gvk.kind}.")
            elif self.namespaces and not endpoint.namespaced:
                self.say(f"{gvk.kind} is in no namespace, so it is left alone. Leave out --namespace to release it.")
                continue
            else:
                await self._release_all(endpoint, scope)
            for patched in sorted({kind for each in reconcilers for kind in each.patches}):
                await self._release_fields(patched, reconcilers)
            for owned in sorted({kind for each in reconcilers for kind in each.owns}):
                try:
                    await self._release_holds(owned, reconcilers)
                except ApiError as error:
                    self.say(self.count_failure(f"Did not look for its finalizers on each {owned.kind}: {error}"))
            for annotated in sorted({kind for each in reconcilers for kind in each.annotates}):
                try:
                    await self._release_strays(annotated, gvk, endpoint)
                except ApiError as error:
                    self.say(f"Did not look for stray references on {annotated.kind}: {error}")
        await self._check_it_holds()

    async def _refuse_if_running(self, names: set[str]) -> None:
        try:
            lease = await find_live_lease(self.cache, names, self.namespaces)
        except ApiError as error:
            if error.code != 403:
                raise
            self.say("Cannot tell whether the operator still runs, without listing Deployments and Leases.")
            return
        if lease:
            running = f"The operator is still running: it renews the Lease {lease}."
            if not self.dry_run:
                raise UsageError(f"{running} Delete the objects, so that it cleans up, or stop it and try again.")
            self.say(f"{running} Stop it before a real run.")

    async def _release_all(self, endpoint: Endpoint, scope: ReleaseScope) -> None:
        reconcilers = []
        for each in scope.reconcilers:
            await (holders := Holders(each, self.cache)).sync()
            profile = replace(each, gvk=endpoint.gvk, is_retired=True, delete_children_on_release=False, patches=())
            reconcilers.append(Registration(profile, None, self._services, holders, Selector(), scope.features))
        # A condition does not show in the metadata. A foreign object has none, and most of them need no request.
        found = [wire async for _, wire in self.objects(scope.gvk)]
        marked = [key_of(wire) for wire in found if any(not r.is_foreign or r.has_claimed(wire) for r in reconcilers)]
        marked += [key for each in reconcilers for key in each.holders.owners() if self.covers(key)]
        keys = iter(dict.fromkeys(marked))

        async def work() -> None:
            for key in keys:
                lines: list[str] = []
                try:
                    await self._release_object(endpoint, key, reconcilers, lines, scope.is_by_name)
                except (ApiError, UsageError) as error:
                    lines.append(self.count_failure(error))
                finally:
                    self.tell(endpoint.gvk, key, *lines)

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
            wire = await self.cache.get(endpoint, key)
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
            self._freed.add((endpoint.gvk.group, endpoint.gvk.kind, key))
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
        session, name = DryRunSession(self.cache) if self.dry_run else Session(self.cache), reconciler.name
        primary = (
            Primary(wire, endpoint, name, session, is_foreign=reconciler.is_foreign)
            if wire
            else Primary.gone(key, endpoint, name, session)
        )
        workflow = reconciler.workflow(primary, session, is_served=False)
        state, last = workflow.state, list[str]()
        holder = reconciler.holders.find(key)
        left, recorded = await workflow.leftovers(), state.record[CONDITION]

        async def withdraw() -> None:
            if not reconciler.is_foreign:
                is_stored = reconciler.condition in by_type(primary.wire.get("status"))
                last.extend(await _withdraw(state, recorded or (reconciler.condition if is_stored else READY)))

        outcome = await workflow.execute(withdraw)
        for note in (note for result in outcome.steps for note in result.notes):
            lines.append(note)
            self._said[note].add((endpoint.gvk.kind, key))
        if outcome.blockers:
            raise UsageError(f"Its finalizers stay: {summarize(outcome.blockers)[1]}")
        # A dry run writes nothing, and the write that ends a deletion is answered with the object as it was before.
        after = merged(primary.wire, {"metadata": state.keeper.metadata_changes()})
        lines += last + [f"remove its record from the Lease {key_of(held)}" for held in [holder] if held]
        metadata = (wire or after)["metadata"]
        if name in annotated_texts(metadata):
            lines.append(f"remove the annotation {INVENTORY}{name}")
        removed = set(metadata.get("finalizers") or ()) - set(after["metadata"].get("finalizers") or ())
        lines += [f"remove the finalizer {each}" for each in sorted(removed)] + left
        return wire and after

    async def _check_it_holds(self) -> None:
        if self.dry_run or not self.released:
            return
        await _settle()
        for endpoint, key, reconcilers in self.released[:_IN_FLIGHT]:
            wire = await self.cache.get(endpoint, key)
            if wire and any(each.name in annotated_texts(wire["metadata"]) for each in reconcilers):
                reason = f"{endpoint.gvk.kind} {key} is marked again, so the operator still runs. Stop it."
                self.say(self.count_failure(reason))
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
