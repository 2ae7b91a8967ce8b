"""Stores the edits to a status, and on an object of our own its condition, in one patch and only if they changed."""

from ctrlfwk._engine.record.section import CONDITION
from ctrlfwk._engine.report.conditions import READY, Verdict, by_type, fields_patch, sum_up, to_condition, with_edits
from ctrlfwk._engine.report.misfits import fitting_status
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._model.objects.status import authors_status
from ctrlfwk._model.patches.merge import contains, difference, merged, without_nulls
from ctrlfwk._model.wire import Json
from ctrlfwk._runtime.logs.log import log


class StatusWriter:
    def __init__(self, state: ReconcileState, condition: str) -> None:
        self.ours = () if state.profile.is_foreign else (READY, condition)
        """The conditions that the framework sets. A foreign object gets none."""
        self._condition = condition
        self._state = state
        self._primary = state.primary
        self._clean = state.session.redactor.clean

    async def save(self, loaded: Json, edited: Json, verdict: Verdict | None, *, with_record: bool) -> None:
        """`loaded` and `edited` are the model's status before and after the author's code."""
        if verdict and loaded == edited and self._is_stored(edited, verdict):
            return
        patch_status, keeper = self._primary.patch_status, self._state.keeper

        def changes(wire: Json) -> Json:
            patch = self._changes(wire, loaded, edited, verdict)
            return patch | keeper.status_changes() if patch and with_record else patch

        if not self.ours:
            await self._save_foreign(loaded, edited)
        # The server drops a field that its schema lacks, and still answers that all is well.
        elif await patch_status(changes) and (lost := fields_patch(authors_status(self._primary.wire), loaded, edited)):
            log.warning(
                "The server did not store {} as written. If the CRD is older than the code, apply `ctrlfwk crds` again",
                ", ".join(f"status.{name}" for name in lost),
            )

    async def drop_misfits(self, model: type[KubeObject], loaded: Json) -> None:
        """Remove the parts of the stored status that the model refused, and so are not in `loaded`."""

        def changes(wire: Json) -> Json:
            stored = authors_status(wire)
            return {} if contains(loaded, stored) else difference(without_nulls(stored), fitting_status(model, wire))

        if self.ours and authors_status(self._primary.wire) != loaded:
            await self._primary.patch_status(changes)

    async def withdraw(self) -> None:
        """Remove the condition from an object that is no longer this reconciler's, where it would only go stale."""

        def changes(wire: Json) -> Json:
            stored = by_type(wire.get("status"))
            kept = {name: each for name, each in stored.items() if name != self._condition}
            if parts := self._parts(wire) - {self._condition}:
                kept[READY] = sum_up(kept, parts, self._primary.generation, stored.get(READY))
            else:
                kept.pop(READY, None)
            return {} if kept == stored else {"conditions": list(kept.values())}

        if self.ours:
            await self._primary.patch_status(changes)

    async def _save_foreign(self, loaded: Json, edited: Json) -> None:
        def changes(wire: Json) -> Json:
            stored, edits = wire.get("status") or {}, difference(loaded, edited)
            if "conditions" in edits and (by_type(loaded) or by_type(edited)):
                edits["conditions"] = list(with_edits(by_type(stored), loaded, edited, {}, self._clean).values())
            return difference(stored, merged(stored, edits))

        if loaded != edited:
            try:
                await self._primary.patch_status(changes)
            except UsageError:  # The kind has no status subresource, so its status is a field like any other.
                await self._primary.patch_status(changes, "")

    def _is_stored(self, status: Json, verdict: Verdict) -> bool:
        """Most reconciles find it so, and need no patch worked out."""
        if self.ours != (READY, READY) or authors_status(self._primary.wire) != status:
            return False
        ready = by_type(status).get(READY)
        return ready == to_condition(READY, verdict, self._primary.generation, ready)

    def _changes(self, wire: Json, loaded: Json, edited: Json, verdict: Verdict | None) -> Json:
        status, generation = authors_status(wire), self._primary.generation
        stored = by_type(status)
        patch = fields_patch(status, loaded, edited)
        new = with_edits(stored, loaded, edited, {"observedGeneration": generation}, self._clean)
        if not new.keys() >= stored.keys():
            # Assigning a new status drops every condition, and nothing would wake a sibling to write its own again.
            kept = {*new, *self.ours, *self._parts(wire)}
            new = {name: each for name, each in stored.items() if name in kept} | new
        if verdict:
            new[self._condition] = to_condition(self._condition, verdict, generation, stored.get(self._condition))
            if self._condition != READY:
                new[READY] = sum_up(new, self._parts(wire) | {self._condition}, generation, stored.get(READY))
        if new != stored:
            patch["conditions"] = list(new.values())
        return patch

    def _parts(self, wire: Json) -> set[str]:
        """The conditions of the object's other reconcilers, which Ready sums up."""
        parts = set(filter(None, (other.values.get(CONDITION) for other in self._state.keeper.others().values())))
        if wire["metadata"].get("deletionTimestamp"):
            return parts
        known = self._state.services.conditions_of(self._state.profile.gvk)
        return parts.union(name for name, selector in known.items() if selector.matches(wire))
