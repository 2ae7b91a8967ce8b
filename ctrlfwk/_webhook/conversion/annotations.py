"""The annotations in which a converted object keeps what its fields cannot, and the room that there is for them."""

from ctrlfwk._model.wire import Json

KEPT = "conversion.ctrlfwk.com/"
"""An annotation, followed by a version: what that version says and the object's present one cannot.

On the way to storage each field gets its own, after a `_`, since an apply owns and removes an annotation as a whole.
"""
INCOMPLETE = "conversion.ctrlfwk.com/Incomplete"
"""An annotation on an object that lacks something, and must not be stored. No version has a capital letter."""

_ANNOTATION_BYTES = 256 * 1024
_SPARE_BYTES = 64  # For an empty annotation that marks a stand-in.


def annotations_of(wire: Json) -> dict[str, str]:
    return (wire.get("metadata") or {}).get("annotations") or {}


def with_annotations(wire: Json, annotations: dict[str, str]) -> Json:
    metadata = {name: value for name, value in (wire.get("metadata") or {}).items() if name != "annotations"}
    return wire | {"metadata": metadata | ({"annotations": annotations} if annotations else {})}


def take_kept(annotations: dict[str, str], version: str) -> list[str]:
    """Remove the version's annotations, and give their values."""
    return [annotations.pop(name) for name in sorted(annotations) if name.partition("_")[0] == KEPT + version]


def fit(annotations: dict[str, str], ours: str, lack: str) -> dict[str, str]:
    """If they are too large, `ours` and its parts make way for a warning.

    Reads must go on, so if the warning itself has no room, the largest of the user's annotations give way too.
    """
    if _size(annotations) <= _ANNOTATION_BYTES:
        return annotations
    kept = {name: text for name, text in annotations.items() if name.partition("_")[0] not in (ours, INCOMPLETE)}
    excess = _size(kept | {INCOMPLETE: lack}) + _SPARE_BYTES - _ANNOTATION_BYTES
    for name in sorted(kept, key=lambda name: -len(kept[name])):
        if excess > 0:
            excess -= _size({name: kept.pop(name)})
    return kept | {INCOMPLETE: lack}


def _size(annotations: dict[str, str]) -> int:
    return sum(len(name.encode()) + len(text.encode()) for name, text in annotations.items())
