"""The hooks that a write calls for. Each is recorded before that write, and struck once it has succeeded."""

import contextlib
from collections.abc import Iterator
from functools import partial

from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.feature import Feature, Why
from ctrlfwk._engine.outcome.results import edge_to
from ctrlfwk._engine.record.section import names_section
from ctrlfwk._engine.state import Hook, ReconcileState
from ctrlfwk._features.children.apply.drift import has_changed
from ctrlfwk._features.children.child import Child, ChildDeclaration
from ctrlfwk._model.identity import GVK, ObjectKey, short_digest

OWED = names_section("owed", is_remembered=True)


@contextlib.contextmanager
def owing(state: ReconcileState, child: Child, action: str) -> Iterator[None]:
    """Round a write. The hook stays owed unless the write is known to have changed nothing."""
    entry = _hooks(child.resource)[action] and _entry(action, child.endpoint.gvk, child.key)
    if not entry or entry in state.record[OWED]:
        yield
        return
    state.record[OWED] |= {entry}
    before, is_void = child.live, False
    try:
        yield
        is_void = bool(before and child.live and not has_changed(before, child.live))
    except ApiError as error:
        is_void = 400 <= error.code < 500 and not error._repeated
        raise
    finally:
        if is_void:
            state.record[OWED] -= {entry}


async def call_owed(state: ReconcileState, child: Child, obj: object) -> None:
    for action, hook in _hooks(child.resource).items():
        if hook and (entry := _entry(action, child.endpoint.gvk, child.key)) in state.record[OWED]:
            await state.call_hook(hook, obj, effect=f"the after_{action} hook of {child.endpoint.gvk.kind}")
            state.record.with_status.append((OWED, partial(_without, entry)))  # Its edits to the status are part of it.


class OwedHooks(Feature):
    section = OWED

    def undone(self, state: ReconcileState, why: Why) -> None:
        if OWED in state.record.values:
            entries = [
                _entry(action, turn.gvk, turn.key)
                for resource, turn in state.turns.items()
                if isinstance(resource, ChildDeclaration) and turn.key and turn.after
                for action, hook in _hooks(resource).items()
                if hook
            ]
            state.record.keep_only(OWED, entries)


def _hooks(resource: ChildDeclaration) -> dict[str, Hook | None]:
    return {"create": resource._after_create, "update": resource._after_update}


def _entry(action: str, gvk: GVK, key: ObjectKey) -> str:
    return f"{action}:{short_digest(edge_to(gvk, key))}"


def _without(entry: str, owed: frozenset[str]) -> frozenset[str]:
    return owed - {entry}
