"""Works out the least that an operator must be allowed to do, from what its reconcilers declare."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, product
from typing import Any, NamedTuple

from ctrlfwk._features.bundles.bundle import Bundle
from ctrlfwk._features.readiness.pod_inspector import EVENT, POD, is_workload
from ctrlfwk._model.documents.reader import Document
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, parse_gvk
from ctrlfwk._model.model import Json, Model
from ctrlfwk._model.objects.custom_resource import is_foreign
from ctrlfwk._model.objects.kube_object import KindInfo, KubeObject, gvk_of
from ctrlfwk._model.schema.plural import plural_of
from ctrlfwk._reconciler.reconciler import Reconciler, kind_of, kinds_in, member_of, reconciled_gvk
from ctrlfwk.kinds._index import KINDS

RBAC_GROUP = "rbac.authorization.k8s.io"
SERVED = "<served>"
"""In place of a namespace: each that the operator serves."""
CLUSTER = ""

_WATCH = ("get", "list", "watch")
# An apply is a `patch`, and a `create` too if the object is new.
_OWN = (*_WATCH, "create", "patch", "delete")
_PRUNE = ("get", "list", "delete")
_ANNOTATE = ("get", "patch")
_RULE_FIELDS = ("apiGroups", "resources", "resourceNames", "nonResourceURLs", "verbs")
# A wildcard does not pass, nor do parts in the wrong order: their rules would be accepted, and allow nothing.
_GVK = re.compile(r"[a-z0-9.-]*/[a-z0-9-]+/[A-Za-z0-9-]+")

_Reconcilers = Sequence[Reconciler[Any, Any]]


class Right(NamedTuple):
    """One verb on one resource. A rule is many of them."""

    verb: str
    group: str | None
    """`None` where `resource` is a URL."""
    resource: str
    name: str = ""
    """Empty for all names."""
    namespace: str = SERVED


def operator_rules(reconcilers: _Reconcilers) -> list[Json]:
    """Every PolicyRule that reconciling needs, for one ClusterRole."""
    return to_rules(operator_rights(reconcilers, scoped=False))


def lease_rules(shards: int, name: str = "") -> list[Json]:
    """What leader election needs in its namespace. `name` is the election's, where that is known."""
    group = "coordination.k8s.io"
    if shards > 1:  # Each replica has a Lease with a random name.
        return to_rules(Right(verb, group, "leases") for verb in ("get", "list", "create", "update", "delete"))
    # RBAC cannot restrict a POST by name.
    return to_rules([Right("create", group, "leases"), *(Right(v, group, "leases", name) for v in ("get", "update"))])


def operator_rights(reconcilers: _Reconcilers, *, scoped: bool) -> set[Right]:
    """`scoped` is for an operator that serves only some namespaces."""
    catalog, rights = _Catalog(reconcilers), set[Right]()
    for reconciler in reconcilers:
        own, is_ours = reconciled_gvk(reconciler), not is_foreign(kind_of(reconciler))
        # In a reconciler written for 1.0, these two names may stand for something else.
        patched, deleted = (
            kinds_in(reconciler, name) if is_ours else list(declared_kinds(reconciler, name))
            for name in ("patches", "deletes")
        )
        rights |= catalog.rights(own, _WATCH)
        for gvk in patched:
            rights |= catalog.rights(gvk, (*_WATCH, "patch"))
        for gvk in deleted:  # Without a UID, a delete first reads the object for one.
            rights |= catalog.rights(gvk, ("get", "delete"))
        if is_ours or own in patched:
            rights |= catalog.rights(own, ["patch"]) | catalog.rights(own, ["patch"], part="/status")
        if is_ours and reconciler.owns:  # An owner reference that blocks the owner's deletion needs it.
            rights |= catalog.rights(own, ["update"], part="/finalizers")
        home = SERVED if catalog.is_namespaced(own) else "default"
        rights |= {Right(verb, "", "events", namespace=home) for verb in ("create", "patch")}
        for gvk in declared_kinds(reconciler, "reads"):
            rights |= catalog.rights(gvk, _WATCH)
        for gvk in declared_kinds(reconciler, "annotates"):
            rights |= catalog.rights(gvk, (*_ANNOTATE, *(_WATCH if reconciler.watch_dependencies else ())))
        for gvk, namespace in _owned(reconciler, scoped=scoped):
            rights |= catalog.rights(gvk, _OWN, namespace)
            if is_workload(gvk):  # To say why its pods do not run. Whoever may make pods gains little by seeing them.
                rights |= catalog.rights(POD, ["list"], namespace) | catalog.rights(EVENT, ["list"], namespace)
        rights.update(_to_grant_roles(_bundled(reconciler), scoped=scoped))
        for rule in _declared(reconciler, "extra_rules"):
            wire = rule.to_wire() if isinstance(rule, Model) else rule
            rights.update(map(catalog.place, _from_rule(wire, SERVED, f"{type(reconciler).__name__}.extra_rules")))
    return rights


