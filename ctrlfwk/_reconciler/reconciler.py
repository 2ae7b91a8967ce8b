"""The class that an author subclasses."""

import contextlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, ClassVar, Generic, get_origin

from pydantic.alias_generators import to_snake
from typing_extensions import TypeVar

from ctrlfwk._engine.context.client import Client
from ctrlfwk._engine.context.context import Context
from ctrlfwk._engine.feature import Feature
from ctrlfwk._engine.steps.resource import Resource
from ctrlfwk._engine.steps.resource_step import ResourceStep
from ctrlfwk._engine.steps.step import Step
from ctrlfwk._features.dependencies.dependency import Dependency, DependencyStep
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.objects.kube_object import KubeObject, gvk_of
from ctrlfwk._model.objects.unstructured import Unstructured
from ctrlfwk._model.selectors.selector import Selector
from ctrlfwk._model.type_arguments import type_arguments
from ctrlfwk._reconciler.features import FEATURES
from ctrlfwk._runtime.queue.order import PriorityQueue, Queue

if TYPE_CHECKING:
    from ctrlfwk._features.bundles.bundle import Bundle
    from ctrlfwk._features.outside.provider import Provider
    from ctrlfwk.kinds import PolicyRule

_KindT = TypeVar("_KindT", bound=KubeObject)
_DataT = TypeVar("_DataT", default=None)


class Reconciler(Generic[_KindT, _DataT]):
    """Declares what one kind depends on and owns: `class WidgetReconciler(Reconciler[Widget, WidgetData])`.

    The kind is your own custom resource, a built-in one, another project's, or `Unstructured`. The data class is made
    anew for each reconcile, as `ctx.data`, and may be left out. Every method is optional. The `get_*` methods that take
    a context run on the event loop, and must be quick.
    """

    name: str = ""
    """Keys its field manager, its marks on objects and its metrics. The default is the kind in lower case.

    For a foreign kind the default has a digest of the class and its module too, so give a name before you move those.
    Two reconcilers for one kind must both be named. A named one has its own condition, which Ready sums up.
    """
    kind: GVK | None = None
    """Which kind a `Reconciler[Unstructured]` is for."""
    reads: Sequence[type[KubeObject] | GVK] = ()
    """The kinds that it reads and watches. Like the next five, this feeds the generated RBAC."""
    annotates: Sequence[type[KubeObject] | GVK] = ()
    """The kinds of the dependencies that get the managed-by annotation."""
    owns: "Sequence[type[KubeObject] | GVK | Bundle | Provider[Any]]" = ()
    """The kinds of its children, its bundles and its providers. Children that no record lists are looked for here."""
    patches: Sequence[type[KubeObject] | GVK] = ()
    """The kinds that it may patch, but not create or delete: for `with_fields_only`, or to write to a foreign kind."""
    deletes: Sequence[type[KubeObject] | GVK] = ()
    """The kinds that it does not own, but may delete with `ctx.client.delete`."""
    extra_rules: "Sequence[PolicyRule]" = ()
    """Any other rights that it needs."""
    watch_dependencies: bool = True
    """Set it to False, and the managed-by annotation starts no watch."""
    selector: Selector | str = ""
    """Which objects it serves. A string selects by label."""
    delete_children_on_release: bool = False
    """Whether the children of an object that leaves the selector are deleted. By default they stay."""
    former_field_managers: Sequence[str] = ()
    """The field managers of an operator that this one replaces. Their fields in its resources become its own."""
    max_concurrent_reconciles: int | None = None
    """The most of its reconciles that run at once, within `--max-concurrent-reconciles`."""

    _features: ClassVar[Sequence[type[Feature]]] = FEATURES

    def get_dependencies(self, ctx: Context[_KindT, _DataT]) -> Sequence[Dependency]:
        """What the object consumes and never creates."""
        return []

    def get_resources(self, ctx: Context[_KindT, _DataT]) -> Sequence[Resource]:
        """What the object owns. With the default steps, this is called once the dependencies are resolved."""
        return []

    def get_steps(self, ctx: Context[_KindT, _DataT]) -> Sequence[Step[Context[_KindT, _DataT]]]:
        """What to do, in order. The default resolves the dependencies, then reconciles the resources.

        A list of your own needs those steps too. Without one that has work to do, the object says `UsageError`.
        """
        return _DEFAULT_STEPS

    def get_log_fields(self, custom_resource: _KindT) -> Mapping[str, object]:
        """More fields for every log line about this object."""
        return {}

    def get_watched_fields(self, obj: _KindT, /) -> object:
        """The parts of the object that matter: a change wakes it only when this value differs.

        By default any change wakes a foreign object, and any outside the status wakes one of your own. One of your own
        is always woken by a new generation.
        """
        return obj

    def lifespan(self, client: Client, /) -> AbstractAsyncContextManager[object]:
        """Open pools and sessions before the first reconcile, and close them after the last.

        Write it as an `async def` with one `yield`, under `@contextlib.asynccontextmanager`.
        """
        return contextlib.nullcontext()

    async def get_selector(self, client: Client) -> Selector | str:
        """Work out the selector, once, at start. The default gives `selector`."""
        return self.selector

    def get_queue(self) -> Queue:
        """What orders its waiting objects. The default puts changes ahead of the first list."""
        return PriorityQueue()

    async def listen(self, enqueue: Callable[[ObjectKey], bool]) -> None:
        """Turn outside events, such as a timer or a message, into reconciles by calling `enqueue(key)`.

        It runs beside the reconciles for as long as the Manager does, and is started again if it raises. `enqueue`
        gives False where this replica does not serve the object, and any thread may call it.
        """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, value in list(vars(cls).items()):
            python = "get_steps" if name == "Reconcile" else to_snake(name)
            is_go = name[0].isupper() and not name.isupper() and not isinstance(value, type)
            if name == "GetDependencies" and python not in vars(cls):
                setattr(cls, python, _without_request(getattr(cls, name)))
            elif is_go and hasattr(Reconciler, python):  # Nothing would call it, and nothing would say so.
                raise UsageError(f"{cls.__name__}.{name} is a name from Go ctrlfwk. In Python, use {python}.")
        for method in ("get_dependencies", "get_resources", "get_steps", "get_log_fields", "get_watched_fields"):
            if inspect.iscoroutinefunction(getattr(cls, method)):
                raise UsageError(f"{cls.__name__}.{method} must be a plain `def`. Do slow work in a Step or a hook.")


