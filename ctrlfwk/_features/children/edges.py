"""The edges of `with_depends_on`, as they are stored on a child. A pruned child has no declaration to tell them."""

from collections.abc import Sequence

import orjson

from ctrlfwk._engine.primary.metadata_keys import DEPENDS_ON
from ctrlfwk._engine.primary.ownership import Ownership
from ctrlfwk._engine.results import Order, ResourceResult
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Json


def edge_to(gvk: GVK, key: ObjectKey) -> str:
    return f"{gvk.group}/{gvk.kind}/{key.namespace}/{key.name}"


def order_after(prerequisites: Sequence[ResourceResult], ownership: Ownership) -> Order:
    edges: set[str] = set()
    is_ours_to_delete = False
    for each in prerequisites:
        assert each.resource and each.key, "a prerequisite has had its turn"
        stays = each.resource._is_retained or each.resource._fields_only
        if not each.resource._fields_only:
            edges.add(edge_to(each.gvk, each.key))
        if stays or each.after is None:  # No deletion of this one would carry the order on.
            edges |= each.order.edges
        has_no_reference = not (stays or ownership.is_foreign or ownership.can_reference(each.key.namespace))
        is_ours_to_delete |= each.order.is_ours_to_delete or bool(each.resource._delete_on_finalize) or has_no_reference
    return Order(frozenset(edges), is_ours_to_delete)


def encode(edges: frozenset[str]) -> str:
    return orjson.dumps(sorted(edges)).decode()


def edges_of(wire: Json) -> frozenset[str]:
    """Anyone who can edit the child can edit these, so garbage reads as none."""
    text = (wire["metadata"].get("annotations") or {}).get(DEPENDS_ON)
    try:
        return frozenset(orjson.loads(text) if text else ())
    except (ValueError, TypeError):
        return frozenset()
