"""Whose marks are to go, kind by kind."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ctrlfwk._deploy.manifest.rbac import declared_kinds
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.kube_object import gvk_of
from ctrlfwk._reconcile.conditions import READY, condition_type
from ctrlfwk._reconcile.reconciler import Reconciler, kind_of, name_of


class Party(NamedTuple):
    """A reconciler whose marks are to go."""

    name: str
    condition: str | None = None
    """`None` for one that is known only by its name, so that only its inventory can tell."""


class Duty(NamedTuple):
    """What there is to release for one kind."""

    gvk: GVK
    parties: Sequence[Party]
    annotates: Sequence[GVK] = ()
    """Where to look for references that no inventory knows of."""


def duties_of(reconcilers: Sequence[Reconciler[Any, Any]]) -> list[Duty]:
    duties: dict[tuple[str, str], Duty] = {}
    for each in sorted(reconcilers, key=name_of):
        gvk = gvk_of(kind_of(each))
        duty = duties.get((gvk.group, gvk.kind), Duty(gvk, []))
        party = Party(name_of(each), condition_type(each.name) if each.name else READY)
        annotates = sorted({*duty.annotates, *declared_kinds(each, "annotates")})
        duties[gvk.group, gvk.kind] = Duty(gvk, [*duty.parties, party], annotates)
    return list(duties.values())


def duties_by_name(kinds: Sequence[GVK], names: Sequence[str]) -> list[Duty]:
    """For reconcilers that the code need not have any more."""
    distinct = {(gvk.group, gvk.kind): gvk for gvk in kinds}
    return [Duty(gvk, [Party(name) for name in sorted(set(names))]) for gvk in distinct.values()]
