"""Several versions of one kind in one CRD. With no conversion webhook, the server only relabels an object."""

from ctrlfwk._deploy.crd.union import INT_OR_STRING
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import version_rank
from ctrlfwk._model.model import Json
from ctrlfwk._model.schema.json_schema import FREE_FORM


def merge_versions(crds: list[tuple[str, Json]], conversion: Json | None) -> Json:
    """Join one kind's single-version CRDs, each given with its class's name. The most stable version is stored."""
    ordered = sorted(crds, key=lambda entry: (version_rank(entry[1]["spec"]["versions"][0]["name"]), entry[0]))
    first_owner, first = ordered[0]
    names = dict(first["spec"]["names"])
    versions: dict[str, tuple[str, Json]] = {}
    for owner, crd in ordered:
        [version] = crd["spec"]["versions"]
        if (crd["metadata"], crd["spec"]["scope"]) != (first["metadata"], first["spec"]["scope"]):
            raise UsageError(f"{first_owner} and {owner} are one kind. Give them the same plural= and scope=.")
        twin_owner, twin = versions.setdefault(version["name"], (owner, version))
        if twin != version:
            raise UsageError(
                f"{twin_owner} and {owner} both define {names['kind']} {version['name']}, and differ. "
                "Use one class, or give one another version= or kind=."
            )
        one, other = (each["spec"]["versions"][0]["schema"]["openAPIV3Schema"] for each in (first, crd))
        if not conversion and (path := _difference(one, other, "")):
            raise UsageError(
                f"{first_owner} and {owner} are versions of one kind that differ at {path[1:]}. That needs a "
                "conversion webhook. Write a Conversion[Old, New], or give both the same fields and types."
            )
        for key in ("shortNames", "categories"):
            if values := [*names.get(key, ()), *crd["spec"]["names"].get(key, ())]:
                names[key] = list(dict.fromkeys(values))
    served = [version | {"storage": index == 0} for index, (_, version) in enumerate(versions.values())]
    spec = first["spec"] | {"names": names, "versions": served}
    return first | {"spec": spec | ({"conversion": conversion} if conversion else {})}


def _difference(one: Json | None, other: Json | None, path: str) -> str | None:
    """The first place where a value written through one schema would be lost or unreadable through the other."""
    if one is None or other is None:
        return None if one is other else path
    if any(one.get(key) != other.get(key) for key in ("type", "format", FREE_FORM, INT_OR_STRING)):
        return path or ".the top level"
    ours, theirs = one.get("properties", {}), other.get("properties", {})
    pairs = [(ours.get(name), theirs.get(name), f"{path}.{name}") for name in ours | theirs]
    pairs += [(one.get(key), other.get(key), f"{path}[]") for key in ("items", "additionalProperties")]
    return next(filter(None, (_difference(*pair) for pair in pairs)), None)
