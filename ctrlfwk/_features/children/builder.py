"""How an author declares a resource."""

from collections.abc import Callable
from typing import Self

from ctrlfwk._engine.steps.builder import ContextT, ObjectBuilder, ObjectT, quick
from ctrlfwk._engine.steps.resource import Resource, ResourceOptions
from ctrlfwk._features.children.lifecycle import ChildResource
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.objects.unstructured import Unstructured

_ABOUT_WHOLE_OBJECTS = {
    "_create_only": "with_create_only",
    "_retain": "with_retain",
    "_recreate": "with_recreate_on_immutable_change",
    "_delete_on_finalize": "with_require_manual_deletion_for_finalize",
    "_after_create": "with_after_create",
    "_after_delete": "with_after_delete",
}
_HOLD_USERS_DATA = {
    ("", "PersistentVolumeClaim"),
    ("", "Namespace"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
}


class ResourceBuilder(ObjectBuilder[ObjectT, ContextT], ResourceOptions[ObjectT, ContextT]):
    """Declares a resource: `ResourceBuilder(ctx, ConfigMap).with_name("web").with_mutator(...).build()`."""

    def __init__(self, ctx: ContextT, kind: type[ObjectT]) -> None:
        super().__init__(ctx, kind)

    def with_mutator(self, fn: Callable[[ObjectT | None], ObjectT]) -> Self:
        """`fn` gets the live object, or `None`, to look at. It returns a new one with just the fields to own."""
        return self._set("_mutator", quick(fn, "with_mutator"))

    def with_require_manual_deletion_for_finalize(self, required: Callable[[ObjectT], bool] | bool = True) -> Self:
        """Delete it, and see it gone, before the owner goes. A function is asked about the live object then."""
        if callable(required):
            quick(required, "with_require_manual_deletion_for_finalize")
        return self._set("_delete_on_finalize", required)

    def with_can_be_paused(self, can: bool = True) -> Self:
        """Leave it as it is while it has the label `ctrlfwk.com/pause`."""
        return self._switch("_can_be_paused", can, "with_can_be_paused")

    def with_create_only(self, create_only: bool = True) -> Self:
        """Call the mutator only to create it, and leave it to others afterwards. The output is the live object."""
        return self._switch("_create_only", create_only, "with_create_only")

    def with_retain(self, retain: bool = True) -> Self:
        """No owner reference, pruning or cleanup. The default for PersistentVolumeClaims, CRDs and Namespaces."""
        return self._switch("_retain", retain, "with_retain")

    def with_fields_only(self, fields_only: bool = True) -> Self:
        """Own just the mutator's fields, in an object that is someone else's. It is never created or deleted."""
        return self._switch("_fields_only", fields_only, "with_fields_only")

    def with_adopt(self, adopt: bool = True) -> Self:
        """Take over an object that has no other owner or, with `with_fields_only`, fields that have one."""
        return self._switch("_adopt", adopt, "with_adopt")

    def with_recreate_on_immutable_change(self, recreate: bool = True, *, orphan: bool = False) -> Self:
        """Delete it and create it anew when a field that cannot be changed must change, unless it is retained.

        With `orphan`, what it owns is kept, as with `kubectl delete --cascade=orphan`: a StatefulSet's pods run on.
        """
        method = "with_recreate_on_immutable_change"
        return self._switch("_recreate", recreate, method)._switch("_orphan", orphan, method)

    def with_after_create(self, fn: Callable[[ContextT, ObjectT], object]) -> Self:
        """Call `fn(ctx, obj)` once it is created. Like the next two, it is called until it has succeeded."""
        return self._set("_after_create", fn)

    def with_after_update(self, fn: Callable[[ContextT, ObjectT], object]) -> Self:
        """Call `fn(ctx, obj)` once an apply has changed it."""
        return self._set("_after_update", fn)

    def with_after_delete(self, fn: Callable[[ContextT, ObjectT], object]) -> Self:
        """Call `fn(ctx, obj)` once the operator has deleted it: to skip it, to recreate it or to finalize."""
        return self._set("_after_delete", fn)

    def with_after_finalize(self, fn: Callable[[ContextT, ObjectT | None], object]) -> Self:
        """Call `fn(ctx, obj)` before the owner goes, and hold the deletion until it succeeds."""
        return self._set("_after_finalize", fn)

    def build(self) -> Resource:
        """Check the declaration, and freeze it."""
        fields = self._fields
        self._check()
        if fields.get("_retain") and fields.get("_delete_on_finalize"):
            raise UsageError("with_retain keeps what with_require_manual_deletion_for_finalize deletes. Drop one.")
        if fields.get("_retain") and fields.get("_recreate"):
            raise UsageError("with_retain keeps what with_recreate_on_immutable_change deletes. Drop one.")
        if fields.get("_fields_only"):
            for field, method in _ABOUT_WHOLE_OBJECTS.items():
                if fields.get(field):
                    raise UsageError(f"{method} is for a whole object, and with_fields_only owns none. Drop one.")
            fields.setdefault("_wait", False)  # Whether the object is ready is its own controller's concern.
        gvk, retain = fields["_gvk"], fields.get("_retain")
        if retain is None:
            retain = (gvk.group, gvk.kind) in _HOLD_USERS_DATA and not fields.get("_delete_on_finalize")
        fields["_is_retained"] = retain
        return ChildResource(**fields)


class UntypedResourceBuilder(ResourceBuilder[Unstructured, ContextT]):
    """Declares a resource of a kind that has no model. The object is an `Unstructured`."""

    def __init__(self, ctx: ContextT, gvk: GVK) -> None:
        ObjectBuilder.__init__(self, ctx, gvk)


NewResourceBuilder = ResourceBuilder
"""The name that `ResourceBuilder` has in Go."""
NewUntypedResourceBuilder = UntypedResourceBuilder
"""The name that `UntypedResourceBuilder` has in Go."""
