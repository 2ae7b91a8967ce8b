"""The built-in steps, for `Reconciler.get_steps`."""

from collections.abc import Awaitable as _Awaitable
from collections.abc import Callable as _Callable
from typing import Any as _Any

from ctrlfwk._reconcile import step as _step
from ctrlfwk._reconcile.builder import check_built as _check_built
from ctrlfwk._reconcile.context import Context as _Context
from ctrlfwk._reconcile.dependencies.declaration import Dependency as _Dependency
from ctrlfwk._reconcile.outcome import Answer as _Answer
from ctrlfwk._reconcile.resources.declaration import Resource as _Resource

__all__ = [
    "finalizer",
    "reconcile_resource",
    "reconcile_resources",
    "resolve_dependency",
    "resolve_dynamic_dependencies",
]


def resolve_dynamic_dependencies() -> _step.Step:
    """Resolve all that `get_dependencies` gives. It tries every one before it stops; an error outranks a wait."""
    return _step.DependencyStep(None)


def resolve_dependency(dependency: _Dependency) -> _step.Step:
    """Resolve one dependency."""
    return _step.DependencyStep(_check_built(dependency, _Dependency, "steps.resolve_dependency"))


def reconcile_resources() -> _step.Step:
    """Reconcile all that `get_resources` gives, in order. It tries every one before it stops."""
    return _step.ResourceStep(None)


def reconcile_resource(resource: _Resource) -> _step.Step:
    """Reconcile one resource. The steps after it wait until it is ready."""
    return _step.ResourceStep(_check_built(resource, _Resource, "steps.reconcile_resource"))


def finalizer(
    name: str,
    cleanup: _Callable[[_Context[_Any, _Any]], _Answer | bool | _Awaitable[bool]],
    *,
    dry_run_safe: bool = False,
) -> _step.Step:
    """Hold the object's deletion until `cleanup` is done.

    The finalizer is in place before the first step runs, wherever this one stands in the list. On deletion the
    cleanups run in reverse order.

    Args:
        name: The finalizer. One with no slash is put under the kind's group.
        cleanup: Takes the context, and may run more than once. It is done when it returns `None` or `True`. Until
            then it returns `False` or `RequeueIn(seconds)`, or raises. A plain `def` runs in a thread.
        dry_run_safe: Let `ctrlfwk plan` run it.
    """
    return _step.FinalizerStep(name, cleanup, dry_run_safe=dry_run_safe)
