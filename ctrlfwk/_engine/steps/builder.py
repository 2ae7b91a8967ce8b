"""The part that dependencies and resources share: which object, when it is ready, where it goes, and two hooks."""

import inspect
from collections.abc import Callable
from dataclasses import FrozenInstanceError
from typing import Any, Generic, Self, TypeVar

from ctrlfwk._engine.context.client import model_of
from ctrlfwk._engine.context.context import Context
from ctrlfwk._engine.context.data import check_output
from ctrlfwk._engine.state import Hook
from ctrlfwk._engine.steps.step import Step
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Model
from ctrlfwk._model.objects.kube_object import KubeObject, gvk_of

ObjectT = TypeVar("ObjectT", bound=KubeObject)
ContextT = TypeVar("ContextT", bound=Context[Any, Any])
ModelT = TypeVar("ModelT", bound=Model)
_T = TypeVar("_T")


class Declaration(Step[Any]):
    """It is a step only through `as_step`, which names the step."""

    _gvk: GVK
    _model: type[Any]
    _key: ObjectKey | Callable[[], ObjectKey]
    _namespace: str
    """For a key that names none."""
    _identifier: str = ""
    _wait: bool | None = None
    _is_ready: Callable[[Any], object] | None = None
    _output: str = ""
    _before: Hook | None = None
    _after: Hook | None = None

    def __init__(self, **fields: Any) -> None:
        # Every reconcile builds these anew, and a frozen dataclass would set each default too.
        vars(self).update(fields)

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError("What build() gives cannot be changed. Use its builder.")

    @property
    def name(self) -> str:  # type: ignore[override]
        """The name of what it declares. This calls a key function, if there is one. A list has no name."""
        return self._resolve_key().name

    def _resolve_key(self) -> ObjectKey:
        key = _checked_key(self._key(), self._gvk) if callable(self._key) else self._key
        return key if key.namespace else ObjectKey(key.name, self._namespace)

    def _describe(self, key: ObjectKey | None) -> str:
        subject = f"{self._gvk.kind} {key}" if key else self._gvk.kind
        return f"{self._identifier} ({subject})" if self._identifier else subject

    @property
    def _subject(self) -> str:
        """What to call it before its turn has come."""
        return self._describe(None if callable(self._key) else self._key)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._subject}>"


class Builder(Generic[ModelT, ContextT]):
    def __init__(self, ctx: ContextT, gvk: GVK, model: type[Model], namespace: str) -> None:
        self._data_class: type = type(ctx.data)
        self._fields: dict[str, Any] = {"_gvk": gvk, "_model": model, "_namespace": namespace}

    def with_wait_for_ready(self, wait: bool = True) -> Self:
        """Hold up the next steps until it is ready. A resource is waited for by default, a dependency is not."""
        return self._switch("_wait", wait, "with_wait_for_ready")

    def with_is_ready_func(self, fn: Callable[[ModelT], bool]) -> Self:
        """Wait until this holds, in place of the kind's usual rule."""
        return self._set("_is_ready", quick(fn, "with_is_ready_func"))

    def with_readiness_condition(self, fn: Callable[[ModelT], bool]) -> Self:
        """The same as `with_is_ready_func`."""
        return self.with_is_ready_func(fn)

    def with_output(self, field: str) -> Self:
        """Put the live object into this field of `ctx.data`. A list's are sorted by namespace and name."""
        if not isinstance(field, str):
            raise UsageError('with_output takes the name of a field of ctx.data, as in with_output("credentials").')
        return self._set("_output", field)

    def with_before_reconcile(self, fn: Callable[[ContextT], object]) -> Self:
        """Call `fn(ctx)` before the object is read."""
        return self._set("_before", fn)

    def with_user_identifier(self, identifier: str) -> Self:
        """What to call it in logs and messages."""
        return self._set("_identifier", identifier)

    def _set(self, field: str, value: object) -> Self:
        self._fields[field] = value
        return self

    def _switch(self, field: str, is_on: bool, method: str) -> Self:
        if callable(is_on):  # It would count as true, whatever it gives.
            raise UsageError(f"{method} takes a bool, not a function. Call it: each reconcile declares anew.")
        return self._set(field, is_on)


class NamedBuilder(Builder[ModelT, ContextT]):
    def with_name(self, name: str) -> Self:
        """The object's name."""
        return self._set("_key", ObjectKey(name))

    def with_after_reconcile(self, fn: Callable[[ContextT, ModelT | None], object]) -> Self:
        """Call `fn(ctx, obj)` afterwards, whatever the outcome. `obj` is `None` where there is none."""
        return self._set("_after", fn)

    def _check(self, may_be_none: str = "") -> None:
        fields = self._fields
        if not callable(key := fields.get("_key")):
            _checked_key(key, fields["_gvk"])
        if output := fields.get("_output"):
            may_be_none = "the resource can be skipped" if "_skip" in fields else may_be_none
            check_output(self._data_class, output, fields["_model"], may_be_none)


class ObjectBuilder(NamedBuilder[ObjectT, ContextT]):
    """For an object in the cluster."""

    def __init__(self, ctx: ContextT, kind: type[ObjectT] | GVK) -> None:
        super().__init__(ctx, *kind_and_namespace(self, ctx, kind))

    def with_namespace(self, namespace: str | None) -> Self:
        """Its namespace. The default, also for `None` and `""`, is the reconciled object's."""
        return self._set("_namespace", namespace) if namespace else self

    def with_key(self, key: ObjectKey) -> Self:
        """Its name and namespace in one."""
        return self._set("_key", key)

    def with_key_func(self, fn: Callable[[], ObjectKey]) -> Self:
        """Work out its key when its turn comes, after the before hook, so that earlier outputs can be used."""
        return self._set("_key", quick(fn, "with_key_func"))


def kind_and_namespace(builder: object, ctx: object, kind: type[KubeObject] | GVK) -> tuple[GVK, type[Model], str]:
    if not isinstance(ctx, Context) or not isinstance(kind, (type, GVK)):
        name = type(builder).__name__
        second = "GVK(group, version, kind)" if name.startswith("Untyped") else "Secret"
        raise UsageError(f"{name} takes the context and a kind, as in {name}(ctx, {second}).")
    return gvk_of(kind), model_of(kind), ctx.custom_resource.namespace


def _checked_key(key: object, gvk: GVK) -> ObjectKey:
    if key is not None and not isinstance(key, ObjectKey):
        raise UsageError(f"The key of a {gvk.kind} must be an ObjectKey(name, namespace), not a {type(key).__name__}.")
    if key is None or not key.name or not isinstance(key.name, str):
        raise UsageError(f"The {gvk.kind} has no name. Give one with with_name, with_key or with_key_func.")
    return key


def quick(fn: _T, method: str) -> _T:
    """Refuse what cannot be called on the loop: a coroutine that nobody awaits would count as true."""
    if not callable(fn) or inspect.iscoroutinefunction(fn):
        raise UsageError(f"{method} takes a plain function, which must be quick. Do slow work in a hook or a Step.")
    return fn


def check_built(value: object, expected: type[_T], where: str) -> _T:
    if isinstance(value, expected):
        return value
    cure = "End it with .build()." if hasattr(value, "build") else f"Give it a {expected.__name__}."
    raise UsageError(f"{where} got a {type(value).__name__}. {cure}")


def check_all_built(values: object, expected: type[_T], where: str) -> list[_T]:
    if not hasattr(values, "__iter__"):
        raise UsageError(f"{where} returned a {type(values).__name__}. Return a list of {expected.__name__}.")
    return [check_built(value, expected, f"The list from {where}") for value in values]
