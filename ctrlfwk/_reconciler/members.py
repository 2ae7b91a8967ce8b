"""Checks a reconciler's members at start, and makes of them the profile that the engine works from."""

import inspect
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ctrlfwk._engine.profile import Holding, Profile
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import DNS_1035_LABEL, GVK, short_digest
from ctrlfwk._model.objects.custom_resource import is_foreign
from ctrlfwk._model.objects.kube_object import KubeObject, gvk_of
from ctrlfwk._reconciler.reconciler import Reconciler, kind_of, reconciled_gvk

# A wildcard does not pass, nor do parts in the wrong order: their rules would be accepted, and allow nothing.
_GVK = re.compile(r"[a-z0-9.-]*/[a-z0-9-]+/[A-Za-z0-9-]+")
_NO_TUPLE = "is no tuple. Write one item as `(item,)`"
_KIND_LISTS = ("reads", "annotates", "owns", "patches", "deletes")


def profile_of(reconciler: Reconciler[Any, Any]) -> Profile:
    """Raises `UsageError` for a member that is wrong."""
    for name, fault in _faults(reconciler):
        raise UsageError(f"{type(reconciler).__name__}.{name} {fault}.")
    reads, annotates, owns, patches, _ = (declared_kinds(reconciler, name) for name in _KIND_LISTS)
    if holdings := [each for each in reconciler.owns if isinstance(each, Holding)]:
        from ctrlfwk._features.outside.provider import Provider, check_providers

        check_providers([each for each in holdings if isinstance(each, Provider)])
    return Profile(
        author=reconciler,
        name=name_of(reconciler),
        former_name=former_name_of(reconciler),
        is_named=bool(reconciler.name),
        gvk=reconciled_gvk(reconciler),
        is_foreign=is_foreign(kind_of(reconciler)),
        reads=reads,
        annotates=annotates,
        owns=owns,
        patches=patches,
        holdings=holdings,
        models={gvk_of(each): each for each in listed_kinds(reconciler) if isinstance(each, type)},
        former_field_managers=reconciler.former_field_managers,
        delete_children_on_release=reconciler.delete_children_on_release,
        watch_dependencies=reconciler.watch_dependencies,
    )


def declared_kinds(declarer: object, name: str) -> list[GVK]:
    """Those in a member of a reconciler or of a webhook."""
    title = f"{type(declarer).__name__}.{name}"
    if not _is_list(given := getattr(declarer, name)):
        raise UsageError(f"{title} {_NO_TUPLE}.")
    kinds = [each for each in given if not (name == "owns" and isinstance(each, Holding))]
    for each in (each for each in kinds if not _is_kind(each)):
        raise UsageError(
            f"{title} holds {getattr(each, '__name__', each)!r}, which is no kind. Use a class from ctrlfwk.kinds, a "
            'CustomResource or a GVK such as GVK("apps", "v1", "Deployment"). List an instance of a provider.'
        )
    return list(map(gvk_of, kinds))


def listed_kinds(reconciler: object) -> list[Any]:
    """For a reconciler or its class, before it has been checked."""
    lists = (getattr(reconciler, name) for name in _KIND_LISTS)
    return [each for kinds in lists if _is_list(kinds) for each in kinds]


def overrides(reconciler: Reconciler[Any, Any], method: str) -> bool:
    return getattr(getattr(reconciler, method), "__func__", None) is not getattr(Reconciler, method)


def _faults(reconciler: Reconciler[Any, Any]) -> Iterator[tuple[str, str]]:
    bases = type(reconciler).__mro__
    for base in bases[bases.index(Reconciler) + 1 :]:
        for name in (each for each in vars(base) if each[0] != "_" and each in vars(Reconciler)):
            if inspect.getattr_static(reconciler, name) is vars(Reconciler)[name]:
                yield name, f"hides {base.__name__}.{name}. Put {base.__name__} before Reconciler among its bases"
    for name in ("extra_rules", "former_field_managers"):
        if not _is_list(getattr(reconciler, name)):
            yield name, _NO_TUPLE
    if not all(isinstance(each, str) for each in reconciler.former_field_managers):
        yield "former_field_managers", 'holds something other than names. Write them as in `("kopf",)`'
    if reconciler.kind is not None and reconciler.kind != reconciled_gvk(reconciler):
        yield "kind", "is only for a Reconciler[Unstructured]. Remove it, or give it another name"
    for name in ("watch_dependencies", "delete_children_on_release"):
        if not isinstance(getattr(reconciler, name), bool):
            yield name, "is no bool. Set it to True or False"
    if (limit := reconciler.max_concurrent_reconciles) is not None and (type(limit) is not int or limit < 1):
        yield "max_concurrent_reconciles", f"is {limit!r}. Make it an int of 1 or more, or None"
    for name, parameter in (("lifespan", "client"), ("get_watched_fields", "obj")):
        try:
            inspect.signature(getattr(reconciler, name)).bind(parameter)
        except TypeError:
            yield name, f"must be a method that takes just `{parameter}`. Write it so, or give it another name"


def _is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, GVK | str)


def _is_kind(each: Any) -> bool:
    is_kind = isinstance(each, GVK) or (isinstance(each, type) and issubclass(each, KubeObject) and each.__kind__)
    return bool(is_kind and _GVK.fullmatch("/".join(gvk_of(each))))


def default_lease_name(reconciler: Reconciler[Any, Any]) -> str:
    return f"{name_of(reconciler)}.{reconciled_gvk(reconciler).group}".rstrip(".")


def name_of(reconciler: Reconciler[Any, Any]) -> str:
    name = reconciler.name or _default_name(reconciler)
    if not (isinstance(name, str) and re.fullmatch(DNS_1035_LABEL, name)):
        raise UsageError(
            f"{type(reconciler).__name__}.name is {name!r}, and goes into labels. "
            "Use up to 63 lower-case letters, digits and dashes, starting with a letter."
        )
    return name


def former_name_of(reconciler: Reconciler[Any, Any]) -> str:
    """What it stored its marks under up to 1.1, if that was not its name."""
    return "" if reconciler.name or not is_foreign(kind_of(reconciler)) else reconciled_gvk(reconciler).kind.lower()


def _default_name(reconciler: Reconciler[Any, Any]) -> str:
    """Any operator may serve a foreign kind, so there the class is part of it, however its module was started."""
    gvk, module = reconciled_gvk(reconciler), sys.modules.get(type(reconciler).__module__)
    if not is_foreign(kind_of(reconciler)):
        return gvk.kind.lower()
    place = getattr(module, "__package__", "") or "", Path(getattr(module, "__file__", None) or "").stem
    return f"{gvk.kind.lower()[:54]}-{short_digest('/'.join([gvk.group, *place, type(reconciler).__qualname__]))[:8]}"


def check_together(reconcilers: Sequence[Reconciler[Any, Any]]) -> None:
    """Refuse reconcilers that would take each other's marks for their own."""
    for index, reconciler in enumerate(reconcilers):
        if not isinstance(reconciler, Reconciler):
            raise UsageError(f"{reconciler!r} is no Reconciler instance. Pass one, as in Manager(WidgetReconciler()).")
        name, gvk = profile_of(reconciler).name, reconciled_gvk(reconciler)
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
