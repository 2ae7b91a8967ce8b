"""Sorts what a Manager is given. The webhooks' code is imported only where there is something besides reconcilers."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

from ctrlfwk._model.model import Json
from ctrlfwk._model.objects.custom_resource import CustomResource
from ctrlfwk._reconciler.reconciler import Reconciler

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


def local_conversions(
    hooks: "Hooks | None", models: Iterable[type[CustomResource[Any]]]
) -> dict[tuple[str, str], Json]:
    """For the CRDs of `dev` and tests, which are installed before the operator has a port. It puts the URL right."""
    if not hooks:
        return {}
    from ctrlfwk._webhook.configuration import Placement, build_conversions

    return build_conversions(hooks, models, Placement(name="", namespace="", url="https://127.0.0.1:1"))
