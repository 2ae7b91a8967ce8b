"""Converts one kind between any two of its versions, and loses nothing on the way there and back."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ctrlfwk._model.errors import UsageError, describe_invalid
from ctrlfwk._model.identity import version_rank
from ctrlfwk._model.objects.kube_object import gvk_of
from ctrlfwk._model.patches.merge import without_nulls
from ctrlfwk._model.wire import Json, canonical
from ctrlfwk._webhook.conversion.annotations import INCOMPLETE, KEPT, annotations_of, fit, take_kept, with_annotations
from ctrlfwk._webhook.conversion.conversion import Conversion, Version, versions_of
from ctrlfwk._webhook.conversion.mapping import Mapping
from ctrlfwk._webhook.conversion.residue import Residue, find_residue, restore, split
from ctrlfwk._webhook.conversion.schema import Schema, body_of
from ctrlfwk._webhook.conversion.stand_in import blank_body, original_of
from ctrlfwk._webhook.record import with_record_of

_RESIDUE = TypeAdapter(dict[str, Residue])


class WouldLoseData(Exception):
    """An incomplete object is on its way to storage."""


class Converter:
    """For the conversions of one kind. They must link its versions with no loop: a chain, or a hub and its spokes."""

    def __init__(self, conversions: Sequence[Conversion[Any, Any]]) -> None:
        self.versions: dict[str, Version] = {}
        self._mappings: dict[str, dict[str, Mapping]] = {}
        for conversion in conversions:
            self._link(conversion)
        self.model = self.versions[min(self.versions, key=version_rank)]
        """The version that is stored."""
        self.gvk = gvk_of(self.model)
        for version, model in self.versions.items():
            if self._route(version, self.gvk.version) is None:
                raise unlinked(model, self.model)

    def convert(self, wire: Json, version: str) -> Json:
        """Raises `WouldLoseData`, or whatever the author's code does."""
        original, given = original_of(wire), version_of(wire)
        is_stand_in = original is not wire and version_of(original) in self.versions
        is_harmless = is_stand_in and body_of(wire) == blank_body(wire, self.schema(given))
        if version == self.gvk.version != given and not is_harmless and (lack := annotations_of(wire).get(INCOMPLETE)):
            raise WouldLoseData(lack)
        wire = original if is_stand_in else wire
        present = version_of(wire)
        converted = with_record_of({}, wire)
        for one, other in pairwise([present, *(self._route(present, version) or ())]):
            converted = _hop(converted, self._mappings[one][other], self._mappings[other][one])
        return with_record_of(wire, converted)

    def schema(self, version: str) -> Schema:
        return next(iter(self._mappings[version].values())).source_schema

    def _link(self, conversion: Conversion[Any, Any]) -> None:
        old, new = versions_of(conversion)
        one, other = gvk_of(old).version, gvk_of(new).version
        for version, model in ((one, old), (other, new)):
            if (twin := self.versions.setdefault(version, model)) is not model:
                raise UsageError(f"{twin.__name__} and {model.__name__} are both version {version}. Use one class.")
        if self._route(one, other) is not None:
            raise UsageError(
                f"{type(conversion).__name__} links {one} and {other}, which other conversions link already. "
                "Two ways could give two results: remove one."
            )
        self._mappings.setdefault(one, {})[other] = Mapping(old, new, conversion.up)
        self._mappings.setdefault(other, {})[one] = Mapping(new, old, conversion.down)

    def _route(self, start: str, end: str, behind: str = "") -> list[str] | None:
        if start == end:
            return []
        for following in self._mappings.get(start, ()):
            if following != behind and (rest := self._route(following, end, start)) is not None:
                return [following, *rest]
        return None


def unlinked(model: Version, other: Version) -> UsageError:
    one, another = model.__name__, other.__name__
    return UsageError(f"No conversion leads from {one} to {another}. Write a Conversion[{one}, {another}].")


def version_of(wire: Json) -> str:
    return str(wire.get("apiVersion")).rpartition("/")[2]


def _hop(wire: Json, there: Mapping, back: Mapping) -> Json:
    source, target = gvk_of(there.source), gvk_of(there.target)
    metadata = without_nulls((wire.get("metadata") or {}) | {"managedFields": None})
    annotations, original = dict(annotations_of(wire)), there.source_schema.drop_nulls(body_of(wire))
    take_kept(annotations, source.version)
    body = there.apply(original, metadata)
    if kept := take_kept(annotations, target.version):
        try:
            body = _put_back(kept, body, there, metadata)
        except ValueError as error:
            cause = describe_invalid(error) if isinstance(error, ValidationError) else error
            annotations[INCOMPLETE] = (
                f"what the annotation {KEPT}{target.version} keeps does not fit {target.version} ({str(cause)[:300]}). "
                f"Write it through {target.version}, or to give that data up, remove the annotation"
            )
    returned = back.apply(body, metadata)
    if returned != original and any(there.source_schema.gaps(original)):
        # An annotation that says only what a piece lacks would keep an apply from removing the whole object's.
        returned = _within(returned, original)
    if returned != original:
        keys = dict(there.source_schema.list_keys(original))
        residue = find_residue(original, returned, lambda items: keys.get(id(items), ()))["fields"]
        is_stored = version_rank(target.version) < version_rank(source.version)
        parts = {f"_{at}": part for at, part in split(residue)} if is_stored else {"": residue}
        for suffix, part in parts.items():
            annotations[KEPT + source.version + suffix] = canonical(part).decode()
    lack = f"what {target.version} has no fields for is too large for an annotation. Write it through {source.version}"
    annotations = fit(annotations, KEPT + source.version, lack)
    header = {"apiVersion": target.api_version, "kind": target.kind, "metadata": wire.get("metadata")}
    return with_annotations(header | body, annotations)


def _put_back(kept: list[str], body: Json, there: Mapping, metadata: Json) -> Json:
    """Anyone who can write the object can forge the annotation, and the server does not validate a conversion."""
    restored = body
    for part in kept:
        restored = restore({"fields": body_of(_RESIDUE.validate_json(part))}, restored)
    if "status" not in body:  # Or a create could bring a status along, which takes a right of its own.
        restored.pop("status", None)
    try:
        checked = there.target.from_wire(restored | {"metadata": metadata})
    except ValidationError as error:
        is_piece = any(gap.is_required for gap in there.target_schema.gaps(body))
        if not (is_piece and all(problem["type"] == "missing" for problem in error.errors())):
            raise
    else:
        if not _has_types_of(restored, checked.to_wire()):  # pydantic takes "5" for 5, and other clients do not.
            raise ValueError("a value has the wrong type")
    return restored


def _has_types_of(value: Any, checked: Any) -> bool:
    if isinstance(value, dict) and isinstance(checked, dict):
        return all(_has_types_of(inner, checked[name]) for name, inner in value.items() if name in checked)
    if isinstance(value, list) and isinstance(checked, list):
        return all(map(_has_types_of, value, checked))
    return type(value) is type(checked) or {type(value), type(checked)} == {int, float}


def _within(value: Any, frame: Any) -> Any:
    if isinstance(value, dict) and isinstance(frame, dict):
        return {name: _within(inner, frame[name]) for name, inner in value.items() if name in frame}
    return value
