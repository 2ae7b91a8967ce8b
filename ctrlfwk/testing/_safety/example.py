"""A YAML file as a scenario: the object to check, and what it depends on, moved into each trial's namespace."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError

from ctrlfwk._client.errors import ApiError, UnknownKind
from ctrlfwk._model.documents.reader import Document
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import parse_gvk
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._model.objects.unstructured import Unstructured
from ctrlfwk._model.patches.merge import without_nulls
from ctrlfwk._model.selectors.selector import Selector
from ctrlfwk._model.wire import Json
from ctrlfwk._reconciler.members import listed_kinds
from ctrlfwk._reconciler.reconciler import Reconciler, kind_of, reconciled_gvk
from ctrlfwk._runtime.logs.log import describe_error
from ctrlfwk._webhook.conversion.schema import parts_of
from ctrlfwk.testing._harness.sandbox import Sandbox

# What a cluster has put on an object that was saved from it.
_STORED = ("inventory.ctrlfwk.com/", "dependencies.ctrlfwk.com/", "kubectl.kubernetes.io/last-applied-configuration")


@dataclass(frozen=True)
class Example:
    source: str
    line: int
    """That of the subject."""
    subject: KubeObject = field(repr=False)
    changes: Sequence[KubeObject] = field(repr=False)
    """The same object again, further down in the file."""
    given: Sequence[Document]
    """Those with no namespace go into the trial's."""
    kinds: Sequence[Any]
    """Those that the reconcilers list."""

    def install(self, kube: Sandbox) -> None:
        for document in self.given:
            if document.object["kind"] == "CustomResourceDefinition":
                kube._cluster.install_given(document.object)
        kube.install(*self.kinds)

    def set_up(self, trial: Sandbox) -> None:
        for document in (each for each in self.given if each.object["kind"] != "CustomResourceDefinition"):
            obj = Unstructured.from_wire(document.object)
            obj.metadata.name = obj.name or trial.namespace
            try:
                applied = trial._cluster.call(trial._apply(obj))
                if status := document.object.get("status"):  # Its own controller does not run here.
                    trial._cluster.call(trial._client.patch(applied, {"status": status}, status=True))
            except ApiError as error:
                raise self.refusal(trial._redactor.clean(str(error)), document.line, error) from None

    def refusal(self, text: str, line: int, error: ApiError) -> UsageError:
        cure = "Add its CRD to the file" if isinstance(error, UnknownKind) else "Correct it"
        return UsageError(f"{self.source}:{line}: {text.rpartition('): ')[2].rstrip('.')}. {cure}.")


def to_example(documents: Sequence[Document], source: str, reconcilers: Sequence[Reconciler[Any, Any]]) -> Example:
    documents = [
        replace(each, object=each.object | {"metadata": without_nulls(each.object.get("metadata") or {})})
        for each in documents
    ]
    served = [(each, by) for each in documents for by in reconcilers if _is_served(each.object, by)]
    if not served:
        kinds = " or ".join(dict.fromkeys(_describe(each) for each in reconcilers))
        raise UsageError(f"{source} holds no object that the operator reconciles. Add a {kinds}.")
    # One that another names is its dependency.
    named = {text for each, _ in served for text in texts_in(each.object.get("spec")) if text != _name(each)}
    first, reconciler = min(served, key=lambda pair: _name(pair[0]) in named)
    home = first.object["metadata"].get("namespace", "default")
    own = [each for each in documents if _identity(each, home) == _identity(first, home)]
    others = [each for each in documents if each not in own]
    moved = [_moved(each, home) for each in others]
    if home in texts_in(first.object.get("spec")):  # A reference that names the namespace must still find them.
        moved += [_moved(each, "") for each in others if each.object["metadata"].get("namespace") == home]
    there = {"", "default", "kube-system"} | {_name(each) for each in moved if each.object["kind"] == "Namespace"}
    for name in sorted({each.object["metadata"].get("namespace", "") for each in moved} - there):
        moved.append(Document({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}, source, 1))
    moved.sort(key=lambda each: each.object["kind"] != "Namespace")
    subject, *changes = (_to_model(_moved(each, home), kind_of(reconciler)) for each in own)
    listed = [kind for each in reconcilers for kind in listed_kinds(each)]
    return Example(source, first.line, subject, changes, moved, listed)


def texts_in(value: Any) -> list[str]:
    return [part for part in parts_of(value) if isinstance(part, str)]


def _is_served(wire: Json, reconciler: Reconciler[Any, Any]) -> bool:
    is_of_kind = parse_gvk(wire["apiVersion"], wire["kind"]) == reconciled_gvk(reconciler)
    return is_of_kind and (Selector() & reconciler.selector).matches(wire)


def _describe(reconciler: Reconciler[Any, Any]) -> str:
    gvk = reconciled_gvk(reconciler)
    return f"{gvk.kind} of {gvk.api_version}" + f" that matches {reconciler.selector}" * bool(reconciler.selector)


def _name(document: Document) -> str:
    return str(document.object["metadata"].get("name", ""))


def _identity(document: Document, home: str) -> tuple[str, ...]:
    wire = document.object
    return wire["apiVersion"], wire["kind"], wire["metadata"].get("namespace", home), _name(document)


def _moved(document: Document, home: str) -> Document:
    """As its user would write it. `home` is left out, as the namespace and as a Namespace's name."""
    old = document.object["metadata"]
    metadata = {name: old[name] for name in ("name", "namespace", "labels") if old.get(name)}
    if kept := {name: text for name, text in old.get("annotations", {}).items() if not name.startswith(_STORED)}:
        metadata["annotations"] = kept
    if metadata.get(place := "name" if document.object["kind"] == "Namespace" else "namespace") == home:
        del metadata[place]
    return replace(document, object=document.object | {"metadata": metadata})


def _to_model(document: Document, model: type[KubeObject]) -> KubeObject:
    try:
        return model.from_wire({name: part for name, part in document.object.items() if name != "status"})
    except ValidationError as error:
        raise UsageError(f"{document.source}:{document.line}: {describe_error(error)}. Correct it.") from None
