"""Turns an author's object into the body of an apply."""

import base64

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._model.wire import Json


def to_applicable(obj: KubeObject, gvk: GVK, key: ObjectKey) -> Json:
    body = obj.to_wire()
    body.pop("status", None)
    metadata = body["metadata"]
    metadata.pop("managedFields", None)
    given = (
        ("kind", body.get("kind"), gvk.kind),
        ("apiVersion", body.get("apiVersion"), gvk.api_version),
        ("name", metadata.get("name"), key.name),
        ("namespace", metadata.pop("namespace", None), key.namespace),
    )
    for field, value, declared in given:
        if value and declared and value != declared:
            raise UsageError(f"The object's {field} is {value!r}, but {declared!r} is declared. Leave it out there.")
    body["apiVersion"], body["kind"], metadata["name"] = gvk.api_version, gvk.kind, key.name
    if key.namespace:
        metadata["namespace"] = key.namespace
    # The server would record `stringData` as ours but store `data`, so a key could never be removed again.
    if is_secret(body) and (plain := body.pop("stringData", None)):
        if not isinstance(plain, dict) or not all(isinstance(text, str) for text in plain.values()):
            raise UsageError("The values of stringData must be strings. Quote them.")
        encoded = {name: base64.b64encode(text.encode()).decode() for name, text in plain.items()}
        body["data"] = {**(body.get("data") or {}), **encoded}
    _drop_placeholders(body)
    return body


def is_secret(wire: Json) -> bool:
    return wire.get("kind") == "Secret" and wire.get("apiVersion") == "v1"


def _drop_placeholders(body: Json) -> None:
    """What release YAML leaves empty for another controller to fill. Owned by us, it would be emptied again."""
    configs: list[Json] = []
    match body:
        case {"kind": "ClusterRole", "aggregationRule": dict()}:
            body.pop("rules", None)
        case {"kind": "APIService", "spec": dict(spec)}:
            configs = [spec]
        case {"kind": "CustomResourceDefinition", "spec": {"conversion": {"webhook": {"clientConfig": dict(config)}}}}:
            configs = [config]
        case {"kind": "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration", "webhooks": list(webhooks)}:
            configs = [each.get("clientConfig") or {} for each in webhooks]
    for each in configs:
        if each.get("caBundle") in ("", "Cg=="):  # The second is a line break, which kubebuilder used to write.
            del each["caBundle"]
