"""Which reconcilers to release, kind by kind."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ctrlfwk._engine.feature import Feature
from ctrlfwk._engine.profile import Profile
from ctrlfwk._model.identity import GVK
from ctrlfwk._reconciler.features import FEATURES
from ctrlfwk._reconciler.members import name_of, profile_of
from ctrlfwk._reconciler.reconciler import Reconciler


class ReleaseScope(NamedTuple):
    """What there is to release for one kind."""

    gvk: GVK
    reconcilers: Sequence[Profile]
    features: Sequence[type[Feature]] = FEATURES
    is_by_name: bool = False
    """Whether the code need not have them any more, so that only their records can tell their conditions."""


def scopes_of(reconcilers: Sequence[Reconciler[Any, Any]]) -> list[ReleaseScope]:
    scopes: dict[tuple[str, str], ReleaseScope] = {}
    for each in sorted(reconcilers, key=name_of):
        profile = profile_of(each)
        scope = scopes.get(kind := (profile.gvk.group, profile.gvk.kind), ReleaseScope(profile.gvk, []))
        features = list(dict.fromkeys([*scope.features, *each._features]))
        former = [replace(profile, name=profile.former_name)] if profile.former_name else []
        scopes[kind] = ReleaseScope(profile.gvk, [*scope.reconcilers, profile, *former], features)
    return list(scopes.values())


def scopes_by_name(kinds: Mapping[GVK, bool], names: Sequence[str]) -> list[ReleaseScope]:
    """`kinds` says which are foreign."""

    def profile(name: str, gvk: GVK) -> Profile:
        return Profile(
            author=Reconciler(), name=name, is_named=True, gvk=gvk, is_foreign=kinds[gvk], patches=[gvk] * kinds[gvk]
        )

    distinct = {(gvk.group, gvk.kind): gvk for gvk in kinds}.values()
    return [ReleaseScope(gvk, [profile(name, gvk) for name in sorted(set(names))], is_by_name=True) for gvk in distinct]
