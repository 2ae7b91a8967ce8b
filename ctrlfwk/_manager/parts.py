"""Sorts what a Manager is given. The webhooks' code is imported only where there is something besides reconcilers."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

from ctrlfwk._model.objects.custom_resource import CustomResource, is_foreign
from ctrlfwk._model.objects.kube_object import gvk_of
from ctrlfwk._model.wire import Json
from ctrlfwk._reconciler.reconciler import Reconciler, kind_of

if TYPE_CHECKING:
    from ctrlfwk._webhook.hooks import Hook, Hooks

Part: TypeAlias = "Reconciler[Any, Any] | Hook"


def sort_parts(parts: Iterable[Part]) -> "tuple[list[Reconciler[Any, Any]], Hooks | None]":
    """Each counts once, however often it is given."""
    distinct = {id(part): part for part in parts}.values()
    reconcilers = [part for part in distinct if isinstance(part, Reconciler)]
    if not (others := [part for part in distinct if not isinstance(part, Reconciler)]):
        return reconcilers, None
    from ctrlfwk._webhook.hooks import Hooks

    return reconcilers, Hooks(others)


def promoted_kinds(
    reconcilers: Iterable[Reconciler[Any, Any]], hooks: "Hooks | None"
) -> list[type[CustomResource[Any]]]:
    """Their own kinds that have a class for another version too, and no conversion. Nothing else names that class."""
    versions = Counter((gvk.group, gvk.kind) for gvk in set(map(gvk_of, _own_kinds(CustomResource))))
    for converter in hooks.converters if hooks else ():
        del versions[converter.gvk.group, converter.gvk.kind]
    served: list[Any] = [*map(kind_of, reconcilers), *(hooks.models if hooks else ())]
    own = (model for model in served if issubclass(model, CustomResource) and model.__kind__ and not is_foreign(model))
    kinds = {(gvk_of(model).group, gvk_of(model).kind): model for model in own}
    return [model for kind, model in kinds.items() if versions[kind] > 1]


def _own_kinds(base: type[CustomResource[Any]]) -> Iterator[type[CustomResource[Any]]]:
    for model in base.__subclasses__():
        if model.__kind__ and not is_foreign(model):
            yield model
        yield from _own_kinds(model)


def local_conversions(
    hooks: "Hooks | None", models: Iterable[type[CustomResource[Any]]]
) -> dict[tuple[str, str], Json]:
    """For the CRDs of `dev` and tests, which are installed before the operator has a port. It puts the URL right."""
    if not hooks:
        return {}
    from ctrlfwk._webhook.configuration import Placement, build_conversions

    return build_conversions(hooks, models, Placement(name="", namespace="", url="https://127.0.0.1:1"))
