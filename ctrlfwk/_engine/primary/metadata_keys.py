"""The labels, annotations and finalizers that we store in a cluster. None may ever change: see docs/stored.md."""

from ctrlfwk._model.wire import Json

# On a reconciled object.
INVENTORY = "inventory.ctrlfwk.com/"
"""An annotation, followed by the reconciler's name."""
DEPENDENCIES_FINALIZER = "dependencies.ctrlfwk.com/cleanup-dependencies-managed-by"
RESOURCES_FINALIZER = "resources.ctrlfwk.com/"
"""Followed by the reconciler's name."""
PAUSE = "ctrlfwk.com/pause"
"""A label, which Go ctrlfwk knows too."""
ABANDON = "ctrlfwk.com/abandon"
TAKE_OVER = "ctrlfwk.com/take-over"
ROTATE = "ctrlfwk.com/rotate"
ABORT = "ctrlfwk.com/abort"
CREATE_AGAIN = "ctrlfwk.com/create-again"

# On a child.
OWNER_LABEL = "owner.ctrlfwk.com/"
"""Followed by the reconciler's name. Its value stands for the owner."""
OWNER_ANNOTATION = "owner.ctrlfwk.com/"
"""Followed by the reconciler's name. It holds a foreign owner's key and UID, since that owner records nothing."""
DELETION_POLICY_LABEL = "ctrlfwk.com/on-owner-deletion"
RETAIN, DELETE = "retain", "delete"
DIGEST = "ctrlfwk.com/applied"
DEPENDS_ON = "ctrlfwk.com/depends-on"
VERSION = "ctrlfwk.com/version"
"""On a credential's Secret."""
HELD = "held.ctrlfwk.com/"
"""A finalizer, followed by what is still owed for the child."""

# On a dependency.
MANAGED_BY = "dependencies.ctrlfwk.com/managed-by"
CONNECTION = "connection.ctrlfwk.com/"
"""A finalizer, followed by what stands for the owners that reach an outside system through it, and for its name."""

# On the Lease that holds a foreign object's record.
HOLDER_LABEL = "ctrlfwk.com/records-of"
HOLDER_OF = "ctrlfwk.com/record-of"
HOLDER_RECORD = "ctrlfwk.com/record"


def is_paused(wire: Json) -> bool:
    return PAUSE in (wire["metadata"].get("labels") or ())
