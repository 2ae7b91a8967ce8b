"""Kubernetes operators in Python: declare what a custom resource depends on and what it owns."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

if _TYPE_CHECKING:
    from ctrlfwk import steps
    from ctrlfwk._client.errors import ApiError
    from ctrlfwk._engine.context.answer import EarlyReturn, RequeueIn
    from ctrlfwk._engine.context.client import Client
    from ctrlfwk._engine.context.context import Context
    from ctrlfwk._engine.steps.step import Step
    from ctrlfwk._features.background.task import TaskContext
    from ctrlfwk._features.bundles.bundle import Bundle
    from ctrlfwk._features.children.builder import (
        NewResourceBuilder,
        NewUntypedResourceBuilder,
        Resource,
        ResourceBuilder,
        UntypedResourceBuilder,
    )
    from ctrlfwk._features.children.roll import roll_on_change
    from ctrlfwk._features.dependencies.dependency import (
        Dependency,
        DependencyBuilder,
        NewDependencyBuilder,
        NewUntypedDependencyBuilder,
        UntypedDependencyBuilder,
    )
    from ctrlfwk._features.dependencies.dependency_list import DependencyListBuilder
    from ctrlfwk._manager.election.leadership import Leadership
    from ctrlfwk._manager.manager import Manager
    from ctrlfwk._manager.settings import Settings
    from ctrlfwk._model.errors import TerminalError, UsageError
    from ctrlfwk._model.identity import GVK, ObjectKey, child_name
    from ctrlfwk._model.markers import Column, Immutable, ListMap, Rule, Scale
    from ctrlfwk._model.model import Model
    from ctrlfwk._model.objects.custom_resource import CustomResource
    from ctrlfwk._model.objects.kube_object import KubeObject
    from ctrlfwk._model.objects.status import Condition, Status
    from ctrlfwk._model.objects.unstructured import Unstructured
    from ctrlfwk._model.selectors.selector import Selector
    from ctrlfwk._model.units.duration import Duration
    from ctrlfwk._model.units.quantity import parse_quantity
    from ctrlfwk._reconciler.reconciler import Reconciler
    from ctrlfwk._runtime.queue.order import Queue
    from ctrlfwk._webhook.admission.request import AdmissionRequest, Deny
    from ctrlfwk._webhook.admission.webhook import Webhook
    from ctrlfwk._webhook.conversion.conversion import Conversion
    from ctrlfwk.kinds._overlay import overlay

__all__ = [
    "GVK", "AdmissionRequest", "ApiError", "Bundle", "Client", "Column", "Condition", "Context", "Conversion",
    "CustomResource", "Deny", "Dependency", "DependencyBuilder", "DependencyListBuilder", "Duration", "EarlyReturn",
    "Immutable", "KubeObject", "Leadership", "ListMap", "Manager", "Model", "NewDependencyBuilder",
    "NewResourceBuilder", "NewUntypedDependencyBuilder", "NewUntypedResourceBuilder", "ObjectKey", "Queue",
    "Reconciler", "RequeueIn", "Resource", "ResourceBuilder", "Rule", "Scale", "Selector", "Settings", "Status", "Step",
    "TaskContext", "TerminalError", "Unstructured", "UntypedDependencyBuilder", "UntypedResourceBuilder", "UsageError",
    "Webhook", "child_name", "overlay", "parse_quantity", "roll_on_change", "steps",
]  # fmt: skip

# Each name loads on first use, so that `ctrlfwk --help` and the pytest plugin import next to nothing.
_MODULES = {
    "_client.errors": ("ApiError",),
    "_manager.election.leadership": ("Leadership",),
    "_manager.manager": ("Manager",),
    "_manager.settings": ("Settings",),
    "_model.objects.custom_resource": ("CustomResource",),
    "_model.units.duration": ("Duration",),
    "_model.errors": ("TerminalError", "UsageError"),
    "_model.identity": ("GVK", "ObjectKey", "child_name"),
    "_model.objects.kube_object": ("KubeObject",),
    "_model.markers": ("Column", "Immutable", "ListMap", "Rule", "Scale"),
    "_model.model": ("Model",),
    "_model.units.quantity": ("parse_quantity",),
    "_model.selectors.selector": ("Selector",),
    "_model.objects.status": ("Condition", "Status"),
    "_model.objects.unstructured": ("Unstructured",),
    "_features.background.task": ("TaskContext",),
    "_engine.context.client": ("Client",),
    "_engine.context.context": ("Context",),
    "_features.dependencies.dependency": (
        "Dependency",
        "DependencyBuilder",
        "NewDependencyBuilder",
        "NewUntypedDependencyBuilder",
        "UntypedDependencyBuilder",
    ),
    "_engine.context.answer": ("EarlyReturn", "RequeueIn"),
    "_reconciler.reconciler": ("Reconciler",),
    "_features.bundles.bundle": ("Bundle",),
    "_features.dependencies.dependency_list": ("DependencyListBuilder",),
    "_features.children.builder": (
        "NewResourceBuilder",
        "NewUntypedResourceBuilder",
        "Resource",
        "ResourceBuilder",
        "UntypedResourceBuilder",
    ),
    "_features.children.roll": ("roll_on_change",),
    "_engine.steps.step": ("Step",),
    "_runtime.queue.order": ("Queue",),
    "_webhook.admission.request": ("AdmissionRequest", "Deny"),
    "_webhook.admission.webhook": ("Webhook",),
    "_webhook.conversion.conversion": ("Conversion",),
    "kinds._overlay": ("overlay",),
}

if not _TYPE_CHECKING:  # Or type checkers would accept any name.

    def __getattr__(name: str) -> object:
        if name == "steps":
            return _import_module("ctrlfwk.steps")
        for module, names in _MODULES.items():
            if name in names:
                value = globals()[name] = getattr(_import_module(f"ctrlfwk.{module}"), name)
                return value
        go_names = _import_module("ctrlfwk._engine.context.go_names") if name[:1].isupper() else None
        if go_names and name in go_names.RENAMED:
            # `from ctrlfwk import X` would replace the text of an AttributeError with its own.
            raise ImportError(go_names.advice(name, go_names.RENAMED[name]))
        raise AttributeError(f"module 'ctrlfwk' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
