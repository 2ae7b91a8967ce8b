"""Works out the least that an operator must be allowed to do, from what its reconcilers declare."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from ctrlfwk._engine.record.holder import LEASE
from ctrlfwk._engine.rights import RULE_FIELDS, SERVED, WATCH, Catalog, Right, from_rule
from ctrlfwk._features.bundles.rights import bundled_definitions
from ctrlfwk._model.model import Model
from ctrlfwk._model.objects.kube_object import KindInfo, gvk_of
from ctrlfwk._model.schema.plural import plural_of
from ctrlfwk._model.wire import Json
from ctrlfwk._reconciler.features import Features
from ctrlfwk._reconciler.members import listed_kinds, profile_of
from ctrlfwk._reconciler.reconciler import Reconciler, kind_of
from ctrlfwk.kinds._index import KINDS

_Reconcilers = Sequence[Reconciler[Any, Any]]


def operator_rules(reconcilers: _Reconcilers) -> list[Json]:
    """Every PolicyRule that reconciling needs, for one ClusterRole."""
    return to_rules(operator_rights(reconcilers, scoped=False))


def lease_rules(reconcilers: _Reconcilers, shards: int, name: str = "") -> list[Json]:
    """What the operator needs in its own namespace. `name` is the election's. With 0 shards there is none."""
    verbs: list[str] = []
    if any(profile_of(each).is_foreign for each in reconcilers):  # Leases hold the records of foreign objects.
        verbs += [*WATCH, "create", "patch", "delete"]
    if shards > 1:  # Each replica has a Lease with a random name.
        verbs += ["get", "list", "create", "update", "delete"]
    rights = [Right(verb, LEASE.group, "leases") for verb in verbs]
    if shards == 1:  # RBAC cannot restrict a POST by name.
        rights += [
            Right(verb, LEASE.group, "leases", name * (verb != "create")) for verb in ("create", "get", "update")
        ]
    return to_rules(rights)


def operator_rights(reconcilers: _Reconcilers, *, scoped: bool) -> set[Right]:
    """`scoped` is for an operator that serves only some namespaces."""
    catalog, rights = _catalog(reconcilers, scoped=scoped), set[Right]()
    for reconciler in reconcilers:
        profile = profile_of(reconciler)
        own, is_ours = profile.gvk, not profile.is_foreign
        rights.update(catalog.rights(own, WATCH))
        if is_ours or own in profile.patches:
            rights.update(catalog.rights(own, ["patch"]), catalog.rights(own, ["patch"], part="/status"))
        if is_ours and reconciler.owns:  # An owner reference that blocks the owner's deletion needs it.
            rights.update(catalog.rights(own, ["update"], part="/finalizers"))
        home = SERVED if catalog.is_namespaced(own) else "default"
        rights.update(Right(verb, "", "events", namespace=home) for verb in ("create", "patch"))
        for feature in Features(reconciler._features).with_rights():
            rights.update(feature.rights(profile, catalog))
        for kind in reconciler.deletes:  # Without a UID, a delete first reads the object for one.
            rights.update(catalog.rights(gvk_of(kind), ("get", "delete")))
        for rule in reconciler.extra_rules:
            wire = rule.to_wire() if isinstance(rule, Model) else rule
            rights.update(map(catalog.place, from_rule(wire, SERVED, f"{profile.title}.extra_rules")))
    return rights


def to_rules(rights: Iterable[Right]) -> list[Json]:
    """Rules that allow just these rights, whatever their namespaces, merged and sorted."""
    distinct = {right._replace(namespace=SERVED, undoes=False) for right in rights}
    verbs: defaultdict[tuple[str | None, str, str], set[str]] = defaultdict(set)
    for right in distinct:
        if not (right.name and right._replace(name="") in distinct):
            verbs[right.group, right.resource, right.name].add(right.verb)
    names: defaultdict[tuple[str | None, str, tuple[str, ...]], list[str]] = defaultdict(list)
    for (group, resource, name), allowed in verbs.items():
        names[group, resource, tuple(sorted(allowed))] += [name] if name else []
    resources: defaultdict[tuple[str | None, tuple[str, ...], tuple[str, ...]], list[str]] = defaultdict(list)
    for (group, resource, actions), only in names.items():
        resources[group, tuple(sorted(only)), actions].append(resource)
    rules: list[Json] = [
        ({"nonResourceURLs": sorted(each)} if group is None else {"apiGroups": [group], "resources": sorted(each)})
        | ({"resourceNames": list(named)} if named else {})
        | {"verbs": list(actions)}
        for (group, named, actions), each in resources.items()
    ]
    return sorted(rules, key=lambda rule: [rule.get(field, []) for field in RULE_FIELDS])


def _catalog(reconcilers: _Reconcilers, *, scoped: bool) -> Catalog:
    kinds = {kind: (entry.plural, entry.namespaced) for kind, entry in KINDS.items()}
    for reconciler in reconcilers:
        definitions = dict(bundled_definitions(profile_of(reconciler)))
        for model in (kind_of(reconciler), *listed_kinds(reconciler)):
            if isinstance(info := getattr(model, "__kind__", None), KindInfo):
                found = info.plural or plural_of(info.gvk.kind), info.namespaced
                kinds.setdefault((info.gvk.group, info.gvk.kind), found)
        kinds |= definitions
    return Catalog(kinds, is_scoped=scoped)
