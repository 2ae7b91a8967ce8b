"""The terms in which a feature says what the operator must be allowed to do."""

from collections.abc import Collection, Iterable, Mapping
from itertools import product
from typing import NamedTuple

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.schema.plural import plural_of

SERVED = "<served>"
"""In place of a namespace: each that the operator serves."""
HOME = "<home>"
"""The operator's own."""
CLUSTER = ""
WATCH = ("get", "list", "watch")
RULE_FIELDS = ("apiGroups", "resources", "resourceNames", "nonResourceURLs", "verbs")


class Right(NamedTuple):
    """One verb on one resource. A rule is many of them."""

    verb: str
    group: str | None
    """`None` where `resource` is a URL."""
    resource: str
    name: str = ""
    """Empty for all names."""
    namespace: str = SERVED
    undoes: bool = False
    """Whether another version needs it to undo this one's work, though it has never heard of the kind."""


class Catalog:
    """Each kind's plural and scope, with no cluster to ask. A kind that nothing describes is taken as namespaced."""

    def __init__(self, kinds: Mapping[tuple[str, str], tuple[str, bool]], *, is_scoped: bool) -> None:
        self.is_scoped = is_scoped
        """Whether the operator serves only some namespaces."""
        self._kinds = kinds
        self._cluster_wide = {(group, plural) for (group, _), (plural, inside) in kinds.items() if not inside}

    def is_namespaced(self, gvk: GVK) -> bool:
        return self._find(gvk)[1]

    def rights(
        self, gvk: GVK, verbs: Iterable[str], namespace: str = SERVED, *, part: str = "", to_undo: Collection[str] = ()
    ) -> list[Right]:
        plural, namespaced = self._find(gvk)
        where = namespace if namespaced else CLUSTER
        return [Right(verb, gvk.group, plural + part, "", where, verb in to_undo) for verb in verbs]

    def place(self, right: Right) -> Right:
        """A Role cannot grant what lies outside all namespaces."""
        is_outside = right.group is None or (right.group, right.resource.partition("/")[0]) in self._cluster_wide
        return right._replace(namespace=CLUSTER) if is_outside else right

    def _find(self, gvk: GVK) -> tuple[str, bool]:
        return self._kinds.get((gvk.group, gvk.kind)) or (plural_of(gvk.kind), True)


def from_rule(rule: object, namespace: str, source: str) -> list[Right]:
    fields = [rule.get(field) or [] for field in RULE_FIELDS] if isinstance(rule, dict) else [[]] * len(RULE_FIELDS)
    groups, resources, names, urls, verbs = fields
    is_text = all(isinstance(field, list) and all(isinstance(item, str) for item in field) for field in fields)
    if not (is_text and verbs and (urls or (groups and resources))):
        raise UsageError(
            f"{source}: a rule is incomplete. Give it lists of verbs, resources and API groups "
            '(the core group is ""), or of verbs and non-resource URLs.'
        )
    on_objects = (Right(*parts, namespace) for parts in product(verbs, groups, resources, names or [""]))
    return [*on_objects, *(Right(verb, None, url, "", CLUSTER) for verb, url in product(verbs, urls))]
