"""Reads a child's past from its managedFields, and rewrites them so that our next apply removes what must go."""

from collections.abc import Collection, Iterable

from ctrlfwk._engine.primary.metadata_keys import DIGEST
from ctrlfwk._engine.primary.ownership import Ownership, last_written
from ctrlfwk._model.objects.status import timestamp
from ctrlfwk._model.patches import field_set
from ctrlfwk._model.patches.field_set import Path
from ctrlfwk._model.wire import Json, entries_of

_LABELS = ("f:metadata", "f:labels")


def is_stray(live: Json, owner: Json, ownership: Ownership) -> bool:
    """Whether a child is the owner's though it has no reference to it, as after a restore or a replace.

    Orphaning, by the garbage collector or by hand, removes the reference and leaves no other trace.
    """
    metadata, written = live["metadata"], last_written(live, ownership.manager)
    if not ownership.has_label(metadata) or ownership.other_owner(metadata):
        return False
    if written < metadata.get("creationTimestamp", ""):  # A restore drops our entry, or keeps the original's.
        return True
    is_replaced = last_written(live, "kubectl-replace") >= written or DIGEST not in metadata.get("annotations", ())
    return is_replaced and written >= owner["metadata"].get("creationTimestamp", "")


def has_former(live: Json, former: Collection[str], manager: str) -> bool:
    return bool(former) and any(_is_former(entry, former, manager) for entry in entries_of(live))


def taking_over(entries: list[Json], former: Collection[str], manager: str, api_version: str) -> list[Json]:
    """The former managers' fields become ours, as in client-go's csaupgrade."""
    taken = [entry for entry in entries if _is_former(entry, former, manager)]
    kept = [entry for entry in entries if entry not in taken]
    return _owning(kept, field_set.owned(taken), manager, api_version) if taken else entries


def taking(entries: list[Json], paths: Iterable[Path], manager: str, api_version: str) -> list[Json]:
    """These paths become ours alone."""
    for path in paths:
        entries = [entry | {"fieldsV1": field_set.excluding(entry.get("fieldsV1") or {}, path)} for entry in entries]
        entries = _owning(entries, field_set.of_path(path), manager, api_version)
    return entries


def after_restore(live: Json, ownership: Ownership) -> list[Json]:
    """Whoever restored a child owns all its fields, so none that we later stop setting would go. Disown them.

    They are not made ours, since some were other managers': like defaults, they keep their values and have no owner.
    """
    entries, label = entries_of(live), (*_LABELS, f"f:{ownership.label}")
    writers = [entry for entry in entries if field_set.holds(entry.get("fieldsV1") or {}, label)]
    was_restored = all(entry.get("manager") != ownership.manager for entry in writers) if writers else not entries
    if not (was_restored and ownership.has_label(live["metadata"])):
        return entries
    # An apply that finds no entry at all gives every field to this manager, so one entry has to stay.
    stub = _entry("before-first-apply", "Update", live["apiVersion"], field_set.of_path(_LABELS))
    return [entry for entry in entries if entry not in writers] or [stub]


def _is_former(entry: Json, former: Collection[str], manager: str) -> bool:
    return entry.get("manager") in former and entry.get("manager") != manager and not entry.get("subresource")


def _owning(entries: list[Json], fields: Json, manager: str, api_version: str) -> list[Json]:
    ours = [entry for entry in entries if field_set.is_applied_by(entry, manager)]
    joined = _entry(manager, "Apply", api_version, field_set.union([field_set.owned(ours), fields]))
    return [joined, *(entry for entry in entries if entry not in ours and entry.get("fieldsV1"))]


def _entry(manager: str, operation: str, api_version: str, fields: Json) -> Json:
    identity = {"manager": manager, "operation": operation, "apiVersion": api_version, "time": timestamp()}
    return identity | {"fieldsType": "FieldsV1", "fieldsV1": fields}
