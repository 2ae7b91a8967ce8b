"""Release YAML as resources."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ctrlfwk._model.documents import Document, read_documents
from ctrlfwk._model.errors import UsageError, describe_invalid
from ctrlfwk._model.identity import parse_gvk
from ctrlfwk._model.model import Json
from ctrlfwk._model.unstructured import Unstructured
from ctrlfwk._reconcile.builder import ContextT
from ctrlfwk._reconcile.resources.declaration import Resource, UntypedResourceBuilder

_SUFFIXES = (".yaml", ".yml", ".json")
_AUTHORED_METADATA = ("name", "namespace", "labels", "annotations", "finalizers")

# What others need comes first. Then come all other kinds, and last what would intercept their creation.
_FIRST = (
    *("Namespace", "CustomResourceDefinition", "PriorityClass", "StorageClass", "RuntimeClass", "IngressClass"),
    *("ResourceQuota", "LimitRange", "NetworkPolicy", "ServiceAccount", "ClusterRole", "Role"),
    *("ClusterRoleBinding", "RoleBinding", "Secret", "ConfigMap", "PersistentVolume", "PersistentVolumeClaim"),
    "Service",
)
_LAST = ("APIService", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


class Bundle:
    """A file, or a folder of `.yaml`, `.yml` and `.json` files, that the operator ships and installs.

    It is read whole on first use, and kept for the life of the process. List it in `owns` for the generated RBAC.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)
        self._loaded: list[Document] = []

    def resources(
        self,
        ctx: ContextT,
        customize: Callable[[UntypedResourceBuilder[ContextT], Unstructured], object] | None = None,
    ) -> list[Resource]:
        """Its objects, in an order that works. Those that name no namespace go into the custom resource's.

        Args:
            ctx: The context.
            customize: Called with each object's builder, and a copy of the object that it may edit.

        Raises:
            UsageError: A file is bad, or there is no object at all.
        """
        resources = []
        places: dict[tuple[str, ...], Document] = {}
        for document in self._documents():
            obj = _to_object(document)
            gvk = parse_gvk(obj.api_version or "", obj.kind or "")
            builder = UntypedResourceBuilder(ctx, gvk).with_mutator(_constant(obj))
            builder.with_name(obj.name).with_namespace(obj.namespace)
            obj.metadata.name, obj.metadata.namespace, name, namespace = None, None, obj.name, obj.namespace
            place = gvk.group, gvk.kind, namespace or ctx.custom_resource.namespace, name
            if (first := places.setdefault(place, document)) is not document:
                raise UsageError(f"{_at(document)}: {gvk.kind} {name} is also at {_at(first)}. Keep one of them.")
            if customize:
                obj.metadata.name = name
                customize(builder, obj)
                obj.metadata.name = None
            resources.append(builder.build())
        return resources

    def _documents(self) -> list[Document]:
        if not self._loaded:
            try:
                found = [each for file in self._files() for each in read_documents(file.read_bytes(), str(file))]
            except OSError as error:
                raise UsageError(
                    f"The bundle cannot be read at {error.filename}: {error.strerror}. Ship it there."
                ) from None
            if not found:
                raise UsageError(
                    f"The bundle {self._path} holds no object, and applying that would prune everything. "
                    "Put the release's YAML files there."
                )
            self._loaded = sorted(found, key=lambda document: _rank(document.object["kind"]))
        return self._loaded

    def _files(self) -> Iterator[Path]:
        if not self._path.is_dir():
            yield self._path
            return
        # Hidden entries are skipped: a mounted ConfigMap shows each file again under `..data`.
        for folder, folders, names in os.walk(self._path, onerror=_raise, followlinks=True):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for name in sorted(names):
                if name.lower().endswith(_SUFFIXES) and not name.startswith("."):
                    yield Path(folder, name)


def _raise(error: OSError) -> None:
    raise error


def _rank(kind: str) -> int:
    return _FIRST.index(kind) if kind in _FIRST else len(_FIRST) + (kind in _LAST)


def _at(document: Document) -> str:
    return f"{document.source}:{document.line}"


def _constant(obj: Unstructured) -> Callable[[Any], Unstructured]:
    return lambda _: obj


def _to_object(document: Document) -> Unstructured:
    wire: Json = _without_nulls(document.object)
    # What `kubectl get -o yaml` adds is the old cluster's, not the release's.
    wire["metadata"] = {name: value for name, value in wire["metadata"].items() if name in _AUTHORED_METADATA}
    wire.pop("status", None)
    try:
        return Unstructured.from_wire(wire)
    except ValidationError as error:
        raise UsageError(f"{_at(document)}: {describe_invalid(error)}. Quote what is meant as text.") from None


def _without_nulls(value: Any) -> Any:
    """A deep copy. A key with no value, such as `creationTimestamp: null`, is dropped, as `kubectl apply` drops it."""
    if isinstance(value, dict):
        return {name: _without_nulls(inner) for name, inner in value.items() if inner is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
