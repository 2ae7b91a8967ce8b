"""The built-in steps, for `Reconciler.get_steps`."""

from collections.abc import Awaitable as _Awaitable
from collections.abc import Callable as _Callable
from collections.abc import Sequence as _Sequence
from datetime import datetime as _datetime
from datetime import timedelta as _timedelta
from datetime import tzinfo as _tzinfo
from typing import Any as _Any

from ctrlfwk._engine.context.context import Context as _Context
from ctrlfwk._engine.outcome.blocker import Answer as _Answer
from ctrlfwk._engine.outcome.blocker import EarlyReturn as _EarlyReturn
from ctrlfwk._engine.outcome.blocker import RequeueIn as _RequeueIn
from ctrlfwk._engine.steps import resource_step as _object_steps
from ctrlfwk._engine.steps import step as _step
from ctrlfwk._engine.steps.builder import ContextT as _ContextT
from ctrlfwk._engine.steps.builder import ObjectT as _ObjectT
from ctrlfwk._engine.steps.builder import check_all_built as _check_all_built
from ctrlfwk._engine.steps.builder import check_built as _check_built
from ctrlfwk._engine.steps.resource import Resource as _Resource
from ctrlfwk._features.background.task import TaskContext as _TaskContext
from ctrlfwk._features.background.task import TaskStep as _TaskStep
from ctrlfwk._features.background.timers import TimerStep as _TimerStep
from ctrlfwk._features.dependencies.dependency import Dependency as _Dependency
from ctrlfwk._features.dependencies.dependency import DependencyStep as _DependencyStep
from ctrlfwk._features.finalizers.cleanups import FinalizerStep as _FinalizerStep
from ctrlfwk._model.errors import UsageError as _UsageError

__all__ = [
    "every",
    "finalizer",
    "reconcile_resource",
    "reconcile_resources",
    "resolve_dependency",
    "resolve_dynamic_dependencies",
    "task",
]


def resolve_dynamic_dependencies() -> _step.Step[_Any]:
    """Resolve all that `get_dependencies` gives. It tries every one before it stops; an error outranks a wait."""
    return _DependencyStep(None)


def resolve_dependency(dependency: _Dependency) -> _step.Step[_Any]:
    """Resolve one dependency."""
    return _DependencyStep(_check_built(dependency, _Dependency, "steps.resolve_dependency"))


def reconcile_resources(resources: _Sequence[_Resource] | None = None, *, concurrency: int = 1) -> _step.Step[_Any]:
    """Reconcile these, or else all that `get_resources` gives. It tries all that it can before it stops.

    Args:
        resources: They go in this order, except that each comes after those that it depends on.
        concurrency: How many that do not depend on each other may be applied at once.
    """
    if type(concurrency) is not int or concurrency < 1:
        raise _UsageError(f"concurrency takes a whole number, 1 or more, and {concurrency!r} is not.")
    if resources is not None:
        resources = _check_all_built(resources, _Resource, "the argument of steps.reconcile_resources")
    return _object_steps.ResourceStep(resources, concurrency=concurrency)


def reconcile_resource(resource: _Resource) -> _step.Step[_Any]:
    """Reconcile one resource. The steps after it wait until it is ready."""
    return _object_steps.as_step(_check_built(resource, _Resource, "steps.reconcile_resource"))


def finalizer(
    name: str,
    cleanup: _Callable[[_ContextT], _Answer | bool | _Awaitable[_EarlyReturn | _RequeueIn | bool | None]],
    *,
    dry_run_safe: bool = False,
) -> _step.Step[_ContextT]:
    """Hold the object's deletion until `cleanup` is done.

    The finalizer is in place before the first step runs, wherever this one stands in the list. On deletion the
    cleanups run in reverse order.

    Args:
        name: The finalizer. One with no slash is put under the kind's group, or for a foreign kind under
            `<reconciler>.ctrlfwk.com`.
        cleanup: Takes the context, and may run more than once. It is done when it returns `None` or `True`. Until
            then it returns `False` or `RequeueIn(seconds)`, or raises. A plain `def` runs in a thread.
        dry_run_safe: Let `ctrlfwk plan` run it.
    """
    return _FinalizerStep(name, cleanup, dry_run_safe=dry_run_safe)


def every(
    name: str,
    period: float | _timedelta | str,
    fn: _Callable[[_ContextT, _datetime], _Answer],
    *,
    timezone: str | _tzinfo | None = None,
    dry_run_safe: bool = False,
) -> _step.Step[_ContextT]:
    """Run `fn` when it is due. At other times the later steps go on.

    Args:
        name: Keys the record of its last run, so keep it.
        period: Seconds, a `timedelta`, or a cron expression. A period's first run is at once.
        fn: Takes the context and the time when it was due, and answers as a `Step` does. Until it has succeeded, also
            across a crash, it is called again with the same time.
        timezone: For a cron expression, such as `"Europe/Paris"`. The default is UTC.
        dry_run_safe: Let `ctrlfwk plan` run it, if it is due.
    """
    return _TimerStep(name, period, fn, timezone, dry_run_safe)


def task(
    name: str, fn: _Callable[[_TaskContext[_ObjectT]], _Awaitable[object]]
) -> _step.Step[_Context[_ObjectT, _Any]]:
    """Start one long task for the object, unless it has been started, and go on.

    It is started again, with backoff, if it raises. It is cancelled when the object's generation changes, when the
    object is deleted, paused or released, and when this replica no longer serves it.

    Args:
        name: Names it in logs and metrics.
        fn: An `async def` that takes a `TaskContext`.
    """
    return _TaskStep(name, fn)
