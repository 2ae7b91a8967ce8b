"""How an author declares a thing outside the cluster."""

from collections.abc import Callable
from typing import Self, cast

from ctrlfwk._engine.context.context import Context
from ctrlfwk._engine.steps.builder import ContextT, check_built, quick
from ctrlfwk._engine.steps.resource import Resource, ResourceOptions
from ctrlfwk._features.outside.declaration import ThingDeclaration
from ctrlfwk._features.outside.lifecycle import OutsideResource
from ctrlfwk._features.outside.provider import Provider, ThingT, model_of_provider
from ctrlfwk._features.outside.things import gvk_of_provider
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.objects.kube_object import KubeObject


class OutsideResourceBuilder(ResourceOptions[ThingT, ContextT]):
    """Declares a thing outside the cluster: `OutsideResourceBuilder(ctx, self.roles).with_name("shop").build()`."""

    def __init__(self, ctx: ContextT, provider: Provider[ThingT]) -> None:
        if not (isinstance(ctx, Context) and isinstance(provider, Provider)):
            raise UsageError("OutsideResourceBuilder takes the context and a provider's instance: (ctx, self.roles).")
        super().__init__(ctx, gvk_of_provider(provider), model_of_provider(cast(type, type(provider))), "")
        self._fields |= {"_provider": provider, "_is_retained": getattr(provider, "holds_data", True)}

    def with_mutator(self, fn: Callable[[ThingT | None], ThingT]) -> Self:
        """`fn` gets the live thing, or `None`, to look at. It returns one with just the fields to keep."""
        return self._set("_mutator", quick(fn, "with_mutator"))

    def with_connection(self, connection: KubeObject | Resource | None) -> Self:
        """The live object, or the child, that says how to reach the system. It is kept from going while it is needed.

        With `None` the thing waits, and a deletion uses the connection that it last had.
        """
        if isinstance(connection, KubeObject) and not connection.metadata.uid:
            raise UsageError("with_connection takes a live object, such as an output in ctx.data. This one has no UID.")
        if connection is not None and not isinstance(connection, KubeObject):
            self._after_child(connection, "with_connection")
        return self._set("_needs_connection", True)._set("_connection", connection)

    def with_inside(self, child: Resource) -> Self:
        """It lives in this child, and waits for it. If both are to go, a failure to delete it holds nothing up."""
        return self._after_child(child, "with_inside")._set("_inside", child)

    def with_retain(self, retain: bool = True) -> Self:
        """Never delete it. The default is the provider's `holds_data`."""
        return self._switch("_is_retained", retain, "with_retain")

    def with_adopt(self, adopt: bool = True) -> Self:
        """Take over a thing of this name that has no mark."""
        return self._switch("_adopt", adopt, "with_adopt")

    def with_create_only(self, create_only: bool = True) -> Self:
        """Call the mutator only to create it. The output is the live thing."""
        return self._switch("_create_only", create_only, "with_create_only")

    def build(self) -> Resource:
        """Check the declaration, and freeze it."""
        if not getattr(key := self._fields.get("_key"), "name", None) or not isinstance(key and key.name, str):
            raise UsageError(f"The {self._fields['_gvk'].kind} has no name. Give one with with_name.")
        self._check()
        return OutsideResource(**self._fields)

    def _after_child(self, child: object, method: str) -> Self:
        if isinstance(built := check_built(child, Resource, method), ThingDeclaration):
            raise UsageError(f"{method} takes an object in the cluster. To order two things, use with_depends_on.")
        return self.with_depends_on(built)
