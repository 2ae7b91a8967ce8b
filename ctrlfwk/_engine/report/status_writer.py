"""Stores the edits to a status, and on an object of our own its condition, in one patch and only if they changed."""

from collections.abc import Callable

from ctrlfwk._engine.primary.primary import Primary
from ctrlfwk._engine.record.section import CONDITION
from ctrlfwk._engine.report import conditions
from ctrlfwk._engine.report.conditions import READY, RECONCILED, Verdict
from ctrlfwk._engine.report.misfits import fitting_status
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._model.objects.status import authors_status, timestamp
from ctrlfwk._model.patches.merge import contains, difference, merged, without_nulls
from ctrlfwk._model.wire import Json
from ctrlfwk._runtime.logs.log import log
from ctrlfwk._runtime.logs.redaction import Redactor


class StatusWriter:
    def __init__(self, state: ReconcileState, condition: str) -> None:
        self.condition = condition
        self.before = conditions.by_type(state.primary.wire.get("status")).get(condition, {})
        """The reconciler's condition as this reconcile found it."""
        self._state = state
        self._primary = state.primary

    async def save(self, loaded: Json, edited: Json, verdict: Verdict | None, *, with_record: bool) -> None:
        """`loaded` and `edited` are the model's status before and after the author's code."""
        primary, keeper = self._primary, self._state.keeper
        if primary.is_gone or (verdict == RECONCILED and loaded == edited and self._is_ready_with(edited)):
            return

        def changes(wire: Json) -> Json:
            patch = self._changes(wire, loaded, edited, verdict)
            return patch | keeper.status_changes() if patch and with_record else patch

        if not await self._patch(changes):
            return
        # The server drops a field that its schema lacks, and still answers that all is well.
        if lost := conditions.fields_patch(authors_status(primary.wire), loaded, edited):
            log.warning(
                "The server did not store {} as written. If the CRD is older than the code, apply `ctrlfwk crds` again",
                ", ".join(f"status.{name}" for name in lost),
            )

    async def drop_misfits(self, model: type[KubeObject], loaded: Json) -> None:
        """Remove the parts of the stored status that the model refused, and so are not in `loaded`."""

        def changes(wire: Json) -> Json:
            stored = authors_status(wire)
            return {} if contains(loaded, stored) else difference(without_nulls(stored), fitting_status(model, wire)[0])

        if not self._primary.is_gone:
            await self._patch(changes)

    async def withdraw(self) -> None:
        """Remove the condition from an object that is no longer this reconciler's, where it would only go stale."""

        def changes(wire: Json) -> Json:
            stored = conditions.by_type(wire.get("status"))
            kept = {name: each for name, each in stored.items() if name != self.condition}
            if parts := self._parts(wire) - {self.condition}:
                kept[READY] = conditions.sum_up(kept, parts, self._primary.generation, stored.get(READY))
            else:
                kept.pop(READY, None)
            return {} if kept == stored else {"conditions": list(kept.values())}

        await self._patch(changes)

    async def _patch(self, changes: Callable[[Json], Json]) -> bool:
        return await self._primary.patch(lambda wire: {"status": patch} if (patch := changes(wire)) else {}, "/status")

    def _is_ready_with(self, status: Json) -> bool:
        """Whether just this status is stored, and says Ready. Most reconciles find it so, and need no patch made."""
        ready = conditions.to_condition(READY, RECONCILED, self._primary.generation, self.before)
        return self.condition == READY and ready == self.before and authors_status(self._primary.wire) == status

    def _changes(self, wire: Json, loaded: Json, edited: Json, verdict: Verdict | None) -> Json:
        status, generation = authors_status(wire), self._primary.generation
        stored = conditions.by_type(status)
        patch = conditions.fields_patch(status, loaded, edited)
        new = conditions.with_edits(stored, loaded, edited, generation)
        if not new.keys() >= stored.keys():
            # Assigning a new status drops every condition, and nothing would wake a sibling to write its own again.
            kept = {*new, READY, self.condition, *self._parts(wire)}
            new = {name: each for name, each in stored.items() if name in kept} | new
        for name, each in new.items():
            if each is not stored.get(name):
                each["message"] = self._state.session.redactor.clean(each.get("message", ""))
        if verdict:
            new[self.condition] = conditions.to_condition(
                self.condition, verdict, generation, stored.get(self.condition)
            )
            if self.condition != READY:
                new[READY] = conditions.sum_up(new, self._parts(wire) | {self.condition}, generation, stored.get(READY))
        if new != stored:
            patch["conditions"] = list(new.values())
        return patch

    def _parts(self, wire: Json) -> set[str]:
        """The conditions of the object's other reconcilers, which Ready sums up."""
        parts = set(filter(None, (other.values.get(CONDITION) for other in self._state.keeper.others().values())))
        if wire["metadata"].get("deletionTimestamp"):
            return parts
        known = self._state.services.conditions_of(self._state.profile.gvk)
        return parts.union(each.type for each in known if each.selector.matches(wire))


async def save_foreign_status(primary: Primary, loaded: Json, edited: Json, redactor: Redactor) -> None:
    """A foreign object gets the author's edits, and no condition of ours."""

    def patch(wire: Json) -> Json:
        stored = wire.get("status") or {}
        edits = difference(loaded, edited)
        if "conditions" in edits and (conditions.by_type(loaded) or conditions.by_type(edited)):
            edits["conditions"] = _foreign_conditions(
                conditions.by_type(stored), conditions.by_type(loaded), conditions.by_type(edited), redactor
            )
        changes = difference(stored, merged(stored, edits))
        return {"status": changes} if changes else {}

    if loaded != edited and not primary.is_gone:
        try:
            await primary.patch(patch, "/status")
        except UsageError:  # The kind has no status subresource, so its status is a field like any other.
            await primary.patch(patch, "")


def _foreign_conditions(stored: Json, loaded: Json, edited: Json, redactor: Redactor) -> list[Json]:
    """Only those that the author set or removed change, since the object's own controller writes to the same list."""
    result = {name: each for name, each in stored.items() if name in edited or name not in loaded}
    for name, each in edited.items():
        if each != loaded.get(name):
            old, new = stored.get(name, {}), {part: value for part, value in each.items() if value != ""}
            new["message"] = redactor.clean(each.get("message", ""))  # The usual CRD requires one, if only empty.
            since = old.get("lastTransitionTime") if old.get("status") == new.get("status") else None
            if since or new.get("lastTransitionTime") in (None, old.get("lastTransitionTime")):
                new["lastTransitionTime"] = since or timestamp()
            if new != {"message": ""} | {part: value for part, value in old.items() if value not in ("", None)}:
                result[name] = new
    return list(result.values())
