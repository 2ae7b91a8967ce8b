"""A step runs itself, and fills in its result. This one runs the author's function."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Generic

from typing_extensions import TypeVar

from ctrlfwk._engine.context.context import Context
from ctrlfwk._engine.outcome.blocker import Answer, from_answer
from ctrlfwk._engine.outcome.results import Role, StepResult
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._model.errors import UsageError

_ContextT = TypeVar("_ContextT", bound=Context[Any, Any], default=Context[Any, Any])


class Step(Generic[_ContextT]):
    """A step of your own. Declare `get_steps` to give `list[Step[MyContext]]`, and its function's type is checked.

    Args:
        name: Names it in logs, metrics and conditions. Keep it the same for all objects.
        fn: Takes the context. It returns `None` to go on, `EarlyReturn()` or `RequeueIn(seconds)`, or it raises.
            It may be `async def`; a plain `def` runs in a thread.
        dry_run_safe: Let `ctrlfwk plan` run it. It must then change nothing while `ctx.dry_run` is true.
    """

    name: str
    _role: ClassVar[Role] = "step"
    _is_background: ClassVar[bool] = False
    """Whether a pass that stops before it still knows all that is declared."""
    _section: ClassVar[str] = ""
    """The key of a section whose feature must `begin` before it, though the record lacks that section so far."""

    def __init__(self, name: str, fn: Callable[[_ContextT], Answer], *, dry_run_safe: bool = False) -> None:
        if not isinstance(name, str) or not name or not callable(fn):
            raise UsageError('A step needs a name and a function, as in Step("notify", self.notify).')
        self.name = name
        self._fn: Callable[..., object] = fn
        self._dry_run_safe = dry_run_safe

    def _as_step(self) -> "Step[Any]":
        return self

    def _result(self) -> StepResult:
        return StepResult(self.name, self._role, self._dry_run_safe)

    def _unreached(self) -> StepResult:
        return self._result()

    async def _run(self, state: ReconcileState, result: StepResult) -> None:
        # A stale cache could show an object whose cleanup has already run.
        await self._call(state, result, confirm=state.record.owes_cleanup)

    async def _observe(self, state: ReconcileState, result: StepResult) -> None:
        """In a deletion: fill `ctx.data`, and change nothing."""

    async def _call(self, state: ReconcileState, result: StepResult, *args: object, confirm: bool) -> None:
        options = {"confirm": confirm, "in_plan": self._dry_run_safe}
        answer = await state.door.call(f"the step {self.name}", self._fn, state.ctx, *args, **options)
        if blocker := from_answer(answer, f"Waiting in step {self.name}", state.session.redactor):
            result.blockers.append(blocker)


def names_of(steps: Iterable[object], kind: type[Step], noun: str) -> list[str]:
    """Those of one kind of step. Raises `UsageError` if two are the same."""
    names = [step.name for step in steps if isinstance(step, kind)]
    for name in names:
        if names.count(name) > 1:
            raise UsageError(f"Two {noun} are named {name}, and only one would run. Rename one.")
    return names
