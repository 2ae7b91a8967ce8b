"""The objects that tell the API server to call us. They never let a webhook lock the cluster, or its own operator, out.

Every default of the server's that lies inside a list is spelled out, or each `kubectl apply` would report a change.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ctrlfwk._model.identity import GVK
from ctrlfwk._model.objects.kube_object import gvk_of
from ctrlfwk._model.selectors.selector import Selector
from ctrlfwk._model.wire import Json
from ctrlfwk._webhook import exemptions
from ctrlfwk._webhook.admission.webhook import Declaration
from ctrlfwk._webhook.conversion.annotations import INCOMPLETE
from ctrlfwk._webhook.conversion.conversion import Version
from ctrlfwk._webhook.conversion.converter import Converter, unlinked
from ctrlfwk._webhook.conversion.handler import GUARD_TIMEOUT
from ctrlfwk._webhook.hooks import Hooks, name_of_kind, resource_of

MUTATING = GVK("admissionregistration.k8s.io", "v1", "MutatingWebhookConfiguration")
VALIDATING = MUTATING._replace(kind="ValidatingWebhookConfiguration")
CONFIGURATION_LABEL = "ctrlfwk.com/webhooks"
SERVED_BY, SERVED_NAMESPACES = "ctrlfwk.com/served-by", "ctrlfwk.com/served-namespaces"
"""Annotations, each a list with commas, by which `ctrlfwk release` finds the configurations that it is to remove."""
SERVICE_PORT = 443
NAMESPACE_NAME = "kubernetes.io/metadata.name"

_OPERATORS = {"in": "In", "notin": "NotIn", "exists": "Exists", "absent": "DoesNotExist"}

# An object that is on its way out has nothing left to lose.
_IS_INCOMPLETE = (
    f"has(object.metadata.annotations) && '{INCOMPLETE}' in object.metadata.annotations "
    "&& !has(object.metadata.deletionTimestamp)"
)


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Where an operator runs, and what it serves."""

    name: str
    """The name of both configurations."""
    namespace: str
    operator: str = ""
    url: str | None = None
    """For an operator outside the cluster."""
    user: str = ""
    """Whom that one logs in as."""
    service: str = ""
    """For one inside."""
    pod_label: str = ""
    """The label that has `operator` as its value."""
    served_namespaces: Sequence[str] = ()

    def client_config(self, path: str) -> Json:
        if self.url:
            return {"url": self.url + path}
        return {"service": {"name": self.service, "namespace": self.namespace, "path": path, "port": SERVICE_PORT}}


def secret_name(operator: str) -> str:
    return f"{operator}-webhook-ca"


def path_of(action: str, subject: Declaration | Converter) -> str:
    return f"/{action}/{subject.name if isinstance(subject, Declaration) else name_of_kind(subject.gvk)}"


def build_configurations(hooks: Hooks, placement: Placement, reconcilers: Sequence[str] = ()) -> list[Json]:
    """Both, even if one is empty: `kubectl apply` would leave the entries of an earlier release in one left out."""
    guards = [_guards(each, placement) for each in hooks.converters]
    # `keep` comes first, so that the author's mutations see the whole object.
    mutating = [*(keep for keep, _ in guards), *_entries(hooks, "mutate", placement)]
    validating = [*(refuse_loss for _, refuse_loss in guards), *_entries(hooks, "validate", placement)]
    annotations = {SERVED_BY: ",".join(sorted([*hooks.classes, *reconcilers]))}
    if placement.served_namespaces:
        annotations[SERVED_NAMESPACES] = ",".join(sorted(placement.served_namespaces))
    return [
        {
            "apiVersion": gvk.api_version,
            "kind": gvk.kind,
            "metadata": {"name": placement.name, "labels": {CONFIGURATION_LABEL: "true"}, "annotations": annotations},
            **({"webhooks": entries} if entries else {}),
        }
        for gvk, entries in ((MUTATING, mutating), (VALIDATING, validating))
    ]


