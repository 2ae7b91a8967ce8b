"""How an author declares a dependency: on one object, or on whatever a selector finds."""

import contextlib
from collections.abc import Callable
from typing import Any, Self, overload

from ctrlfwk._engine.context.data import check_output
from ctrlfwk._engine.steps.builder import Builder, ContextT, ObjectBuilder, ObjectT, kind_and_namespace
from ctrlfwk._features.dependencies.dependency import Dependency, DependencyList
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Model
from ctrlfwk._model.objects.unstructured import Unstructured
from ctrlfwk._model.selectors.selector import Selector, to_selector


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
        return Dependency(**self._fields)


NewDependencyBuilder = DependencyBuilder
"""The name that `DependencyBuilder` has in Go."""


class UntypedDependencyBuilder(DependencyBuilder[Unstructured, ContextT]):
    """Declares a dependency on a kind that has no model. The object is an `Unstructured`."""

    def __init__(self, ctx: ContextT, gvk: GVK) -> None:
        ObjectBuilder.__init__(self, ctx, gvk)


NewUntypedDependencyBuilder = UntypedDependencyBuilder
"""The name that `UntypedDependencyBuilder` has in Go."""


class DependencyListBuilder(Builder[ObjectT, ContextT]):
    """Declares a dependency on all objects that match: `DependencyListBuilder(ctx, Pod).with_selector("a=b").build()`.

    They are always watched, and a wait is for each of them. The kind is a model class, or a `GVK`.
    """

    @overload
    def __init__(self, ctx: ContextT, kind: type[ObjectT]) -> None: ...
    @overload
    def __init__(self: "DependencyListBuilder[Unstructured, ContextT]", ctx: ContextT, kind: GVK) -> None: ...
    def __init__(self, ctx: ContextT, kind: type[ObjectT] | GVK) -> None:
        super().__init__(ctx, *kind_and_namespace(self, ctx, kind))

    def with_selector(self, selector: Selector | str | Model | dict[str, Any] | None) -> Self:
        """Which objects: a `Selector`, a string, or a `LabelSelector`. `None` selects nothing, and an empty one all."""
        with contextlib.suppress(UsageError):  # Parsed now, since the caller may go on to edit what it has given.
            selector = to_selector(selector)
        return self._set("_selector", selector)

    def with_namespace(self, namespace: str | None) -> Self:
        """Where to look. The default, also for `None` and `""`, is the reconciled object's namespace."""
        return self._set("_namespace", namespace) if namespace else self

    def with_all_namespaces(self, everywhere: bool = True) -> Self:
        """Look in every namespace that the operator serves."""
        return self._switch("_everywhere", everywhere, "with_all_namespaces")

    def with_at_least(self, count: int) -> Self:
        """Hold up the next steps until this many are found. By default an empty list will do."""
        if type(count) is not int or count < 0:
            raise UsageError(f"with_at_least takes a whole number, 0 or more, and {count!r} is not.")
        return self._set("_at_least", count)

    def with_after_reconcile(self, fn: Callable[[ContextT, list[ObjectT] | None], object]) -> Self:
        """Call `fn(ctx, objects)` afterwards, whatever the outcome. `objects` is `None` if they could not be read."""
        return self._set("_after", fn)

    def build(self) -> Dependency:
        """Check the declaration, and freeze it."""
        if output := self._fields.get("_output"):
            check_output(self._data_class, output, self._fields["_model"], "", is_list=True)
        return DependencyList(**self._fields, _key=ObjectKey(""))
