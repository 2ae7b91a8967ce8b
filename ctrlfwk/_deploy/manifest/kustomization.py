"""A manifest's objects as a base for kustomize, which an overlay may move and rename."""

import copy
import functools
import re
from collections.abc import Sequence

from ctrlfwk._deploy.manifest.folder import group_by_file
from ctrlfwk._deploy.manifest.webhooks import INJECT
from ctrlfwk._deploy.manifest.workload import NAMESPACE_LABEL, Workload
from ctrlfwk._deploy.yaml_output import to_yaml, to_yaml_fragment
from ctrlfwk._model.wire import Json
from ctrlfwk._webhook.configuration import MUTATING, NAMESPACE_NAME, SERVED_NAMESPACES, VALIDATING

_LABEL = NAMESPACE_LABEL.replace("/", r"\/")


def _fields(**paths: str) -> list[Json]:
    return [{"kind": kind, "path": path} for kind, path in paths.items()]


def _named_in(kind: str, **paths: str) -> Json:
    return {"kind": kind, "fieldSpecs": _fields(**paths)}


# The references that kustomize does not know by itself.
_REFERENCES = {
    "nameReference": [
        _named_in(
            MUTATING.kind, Deployment="spec/template/spec/containers/env/value", ClusterRole="rules/resourceNames"
        ),
        _named_in("Service", CustomResourceDefinition="spec/conversion/webhook/clientConfig/service/name"),
        _named_in("ValidatingAdmissionPolicy", ValidatingAdmissionPolicyBinding="spec/policyName"),
        _named_in("Issuer", Certificate="spec/issuerRef/name"),
    ],
    "namespace": [{"path": f"metadata/labels/{_LABEL}"}, {"path": f"spec/template/metadata/labels/{_LABEL}"}],
    "varReference": _fields(
        Certificate="spec/dnsNames",
        **dict.fromkeys((MUTATING.kind, VALIDATING.kind), "webhooks/namespaceSelector/matchExpressions/values"),
    ),
}


def build_kustomization(workload: Workload, objects: Sequence[Json]) -> dict[str, str]:
    """The text of each file, by its path."""
    objects = copy.deepcopy(objects)
    variables = _put_variables(workload, objects)
    files = {name: to_yaml(group) for name, group in group_by_file(objects).items()}
    index: Json = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "resources": list(files)}
    index |= {"configurations": ["references.yaml"]} | ({"vars": variables} if variables else {})
    note = "# Make your changes in an overlay that lists this folder under `resources`.\n"
    if others := {each["metadata"].get("namespace") for each in objects} - {None, workload.namespace}:
        note += (
            f"# Set no `namespace` there: it would move the Roles out of {', '.join(sorted(others))}. "
            "Write this folder again, with another --namespace.\n"
        )
    references = to_yaml_fragment(_REFERENCES)
    return {"kustomization.yaml": note + to_yaml_fragment(index), "references.yaml": references, **files}


def _put_variables(workload: Workload, objects: Sequence[Json]) -> list[Json]:
    """For a name within a text, or a namespace in a list. Gives the `vars`.

    kustomize calls them deprecated, but their successor, `replacements`, runs before the overlay does.
    """
    variables: dict[str, Json] = {}

    def variable(api_version: str, kind: str, name: str, field: str = "name") -> str:
        title = re.sub(r"\W", "_", f"ctrlfwk-{workload.name}-{kind}-{field}").upper()
        source = {"apiVersion": api_version, "kind": kind, "name": name}
        variables[title] = {"name": title, "objref": source, "fieldref": {"fieldPath": f"metadata.{field}"}}
        return f"$({title})"

    namespace = functools.partial(variable, "v1", "ServiceAccount", workload.name, "namespace")

    def moved(names: Sequence[str]) -> list[str]:
        return [namespace() if name == workload.namespace and name != "kube-system" else name for name in names]

    for each in objects:
        notes = each["metadata"].get("annotations", {})
        if INJECT in notes:
            certificate = variable("cert-manager.io/v1", "Certificate", notes[INJECT].rpartition("/")[2])
            notes[INJECT] = f"{namespace()}/{certificate}"
        if SERVED_NAMESPACES in notes:
            notes[SERVED_NAMESPACES] = ",".join(moved(notes[SERVED_NAMESPACES].split(",")))
        for entry in each.get("webhooks", ()):
            for term in entry.get("namespaceSelector", {}).get("matchExpressions", ()):
                if term["key"] == NAMESPACE_NAME and "values" in term:
                    term["values"] = moved(term["values"])
        if hosts := each.get("spec", {}).get("dnsNames"):
            hosts[0] = f"{variable('v1', 'Service', hosts[0].partition('.')[0])}.{namespace()}.svc"
        if variables and each["kind"] == "Deployment":  # Once there are variables, kustomize reads $$ as $.
            for entry in each["spec"]["template"]["spec"]["containers"][0]["env"]:
                entry |= {"value": entry["value"].replace("$$", "$$$$")} if "value" in entry else {}
    return list(variables.values())
