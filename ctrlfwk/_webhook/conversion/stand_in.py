"""What is served in place of an object that cannot be converted. To fail would be to fail every list of its kind.

A stand-in has the object's metadata and conditions, and otherwise blank fields. No model reads it. It carries the
object in an annotation, so that a write which leaves the blanks alone, such as a deletion, loses nothing.
"""

import contextlib
import copy

import orjson

from ctrlfwk._model.objects.custom_resource import UNCONVERTED
from ctrlfwk._model.objects.kube_object import gvk_of
from ctrlfwk._model.wire import Json, canonical
from ctrlfwk._webhook.conversion.annotations import INCOMPLETE, annotations_of, fit, with_annotations
from ctrlfwk._webhook.conversion.conversion import Version
from ctrlfwk._webhook.conversion.schema import Schema, body_of
from ctrlfwk._webhook.record import with_record_of

_BLANKS: Json = {"object": {}, "array": [], "boolean": False, "integer": 0, "number": 0}


def stand_in_for(wire: Json, model: Version, schema: Schema, lack: str) -> Json:
    original = {"apiVersion": wire["apiVersion"]} | body_of(with_record_of({}, wire))
    annotations = annotations_of(wire)
    carried = "" if UNCONVERTED in annotations else canonical(original).decode()
    annotations = fit(annotations | {UNCONVERTED: carried, INCOMPLETE: lack}, UNCONVERTED, lack)
    gvk = gvk_of(model)
    header = {"apiVersion": gvk.api_version, "kind": gvk.kind, "metadata": wire.get("metadata")}
    return with_annotations(header | blank_body(wire, schema), {UNCONVERTED: ""} | annotations)


def blank_body(wire: Json, schema: Schema) -> Json:
    body = with_record_of(wire, _with_conditions_of(wire, {}))
    # The server lets a value that is not valid stay while it is unchanged, but not one that is missing.
    for gap in schema.gaps(body):
        blank = _BLANKS.get(next(iter(schema.branches(gap.node)), {}).get("type", ""), "")
        gap.parent[gap.name] = copy.deepcopy(gap.node.get("default", blank))
    return body


def original_of(wire: Json) -> Json:
    """The object that a stand-in carries, with the metadata and conditions as they are now. Any other is its own."""
    annotations = dict(annotations_of(wire))
    with contextlib.suppress(KeyError, TypeError, ValueError, AttributeError):  # Anyone can write an annotation.
        original, _ = orjson.loads(annotations.pop(UNCONVERTED)), annotations.pop(INCOMPLETE)
        if original["apiVersion"].rpartition("/")[2] != wire["apiVersion"].rpartition("/")[2]:
            original |= {"kind": wire["kind"], "metadata": wire["metadata"]}
            return with_annotations(with_record_of(wire, _with_conditions_of(wire, original)), annotations)
    return wire


def _with_conditions_of(source: Json, wire: Json) -> Json:
    conditions = (source.get("status") or {}).get("conditions")
    return wire | {"status": wire.get("status", {}) | {"conditions": conditions}} if conditions else wire