def cleanup_rights(reconcilers: _Reconcilers, *, scoped: bool) -> set[Right]:
    """What another version needs to undo this one's work, though it has never heard of these kinds."""
    catalog, rights = _Catalog(reconcilers), set[Right]()
    for reconciler in reconcilers:
        for gvk, namespace in _owned(reconciler, scoped=scoped):
            rights |= catalog.rights(gvk, _PRUNE, namespace)
        for gvk in (*declared_kinds(reconciler, "annotates"), *kinds_in(reconciler, "patches")):
            rights |= catalog.rights(gvk, _ANNOTATE)
    return rights


def to_rules(rights: Iterable[Right]) -> list[Json]:
    """Rules that allow just these rights, whatever their namespaces, merged and sorted."""
    distinct = {right._replace(namespace=SERVED) for right in rights}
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
    return sorted(rules, key=lambda rule: [rule.get(field, []) for field in _RULE_FIELDS])


class _Catalog:
    """Each kind's plural and scope, with no cluster to ask. A kind that nothing describes is taken as namespaced."""

    def __init__(self, reconcilers: _Reconcilers) -> None:
        self._kinds = {kind: (entry.plural, entry.namespaced) for kind, entry in KINDS.items()}
        for reconciler in reconcilers:
            listed = (each for name in ("reads", "annotates", "owns") for each in _declared(reconciler, name))
            given = (member_of(reconciler, name) for name in ("patches", "deletes"))
            written = (each for each in given if isinstance(each, Sequence))
            for model in chain([kind_of(reconciler)], listed, *written):
                if isinstance(info := getattr(model, "__kind__", None), KindInfo):
                    found = info.plural or plural_of(info.gvk.kind), info.namespaced
                    self._kinds.setdefault((info.gvk.group, info.gvk.kind), found)
            for document in _bundled(reconciler):
                if _kind(document) == ("apiextensions.k8s.io", "CustomResourceDefinition"):
                    group, kind, plural, scope = (
                        _text(document, f"spec.{path}") for path in ("group", "names.kind", "names.plural", "scope")
                    )
                    self._kinds[group, kind] = plural, scope != "Cluster"
        self._cluster_wide = {(group, plural) for (group, _), (plural, inside) in self._kinds.items() if not inside}

    def is_namespaced(self, gvk: GVK) -> bool:
        return self._find(gvk)[1]

    def rights(self, gvk: GVK, verbs: Iterable[str], namespace: str = SERVED, *, part: str = "") -> set[Right]:
        plural, namespaced = self._find(gvk)
        return {Right(verb, gvk.group, plural + part, "", namespace if namespaced else CLUSTER) for verb in verbs}

    def place(self, right: Right) -> Right:
        """A Role cannot grant what lies outside all namespaces."""
        is_outside = right.group is None or (right.group, right.resource.partition("/")[0]) in self._cluster_wide
        return right._replace(namespace=CLUSTER) if is_outside else right

    def _find(self, gvk: GVK) -> tuple[str, bool]:
        return self._kinds.get((gvk.group, gvk.kind)) or (plural_of(gvk.kind), True)


def _declared(reconciler: object, attribute: str) -> Sequence[Any]:
    given = member_of(reconciler, attribute)
    if isinstance(given, GVK | str) or not isinstance(given, Sequence):
        raise UsageError(f"{type(reconciler).__name__}.{attribute} is no tuple. Write one item as `(item,)`.")
    return given


def declared_kinds(reconciler: object, attribute: str) -> Iterator[GVK]:
    for each in _declared(reconciler, attribute):
        if attribute == "owns" and isinstance(each, Bundle):
            continue
        is_kind = isinstance(each, GVK) or (isinstance(each, type) and issubclass(each, KubeObject) and each.__kind__)
        if not is_kind or not _GVK.fullmatch("/".join(gvk_of(each))):
            raise UsageError(
                f"{type(reconciler).__name__}.{attribute} holds {getattr(each, '__name__', each)!r}, which is no kind. "
                'Use a class from ctrlfwk.kinds, a CustomResource or a GVK such as GVK("apps", "v1", "Deployment").'
            )
        yield gvk_of(each)


