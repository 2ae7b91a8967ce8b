"""Answers a name from Go ctrlfwk with ours, so that none is silently ignored."""

import re

from ctrlfwk._model.errors import UsageError

_BUILT_IN = "nothing: the executor does this by itself"

# The Go names whose Python name is not simply their snake_case.
RENAMED = {
    "GenericDependency": "Dependency",
    "GenericResource": "Resource",
    "ContextWithData": "Context[MyKind, MyData]",
    "NewContext": "the `ctx` that each method is given",
    "NewContextWithData": "the `ctx` that each method is given",
    "ReconcilerWithDependencies": "Reconciler",
    "ReconcilerWithResources": "Reconciler",
    "ReconcilerWithWatcher": "Reconciler",
    "ReconcilerWithEventRecorder": "Reconciler",
    "NewWatchCache": _BUILT_IN,
    "NewStepper": "get_steps",
    "NewStepperFor": "get_steps",
    "NewStep": "Step",
    "NewFindControllerCustomResourceStep": _BUILT_IN,
    "NewEndStep": _BUILT_IN,
    "NewReadyConditionFinalStep": _BUILT_IN,
    "SetReadyCondition": _BUILT_IN,
    "PatchCustomResourceStatus": _BUILT_IN,
    "NewResolveDynamicDependenciesStep": "steps.resolve_dynamic_dependencies",
    "NewResolveDependencyStep": "steps.resolve_dependency",
    "NewReconcileResourcesStep": "steps.reconcile_resources",
    "NewReconcileResourceStep": "steps.reconcile_resource",
    "NewAddFinalizerStep": "steps.finalizer",
    "NewExecuteFinalizerStep": "steps.finalizer",
    "ResultSuccess": "`return None`",
    "ResultEarlyReturn": "EarlyReturn",
    "ResultRequeueIn": "RequeueIn",
    "ResultInError": "`raise`",
    "SetReadyConditionFromResult": _BUILT_IN,
    "StepResult": "None, EarlyReturn or RequeueIn",
    "WatchCache": _BUILT_IN,
    "SetupWatch": _BUILT_IN,
    "NewWatchCacheOptionsBuilder": "Settings(namespace=...) and Reconciler.selector",
    "NewWatchCacheByObjectBuilder": "Settings(namespace=...) and Reconciler.selector",
    "GetCleanCustomResource": _BUILT_IN,
    "SetCustomResource": _BUILT_IN,
    "LabelReconciliationPaused": 'the text "ctrlfwk.com/pause"',
    "GetContract": "Unstructured.contract",
    "GetCustomResource": "custom_resource",
    "WithCanBePausedFunc": "with_can_be_paused",
    "WithMutatorErrorHandler": "try and except inside with_mutator",
    "Reconcile": "get_steps",
    "SetupWithManager": "Manager(MyReconciler())",
    "For": "Reconciler[MyKind]",
}


def python_name(owner: type, name: str) -> str | None:
    """What to use on this class in place of a Go name, or `None` if it is no such name."""
    if not name[:1].isupper() or name.isupper():
        return None
    snake = re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()
    return RENAMED.get(name) or (snake if hasattr(owner, snake) else None)


def advice(name: str, python: str) -> str:
    return f"{name} is a name from Go ctrlfwk. In Python, use {python}."


def missing_attribute(owner: type, name: str) -> AttributeError:
    python = python_name(owner, name)
    return AttributeError(advice(name, python) if python else f"{owner.__name__} has no attribute {name!r}")


def refuse_go_methods(subclass: type, base: type) -> None:
    for name, value in vars(subclass).items():
        if name != "GetDependencies" and not isinstance(value, type) and (python := python_name(base, name)):
            raise UsageError(f"{subclass.__name__}.{advice(name, python)}")
