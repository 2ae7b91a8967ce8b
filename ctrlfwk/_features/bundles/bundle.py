"""Release YAML as resources."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from pydantic import ValidationError

from ctrlfwk._engine.profile import Holding
from ctrlfwk._engine.steps.builder import ContextT
from ctrlfwk._engine.steps.resource import Resource
from ctrlfwk._features.children.builder import UntypedResourceBuilder
from ctrlfwk._features.children.jobs import TTL
from ctrlfwk._model.documents.reader import Document, read_documents
from ctrlfwk._model.errors import UsageError, describe_invalid
from ctrlfwk._model.identity import ObjectKey, short_digest
from ctrlfwk._model.objects.kube_object import gvk_of
from ctrlfwk._model.objects.unstructured import Unstructured
from ctrlfwk._model.patches.merge import without_nulls
from ctrlfwk._model.wire import Json, canonical

_SUFFIXES = (".yaml", ".yml", ".json")
_KUSTOMIZE = "kustomize.config.k8s.io/"
_AUTHORED_METADATA = ("name", "namespace", "labels", "annotations", "finalizers")

# What others need comes first. Then come all other kinds, and last what would intercept their creation.
_FIRST = (
    *("Namespace", "CustomResourceDefinition", "PriorityClass", "StorageClass", "RuntimeClass", "IngressClass"),
    *("ResourceQuota", "LimitRange", "NetworkPolicy", "ServiceAccount", "ClusterRole", "Role"),
    *("ClusterRoleBinding", "RoleBinding", "Secret", "ConfigMap", "PersistentVolume", "PersistentVolumeClaim"),
    "Service",
)
_LAST = ("APIService", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
_RANKS = {kind: place - len(_FIRST) for place, kind in enumerate(_FIRST)} | dict.fromkeys(_LAST, 1)


class Bundle(Holding):
    """A file, or a folder of `.yaml`, `.yml` and `.json` files, that the operator ships and installs.

    It is read whole at start, and kept for the life of the process. List it in `owns` for the generated RBAC.

    Scalars are read as `kubectl` reads them, and a `List` stands for its items. An object that two files hold alike is
    taken once, and two that differ are an error. An instance of a CRD in the bundle waits until that CRD is served.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)
        self._loaded: list[Document] = []
        self._objects: list[Unstructured] = []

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
        places: dict[tuple[str, ...], tuple[Document, Unstructured]] = {}
        for document, shared in zip(self._documents(), self._objects, strict=True):
            gvk = gvk_of(shared)
            place = gvk.group, gvk.kind, shared.namespace or ctx.custom_resource.namespace, shared.name
            first, same = places.setdefault(place, (document, shared))
            if first is not document:
                if _content(same) == _content(shared):  # A release of several files may ship one CRD in each.
                    continue
                raise UsageError(
                    f"{located(document)}: {gvk.kind} {shared.name} is also at {located(first)}, and differs. "
                    "Keep just one."
                )
            obj = shared.model_copy(deep=True) if customize else shared
            builder = _builder(ctx, obj)._set("_uses_existing", (gvk.group, gvk.kind) == ("", "Namespace"))
            prefix = _prefix(document.object)
            if customize:
                customize(builder, obj)
                if prefix and obj.name == shared.name:  # A Job cannot be edited, so other content needs another name.
                    obj.metadata.name = _generated_name(prefix, obj)
            if (gvk.group, gvk.kind) == ("batch", "Job") and (prefix or TTL in (obj.get("spec") or ())):
                # With the owner in it, a record that is copied to another owner counts for nothing there.
                names = ctx.object.namespace, ctx.object.name, obj.namespace, obj.name
                builder._set("_runs_once", short_digest("/".join(names) + _content(obj)))
            resources.append(builder.build())
        return resources

    def _documents(self) -> list[Document]:
        if not self._loaded:
            try:
                found = [each for file in _files(self._path, set()) for each in _read(file)]
            except OSError as error:
                message = f"The bundle cannot be read at {error.filename}: {error.strerror}. Ship it there."
                raise UsageError(message) from None
            if not found:
                raise UsageError(
                    f"The bundle {self._path} holds no object, and applying that would prune everything. "
                    "Put the release's YAML files there."
                )
            found.sort(key=lambda document: _RANKS.get(document.object["kind"], 0))
            self._objects, self._loaded = list(map(_to_object, found)), found
        return self._loaded


