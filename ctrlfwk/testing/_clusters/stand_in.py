"""CRDs that stand in for other projects' in a test."""

from collections.abc import Iterable, Iterator
from typing import Any

from ctrlfwk._model.identity import CRD
from ctrlfwk._model.model import Json
from ctrlfwk._model.objects.custom_resource import CustomResource
from ctrlfwk._model.schema.json_schema import FREE_FORM
from ctrlfwk._model.schema.plural import plural_of

_ANY_FIELDS = {"type": "object", FREE_FORM: True}
# The server wants this on a CRD in one of Kubernetes' own groups, and ignores it on others.
_ANNOTATIONS = {"api-approved.kubernetes.io": "unapproved, a stand-in for tests"}


def stand_in_crds(models: Iterable[type[CustomResource[Any]]]) -> Iterator[Json]:
    """One for each `external=True` kind among the models. It takes any fields, since a model may know only a few."""
    external = [each for model in models if (each := getattr(model, "__definition__", None)) and each.external]
    served = {"served": True, "subresources": {"status": {}}, "schema": {"openAPIV3Schema": _ANY_FIELDS}}
    for (group, kind), definition in {(each.group, each.kind): each for each in external}.items():
        names = {"kind": kind, "plural": definition.plural or plural_of(kind)}
        known = list(dict.fromkeys(each.version for each in external if (each.group, each.kind) == (group, kind)))
        versions = [served | {"name": name, "storage": name == known[0]} for name in known]
        yield {
            "apiVersion": CRD.api_version,
            "kind": CRD.kind,
            "metadata": {"name": f"{names['plural']}.{group}", "annotations": _ANNOTATIONS},
            "spec": {"group": group, "scope": definition.scope, "names": names, "versions": versions},
        }
