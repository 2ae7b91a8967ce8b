"""Which reconcilers to release, kind by kind."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ctrlfwk._deploy.manifest.rbac import declared_kinds
from ctrlfwk._engine.report.conditions import READY, condition_type
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.objects.custom_resource import is_foreign
from ctrlfwk._reconciler.reconciler import Reconciler, kind_of, kinds_in, name_of, reconciled_gvk


class ReconcilerRef(NamedTuple):
    name: str
    condition: str | None = None
    """`None` for one that sets none, or that is known only by its name, so that only its inventory can tell."""
    is_foreign: bool = False


class ReleaseScope(NamedTuple):
    """What there is to release for one kind."""

    gvk: GVK
    reconcilers: Sequence[ReconcilerRef]
    annotates: Sequence[GVK] = ()
    """Where to look for references that no inventory knows of."""
    patches: Sequence[GVK] = ()
    """Where to look for fields that no inventory knows of."""


def scopes_of(reconcilers: Sequence[Reconciler[Any, Any]]) -> list[ReleaseScope]:
    scopes: dict[tuple[str, str], ReleaseScope] = {}
    for each in sorted(reconcilers, key=name_of):
        gvk, foreign = reconciled_gvk(each), is_foreign(kind_of(each))
        scope = scopes.get((gvk.group, gvk.kind), ReleaseScope(gvk, []))
        ref = ReconcilerRef(
            name_of(each), None if foreign else condition_type(each.name) if each.name else READY, foreign
        )
        annotates = sorted({*scope.annotates, *declared_kinds(each, "annotates")})
        patches = sorted({*scope.patches, *kinds_in(each, "patches")})
        scopes[gvk.group, gvk.kind] = ReleaseScope(gvk, [*scope.reconcilers, ref], annotates, patches)
    return list(scopes.values())


def scopes_by_name(kinds: Mapping[GVK, bool], names: Sequence[str]) -> list[ReleaseScope]:
    """For reconcilers that the code need not have any more. `kinds` says which are foreign."""
    distinct = {(gvk.group, gvk.kind): gvk for gvk in kinds}
    return [
        ReleaseScope(gvk, [ReconcilerRef(name, None, kinds[gvk]) for name in sorted(set(names))], patches=[gvk])
        for gvk in distinct.values()
    ]
