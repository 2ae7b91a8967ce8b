"""The hooks that a write calls for. Each is recorded before that write, and struck once it has succeeded."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.feature import Feature, Why
from ctrlfwk._engine.outcome.results import edge_to
from ctrlfwk._engine.record.section import names_section
from ctrlfwk._engine.state import Hook, ReconcileState
from ctrlfwk._features.children.apply.drift import has_changed
from ctrlfwk._features.children.child import Child, ChildDeclaration
from ctrlfwk._model.identity import GVK, ObjectKey, short_digest
from ctrlfwk._model.wire import Json

OWED = names_section("owed", is_remembered=True)
_ACTIONS = ("create", "update")


async def write_child(state: ReconcileState, child: Child, send: Callable[[], Awaitable[Json]]) -> Json:
    """Its hook stays owed unless the write is known to have changed nothing."""
    before, is_void = child.live, False
    hooks = _hooks(child.resource, child.endpoint.gvk, child.key, ["update" if before else "create"])
    if new := {entry for entry in hooks if entry not in state.record[OWED]}:
        state.record[OWED] |= new
    try:
        child.live = after = await state.door.write(send, confirm=before is None)
        is_void = bool(new and before and not has_changed(before, after))
        return after
    except ApiError as error:
        is_void = 400 <= error.code < 500 and not error._repeated
        raise
    finally:
        if new and is_void:
            state.record[OWED] -= new


async def call_owed(state: ReconcileState, child: Child, obj: object) -> None:
    for entry, hook in _hooks(child.resource, gvk := child.endpoint.gvk, child.key).items():
        if entry in state.record[OWED]:
            await state.call_hook(hook, obj, effect=f"the after_{entry.partition(':')[0]} hook of {gvk.kind}")
            state.record.with_status.append((OWED, partial(_without, entry)))  # Its edits to the status are part of it.


class OwedHooks(Feature):
    section = OWED

    def undone(self, state: ReconcileState, why: Why) -> None:
        entries: list[str] = []
        for resource, turn in state.turns.items():
            if isinstance(resource, ChildDeclaration) and turn.key and turn.after:
                entries += _hooks(resource, turn.gvk, turn.key)
        state.record.keep_only(OWED, entries)


def _hooks(of: ChildDeclaration, gvk: GVK, key: ObjectKey, actions: Iterable[str] = _ACTIONS) -> dict[str, Hook]:
    """Those that it has, by their entries in the record."""
    hooks = {"create": of._after_create, "update": of._after_update}
    return {f"{action}:{short_digest(edge_to(gvk, key))}": hook for action in actions if (hook := hooks[action])}


def _without(entry: str, owed: frozenset[str]) -> frozenset[str]:
    return owed - {entry}
