"""What a manifest holds for an operator's webhooks."""

from collections.abc import Iterator, Sequence

from ctrlfwk._deploy.crd.definition import build_crds
from ctrlfwk._deploy.manifest.workload import OPERATOR_LABEL, Workload, annotated, pod_settings
from ctrlfwk._engine.rights import CLUSTER, SERVED, Right
from ctrlfwk._model.identity import CRD
from ctrlfwk._model.objects.kube_object import gvk_of
from ctrlfwk._model.wire import Json
from ctrlfwk._reconciler.members import declared_kinds
from ctrlfwk._webhook.admission.indirect import needs_crd
from ctrlfwk._webhook.configuration import (
    MUTATING,
    SERVICE_PORT,
    VALIDATING,
    Placement,
    build_configurations,
    build_conversions,
    secret_name,
)
from ctrlfwk._webhook.conversion.conversion import Version
from ctrlfwk._webhook.exemptions import OPERATOR_RIGHT, confine_operator
from ctrlfwk._webhook.hooks import Hooks, crd_name, resource_of

_SUFFIX = "-webhook"
INJECT = "cert-manager.io/inject-ca-from"


def _placement(workload: Workload) -> Placement:
    return Placement(
        name=workload.webhook_configuration,
        namespace=workload.namespace,
        service=workload.service_name("webhook"),
        operator=workload.name,
        pod_label=OPERATOR_LABEL,
        served_namespaces=workload.watch_namespaces,
    )


def build_webhook_objects(workload: Workload, hooks: Hooks, reconcilers: Sequence[str]) -> list[Json]:
    """They hold no `caBundle`, which is set in the cluster and would otherwise count as drift."""
    # A pod that does not serve protects nothing, and must not hold up a node's drain.
    budget = {
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
        "selector": {"matchLabels": workload.selector},
    }
    configurations = build_configurations(hooks, _placement(workload), reconcilers)
    for each in configurations:
        each["metadata"]["labels"] |= workload.labels
    return [
        workload.service("webhook", SERVICE_PORT),
        workload.make("policy/v1", "PodDisruptionBudget", spec=budget),
        *(_cert_manager_objects(workload) if workload.cert_manager else ()),
        *(_confinement(workload) if _sets_bundle(workload) else ()),
        *(_with_injection(each, workload) for each in configurations),
    ]


def _sets_bundle(workload: Workload) -> bool:
    return not (pod_settings(workload).webhook_cert_dir or workload.cert_manager)


def _confinement(workload: Workload) -> list[Json]:
    """RBAC cannot hold the right to patch the configurations to one field."""
    name = workload.webhook_configuration
    header = {"apiVersion": MUTATING.api_version, "metadata": {"name": name, "labels": workload.labels}}
    rule = {"apiGroups": [MUTATING.group], "apiVersions": ["v1"], "operations": ["UPDATE"], "scope": "*"}
    constraints = {
        "resourceRules": [rule | {"resources": [resource_of(gvk)[0] for gvk in (MUTATING, VALIDATING)]}],
        "objectSelector": {"matchLabels": workload.selector},
        # The server's defaults. It replaces these constraints whole, so an apply without them would be a change.
        "namespaceSelector": {},
        "matchPolicy": "Equivalent",
    }
    policy = {"matchConstraints": constraints, **confine_operator(workload.name)}
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        header | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        header | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]


def build_converted_crds(workload: Workload, hooks: Hooks | None, models: list[Version]) -> list[Json]:
    crds = build_crds(models, build_conversions(hooks, models, _placement(workload)) if hooks else None)
    return [_with_injection(each, workload) if "conversion" in each["spec"] else each for each in crds]


def _with_injection(each: Json, workload: Workload) -> Json:
    """With cert-manager, a configuration or a converted kind's CRD asks it for the `caBundle`."""
    certificate = f"{workload.namespace}/{workload.name}{_SUFFIX}"
    return annotated(each, {INJECT: certificate}) if workload.cert_manager else each


