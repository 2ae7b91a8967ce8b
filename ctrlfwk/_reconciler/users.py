"""Which reconciled objects have read another object in the past, by the marks that we have left on it."""

from collections.abc import Iterator

from ctrlfwk._engine.primary.metadata_keys import OWNER_LABEL
from ctrlfwk._engine.primary.tags import owner_of, tags_of
from ctrlfwk._features.dependencies.managed_by import referrers
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Json


def users_of(reconciler: str, gvk: GVK, metadata: Json) -> Iterator[ObjectKey]:
    """Only a guess, since anyone who can edit an object can write such marks."""
    yield from referrers(metadata.get("annotations") or {}, gvk)
    if OWNER_LABEL + reconciler in (metadata.get("labels") or ()):
        for reference in metadata.get("ownerReferences") or ():
            if reference.get("kind") == gvk.kind:  # A reference does not say whether its owner has a namespace.
                yield from {ObjectKey(reference["name"], where) for where in (metadata.get("namespace", ""), "")}
    yield from filter(None, (owner_of(reconciler, tag) for tag in tags_of(metadata)))
