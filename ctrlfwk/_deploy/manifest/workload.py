"""How an operator is to run in a cluster, and the Deployment that runs it so."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ctrlfwk._manager.settings import Settings, configuration_name, settings_set_by, without_environment
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import DNS_LABEL, child_name
from ctrlfwk._model.patches.merge import merged
from ctrlfwk._model.wire import Json

OPERATOR_LABEL = "ctrlfwk.com/operator"
"""On all that a manifest installs but the CRDs and the Namespace. Its value is the operator's name."""
NAMESPACE_LABEL = "ctrlfwk.com/operator-namespace"
OWN_NAMESPACE = "$(POD_NAMESPACE)"
"""In an argument, the namespace that the pod turns out to run in. The kubelet fills it in."""
CONFIGURATION_VARIABLE = "CTRLFWK_WEBHOOK_CONFIGURATION"
RECONCILERS_ANNOTATION = "ctrlfwk.com/reconcilers"
"""On the Deployment: each reconciler as `<name>.<group>` and each webhook's class, joined by commas."""

_METRICS_PORT, _PROBES_PORT, _WEBHOOK_PORT = 8080, 8081, 9443
_CERT_DIR = "/var/run/webhook-certificate"
# After the drain, cancelled reconciles unwind and the Lease is given up.
_GRACE_MARGIN_SECONDS = 15
# Beside the drain, webhooks take requests for up to 10 s, and the last of those may run for 30 s.
_WEBHOOK_GRACE_SECONDS = 40
# The RBAC, the probes or the safety of an upgrade depend on these, so no variable may set them.
FIXED_SETTINGS = {
    "namespace": "Use --watch-namespace",
    "shards": "Use --shards",
    "leader_election_id": "Use --name",
    "leader_election_namespace": "Use --namespace",
    "leader_elect": "Leave it out",
    "metrics_bind_address": "Leave it out",
    "health_probe_bind_address": "Leave it out",
    "webhook_bind_address": "Leave it out",
    "webhook_url": "Leave it out",
    "webhook_configuration": "Use --name",
}
_VOLUME = re.compile(r"(secret|configmap|pvc|emptydir):([a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?):(/[^:]+)", re.ASCII)


class Volume(NamedTuple):
    source: Json
    path: str


def parse_volume(text: str) -> Volume:
    if not (match := _VOLUME.fullmatch(text)):
        raise UsageError(
            f"{text!r} is not valid for --volume. Use KIND:NAME:/PATH, as in secret:tls:/etc/tls, "
            "where KIND is secret, configmap, pvc or emptydir."
        )
    kind, name, path = match.groups()
    sources: dict[str, Json] = {
        "secret": {"secret": {"secretName": name}},
        "configmap": {"configMap": {"name": name}},
        "pvc": {"persistentVolumeClaim": {"claimName": name}},
        "emptydir": {"emptyDir": {}},
    }
    return Volume(sources[kind], path.rstrip("/") or "/")


