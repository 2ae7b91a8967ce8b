"""The steps that resolve dependencies and reconcile resources."""

from typing import Any

from ctrlfwk._engine.steps.step import Step
from ctrlfwk._features.children.builder import Resource
from ctrlfwk._features.dependencies.dependency import Dependency


class DependencyStep(Step[Any]):
    """Resolves one dependency, or with `None` all that `get_dependencies` gives."""

    __slots__ = ("_dependency",)

    def __init__(self, dependency: Dependency | None) -> None:
        self.name = "resolve_dependency" if dependency else "resolve_dynamic_dependencies"
        self._dependency = dependency


class ResourceStep(Step[Any]):
    """Reconciles these resources, or with `None` all that `get_resources` gives."""

    __slots__ = ("_concurrency", "_resources")

    def __init__(
        self, resources: list[Resource] | None, name: str = "reconcile_resources", concurrency: int = 1
    ) -> None:
        self.name = name
        self._resources = resources
        self._concurrency = concurrency


def as_step(step: Step) -> Step:
    """A built dependency or resource stands for the step that has just that one."""
    if isinstance(step, Resource):
        return ResourceStep([step], "reconcile_resource")
    return DependencyStep(step) if isinstance(step, Dependency) else step
