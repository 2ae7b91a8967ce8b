"""The class that an author subclasses."""

import contextlib
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, get_args, get_origin

from typing_extensions import TypeVar

from ctrlfwk._engine.context.client import Client
from ctrlfwk._engine.context.context import Context
from ctrlfwk._engine.context.go_names import refuse_go_methods
from ctrlfwk._engine.steps.resource_step import DependencyStep, ResourceStep
from ctrlfwk._engine.steps.step import Step
from ctrlfwk._features.bundles.bundle import Bundle
from ctrlfwk._features.children.builder import Resource
from ctrlfwk._features.dependencies.dependency import Dependency
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey, parse_gvk
from ctrlfwk._model.objects.custom_resource import is_foreign
from ctrlfwk._model.objects.kube_object import KubeObject, gvk_of
from ctrlfwk._model.objects.unstructured import Unstructured
from ctrlfwk._model.selectors.selector import Selector
from ctrlfwk._runtime.queue.order import PriorityQueue, Queue

if TYPE_CHECKING:
    from ctrlfwk.kinds import PolicyRule

_KindT = TypeVar("_KindT", bound=KubeObject)
_DataT = TypeVar("_DataT", default=None)

_NAME = re.compile(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?")

# What came after 1.0 is not declared on the class, where it would hide a mixin's member of that name, become the
# default of a dataclass's field, and fail the type check of a subclass that uses the name for something else.
OPTIONAL_MEMBERS: Mapping[str, object] = {
    "kind": None,
    "patches": (),
    "deletes": (),
    "former_field_managers": (),
    "delete_children_on_release": False,
    "max_concurrent_reconciles": None,
    "get_watched_fields": None,
    "lifespan": None,
}


class Reconciler(Generic[_KindT, _DataT]):
    """Declares what one kind depends on and owns: `class WidgetReconciler(Reconciler[Widget, WidgetData])`.

    The kind is your own custom resource, a built-in one, another project's, or `Unstructured`. The data class is made
    anew for each reconcile, as `ctx.data`, and may be left out. Every method is optional. The `get_*` methods that take
    a context run on the event loop, and must be quick.

    A subclass may also define the following, which it does not inherit: they take no `@override` and no `super()`.

    Attributes:
        kind (GVK): Which kind a `Reconciler[Unstructured]` is for.
        patches (Sequence[type[KubeObject] | GVK]): The kinds that it may patch, but not create or delete: for
            `with_fields_only`, or to write to a foreign kind. Like `reads`, this feeds the generated RBAC.
        deletes (Sequence[type[KubeObject] | GVK]): The kinds that it does not own, but may delete with
            `ctx.client.delete`. So does this.
        former_field_managers (Sequence[str]): The field managers of an operator that this one replaces. Their fields in
            its resources become its own.
        delete_children_on_release (bool): Whether the children of an object that leaves the selector are deleted. By
            default they stay.
        max_concurrent_reconciles (int): The most of its reconciles that run at once, within
            `--max-concurrent-reconciles`.
        get_watched_fields (Callable): `def get_watched_fields(self, obj)` gives the parts of the object that matter,
            and a change wakes it only when this value differs. Without it, any change wakes a foreign object, and any
            outside the status wakes one of your own. One of your own is always woken by a new generation.
        lifespan (Callable): `async def lifespan(self, client)`, an async context manager, opens pools and sessions
            before the first reconcile, and closes them after the last.
    """

    name: str = ""
    """Keys its field manager, its marks on objects and its metrics. The default is the kind in lower case.

    Two reconcilers for one kind must both be named. A named one has its own condition, which Ready sums up.
    """
    reads: Sequence[type[KubeObject] | GVK] = ()
    """The kinds that it reads and watches. Like the next three, this feeds the generated RBAC."""
    annotates: Sequence[type[KubeObject] | GVK] = ()
    """The kinds of the dependencies that get the managed-by annotation."""
    owns: Sequence[type[KubeObject] | GVK | Bundle] = ()
    """The kinds of its resources, and its bundles. Children that no inventory lists are looked for in these."""
    extra_rules: "Sequence[PolicyRule]" = ()
    """Any other rights that it needs."""
    watch_dependencies: bool = True
    """Set it to False, and the managed-by annotation starts no watch."""
    selector: Selector | str = ""
    """Which objects it serves. A string selects by label."""

    _type_arguments: ClassVar[tuple[Any, ...]]

    def get_dependencies(self, ctx: Context[_KindT, _DataT]) -> Sequence[Dependency]:
        """What the object consumes and never creates."""
        return []

    def get_resources(self, ctx: Context[_KindT, _DataT]) -> Sequence[Resource]:
        """What the object owns. With the default steps, this is called once the dependencies are resolved."""
        return []

    def get_steps(self, ctx: Context[_KindT, _DataT]) -> Sequence[Step[Context[_KindT, _DataT]]]:
        """What to do, in order. The default resolves the dependencies, then reconciles the resources."""
        return _DEFAULT_STEPS

    def get_log_fields(self, custom_resource: _KindT) -> Mapping[str, object]:
        """More fields for every log line about this object."""
        return {}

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
        refuse_go_methods(cls, Reconciler)
        for base in vars(cls).get("__orig_bases__", ()):
            parent = get_origin(base)
            if isinstance(parent, type) and issubclass(parent, Reconciler):
                given = dict(zip(vars(parent)["__parameters__"], get_args(base), strict=False))
                cls._type_arguments = tuple(given.get(argument, argument) for argument in parent._type_arguments)
        if "GetDependencies" in vars(cls):
            _adopt_go_method(cls)
        for method in ("get_dependencies", "get_resources", "get_steps", "get_log_fields"):
            if inspect.iscoroutinefunction(getattr(cls, method)):
                raise UsageError(f"{cls.__name__}.{method} must be a plain `def`. Do slow work in a Step or a hook.")


Reconciler._type_arguments = vars(Reconciler)["__parameters__"]
_DEFAULT_STEPS = (DependencyStep(None), ResourceStep(None))


def _adopt_go_method(cls: type[Any]) -> None:
    if "get_dependencies" in vars(cls):
        raise UsageError(f"{cls.__name__} has both GetDependencies and get_dependencies. Keep one.")
    method = cls.GetDependencies
    if len(inspect.signature(method).parameters) < 3:
        cls.get_dependencies = method
    else:  # In Go it is also given the request.
        cls.get_dependencies = lambda self, ctx: method(
            self, ctx, ObjectKey(ctx.custom_resource.name, ctx.custom_resource.namespace)
        )


def is_concrete(cls: type[Reconciler[Any, Any]]) -> bool:
    """Whether it names its kind, unlike a base class for other reconcilers."""
    return isinstance(cls._type_arguments[0], type) and not inspect.isabstract(cls)


def kind_of(reconciler: Reconciler[Any, Any] | type[Reconciler[Any, Any]]) -> type[KubeObject]:
    kind = reconciler._type_arguments[0]
    if not (isinstance(kind, type) and issubclass(kind, KubeObject)):
        name = _class_name(reconciler)
        raise UsageError(f"{name} names no kind. Declare it as `class {name}(Reconciler[MyKind])`.")
    return kind


def member_of(reconciler: object, name: str) -> Any:
    """A member's value, or the default of an optional one. That may be anything in a reconciler written for 1.0."""
    if name not in OPTIONAL_MEMBERS:
        return getattr(reconciler, name)
    return getattr(reconciler, name, OPTIONAL_MEMBERS[name])


def reconciled_gvk(reconciler: Reconciler[Any, Any] | type[Reconciler[Any, Any]]) -> GVK:
    if not issubclass(model := kind_of(reconciler), Unstructured):
        return gvk_of(model)
    if not isinstance(gvk := member_of(reconciler, "kind"), GVK):
        raise UsageError(
            f"{_class_name(reconciler)} reconciles Unstructured objects, and names no kind. "
            'Give it one, as in `kind = GVK("example.com", "v1", "Thing")`.'
        )
    return gvk


def _class_name(reconciler: Reconciler[Any, Any] | type[Reconciler[Any, Any]]) -> str:
    return (reconciler if isinstance(reconciler, type) else type(reconciler)).__name__


def kinds_in(reconciler: Reconciler[Any, Any], attribute: str, *, with_named_namespace: bool = True) -> list[GVK]:
    """The kinds in `owns`, `patches` or `deletes`. Anything else there is passed over: the manifest checks them."""
    given, kinds = member_of(reconciler, attribute), []
    for each in given if isinstance(given, Sequence) else ():
        with contextlib.suppress(UsageError):
            if isinstance(each, Bundle):
                for wire in (document.object for document in each._documents()):
                    if with_named_namespace or not wire["metadata"].get("namespace"):
                        kinds.append(parse_gvk(wire["apiVersion"], wire["kind"]))
            else:
                kinds.append(gvk_of(each))
    return list(dict.fromkeys(kinds))


def narrows_watch(reconciler: Reconciler[Any, Any]) -> bool:
    """Whether it has a `get_watched_fields`. In one written for 1.0, that name may stand for something else."""
    if not callable(method := member_of(reconciler, "get_watched_fields")):
        return False
    is_async, parameters = inspect.iscoroutinefunction(method), list(inspect.signature(method).parameters)
    if is_async and is_foreign(kind_of(reconciler)):
        raise UsageError(f"{_class_name(reconciler)}.get_watched_fields must be a plain `def`.")
    return not is_async and len(parameters) == 1 and parameters[0] not in ("ctx", "context")


def default_lease_name(reconciler: Reconciler[Any, Any]) -> str:
    return f"{name_of(reconciler)}.{reconciled_gvk(reconciler).group}".rstrip(".")


def data_class_of(reconciler: Reconciler[Any, Any]) -> type[Any]:
    data = reconciler._type_arguments[1]
    data = get_origin(data) or data
    return data if isinstance(data, type) and data is not Any else type(None)


def name_of(reconciler: Reconciler[Any, Any]) -> str:
    name = reconciler.name or reconciled_gvk(reconciler).kind.lower()
    if not _NAME.fullmatch(name):
        raise UsageError(
            f"{type(reconciler).__name__}.name is {name!r}, and goes into labels. "
            "Use up to 63 lower-case letters, digits and dashes, starting with a letter."
        )
    return name


def check_together(reconcilers: Sequence[Reconciler[Any, Any]]) -> None:
    """Refuse reconcilers that would take each other's marks for their own."""
    for index, reconciler in enumerate(reconcilers):
        if not isinstance(reconciler, Reconciler):
            raise UsageError(f"{reconciler!r} is no Reconciler instance. Pass one, as in Manager(WidgetReconciler()).")
        name, gvk = name_of(reconciler), reconciled_gvk(reconciler)
        for other in reconcilers[:index]:
            pair = f"{type(other).__name__} and {type(reconciler).__name__}"
            other_gvk = reconciled_gvk(other)
            if (other_gvk.group, other_gvk.kind) == (gvk.group, gvk.kind) and not (reconciler.name and other.name):
                raise UsageError(
                    f"{pair} both reconcile {gvk.kind}. Give each a name of its own. If one is deployed already, "
                    f'it keeps its objects with name = "{gvk.kind.lower()}".'
                )
            if name_of(other) == name:
                raise UsageError(f'{pair} are both named {name!r}. Give each a name of its own: name = "...".')