def _files(path: Path, seen: set[Path]) -> Iterator[Path]:
    """A folder's own come before those of its subfolders."""
    if not path.is_dir():
        yield path
    elif seen and path.parent.resolve().is_relative_to(path.resolve()):
        raise UsageError(f"The bundle's link {path} leads to a folder that it is in. Remove the link.")
    elif path.resolve() not in seen:
        seen.add(path.resolve())
        for each in sorted(path.iterdir(), key=lambda each: (each.is_dir(), each.name)):
            # Hidden entries are skipped: a mounted ConfigMap shows each file again under `..data`.
            if not each.name.startswith(".") and (each.is_dir() or each.name.lower().endswith(_SUFFIXES)):
                yield from _files(each, seen)


def _read(path: Path) -> list[Document]:
    def prepare(obj: Json) -> Json | None:
        # kustomize's own file needs no apiVersion. A Flux Kustomization has one of another group, and is an object.
        api_version = obj.get("apiVersion") or (_KUSTOMIZE if path.stem == "kustomization" else "")
        if _prefix(obj) and not obj["metadata"].get("name"):
            obj["metadata"]["name"] = obj["metadata"]["generateName"]
        return None if str(api_version).startswith(_KUSTOMIZE) or _is_for_another_time(obj) else obj

    with path.open("rb") as file:
        return read_documents(file, str(path), prepare)


def _is_for_another_time(wire: Json) -> bool:
    """`helm template` prints the hooks for a deletion, a rollback and a test too. Run now, they could destroy data."""
    annotations = wire["metadata"].get("annotations") if isinstance(wire.get("metadata"), dict) else None
    hooks = annotations.get("helm.sh/hook") if isinstance(annotations, dict) else None
    return isinstance(hooks, str) and not re.search("install|upgrade", hooks, re.IGNORECASE)


def _prefix(wire: Json) -> str:
    """Its `generateName`, unless it has a name of its own. That stands in for the name while the file is checked."""
    metadata = wire["metadata"] if isinstance(wire.get("metadata"), dict) else {}
    prefix = metadata.get("generateName")
    return prefix if isinstance(prefix, str) and (metadata.get("name") or prefix) == prefix else ""


def _generated_name(prefix: str, obj: Unstructured) -> str:
    """The same for the same content, in every release of ctrlfwk: under a new name, a Job would run again."""
    return prefix[:53] + short_digest(_content(obj))[:10]  # A Job's name goes into a label, of 63 characters.


def _content(obj: Unstructured) -> str:
    """All but its name and namespace."""
    wire = obj.to_wire()
    metadata = {name: value for name, value in wire["metadata"].items() if name not in ("name", "namespace")}
    return canonical({**wire, "metadata": metadata}).decode()


def _builder(ctx: ContextT, obj: Unstructured) -> UntypedResourceBuilder[ContextT]:
    builder = UntypedResourceBuilder(ctx, gvk_of(obj)).with_mutator(lambda _: obj)
    return builder.with_key_func(lambda: ObjectKey(obj.name, obj.namespace))


def _to_object(document: Document) -> Unstructured:
    wire: Json = without_nulls(document.object)
    # What `kubectl get -o yaml` adds is the old cluster's, not the release's.
    wire["metadata"] = {name: value for name, value in wire["metadata"].items() if name in _AUTHORED_METADATA}
    wire.pop("status", None)
    try:
        obj = Unstructured.from_wire(wire)
    except ValidationError as error:
        raise UsageError(f"{located(document)}: {describe_invalid(error)}. Quote what is meant as text.") from None
    if prefix := _prefix(document.object):
        obj.metadata.name = _generated_name(prefix, obj)
    return obj


def located(document: Document) -> str:
    return f"{document.source}:{document.line}"