def build_conversions(hooks: Hooks, models: Iterable[Version], placement: Placement) -> dict[tuple[str, str], Json]:
    """The `spec.conversion` of each converted kind's CRD, which is made of these models."""
    converters = {(each.gvk.group, each.gvk.kind): each for each in hooks.converters}
    for model in models:
        gvk = gvk_of(model)
        if (converter := converters.get((gvk.group, gvk.kind))) and gvk.version not in converter.versions:
            raise unlinked(model, converter.model)
    clients = {kind: placement.client_config(path_of("convert", each)) for kind, each in converters.items()}
    return {
        kind: {"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client}}
        for kind, client in clients.items()
    }


def _entries(hooks: Hooks, method: str, placement: Placement) -> Iterator[Json]:
    for declaration in hooks.webhooks:
        if method not in declaration.methods:
            continue
        webhook, gvk, operations = declaration.webhook, declaration.gvk, declaration.methods[method]
        plural, _ = resource_of(webhook.kind or declaration.model)
        resources = [plural, *(f"{plural}/{part}" for part in declaration.subresources)]
        namespaces, objects = _expressions(declaration.namespace_selector), _expressions(declaration.selector)
        if placement.served_namespaces:
            namespaces.append(_expression(NAMESPACE_NAME, "In", placement.served_namespaces))
        if declaration.is_foreign:
            namespaces.append(_expression(NAMESPACE_NAME, "NotIn", ["kube-system"]))
        entry = _entry(method, declaration, placement) | {
            "rules": [_rule(gvk.group, [gvk.version], resources, operations)],
            "failurePolicy": webhook.failure_policy,
            "sideEffects": "NoneOnDryRun" if webhook.writes else "None",
            "timeoutSeconds": webhook.timeout,
            "matchConditions": list(_conditions(declaration, placement)),
            **({"reinvocationPolicy": "IfNeeded"} if method == "mutate" else {}),
            **({"namespaceSelector": {"matchExpressions": namespaces}} if namespaces else {}),
        }
        yield entry | ({"objectSelector": {"matchExpressions": objects}} if objects else {})
        if (part := declaration.indirect) == "scale" or (part and "DELETE" in operations):
            rule = _rule(gvk.group, [gvk.version], [f"{plural}/{part}"], ["UPDATE" if part == "scale" else "CREATE"])
            # These have no labels, so all of them come here. Those of other objects must not depend on us.
            policy = "Ignore" if declaration.selector else webhook.failure_policy
            yield entry | {"name": f"{part}.{entry['name']}", "rules": [rule], "failurePolicy": policy}


def _conditions(declaration: Declaration, placement: Placement) -> Iterator[Json]:
    has_record = "status" in declaration.subresources and not declaration.is_foreign
    yield exemptions.exempt_empty_updates()
    yield exemptions.exempt_bookkeeping(placement.user, has_record=has_record)
    if declaration.gvk == GVK("", "v1", "Secret"):
        yield exemptions.exempt_own_secret(placement.user, secret_name(placement.operator))
    if declaration.is_foreign and not placement.url:  # Outside the cluster there is no pod to lock out.
        yield exemptions.exempt_home(placement.operator, placement.namespace, placement.pod_label)


def _guards(converter: Converter, placement: Placement) -> tuple[Json, Json]:
    """`keep`, for writes through the versions that are not stored, and `refuse-loss`, for all as they are stored."""
    gvk, (plural, _) = converter.gvk, resource_of(converter.model)
    stored = _rule(gvk.group, [gvk.version], [plural, f"{plural}/status"], ["CREATE", "UPDATE"])
    others = stored | {"apiVersions": sorted(converter.versions.keys() - {gvk.version})}
    keep = _entry("keep", converter, placement) | {"rules": [others], "matchPolicy": "Exact"}
    conditions = [{"name": "is-incomplete", "expression": _IS_INCOMPLETE}]
    return keep, _entry("refuse-loss", converter, placement) | {"rules": [stored], "matchConditions": conditions}


def _entry(action: str, subject: Declaration | Converter, placement: Placement) -> Json:
    return {
        "name": f"{subject.name}.ctrlfwk.com" if isinstance(subject, Declaration) else name_of_kind(subject.gvk),
        "admissionReviewVersions": ["v1"],
        "clientConfig": placement.client_config(path_of(action, subject)),
        "matchPolicy": "Equivalent",
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "timeoutSeconds": GUARD_TIMEOUT,
    }


def _rule(group: str, versions: list[str], resources: list[str], operations: list[str]) -> Json:
    rule = {"apiGroups": [group], "apiVersions": versions, "resources": resources, "operations": operations}
    return rule | {"scope": "*"}


def _expressions(selector: Selector) -> list[Json]:
    """The terms that the API server can match. The handler matches the rest."""
    terms = (term for term in selector._terms.labels if term.operator in _OPERATORS)
    return [_expression(term.key, _OPERATORS[term.operator], term.values) for term in terms]


def _expression(key: str, operator: str, values: Sequence[str]) -> Json:
    return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})