@dataclass(frozen=True, kw_only=True)
class Workload:
    """The options of `ctrlfwk manifests`, whose flags the errors name."""

    modules: Sequence[str]
    image: str
    namespace: str
    name: str
    watch_namespaces: Sequence[str] = ()
    replicas: int = 1
    shards: int = 1
    env: Mapping[str, str] = field(default_factory=dict)
    env_from_secrets: Sequence[str] = ()
    cpu: str = "100m"
    memory: str = "256Mi"
    image_pull_secrets: Sequence[str] = ()
    monitoring: bool = False
    volumes: Sequence[Volume] = ()
    has_webhooks: bool = False
    cert_manager: bool = False

    def __post_init__(self) -> None:
        names = "Use up to 63 lower-case letters, digits and dashes"
        _check("--namespace", [self.namespace], DNS_LABEL, names)
        _check("--name", [self.name], DNS_LABEL, names)
        _check("--watch-namespace", self.watch_namespaces, DNS_LABEL, names)
        _check("--image", [self.image], r"\w[\w.:/@\[\]-]*", "Use a form like registry.example.com/operator:1.0")
        _check("--cpu", [self.cpu], r"\d*\.?\d+m?", "Use a form like 100m or 0.5")
        # A unit is required: a bare 512 is bytes, and 512m is half a byte.
        _check("--memory", [self.memory], r"\d*\.?\d+([KMGT]i|[kMGT])", "Use a form like 256Mi or 1Gi")
        _check("--env", self.env, r"[A-Za-z_][\w.-]*", "Use letters, digits and underscores for a variable's name")
        if len({each.path for each in self.all_volumes.values()}) < len(self.all_volumes):
            raise UsageError("Two volumes have one path, and /tmp is taken. Give each --volume a path of its own.")
        if self.name == "default":
            raise UsageError(
                "An operator named default would give its rights to every pod that names no ServiceAccount. "
                "Give another --name."
            )

    @property
    def labels(self) -> dict[str, str]:
        return {"app.kubernetes.io/name": self.name, OPERATOR_LABEL: self.name, NAMESPACE_LABEL: self.namespace}

    @property
    def selector(self) -> dict[str, str]:
        """The labels that pick its pods."""
        return {OPERATOR_LABEL: self.name}

    @property
    def webhook_configuration(self) -> str:
        return configuration_name(self.name, self.namespace)

    @property
    def certificate_secret(self) -> str:
        """Where cert-manager puts the webhooks' certificate."""
        return f"{self.name}-webhook-tls"

    @property
    def all_volumes(self) -> dict[str, Volume]:
        """By their names in the pod."""
        volumes = {"tmp": Volume({"emptyDir": {}}, "/tmp")}
        volumes |= {f"volume-{number}": each for number, each in enumerate(self.volumes, 1)}
        if self.cert_manager:
            volumes["webhook-certificate"] = Volume({"secret": {"secretName": self.certificate_secret}}, _CERT_DIR)
        return volumes

    def make(self, api_version: str, kind: str, name: str = "", **fields: object) -> Json:
        """An object in the operator's namespace, and by default of its name."""
        metadata = {"name": name or self.name, "namespace": self.namespace, "labels": self.labels}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}

    def service_name(self, port_name: str) -> str:
        # Unlike a Deployment's name, a Service's must start with a letter.
        return child_name(self.name if self.name[0].isalpha() else f"operator-{self.name}", f"-{port_name}", limit=63)

    def service(self, port_name: str, port: int) -> Json:
        """A Service in front of one of the container's ports."""
        spec = {"selector": self.selector, "ports": [{"name": port_name, "port": port, "targetPort": port_name}]}
        return self.make("v1", "Service", self.service_name(port_name), spec=spec)


def annotated(each: Json, annotations: dict[str, str]) -> Json:
    return merged(each, {"metadata": {"annotations": annotations}})


def default_name(module: str) -> str:
    """From the module and not from the reconcilers, since a version that adds one must replace the same Deployment."""
    return re.sub(r"[^a-z0-9]+", "-", module.lower()).strip("-")[:63].rstrip("-")


def build_deployment(workload: Workload, served: Sequence[str]) -> Json:
    """No field is empty or null: the server would drop it, and each `kubectl apply` would put it back."""
    selector = {"matchLabels": workload.selector}
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}
    grace = math.ceil(pod_settings(workload).graceful_shutdown_timeout) + _GRACE_MARGIN_SECONDS
    pod: Json = {
        "serviceAccountName": workload.name,
        "terminationGracePeriodSeconds": max(grace, _WEBHOOK_GRACE_SECONDS) if workload.has_webhooks else grace,
        "enableServiceLinks": False,
        # The image names the user, so that a platform that assigns one, as OpenShift does, can.
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [_container(workload)],
        "volumes": [{"name": name, **each.source} for name, each in workload.all_volumes.items()],
        # With one replica too, since a chart's values or `kubectl scale` may add more.
        "topologySpreadConstraints": [{**spread, "labelSelector": selector}],
    }
    if workload.image_pull_secrets:
        pod["imagePullSecrets"] = [{"name": name} for name in dict.fromkeys(workload.image_pull_secrets)]
    template = {"metadata": {"labels": workload.labels}, "spec": pod}
    spec = {"replicas": workload.replicas, "selector": selector, "template": template}
    deployment = workload.make("apps/v1", "Deployment", spec=spec)
    return annotated(deployment, {RECONCILERS_ANNOTATION: ",".join(sorted(served))})


