"""The steps of a reconcile, as declarations. The executor runs them."""

import re
from collections.abc import Callable
from typing import Any, Generic

from typing_extensions import TypeVar

from ctrlfwk._engine.context.answer import Answer
from ctrlfwk._engine.context.context import Context
from ctrlfwk._model.errors import UsageError

_ContextT = TypeVar("_ContextT", bound=Context[Any, Any], default=Context[Any, Any])

_FINALIZER = re.compile(r"([a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", re.ASCII)


class Step(Generic[_ContextT]):
    """A step of your own. Declare `get_steps` to give `list[Step[MyContext]]`, and its function's type is checked.

    Args:
        name: Names it in logs, metrics and conditions. Keep it the same for all objects.
        fn: Takes the context. It returns `None` to go on, `EarlyReturn()` or `RequeueIn(seconds)`, or it raises.
            It may be `async def`; a plain `def` runs in a thread.
        dry_run_safe: Let `ctrlfwk plan` run it. It must then change nothing while `ctx.dry_run` is true.
    """

    __slots__ = ("_dry_run_safe", "_fn", "name")

    def __init__(self, name: str, fn: Callable[[_ContextT], Answer], *, dry_run_safe: bool = False) -> None:
        if not isinstance(name, str) or not name or not callable(fn):
            raise UsageError('A step needs a name and a function, as in Step("notify", self.notify).')
        self.name = name
        self._fn = fn
        self._dry_run_safe = dry_run_safe


class FinalizerStep(Step[Any]):
    __slots__ = ()

    def __init__(self, name: str, cleanup: Callable[[Any], Any], *, dry_run_safe: bool) -> None:
        super().__init__(name, cleanup, dry_run_safe=dry_run_safe)
        if not _FINALIZER.fullmatch(name):
            raise UsageError(f'{name!r} cannot name a finalizer. Use a form like "registry" or "example.com/registry".')

    def _qualified(self, domain: str) -> str:
        return self.name if "/" in self.name else f"{domain}/{self.name}"