_DEFAULT_STEPS = (DependencyStep(None), ResourceStep(None))


def _without_request(method: Callable[..., object]) -> Callable[..., object]:
    """In Go, `GetDependencies` is also given the request."""
    if len(inspect.signature(method).parameters) < 3:
        return method
    return lambda self, ctx: method(self, ctx, ObjectKey(ctx.object.name, ctx.object.namespace))


def is_concrete(cls: type[Reconciler[Any, Any]]) -> bool:
    """Whether it names its kind, unlike a base class for other reconcilers."""
    return isinstance(type_arguments(cls, Reconciler)[0], type) and not inspect.isabstract(cls)


def kind_of(reconciler: Reconciler[Any, Any] | type[Reconciler[Any, Any]]) -> type[KubeObject]:
    kind = type_arguments(_class_of(reconciler), Reconciler)[0]
    if not (isinstance(kind, type) and issubclass(kind, KubeObject)):
        name = _class_of(reconciler).__name__
        raise UsageError(f"{name} names no kind. Declare it as `class {name}(Reconciler[MyKind])`.")
    return kind


def reconciled_gvk(reconciler: Reconciler[Any, Any] | type[Reconciler[Any, Any]]) -> GVK:
    if not issubclass(model := kind_of(reconciler), Unstructured):
        return gvk_of(model)
    if not isinstance(gvk := reconciler.kind, GVK):
        raise UsageError(
            f"{_class_of(reconciler).__name__} reconciles Unstructured objects, and names no kind. "
            'Give it one, as in `kind = GVK("example.com", "v1", "Thing")`.'
        )
    return gvk


def _class_of(reconciler: Reconciler[Any, Any] | type[Reconciler[Any, Any]]) -> type:
    return reconciler if isinstance(reconciler, type) else type(reconciler)


def data_class_of(reconciler: Reconciler[Any, Any]) -> type[Any]:
    data = type_arguments(type(reconciler), Reconciler)[1]
    data = get_origin(data) or data
    return data if isinstance(data, type) and data is not Any else type(None)