def manifest_rights(workload: Workload, hooks: Hooks) -> set[Right]:
    rights = set(hook_rights(hooks, scoped=bool(workload.watch_namespaces)))
    if _sets_bundle(workload):
        rights.update(authority_rights(workload.name, workload.namespace))
        rights.update(trust_rights(hooks, workload.webhook_configuration, registers=False))
    return rights


def hook_rights(hooks: Hooks, *, scoped: bool) -> Iterator[Right]:
    """For being known as the operator, for finding what is scaled, for `request.client`, and for the migration."""
    for declaration in hooks.webhooks:
        yield Right(*OPERATOR_RIGHT, "", CLUSTER)
        if declaration.indirect:
            plural, is_namespaced = resource_of(own := declaration.webhook.kind or declaration.model)
            yield Right("get", declaration.gvk.group, plural, "", SERVED if is_namespaced else CLUSTER)
            if needs_crd(declaration.model, declaration.gvk):
                yield Right("get", CRD.group, "customresourcedefinitions", crd_name(own), CLUSTER)
        for attribute, verbs in (("reads", ("get", "list")), ("writes", ("get", "create", "patch", "delete"))):
            gvks = declared_kinds(declaration.webhook, attribute)
            for kind, gvk in zip(getattr(declaration.webhook, attribute), gvks, strict=True):
                plural, is_namespaced = resource_of(kind)
                yield from (Right(verb, gvk.group, plural, "", SERVED if is_namespaced else CLUSTER) for verb in verbs)
    yield from migration_rights([converter.model for converter in hooks.converters], scoped=scoped)


def migration_rights(models: Sequence[Version], *, scoped: bool) -> Iterator[Right]:
    for model in models:
        plural, is_namespaced = resource_of(model)
        where = SERVED if is_namespaced else CLUSTER
        yield from (Right(verb, gvk_of(model).group, plural, "", where) for verb in ("get", "list", "patch"))
        yield Right("get", CRD.group, "customresourcedefinitions", crd_name(model), CLUSTER)
        if not (scoped and is_namespaced):
            yield Right("patch", CRD.group, "customresourcedefinitions/status", crd_name(model), CLUSTER)


def authority_rights(operator: str, namespace: str) -> list[Right]:
    # The Secret is made by an apply, whose `create` RBAC can hold to one name, as it cannot that of a POST.
    return [Right(verb, "", "secrets", secret_name(operator), namespace) for verb in ("get", "create", "patch")]


def trust_rights(hooks: Hooks, configuration: str, *, registers: bool) -> Iterator[Right]:
    """For setting the `caBundle`. `registers` is for an operator outside the cluster."""
    for gvk in (MUTATING, VALIDATING):
        for verb in ("get", "patch", *(["create"] if registers else [])):
            yield Right(verb, gvk.group, resource_of(gvk)[0], configuration, CLUSTER)
    for converter in hooks.converters:
        yield Right("patch", CRD.group, "customresourcedefinitions", crd_name(converter.model), CLUSTER)


def _cert_manager_objects(workload: Workload) -> list[Json]:
    """With an authority of their own. A self-signed certificate would change the `caBundle` at each renewal."""
    name = workload.name + _SUFFIX
    root, authority = f"{name}-self-signed", f"{name}-authority"

    def make(kind: str, name: str, **spec: object) -> Json:
        return workload.make("cert-manager.io/v1", kind, name, spec=spec)

    return [
        make("Issuer", root, selfSigned={}),
        make(
            "Certificate",
            authority,
            isCA=True,
            commonName="ctrlfwk webhooks",
            duration="87600h0m0s",
            privateKey={"rotationPolicy": "Never"},  # So what it has signed stays good when it is renewed.
            secretName=authority,
            issuerRef={"name": root},
        ),
        make("Issuer", name, ca={"secretName": authority}),
        make(
            "Certificate",
            name,
            dnsNames=[f"{workload.service_name('webhook')}.{workload.namespace}.svc"],
            secretName=workload.certificate_secret,
            issuerRef={"name": name},
        ),
    ]