def build_monitoring(workload: Workload) -> list[Json]:
    """A PodMonitor, since each replica has figures of its own, and a Service for scrapers that look for those."""
    endpoints = [{"port": "metrics", "path": "/metrics"}]
    spec = {"selector": {"matchLabels": workload.selector}, "podMetricsEndpoints": endpoints}
    return [
        workload.service("metrics", _METRICS_PORT),
        workload.make("monitoring.coreos.com/v1", "PodMonitor", spec=spec),
    ]


def _container(workload: Workload) -> Json:
    memory = {"memory": workload.memory}
    alive = {"httpGet": {"path": "/healthz", "port": "probes"}, "timeoutSeconds": 5}
    # No argument names the operator's own namespace, since Helm or kustomize may move it. Its Leases go where it runs.
    served = sorted({OWN_NAMESPACE if name == workload.namespace else name for name in workload.watch_namespaces})
    container: Json = {
        "name": "operator",
        "image": workload.image,
        "args": [
            "run",
            *workload.modules,
            *(f"--namespace={name}" for name in served),
            "--leader-elect",
            # The default follows the reconcilers, and two versions with two Leases would both lead.
            f"--leader-election-id={workload.name}",
            *([f"--shards={workload.shards}"] if workload.shards > 1 else []),
            f"--metrics-bind-address=:{_METRICS_PORT}",
            f"--health-probe-bind-address=:{_PROBES_PORT}",
        ],
        "ports": [
            {"name": "metrics", "containerPort": _METRICS_PORT},
            {"name": "probes", "containerPort": _PROBES_PORT},
        ],
        "startupProbe": {**alive, "periodSeconds": 2, "failureThreshold": 60},
        "livenessProbe": {**alive, "periodSeconds": 20},
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": "probes"}, "timeoutSeconds": 5, "periodSeconds": 5},
        # No CPU limit: a throttled leader is late to renew its Lease.
        "resources": {"requests": {"cpu": workload.cpu, **memory}, "limits": memory},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": name, "mountPath": each.path} for name, each in workload.all_volumes.items()],
    }
    env: list[Json] = [{"name": name} | ({"value": text} if text else {}) for name, text in workload.env.items()]
    if OWN_NAMESPACE in served:
        if "POD_NAMESPACE" in workload.env:
            raise UsageError("--env cannot set POD_NAMESPACE, which the manifest fills in. Leave it out.")
        source = {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}}
        env.insert(0, {"name": "POD_NAMESPACE", "valueFrom": source})
    if workload.has_webhooks:
        container["args"].append(f"--webhook-bind-address=:{_WEBHOOK_PORT}")
        container["args"] += [f"--webhook-cert-dir={_CERT_DIR}"] if workload.cert_manager else []
        container["ports"].append({"name": "webhook", "containerPort": _WEBHOOK_PORT})
        # The caches may need a conversion to fill, which only a ready pod is asked for.
        container["readinessProbe"] |= {"httpGet": {"path": "/readyz/webhooks", "port": "probes"}, "periodSeconds": 2}
        # Spelled out, since kustomize may move the pod, or rename the configurations.
        env.append({"name": CONFIGURATION_VARIABLE, "value": workload.webhook_configuration})
    if env:
        container["env"] = env
    if workload.env_from_secrets:
        container["envFrom"] = [{"secretRef": {"name": name}} for name in workload.env_from_secrets]
    return container


def pod_settings(workload: Workload) -> Settings:
    """As the pod will read them."""
    names = settings_set_by(workload.env)
    for variable, name in names.items():
        if name in FIXED_SETTINGS:
            raise UsageError(f"--env cannot set {variable}, which the manifest fixes. {FIXED_SETTINGS[name]}.")
    given = {name: text for variable, name in names.items() if (text := workload.env[variable])}
    return without_environment(shards=workload.shards, **given)


def _check(flag: str, values: Iterable[str], pattern: str, cure: str) -> None:
    for value in values:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise UsageError(f"{value!r} is not valid for {flag}. {cure}.")
