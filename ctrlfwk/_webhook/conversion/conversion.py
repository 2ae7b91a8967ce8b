"""The class that an author subclasses to serve two versions of a kind."""

import inspect
from abc import ABC, abstractmethod
from typing import Any, Generic, TypeAlias, TypeVar

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.objects.custom_resource import CustomResource, is_foreign
from ctrlfwk._model.objects.kube_object import gvk_of
from ctrlfwk._model.type_arguments import type_arguments

_OldT = TypeVar("_OldT", bound=CustomResource[Any])
_NewT = TypeVar("_NewT", bound=CustomResource[Any])

Version: TypeAlias = type[CustomResource[Any]]


class Conversion(ABC, Generic[_OldT, _NewT]):
    """Converts between two versions of a kind: `class BackupConversion(Conversion[BackupV1Alpha1, Backup])`.

    Map what both versions can say. What only one can say is kept in annotations, and put back on the return trip.
    Metadata is copied for you, and so is the status if you set none. Both methods must depend on their argument alone.
    """

    @abstractmethod
    def up(self, old: _OldT, /) -> _NewT:
        """The same object in the new version."""

    @abstractmethod
    def down(self, new: _NewT, /) -> _OldT:
        """The same object in the old version."""


def versions_of(conversion: Conversion[Any, Any] | type[Conversion[Any, Any]]) -> tuple[Version, Version]:
    """Its old and its new class. Raises `UsageError` unless they are two versions of one kind of the author's own."""
    cls = conversion if isinstance(conversion, type) else type(conversion)
    old, new = type_arguments(cls, Conversion)
    for model in (old, new):
        if not (isinstance(model, type) and issubclass(model, CustomResource) and model.__kind__) or is_foreign(model):
            raise UsageError(f"{cls.__name__} needs two custom resources of your own. Subclass Conversion[Old, New].")
    one, other = gvk_of(old), gvk_of(new)
    if (one.group, one.kind) != (other.group, other.kind) or one.version == other.version:
        raise UsageError(
            f"{cls.__name__}: {old.__name__} and {new.__name__} are not two versions of one kind. "
            f'Give them different version= and the same group= and kind=, as in kind="{other.kind}".'
        )
    if inspect.iscoroutinefunction(cls.up) or inspect.iscoroutinefunction(cls.down):
        raise UsageError(f"{cls.__name__}: up and down must be plain `def`s. They run for every object that is read.")
    return old, new