def _bundled(reconciler: Reconciler[Any, Any]) -> list[Document]:
    bundles = (each for each in _declared(reconciler, "owns") if isinstance(each, Bundle))
    return [document for bundle in bundles for document in bundle._documents()]


def _owned(reconciler: Reconciler[Any, Any], *, scoped: bool) -> Iterator[tuple[GVK, str]]:
    yield from ((gvk, SERVED) for gvk in declared_kinds(reconciler, "owns"))
    documents = _bundled(reconciler)
    made = {_name(document) for document in documents if _kind(document) == ("", "Namespace")}
    for document in documents:
        if (namespace := _namespace(document, scoped=scoped)) in made:
            raise UsageError(
                f"{_at(document)}: the bundle itself creates the namespace {namespace}, so no Role can be put there "
                "beforehand. Take the Namespace out of the bundle, or leave out --watch-namespace."
            )
        yield parse_gvk(document.object["apiVersion"], document.object["kind"]), namespace


def _to_grant_roles(documents: Sequence[Document], *, scoped: bool) -> Iterator[Right]:
    """The server lets no one write a role or a binding who lacks its rights, unless they may `escalate` or `bind`."""
    held: set[tuple[str, str, str]] = set()
    for document in documents:
        if _kind(document) in ((RBAC_GROUP, "Role"), (RBAC_GROUP, "ClusterRole")):
            role, kind = document.object, document.object["kind"]
            where = _namespace(document, scoped=scoped) if kind == "Role" else CLUSTER
            rights = [right for rule in role.get("rules") or () for right in _from_rule(rule, where, _at(document))]
            # Holding a wildcard would be holding it for every request, and an aggregation's rules are not known.
            if role.get("aggregationRule") or any("*" in part for right in rights for part in right if part):
                yield Right("escalate", RBAC_GROUP, plural_of(kind), _name(document), where)
            else:
                held.add((kind, _name(document), _namespace(document, scoped=True) if kind == "Role" else CLUSTER))
                yield from rights
    for document in documents:
        if _kind(document) in ((RBAC_GROUP, "RoleBinding"), (RBAC_GROUP, "ClusterRoleBinding")):
            kind, name = _text(document, "roleRef.kind"), _text(document, "roleRef.name")
            if (kind, name, _namespace(document, scoped=True) if kind == "Role" else CLUSTER) not in held:
                where = _namespace(document, scoped=scoped) if document.object["kind"] == "RoleBinding" else CLUSTER
                yield Right("bind", RBAC_GROUP, plural_of(kind), name, where)


def _from_rule(rule: object, namespace: str, source: str) -> list[Right]:
    fields = [rule.get(field) or [] for field in _RULE_FIELDS] if isinstance(rule, dict) else [[]] * len(_RULE_FIELDS)
    groups, resources, names, urls, verbs = fields
    is_text = all(isinstance(field, list) and all(isinstance(item, str) for item in field) for field in fields)
    if not (is_text and verbs and (urls or (groups and resources))):
        raise UsageError(
            f"{source}: a rule is incomplete. Give it lists of verbs, resources and API groups "
            '(the core group is ""), or of verbs and non-resource URLs.'
        )
    on_objects = (Right(*parts, namespace) for parts in product(verbs, groups, resources, names or [""]))
    return [*on_objects, *(Right(verb, None, url, "", CLUSTER) for verb, url in product(verbs, urls))]


def _kind(document: Document) -> tuple[str, str]:
    return document.object["apiVersion"].rpartition("/")[0], document.object["kind"]


def _name(document: Document) -> str:
    return _text(document, "metadata.name")


def _namespace(document: Document, *, scoped: bool) -> str:
    # An operator that serves all namespaces watches each kind across the cluster.
    return (scoped and document.object["metadata"].get("namespace")) or SERVED


def _text(document: Document, path: str) -> str:
    value: object = document.object
    for field in path.split("."):
        value = value.get(field) if isinstance(value, dict) else None
    if not (value and isinstance(value, str)):
        raise UsageError(f"{_at(document)}: the {document.object['kind']} has no {path}. Give it one.")
    return value


def _at(document: Document) -> str:
    return f"{document.source}:{document.line}"
