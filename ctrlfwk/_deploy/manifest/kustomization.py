"""A manifest's objects as a base for kustomize."""

from collections.abc import Sequence

from ctrlfwk._deploy.manifest.folder import group_by_file
from ctrlfwk._deploy.manifest.workload import Workload
from ctrlfwk._deploy.yaml_output import to_yaml, to_yaml_fragment
from ctrlfwk._model.model import Json


def build_kustomization(workload: Workload, objects: Sequence[Json]) -> dict[str, str]:
    """The text of each file, by its path."""
    files = {name: to_yaml(group) for name, group in group_by_file(objects).items()}
    index = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "resources": list(files)}
    note = "# Make your changes in an overlay that lists this folder under `resources`.\n"
    if harm := _harm_of_a_move(workload, objects):
        note += f"# Set no `namespace` there: {harm}. Write this folder again, with another --namespace.\n"
    return {"kustomization.yaml": note + to_yaml_fragment(index), **files}


def _harm_of_a_move(workload: Workload, objects: Sequence[Json]) -> str | None:
    if others := {each["metadata"].get("namespace") for each in objects} - {None, workload.namespace}:
        return f"it would move the Roles out of {', '.join(sorted(others))}"
    if workload.has_webhooks and workload.watch_namespaces:
        return f"the webhooks would go on covering only {workload.namespace}"
    return "the webhooks' certificate would name the old one" if workload.cert_manager else None
