"""Stages the objects of a file as `kubectl apply` would store them."""

import base64
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import orjson

from ctrlfwk._client.api import APPLY, JSON, MERGE, parse
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError, UnknownKind
from ctrlfwk._deploy.plan.diff import LAST_APPLIED
from ctrlfwk._deploy.plan.masking import Masker, learn
from ctrlfwk._deploy.plan.overlay import Identity, OverlayCache, identify
from ctrlfwk._model.documents.reader import Document
from ctrlfwk._model.errors import TerminalError, UsageError
from ctrlfwk._model.identity import GVK, ObjectKey, parse_gvk
from ctrlfwk._model.patches.merge import merged
from ctrlfwk._model.wire import Json, annotations_of, entries_of
from ctrlfwk._runtime.logs.log import LogScope, log_scope

_AUTHORED_METADATA = ("name", "labels", "annotations", "finalizers", "ownerReferences")
_SERVERS_METADATA = (
    *("namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"),
    *("deletionTimestamp", "deletionGracePeriodSeconds"),
)
_FIRST = ("Namespace", "CustomResourceDefinition")
# The server's complaint about a patch begins with the whole patched object.
_ECHO = re.compile(r'patch: Invalid value: "(\\.|[^"\\])*": ')


@dataclass(frozen=True)
class Edit:
    gvk: GVK
    key: ObjectKey
    before: Json | None = field(repr=False)
    after: Json = field(repr=False)
    place: str

    @property
    def identity(self) -> Identity:
        return identify(self.gvk, self.key)


async def stage_documents(overlay: OverlayCache, documents: Sequence[Document], namespace: str | None) -> list[Edit]:
    """Raises `UsageError` for an object that the server refuses."""
    edits: dict[Identity, Edit] = {}
    given: dict[Identity, Json] = {}
    log_scope.set(scope := LogScope(step=""))  # The server's warnings are logged, and may quote the file's Secrets.
    for document in documents:
        if document.object["kind"] == "Secret":
            learn(scope.redactor, document.object)
    overlay.seen += [document.object for document in documents]
    for document in sorted(documents, key=lambda document: document.object["kind"] not in _FIRST):
        obj, place = document.object, f"{document.source}:{document.line}"
        gvk = parse_gvk(obj["apiVersion"], obj["kind"])
        try:
            endpoint = await overlay.discovery.find(gvk)
            own = obj["metadata"].get("namespace")
            if endpoint.namespaced and own and namespace and own != namespace:
                raise UsageError(f"{place}: its namespace is {own}, but -n says {namespace}. Leave one of them out.")
            key = endpoint.key(obj["metadata"]["name"], own or namespace or overlay.api.login.namespace)
            if first := edits.get(identify(gvk, key)):
                if given[first.identity] == obj:  # A release of several files may ship one CRD in each.
                    continue
                raise UsageError(f"{place}: {gvk.kind} {key} is also at {first.place}, and differs. Keep one of them.")
            given[identify(gvk, key)] = obj
            before = await overlay.get(endpoint, key)
            after = await _try(overlay, endpoint, key, before, _authored(obj, key))
        except (ApiError, TerminalError) as error:
            raise UsageError(f"{place}: {_explain(error, gvk, Masker(overlay.seen))}") from None
        overlay.put(endpoint, key, before, after)
        edits[identify(gvk, key)] = Edit(gvk, key, before, after, place)
    return list(edits.values())


async def _try(overlay: OverlayCache, endpoint: Endpoint, key: ObjectKey, live: Json | None, wanted: Json) -> Json:
    annotations = annotations_of(wanted)
    record = ((live or {}).get("metadata", {}).get("annotations") or {}).get(LAST_APPLIED)
    params = {"fieldManager": "kubectl-client-side-apply", "fieldValidation": "Strict"}
    method, body = "PATCH", merged({}, wanted)
    if live is None:
        method, content_type = "POST", JSON
    elif _was_applied_on_the_server(live):
        content_type, params = APPLY, params | {"fieldManager": "kubectl", "force": "true"}
    else:
        # kubectl always sends an annotation, its record, so it never removes the whole map.
        wanted = {**wanted, "metadata": wanted["metadata"] | {"annotations": annotations}}
        content_type, body = MERGE, _with_removals(_parse_record(record), wanted)
    try:
        return parse(await endpoint.write(method, key, body, content_type, params))
    except ApiError as error:
        if not overlay.explains(endpoint, error):
            raise
        return overlay.presume(endpoint, key, _fold_string_data(merged(live, body)))


def _with_removals(last: Json, wanted: Json) -> Json:
    """The merge patch that sets all that is wanted, and removes what only the last apply had."""
    patch: Json = {name: None for name in last if name not in wanted}
    for name, value in wanted.items():
        is_map = isinstance(value, dict) and isinstance(last.get(name), dict)
        patch[name] = _with_removals(last[name], value) if is_map else value
    return patch


def _authored(obj: Json, key: ObjectKey) -> Json:
    """Without what `kubectl get -o yaml` adds. An unknown field stays, for the server to name."""
    metadata = {name: value for name, value in obj["metadata"].items() if name not in _SERVERS_METADATA}
    if key.namespace:
        metadata["namespace"] = key.namespace
    return {name: value for name, value in obj.items() if name != "status"} | {"metadata": metadata}


def _parse_record(text: str | None) -> Json:
    with suppress(ValueError, TypeError, KeyError, AttributeError):
        last = orjson.loads(text or "")
        metadata = {name: value for name, value in last["metadata"].items() if name in _AUTHORED_METADATA}
        return {name: value for name, value in last.items() if name != "status"} | {"metadata": metadata}
    return {}


def _was_applied_on_the_server(live: Json) -> bool:
    managers = {(entry.get("manager"), entry.get("operation")) for entry in entries_of(live)}
    return ("kubectl", "Apply") in managers and ("kubectl-client-side-apply", "Update") not in managers


def _fold_string_data(wire: Json) -> Json:
    if wire["kind"] == "Secret" and isinstance(plain := wire.pop("stringData", None), dict):
        encoded = {name: base64.b64encode(str(text).encode()).decode() for name, text in plain.items()}
        return merged(wire, {"data": encoded})
    return wire


def _explain(error: ApiError | TerminalError, gvk: GVK, masker: Masker) -> str:
    if isinstance(error, UnknownKind):
        cure = "Check its apiVersion and kind, or add its CRD with another -f. `ctrlfwk crds` prints your own."
        return masker.clean(f"the cluster has no kind {gvk.kind} in {gvk.api_version}. {cure}")
    if isinstance(error, ApiError) and (absent := re.fullmatch('namespaces "(.*)" not found', error.message)):
        return masker.clean(f"there is no namespace {absent[1]}. Check the name, or add the Namespace to the file.")
    if not isinstance(error, ApiError) or not (error.code == 400 or error._is_invalid):
        return masker.clean(str(error))
    reason = masker.clean(_ECHO.sub("", error.message).removeprefix(' "" is invalid: '))
    return f"the server refuses this {gvk.kind}: {reason}. Correct the file, or add the CRD if the model has changed."
