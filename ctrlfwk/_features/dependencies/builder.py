"""How an author declares a dependency."""

from typing import Self

from ctrlfwk._engine.steps.builder import ContextT, ObjectBuilder, ObjectT
from ctrlfwk._features.dependencies.dependency import Dependency
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.objects.unstructured import Unstructured


class DependencyBuilder(ObjectBuilder[ObjectT, ContextT]):
    """Declares a dependency: `DependencyBuilder(ctx, Secret).with_name("db").build()`."""

    def __init__(self, ctx: ContextT, kind: type[ObjectT]) -> None:
        super().__init__(ctx, kind)

    def with_optional(self, optional: bool = True) -> Self:
        """Go on when it is missing, or its CRD is. The output is then `None`."""
        return self._switch("_optional", optional, "with_optional")

    def with_add_managed_by_annotation(self, add: bool = True) -> Self:
        """Watch it, and name the custom resource in its managed-by annotation for as long as it is declared."""
        return self._switch("_managed_by", add, "with_add_managed_by_annotation")

    def with_watch(self, watch: bool = True) -> Self:
        """Watch it, with no annotation and no finalizer."""
        return self._switch("_watch", watch, "with_watch")

    def build(self) -> Dependency:
        """Check the declaration, and freeze it."""
        self._check("the dependency is optional" if self._fields.get("_optional") else "")
        return Dependency._of(self._fields)


NewDependencyBuilder = DependencyBuilder
"""The name that `DependencyBuilder` has in Go."""


class UntypedDependencyBuilder(DependencyBuilder[Unstructured, ContextT]):
    """Declares a dependency on a kind that has no model. The object is an `Unstructured`."""

    def __init__(self, ctx: ContextT, gvk: GVK) -> None:
        ObjectBuilder.__init__(self, ctx, gvk)


NewUntypedDependencyBuilder = UntypedDependencyBuilder
"""The name that `UntypedDependencyBuilder` has in Go."""
