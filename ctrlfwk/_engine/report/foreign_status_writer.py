"""Stores the author's edits to the status of an object that is someone else's. It sets no condition of its own."""

from ctrlfwk._engine.primary.primary import Primary
from ctrlfwk._engine.report.conditions import by_type
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.model import Json
from ctrlfwk._model.objects.status import timestamp
from ctrlfwk._model.patches.merge import difference, merged
from ctrlfwk._runtime.logs.redaction import Redactor


async def save_foreign_status(primary: Primary, loaded: Json, edited: Json, redactor: Redactor) -> None:
    """`loaded` and `edited` are the model's status before and after the author's code."""

    def patch(wire: Json) -> Json:
        stored = wire.get("status") or {}
        edits = difference(loaded, edited)
        if "conditions" in edits and (by_type(loaded) or by_type(edited)):
            edits["conditions"] = _conditions(by_type(stored), by_type(loaded), by_type(edited), redactor)
        changes = difference(stored, merged(stored, edits))
        return {"status": changes} if changes else {}

    if loaded != edited and not primary.is_gone:
        try:
            await primary.patch(patch, "/status")
        except UsageError:  # The kind has no status subresource, so its status is a field like any other.
            await primary.patch(patch, "")


def _conditions(stored: Json, loaded: Json, edited: Json, redactor: Redactor) -> list[Json]:
    """Only those that the author set or removed change, since the object's own controller writes to the same list."""
    conditions = {name: each for name, each in stored.items() if name in edited or name not in loaded}
    for name, each in edited.items():
        if each != loaded.get(name):
            old, new = stored.get(name, {}), {part: value for part, value in each.items() if value != ""}
            if "message" in new:
                new["message"] = redactor.clean(new["message"])
            since = old.get("lastTransitionTime") if old.get("status") == new.get("status") else None
            if since or new.get("lastTransitionTime") in (None, old.get("lastTransitionTime")):
                new["lastTransitionTime"] = since or timestamp()
            if new != {part: value for part, value in old.items() if value not in ("", None)}:
                conditions[name] = new
    return list(conditions.values())
