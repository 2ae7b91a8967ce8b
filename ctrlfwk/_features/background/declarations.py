"""What `steps.every` and `steps.task` build."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ctrlfwk._engine.steps.step import Step
from ctrlfwk._model.errors import UsageError


class TimerStep(Step[Any]):
    """Its schedule is parsed only when it is reached, so that a bad one cannot hold up other steps or a deletion."""

    __slots__ = ("_period", "_timezone")

    def __init__(self, name: str, period: object, fn: Callable[..., Any], timezone: object, dry_run_safe: bool) -> None:
        super().__init__(name, fn, dry_run_safe=dry_run_safe)
        self._period = period
        self._timezone = timezone


class TaskStep(Step[Any]):
    __slots__ = ()

    def __init__(self, name: str, fn: Callable[..., Any]) -> None:
        super().__init__(name, fn)
        plain = inspect.unwrap(fn)
        if inspect.isroutine(plain) and plain.__name__ != "<lambda>" and not inspect.iscoroutinefunction(plain):
            raise UsageError(f"The task {name} must be an `async def`, since a thread cannot be cancelled.")


def names_of(steps: Sequence[Step], kind: type[Step]) -> list[str]:
    return [step.name for step in steps if isinstance(step, kind)]


def check_names(steps: Sequence[Step]) -> None:
    for kind, noun in ((TimerStep, "timers"), (TaskStep, "tasks")):
        for name in (names := names_of(steps, kind)):
            if names.count(name) > 1:
                raise UsageError(f"Two {noun} are named {name}, and only one would run. Rename one.")
