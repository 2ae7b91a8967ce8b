"""The edges of `with_depends_on`, as they are stored on a child. A pruned child has no declaration to tell them."""

import orjson

from ctrlfwk._engine.primary.metadata_keys import DEPENDS_ON
from ctrlfwk._model.model import Json


def encode(edges: frozenset[str]) -> str:
    return orjson.dumps(sorted(edges)).decode()


def edges_of(wire: Json) -> frozenset[str]:
    """Anyone who can edit the child can edit these, so garbage reads as none."""
    text = (wire["metadata"].get("annotations") or {}).get(DEPENDS_ON)
    try:
        return frozenset(orjson.loads(text) if text else ())
    except (ValueError, TypeError):
        return frozenset()
