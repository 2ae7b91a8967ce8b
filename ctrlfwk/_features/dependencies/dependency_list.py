"""How an author declares a dependency on whatever a selector finds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Self, overload

from ctrlfwk._client.errors import UnknownKind
from ctrlfwk._engine.context.client import load
from ctrlfwk._engine.context.data import check_output
from ctrlfwk._engine.context.go_names import missing_attribute
from ctrlfwk._engine.outcome.blocker import Blocker, Severity
from ctrlfwk._engine.outcome.results import DependencyResult
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.steps.builder import ContextT, ObjectBuilder, ObjectT
from ctrlfwk._features.dependencies.dependency import Dependency
from ctrlfwk._model.errors import TerminalError, UsageError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Model
from ctrlfwk._model.objects.unstructured import Unstructured
from ctrlfwk._model.selectors.selector import Selector, describe, to_selector


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DependencyList(Dependency):
    _selector: Selector = field(default=Selector())
    _selector_error: str = ""
    """A user's selector that cannot be parsed is reported when its turn comes, like any dependency that fails."""
    _everywhere: bool = False
    _at_least: int = 0
    _is_list = True

    def _describe(self, key: ObjectKey | None) -> str:
        subject = f"the {self._gvk.kind} list" if key is None or not key.name else f"{self._gvk.kind} {key}"
        return f"{self._identifier} ({subject})" if self._identifier else subject

    async def _read(self, state: ReconcileState, result: DependencyResult) -> object:
        """A list that cannot be read is never given as an empty one."""
        session, subject = state.session, self._describe(None)
        if self._selector_error:
            raise TerminalError(self._selector_error)
        try:
            endpoint = await session.discovery.find(self._gvk)
            namespace = self._namespace if endpoint.namespaced and not self._everywhere else ""
            if endpoint.namespaced and not (namespace or self._everywhere):
                raise TerminalError("It is given no namespace. Use with_namespace or with_all_namespaces.")
            result.found = await session.select(endpoint, namespace, self._selector)
        except UnknownKind as error:
            result.blockers.append(Blocker(Severity.WAIT, "DependencyNotFound", f"Waiting for {subject}: {error}"))
            return None
        result.was_read = True
        state.set_output(self, objects := [load(self._model, wire) for wire in result.found])
        if len(objects) < self._at_least:
            found = f"{len(objects)} of at least {self._at_least} match {describe(self._selector)}"
            message = f"Waiting for {subject}: {session.redactor.clean(found)}"
            result.blockers.append(Blocker(Severity.WAIT, "DependencyNotFound", message))
        for wire, obj in zip(result.found, objects, strict=True):
            await self._judge(state, result, wire, obj)
        return objects


class DependencyListBuilder(Generic[ObjectT, ContextT]):
    """Declares a dependency on all objects that match: `DependencyListBuilder(ctx, Pod).with_selector("a=b").build()`.

    They are always watched. The kind is a model class, or a `GVK` for `Unstructured` objects.
    """

    @overload
    def __init__(self, ctx: ContextT, kind: type[ObjectT]) -> None: ...
    @overload
    def __init__(self: "DependencyListBuilder[Unstructured, ContextT]", ctx: ContextT, kind: GVK) -> None: ...
    def __init__(self, ctx: ContextT, kind: type[ObjectT] | GVK) -> None:
        self._builder: ObjectBuilder[ObjectT, ContextT] = ObjectBuilder(ctx, kind, type(self).__name__)

    def with_selector(self, selector: Selector | str | Model | dict[str, Any] | None) -> Self:
        """Which objects: a `Selector`, a string, or a `LabelSelector`. `None` selects nothing, and an empty one all."""
        try:
            self._builder._set("_selector", to_selector(selector))._set("_selector_error", "")
        except UsageError as error:
            self._builder._set("_selector_error", str(error))
        return self

    def with_namespace(self, namespace: str | None) -> Self:
        """Where to look. The default, also for `None` and `""`, is the reconciled object's namespace."""
        self._builder.with_namespace(namespace)
        return self

    def with_all_namespaces(self, everywhere: bool = True) -> Self:
        """Look in every namespace that the operator serves."""
        self._builder._switch("_everywhere", everywhere, "with_all_namespaces")
        return self

    def with_at_least(self, count: int) -> Self:
        """Hold up the next steps until this many are found. By default an empty list will do."""
        if type(count) is not int or count < 0:
            raise UsageError(f"with_at_least takes a whole number, 0 or more, and {count!r} is not.")
        self._builder._set("_at_least", count)
        return self

    def with_wait_for_ready(self, wait: bool = True) -> Self:
        """Hold up the next steps until each one that is found is ready."""
        self._builder.with_wait_for_ready(wait)
        return self

    def with_is_ready_func(self, fn: Callable[[ObjectT], bool]) -> Self:
        """Wait until this holds for each of them, in place of the kind's usual rule."""
        self._builder.with_is_ready_func(fn)
        return self

    def with_readiness_condition(self, fn: Callable[[ObjectT], bool]) -> Self:
        """The same as `with_is_ready_func`."""
        return self.with_is_ready_func(fn)

    def with_output(self, field: str) -> Self:
        """Put the live objects, sorted by namespace and name, into this list field of `ctx.data`."""
        self._builder.with_output(field)
        return self

    def with_before_reconcile(self, fn: Callable[[ContextT], object]) -> Self:
        """Call `fn(ctx)` before the objects are read."""
        self._builder.with_before_reconcile(fn)
        return self

    def with_after_reconcile(self, fn: Callable[[ContextT, list[ObjectT] | None], object]) -> Self:
        """Call `fn(ctx, objects)` afterwards, whatever the outcome. `objects` is `None` if they could not be read."""
        self._builder._set("_after", fn)
        return self

    def with_user_identifier(self, identifier: str) -> Self:
        """What to call the list in logs and messages."""
        self._builder.with_user_identifier(identifier)
        return self

    def build(self) -> Dependency:
        """Check the declaration, and freeze it."""
        fields = self._builder._fields
        if output := fields.get("_output"):
            check_output(self._builder._data_class, output, fields["_model"], "", is_list=True)
        return DependencyList._of(fields | {"_key": ObjectKey("")})

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise missing_attribute(type(self), name)
