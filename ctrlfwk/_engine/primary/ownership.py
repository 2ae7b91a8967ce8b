"""Whose is this object? The labels and the owner reference that we put on children, and how they are read."""

import re

from ctrlfwk._engine.primary.metadata_keys import (
    DELETION_POLICY_LABEL,
    DEPENDS_ON,
    DIGEST,
    INVENTORY,
    MANAGED_BY,
    OWNER_ANNOTATION,
    OWNER_LABEL,
    RESOURCES_FINALIZER,
    RETAIN,
)
from ctrlfwk._engine.primary.tags import fields_manager
from ctrlfwk._model.identity import GVK, ObjectKey, short_digest
from ctrlfwk._model.wire import Json, controller_of, entries_of

# The name of a ClusterRole, for one, may hold nearly anything.
_NOT_IN_A_LABEL = re.compile(r"[^A-Za-z0-9._-]")
_OURS = (DEPENDS_ON, DIGEST, MANAGED_BY, INVENTORY, OWNER_ANNOTATION)


def field_manager(reconciler: str) -> str:
    return f"ctrlfwk-{reconciler}"


def client_manager(reconciler: str) -> str:
    """Under the resources' own manager, an apply by `ctx.client` would remove the fields that a mutator has set."""
    return f"{field_manager(reconciler)}.client"


class Ownership:
    """Marks children as those of one owner and one reconciler, and recognises them."""

    def __init__(self, reconciler: str, gvk: GVK, key: ObjectKey, uid: str, *, is_foreign: bool = False) -> None:
        self.is_foreign = is_foreign
        self.reconciler = reconciler
        self.gvk = gvk
        self.key = key
        self.uid = uid
        self.manager = field_manager(reconciler)
        self.fields_manager = fields_manager(reconciler, key)
        self.label = OWNER_LABEL + reconciler
        # The value is made from the name and not the UID, so that an owner made again takes back what was retained.
        identity = f"{gvk.group}/{gvk.kind}/{key.namespace}/{key.name}"
        readable = _NOT_IN_A_LABEL.sub("-", key.name[:32]).rstrip("-.")
        self.value = f"{readable}.{short_digest(identity)}".lstrip("-._")
        self.tag = f"{self.label}={self.value}"
        """The label selector that finds the children."""
        self.finalizer_domain = f"{reconciler}.ctrlfwk.com" if is_foreign else gvk.group
        """For an author's finalizer that names none. A foreign kind's group is not ours to use, and may be empty."""
        self.annotations = {OWNER_ANNOTATION + reconciler: f"{key}/{uid}"} if is_foreign else {}
        """A foreign owner lists no children, so its children say whose they are."""

    def is_from_earlier_owner(self, metadata: Json) -> bool:
        """Whether a child was made for an object that had the foreign owner's name, and another UID."""
        return not self.annotations.items() <= (metadata.get("annotations") or {}).items()

    def can_reference(self, namespace: str) -> bool:
        return not self.key.namespace or namespace == self.key.namespace

    def mark(self, metadata: Json, deletion_policy: str | None) -> None:
        # A mutator may copy the labels and annotations of its owner, of a dependency or of the live object.
        if annotations := metadata.get("annotations"):
            metadata["annotations"] = {name: text for name, text in annotations.items() if not name.startswith(_OURS)}
        if self.is_foreign:
            metadata["annotations"] = metadata.get("annotations", {}) | self.annotations
        given = metadata.get("labels", {}).items()
        labels = metadata["labels"] = {
            name: value for name, value in given if name != DELETION_POLICY_LABEL and not name.startswith(OWNER_LABEL)
        }
        labels[self.label] = self.value
        if deletion_policy:
            labels[DELETION_POLICY_LABEL] = deletion_policy
        if deletion_policy != RETAIN and self.can_reference(metadata.get("namespace", "")):
            reference: Json = {"apiVersion": self.gvk.api_version, "kind": self.gvk.kind, "name": self.key.name}
            # Blocking a deletion takes the right to update the owner's finalizers, which we lack for a foreign one.
            flags = {"uid": self.uid, "controller": True} | ({} if self.is_foreign else {"blockOwnerDeletion": True})
            others = [other for other in metadata.get("ownerReferences", ()) if other.get("uid") != self.uid]
            metadata["ownerReferences"] = [*others, reference | flags]

    def is_ours(self, metadata: Json, *, retained: bool = False) -> bool:
        if controller := controller_of(metadata):
            return bool(controller["uid"] == self.uid)
        needs_no_reference = retained or deletion_policy_of(metadata) == RETAIN
        if self.can_reference(metadata.get("namespace", "")) and not needs_no_reference:
            return False
        return self.value in _owner_labels(metadata).values()

    def has_label(self, metadata: Json) -> bool:
        return bool((metadata.get("labels") or {}).get(self.label) == self.value)

    def may_remove(self, metadata: Json) -> bool:
        """Whether an undeclared object may be deleted. Labels and references get copied; a manager does not."""
        managers = {entry.get("manager") for entry in metadata.get("managedFields") or ()}
        # A write that finds a conversion webhook down can wipe all entries (kubernetes#136919). A copy has its maker's.
        is_wiped = not managers and controller_of(metadata) is not None
        return (
            self.is_ours(metadata)
            and self.has_label(metadata)
            and (self.manager in managers or is_wiped)
            and deletion_policy_of(metadata) != RETAIN
        )

    def other_owner(self, metadata: Json) -> str | None:
        """Who has an object that is not ours, if anyone."""
        if controller := controller_of(metadata):
            earlier = (controller["kind"], controller["name"]) == (self.gvk.kind, self.key.name)
            return f"{'an earlier ' if earlier else ''}{controller['kind']} {controller['name']}"
        for reconciler, value in _owner_labels(metadata).items():
            if value != self.value:
                return f"another object, {value.rpartition('.')[0]}, of the reconciler {reconciler}"
        return None

    def other_reconcilers(self, metadata: Json) -> list[str]:
        """The owner's other reconcilers that have marked this child."""
        labels = _owner_labels(metadata)
        return [name for name, value in labels.items() if name != self.reconciler and value == self.value]


def has_own_finalizer(metadata: Json, reconciler: str) -> bool:
    """Whether an object has one that can only be this reconciler's."""
    finalizers = metadata.get("finalizers") or ()
    return any(
        each == RESOURCES_FINALIZER + reconciler or each.startswith(f"{reconciler}.ctrlfwk.com/") for each in finalizers
    )


def last_written(wire: Json, manager: str) -> str:
    """When the manager last changed the object, or nothing if it has no entry."""
    return max((entry.get("time", "0") for entry in entries_of(wire) if entry.get("manager") == manager), default="")


def deletion_policy_of(metadata: Json) -> str | None:
    deletion_policy: str | None = (metadata.get("labels") or {}).get(DELETION_POLICY_LABEL)
    return deletion_policy


def _owner_labels(metadata: Json) -> dict[str, str]:
    labels = metadata.get("labels") or {}
    return {name.removeprefix(OWNER_LABEL): value for name, value in labels.items() if name.startswith(OWNER_LABEL)}
