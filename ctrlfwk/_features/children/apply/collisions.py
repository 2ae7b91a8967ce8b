"""Finds the fields that we do not declare, and that make ours invalid: a default, or someone's edit.

Which fields exclude each other is known only to the server's validation. So the fields near those that it blames are
suspects, and dry runs show which of them have to go.
"""

import os
import re
from typing import Any, NamedTuple

from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.children.apply.immutability import is_about_immutability
from ctrlfwk._features.children.child import Child
from ctrlfwk._model.patches import field_set
from ctrlfwk._model.patches.field_set import Path
from ctrlfwk._model.patches.merge import difference
from ctrlfwk._model.wire import Json, entries_of

# Each costs a dry run.
_MOST_SUSPECTS = 32
_SUBSCRIPT = re.compile(r"\[.*?\]")


class _Fault(NamedTuple):
    names: tuple[str, ...]
    """Of the blamed field, with no list indexes: those shift when an item is taken out."""
    reason: str


async def find_collisions(error: ApiError, child: Child, entries: list[Json], state: ReconcileState) -> list[Path]:
    """What must go for its body to be valid. Raises the server's refusal if taking fields away does not cure it."""
    live, body, manager, faults = child.live or {}, child.body or {}, state.primary.ownership.manager, _faults(error)
    if not faults:
        raise error
    known = field_set.owned(entries_of(live))
    result = field_set.predict_apply(live, body, entries, manager)

    async def refusal_without(paths: list[Path]) -> ApiError | None:
        patch = difference(live, field_set.without(result, paths, known))
        try:
            await state.session.try_patch(child.endpoint, child.key, manager, patch)
        except ApiError as refusal:
            if refusal.code not in (400, 403, 422):  # Only a verdict on the object is an answer.
                raise
            return refusal
        return None

    async def cures(paths: list[Path]) -> bool:
        refusal = await refusal_without(paths)
        return not (refusal and faults & _faults(refusal))

    async def fewest(suspects: list[Path], certain: list[Path]) -> list[Path]:
        for path in suspects[::-1]:
            rest = [other for other in suspects if other != path]
            if await cures(certain + rest):
                suspects = rest
        return suspects

    extras = dict(field_set.extras(result, body, known))
    suspects = _suspects(extras, faults)
    if not suspects or not await cures(suspects):
        raise error
    guilty = await fewest(suspects, [])
    for path in list(guilty):  # Of a map, such as someone's resource requests, a single key may be to blame.
        is_map = isinstance(extras[path], dict) and path[-1].startswith("f:")
        keys = [(*path, f"f:{name}") for name in extras[path]] if is_map else []
        others = [other for other in guilty if other != path]
        if 1 < len(keys) <= _MOST_SUSPECTS and await cures(others + keys):
            needed = await fewest(keys, others)
            guilty = guilty if needed == keys else others + needed
    if not guilty:
        raise error
    if refusal := await refusal_without(guilty):
        raise error if _faults(refusal) else refusal
    return guilty


def _faults(error: ApiError) -> set[_Fault]:
    causes = error._causes if error.code == 422 else ()
    return {
        _Fault(tuple(_SUBSCRIPT.sub("", cause["field"]).split(".")), cause.get("reason", ""))
        for cause in causes
        if cause.get("field") and cause["field"] != "metadata.uid" and not is_about_immutability(cause)
    }


def _suspects(extras: dict[Path, Any], faults: set[_Fault]) -> list[Path]:
    """Those that are a blamed field, or lie beside, in or round one. The nearest come first."""

    def distance(path: Path) -> int:
        names = tuple(element[2:] for element in path if element.startswith("f:"))
        shared = {fault: len(os.path.commonprefix([names, fault.names])) for fault in faults}  # noqa: RUF071
        return min(0 if count == len(names) else len(fault.names) - count for fault, count in shared.items())

    near = [path for path in extras if path[0] not in ("f:metadata", "f:status") and distance(path) <= 1]
    return sorted(near, key=distance)[:_MOST_SUSPECTS]
