"""Takes the CRDs for `ctrlfwk models` from a file or a cluster, and refuses those whose models would not import."""

import types
from collections.abc import Iterable, Sequence

from pydantic import ValidationError

from ctrlfwk._client.api import connect, parse
from ctrlfwk._client.auth.login import Login
from ctrlfwk._client.discovery import Discovery
from ctrlfwk._deploy.codegen.outline import served_versions
from ctrlfwk._model.documents.reader import Document
from ctrlfwk._model.errors import UsageError, describe_invalid
from ctrlfwk._model.identity import CRD, ObjectKey
from ctrlfwk._model.objects.custom_resource import CustomResource
from ctrlfwk._model.patches.merge import without_nulls
from ctrlfwk._model.wire import Json
from ctrlfwk.kinds import CustomResourceDefinition


def crds_in(documents: Sequence[Document]) -> list[tuple[str, Json]]:
    """A project's whole release will do: what is no CRD is skipped."""
    if crds := [(f"{each.source}:{each.line}", each.object) for each in documents if each.object["kind"] == CRD.kind]:
        return crds
    raise UsageError(
        f"{documents[0].source} holds no CustomResourceDefinition: its first object is a "
        f"{documents[0].object['kind']!r}. Give the file that defines the kind, or --crd NAME for one in the cluster."
    )


async def fetch_crds(login: Login, names: Sequence[str]) -> list[tuple[str, Json]]:
    found = []
    async with connect(login) as api:
        endpoint = await Discovery(api).find(CRD)
        for name in names:
            if not (name and (crd := await endpoint.get(ObjectKey(name)))):
                raise UsageError(
                    f"The cluster has no CRD {name!r}. Give its plural and group, as `kubectl get crds` shows them."
                )
            found.append((f"the cluster's {name}", parse(crd)))
    return found


def checked_specs(crds: Iterable[tuple[str, Json]]) -> list[Json]:
    """The spec of each CRD, once, sorted by group and kind. Each comes with what errors call its source."""
    found: dict[tuple[str, str], tuple[str, Json]] = {}
    for source, crd in crds:
        try:
            spec = _checked_spec(without_nulls(crd))
        except UsageError as error:
            raise UsageError(f"{source}: {error}") from None
        first, twin = found.setdefault((spec["group"], spec["names"]["kind"]), (source, spec))
        if twin != spec:
            raise UsageError(f"{first} and {source} both define {spec['names']['kind']}, and differ. Give one of them.")
    return [spec for _, (_, spec) in sorted(found.items())]


def _checked_spec(crd: Json) -> Json:
    if crd["apiVersion"] != "apiextensions.k8s.io/v1":
        raise UsageError("This CRD is in a form that Kubernetes dropped in 1.22. Give one in apiextensions.k8s.io/v1.")
    try:
        spec: Json = CustomResourceDefinition.from_wire({"spec": crd.get("spec", {})}).to_wire()["spec"]
    except ValidationError as error:
        raise UsageError(f"This is no valid CRD: {describe_invalid(error)}.") from None
    if not (versions := served_versions(spec)):
        raise UsageError("This CRD has no served version. Give a whole one, not a patch or a template.")
    given = spec | spec.get("names", {})
    keywords = {name: given.get(name, "") for name in ("group", "kind", "plural", "scope")}
    for version in versions:  # The class checks its keywords now as it will on import.
        types.new_class("This CRD", (CustomResource,), keywords | {"version": version.get("name", "")})
    return spec
