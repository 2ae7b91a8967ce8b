"""A manifest's objects as a Helm chart."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import orjson

from ctrlfwk._deploy.manifest.chart_template import RELEASE_NAMESPACE, action, only_if, to_template, value
from ctrlfwk._deploy.manifest.chart_values import describe_values, schema_file, values_file
from ctrlfwk._deploy.manifest.folder import group_by_file
from ctrlfwk._deploy.manifest.objects import CLEANUP_LABEL
from ctrlfwk._deploy.manifest.workload import Workload, annotated, build_monitoring
from ctrlfwk._deploy.yaml_output import to_yaml_fragment
from ctrlfwk._model.wire import Json

_KEEP = {"helm.sh/resource-policy": "keep"}
# A hook is no part of a release, so it outlives it. `keep` would too, but Helm 3 cannot roll back to a kept object.
_HOOK = {"helm.sh/hook": "pre-install,pre-upgrade,pre-rollback"}
_VERSION = re.compile(r"v?((?:0|[1-9]\d*)(?:\.(?:0|[1-9]\d*)){0,2})(-[a-zA-Z][\w-]*(?:\.(?:0|[1-9]\d*))*)?", re.ASCII)


def in_release_namespace(workload: Workload) -> Workload:
    """The workload whose objects `build_chart` takes. If it serves its own namespace, it serves the release's."""
    served = [RELEASE_NAMESPACE if name == workload.namespace else name for name in workload.watch_namespaces]
    return dataclasses.replace(workload, namespace=RELEASE_NAMESPACE, watch_namespaces=served)


def build_chart(workload: Workload, objects: Sequence[Json]) -> dict[str, str]:
    """The text of each file, by its path."""
    monitoring = build_monitoring(workload)
    # Copies in which no two places share a dict, as `deepcopy` would let them.
    groups = group_by_file(orjson.loads(orjson.dumps(each)) for each in objects if each not in monitoring)
    repository, tag = _split_image(workload.image)
    defaults = _parametrize(groups["deployment.yaml"][0]) | {
        "image": {"repository": repository, "tag": "", "pullPolicy": ""},
        "monitoring": {"enabled": workload.monitoring, "labels": {}},
    }
    for each in groups["rbac.yaml"]:
        if CLEANUP_LABEL in each["metadata"]["labels"]:
            each |= annotated(each, _HOOK)
    # Among the templates, since Helm never upgrades what lies in crds/.
    for each in groups.get("crds.yaml", ()):
        each |= annotated(each, _KEEP)
    for each in monitoring:
        each["metadata"]["labels"][value("monitoring.labels")] = None
    templates = {name: to_template(group) for name, group in groups.items()}
    templates["monitoring.yaml"] = only_if(".Values.monitoring.enabled", to_template(monitoring))
    if "crds.yaml" in templates:
        # --reuse-values may bring the values of a chart that had no CRDs.
        templates["crds.yaml"] = only_if('dig "crds" "enabled" true .Values.AsMap', templates["crds.yaml"])
        defaults["crds"] = {"enabled": True}
    values = describe_values(workload.labels)
    return {
        "Chart.yaml": to_yaml_fragment(_metadata(workload.name, tag)),
        "values.yaml": values_file(values, defaults),
        "values.schema.json": schema_file(values),
        **{f"templates/{name}": text for name, text in templates.items()},
    }


def _parametrize(deployment: Json) -> dict[str, Any]:
    """Put placeholders into the Deployment. Gives the defaults with which it renders as it was."""
    defaults: dict[str, Any] = {}

    def replace(parent: Json, key: str, empty: object = None, *, name: str = "") -> None:
        defaults[name or key] = parent.get(key, empty)
        parent[key] = value(name or key)

    def extend(parent: Json, key: str, *, by_name: bool = False) -> None:
        """Helm replaces a list whole, so the operator's own items are no defaults, but part of the template."""
        defaults[key], own = [], parent.get(key, [])
        if by_name:
            own = [part for each in own for part in (_unless_named(key, each["name"]), each, action("end"))]
        parent[key] = [*own, value(key)] if own else value(key)

    template = deployment["spec"]["template"]
    pod, container = template["spec"], template["spec"]["containers"][0]
    replace(deployment["spec"], "replicas", name="replicaCount")
    replace(template["metadata"], "annotations", {}, name="podAnnotations")
    template["metadata"]["labels"][value("podLabels")], defaults["podLabels"] = None, {}
    replace(pod, "securityContext", name="podSecurityContext")
    replace(pod, "terminationGracePeriodSeconds")
    extend(pod, "imagePullSecrets", by_name=True)
    replace(pod, "priorityClassName", "")
    replace(pod, "nodeSelector", {})
    replace(pod, "tolerations", [])
    replace(pod, "affinity", {})
    extend(pod, "volumes")
    container |= {"image": value("image"), "imagePullPolicy": value("image.pullPolicy")}
    replace(container, "resources")
    replace(container, "securityContext")
    for each in container.get("envFrom", ()):  # A source in the values may stand in for it.
        each["secretRef"] |= {action("if .Values.envFrom"): None, "optional": True, action("end"): None}
    extend(container, "envFrom")
    extend(container, "env", by_name=True)
    extend(container, "volumeMounts")
    return defaults


def _unless_named(key: str, name: str) -> str:
    names = ("$names := list", f"range .Values.{key}", "$names = append $names .name", "end")
    return action(*names, f'if not (has "{name}" $names)')


def _metadata(name: str, tag: str) -> Json:
    version = "0.0.0"
    if match := _VERSION.fullmatch(tag.partition("@")[0].replace("_", "-")):
        version = match[1] + ".0" * (2 - match[1].count(".")) + (match[2] or "")
    return {
        "apiVersion": "v2",
        "name": name,
        "description": f"The Kubernetes operator {name}.",
        "version": version,
        "appVersion": tag,
    }


def _split_image(image: str) -> tuple[str, str]:
    """The repository, and what follows it: a tag, a digest, or both."""
    name, at, digest = image.partition("@")
    repository, colon, tag = name.rpartition(":")
    if not colon or "/" in tag:  # A colon before a slash is the registry's port.
        return name, digest or "latest"
    return repository, tag + at + digest
