"""CRDs that stand in for other projects' in a test. They take any fields, since a model may know only a few."""

from collections.abc import Iterable
from typing import Any

from ctrlfwk._deploy.crd.installation import CRD
from ctrlfwk._model.model import Json
from ctrlfwk._model.objects.custom_resource import CustomResource
from ctrlfwk._model.schema.json_schema import FREE_FORM
from ctrlfwk._model.schema.plural import plural_of

# The server wants this on a CRD in one of Kubernetes' own groups, and ignores it on others.
_ANNOTATIONS = {"api-approved.kubernetes.io": "unapproved, a stand-in for tests"}


def stand_in_crds(models: Iterable[type[CustomResource[Any]]]) -> list[Json]:
    """One for each `external=True` kind among the models."""
    crds: dict[str, Json] = {}
    for definition in (getattr(model, "__definition__", None) for model in models):
        if definition is None or not definition.external:
            continue
        names = {"kind": definition.kind, "plural": definition.plural or plural_of(definition.kind)}
        name = f"{names['plural']}.{definition.group}"
        empty = {
            "apiVersion": CRD.api_version,
            "kind": CRD.kind,
            "metadata": {"name": name, "annotations": _ANNOTATIONS},
            "spec": {"group": definition.group, "scope": definition.scope, "names": names, "versions": []},
        }
        versions = crds.setdefault(name, empty)["spec"]["versions"]
        if all(version["name"] != definition.version for version in versions):
            versions.append(
                {
                    "name": definition.version,
                    "served": True,
                    "storage": not versions,
                    "subresources": {"status": {}},
                    "schema": {"openAPIV3Schema": {"type": "object", FREE_FORM: True}},
                }
            )
    return list(crds.values())
