"""Which custom resources are the operator's own. A CRD made from a model of another project's would replace theirs."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias, TypeGuard

from ctrlfwk._model.objects.custom_resource import CustomResource
from ctrlfwk._model.objects.kube_object import KubeObject, gvk_of

_Kind: TypeAlias = type[CustomResource[Any]]

# An organisation's domain has two labels, or three under a suffix that many share.
_ORGANISATION = re.compile(r"[^.]+\.((co|com|net|org|ac|edu|gov)\.[a-z]{2}|(github|gitlab|k8s|x-k8s)\.io|[^.]+)$")


class ModuleKinds(NamedTuple):
    """The kinds of one target."""

    reconciled: Sequence[type[KubeObject]]
    defined: Sequence[_Kind]
    mentioned: Sequence[_Kind]
    """Those that it imports, reads or owns."""


def is_custom_kind(value: object) -> TypeGuard[_Kind]:
    return isinstance(value, type) and issubclass(value, CustomResource) and value.__kind__ is not None


def choose_shipped(modules: Sequence[ModuleKinds]) -> tuple[list[_Kind], list[_Kind]]:
    """The kinds whose CRDs are shipped, and those that are left out only because of their group."""
    reconciled = [kind for each in modules for kind in each.reconciled if is_custom_kind(kind) and not _external(kind)]
    domains = set(map(_domain, reconciled))
    shipped = list(reconciled)
    doubtful: list[_Kind] = []
    for module in modules:
        shipped += [kind for kind in (*module.defined, *module.mentioned) if _external(kind) is False]
        for kind in module.defined:
            if _external(kind) is None:
                (shipped if not module.reconciled or _domain(kind) in domains else doubtful).append(kind)
    return list(dict.fromkeys(shipped)), [kind for kind in dict.fromkeys(doubtful) if kind not in shipped]


def _external(kind: _Kind) -> bool | None:
    return kind.__definition__.external if kind.__definition__ else None


def _domain(kind: _Kind) -> str:
    group = gvk_of(kind).group
    found = _ORGANISATION.search(group)
    return found[0] if found else group
