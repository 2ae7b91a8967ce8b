"""What the parts of one reconcile are given. They answer with results, and leave nothing here for each other."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.blocker import Blocker, from_error
from ctrlfwk._engine.context.answer import EarlyReturn, RequeueIn
from ctrlfwk._engine.context.context import Context
from ctrlfwk._engine.primary.primary import Primary
from ctrlfwk._engine.record.keeper import InventoryWriter
from ctrlfwk._engine.steps.builder import Declaration, Hook
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK
from ctrlfwk._reconciler.reconciler import Reconciler, member_of
from ctrlfwk._runtime.session import Session


class ReconcileState(NamedTuple):
    reconciler: Reconciler[Any, Any]
    session: Session
    primary: Primary
    inventory_writer: InventoryWriter
    context: Context[Any, Any] | None = None
    """`None` for an object that fails validation, or that is only being released."""
    gets_ready_condition: Callable[[GVK], bool] = lambda _: False
    """Whether a reconciler of this process gives that kind a Ready condition."""
    owned_kinds: Sequence[GVK] = ()
    patched_kinds: Sequence[GVK] = ()

    @property
    def ctx(self) -> Context[Any, Any]:
        assert self.context
        return self.context

    @property
    def former_managers(self) -> Collection[str]:
        names: object = member_of(self.reconciler, "former_field_managers")
        if isinstance(names, (tuple, list, set, frozenset)):
            return names
        # A reconciler that was written for 1.0 may use this name for something else.
        return (names,) if isinstance(names, str) else ()

    def explain(self, error: BaseException, kind: str = "", rbac_list: str = "extra_rules") -> Blocker:
        unset = ""
        if isinstance(error, AttributeError) and self.context and error.obj is self.context.data is not None:
            error.args = (f"ctx.data.{error.name} is not set. An output is set once its own step has read it",)
            unset = error.name or ""
        if not kind and self.primary.ownership.is_foreign and _is_about(error, self.primary.endpoint):
            kind, rbac_list = self.primary.ownership.gvk.kind, "patches"
        blocker = from_error(error, self.session.redactor, type(self.reconciler).__name__, kind, rbac_list)
        return blocker._replace(unset_output=unset)

    async def call_hook(self, hook: Hook | None, *args: object, has_effects: bool = False) -> None:
        answer = hook and await self.session.call(hook, self.ctx, *args, has_effects=has_effects)
        if isinstance(answer, EarlyReturn | RequeueIn):
            raise UsageError(
                f"A hook cannot answer with {type(answer).__name__}. Raise, or wait in a step or a cleanup."
            )

    def set_output(self, declaration: Declaration, value: object) -> None:
        if declaration._output:
            setattr(self.ctx.data, declaration._output, value)


def _is_about(error: BaseException, endpoint: Endpoint) -> bool:
    """Whether a patch of this kind, or of its status, failed."""
    attempt = error._attempt if isinstance(error, ApiError) else None
    return bool(attempt and attempt[0] == "patch" and re.split("[./]", attempt[1])[0] == endpoint.plural)
