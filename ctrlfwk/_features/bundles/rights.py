"""The rights that it takes to install a reconciler's bundles."""

from collections.abc import Iterator, Sequence

from ctrlfwk._engine.feature import Feature
from ctrlfwk._engine.profile import Profile
from ctrlfwk._engine.rights import CLUSTER, SERVED, Catalog, Right, from_rule
from ctrlfwk._features.bundles.bundle import Bundle, located
from ctrlfwk._features.children.children import rights_to_own
from ctrlfwk._model.documents.reader import Document
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, parse_gvk
from ctrlfwk._model.schema.plural import plural_of

RBAC_GROUP = "rbac.authorization.k8s.io"


class Bundles(Feature):
    """Their objects are children like any other, so only the rights are left to see to."""

    @classmethod
    def rights(cls, profile: Profile, catalog: Catalog) -> Iterator[Right]:
        documents = _bundled(profile)
        made = {each.object["metadata"]["name"] for each in documents if _kind(each) == ("", "Namespace")}
        for document in documents:
            if (namespace := _namespace(document, scoped=catalog.is_scoped)) in made:
                raise UsageError(
                    f"{located(document)}: the bundle itself creates the namespace {namespace}, so no Role can be put "
                    "there beforehand. Take the Namespace out of the bundle, or leave out --watch-namespace."
                )
            yield from rights_to_own(catalog, _gvk(document), namespace)
        yield from _to_grant_roles(documents, scoped=catalog.is_scoped)


def bundled_kinds(profile: Profile, *, is_scoped: bool) -> list[GVK]:
    """Those that can be watched in all that is served. The rights for an object that names its namespace end there."""
    return [_gvk(each) for each in _bundled(profile) if _namespace(each, scoped=is_scoped) == SERVED]


def bundled_definitions(profile: Profile) -> Iterator[tuple[tuple[str, str], tuple[str, bool]]]:
    """The group and kind of each CRD, with its plural and whether it is namespaced."""
    for document in _bundled(profile):
        if _kind(document) == ("apiextensions.k8s.io", "CustomResourceDefinition"):
            paths = ("group", "names.kind", "names.plural", "scope")
            group, kind, plural, scope = (_text(document, f"spec.{path}") for path in paths)
            yield (group, kind), (plural, scope != "Cluster")


def _bundled(profile: Profile) -> list[Document]:
    return [document for each in profile.holdings if isinstance(each, Bundle) for document in each._documents()]


def _to_grant_roles(documents: Sequence[Document], *, scoped: bool) -> Iterator[Right]:
    """The server lets no one write a role or a binding who lacks its rights, unless they may `escalate` or `bind`."""
    held: set[tuple[str, str, str]] = set()
    for document in documents:
        if _kind(document) in ((RBAC_GROUP, "Role"), (RBAC_GROUP, "ClusterRole")):
            role, kind, name = document.object, document.object["kind"], document.object["metadata"]["name"]
            where = _namespace(document, scoped=scoped) if kind == "Role" else CLUSTER
            rights = [right for rule in role.get("rules") or () for right in from_rule(rule, where, located(document))]
            # Holding a wildcard would be holding it for every request, and an aggregation's rules are not known.
            has_wildcard = any("*" in part for right in rights for part in right[:-1] if isinstance(part, str))
            if has_wildcard or role.get("aggregationRule"):
                yield Right("escalate", RBAC_GROUP, plural_of(kind), name, where)
            else:
                held.add((kind, name, _namespace(document, scoped=True) if kind == "Role" else CLUSTER))
                yield from rights
    for document in documents:
        if _kind(document) in ((RBAC_GROUP, "RoleBinding"), (RBAC_GROUP, "ClusterRoleBinding")):
            kind, name = _text(document, "roleRef.kind"), _text(document, "roleRef.name")
            if (kind, name, _namespace(document, scoped=True) if kind == "Role" else CLUSTER) not in held:
                where = _namespace(document, scoped=scoped) if document.object["kind"] == "RoleBinding" else CLUSTER
                yield Right("bind", RBAC_GROUP, plural_of(kind), name, where)


def _gvk(document: Document) -> GVK:
    return parse_gvk(document.object["apiVersion"], document.object["kind"])


def _kind(document: Document) -> tuple[str, str]:
    return _gvk(document).group, document.object["kind"]


def _namespace(document: Document, *, scoped: bool) -> str:
    # An operator that serves all namespaces watches each kind across the cluster.
    return (scoped and document.object["metadata"].get("namespace")) or SERVED


def _text(document: Document, path: str) -> str:
    value: object = document.object
    for field in path.split("."):
        value = value.get(field) if isinstance(value, dict) else None
    if not (value and isinstance(value, str)):
        raise UsageError(f"{located(document)}: the {document.object['kind']} has no {path}. Give it one.")
    return value
