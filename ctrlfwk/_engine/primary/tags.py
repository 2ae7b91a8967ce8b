"""What the cache indexes objects by, so that all that an owner has made or patched is found with no request."""

from collections.abc import Hashable

from ctrlfwk._client.endpoint import segment
from ctrlfwk._engine.primary.metadata_keys import CONNECTION, OWNER_ANNOTATION, OWNER_LABEL
from ctrlfwk._model.errors import TerminalError
from ctrlfwk._model.identity import ObjectKey, short_digest
from ctrlfwk._model.wire import Json, key_of, shared

COPIED = "copied:finalizers"
"""The tag of an object that has `copied_finalizers`."""
_LONGEST_MANAGER = 128


def tags_of(metadata: Json) -> tuple[str, ...]:
    """One for each owner label, for each foreign owner that an annotation names, and for each owner of fields."""
    tags = []
    for name, value in (metadata.get("labels") or {}).items():
        if name.startswith(OWNER_LABEL):
            tags.append(f"{name}={value}")
            reconciler = name.removeprefix(OWNER_LABEL)
            if owner := (metadata.get("annotations") or {}).get(OWNER_ANNOTATION + reconciler):
                tags.append(f"child-{reconciler}:{owner.rpartition('/')[0]}")
    for entry in metadata.get("managedFields") or ():
        if ":" in (manager := entry.get("manager", "")) and manager.startswith("ctrlfwk-"):
            tags.append(manager)
    if "finalizers" in metadata and copied_finalizers(metadata):
        tags.append(COPIED)
    return tuple(map(shared, tags))


def finalizer_suffix(connection: ObjectKey) -> str:
    return f".{short_digest(str(connection))[:8]}"


def copied_finalizers(metadata: Json) -> list[str]:
    """Those that were put on a connection of another name, and have come along with its YAML."""
    ours = [name for name in metadata.get("finalizers") or () if name.startswith(CONNECTION)]
    suffix = finalizer_suffix(key_of({"metadata": metadata})) if ours else ""
    return [name for name in ours if not name.endswith(suffix)]


def tags_naming(reconciler: str, owner: ObjectKey) -> set[str]:
    """Those of a foreign owner's children, and of the objects in which it has fields."""
    return {f"child-{reconciler}:{owner}", fields_manager(reconciler, owner)}


def fields_manager(reconciler: str, owner: ObjectKey) -> str:
    """The field manager, and the tag, of one owner's fields in other objects. It names the owner if that fits."""
    name = f"ctrlfwk-{reconciler}:{owner}"
    if len(name.encode()) <= _LONGEST_MANAGER:
        return name
    return f"ctrlfwk-{reconciler}:%{short_digest(str(owner))}"


def owner_of(reconciler: str, tag: Hashable) -> ObjectKey | None:
    """The owner that a tag names. Anyone who can edit an object can give it a tag, so the name is checked."""
    prefix, _, text = str(tag).partition(":")
    if prefix not in (f"child-{reconciler}", f"ctrlfwk-{reconciler}"):
        return None
    namespace, _, name = text.rpartition("/")
    try:
        segment(name)
        segment(namespace or name)
    except TerminalError:
        return None
    return ObjectKey(name, namespace)
