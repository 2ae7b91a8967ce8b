"""The state at the end of a stage, with all taken out that tells one run from another by nature."""

import base64
import re
from collections.abc import Mapping
from typing import Any

import orjson
from pydantic_core import to_jsonable_python

from ctrlfwk._engine.primary.metadata_keys import CREATE_AGAIN, DIGEST, INVENTORY
from ctrlfwk._features.outside.entry import HINTS
from ctrlfwk._features.procedures.progress import PROCEDURES
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.objects.status import authors_status
from ctrlfwk._model.wire import Json, finalizers_of
from ctrlfwk.testing._clusters.address import Address
from ctrlfwk.testing._harness.traffic import WriteLog

CREATES, DELETES, OUTSIDE, THINGS = "creates", "deletes", "outside", "things"
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?")
_UID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def take_snapshot(objects: Mapping[Address, Json], write_log: WriteLog, namespace: str, beyond: Json) -> Json:
    """A tree of maps: each object by resource and name, the counts of creates and deletes, and what is `beyond`."""

    def name(address: Address) -> str:
        return address.name if address.namespace in ("", namespace) else f"{address.namespace}/{address.name}"

    uids = {uid: f"<UID of an earlier {at.resource}/{name(at)}>" for uid, at in write_log.made.items()}
    uids |= {wire["metadata"]["uid"]: f"<UID of {at.resource}/{name(at)}>" for at, wire in objects.items()}
    state: Json = {CREATES: {}, DELETES: {}}
    for address, wire in objects.items():
        state.setdefault(address.resource, {})[name(address)] = _content(wire, address in write_log.with_status)
    for part, done in ((CREATES, write_log.created), (DELETES, write_log.deleted)):
        for address in done.values():
            counts = state[part].setdefault(address.resource, {})
            counts[name(address)] = counts.get(name(address), 0) + 1

    def scrub(text: str) -> str:
        text = _UID.sub(lambda match: uids.get(match[0], match[0]), text)
        return _TIME.sub("<time>", text).replace(namespace, "<namespace>")

    def walk(node: Any) -> Any:
        if isinstance(node, dict):
            return {scrub(key): walk(value) for key, value in node.items()}
        if isinstance(node, list):
            return [walk(item) for item in node]
        return scrub(node) if isinstance(node, str) else node

    snapshot: Json = walk(state | beyond)
    return snapshot


def to_plain(outside: object) -> Any:
    """A copy of what the author's function gave. A set becomes a map, since it has no order to compare."""
    if isinstance(outside, set | frozenset):
        return dict.fromkeys(sorted(map(str, outside)), "present")
    if isinstance(outside, Mapping):
        return {str(key): to_plain(value) for key, value in outside.items()}
    if isinstance(outside, list | tuple):
        return [to_plain(item) for item in outside]
    if isinstance(outside, bytes):
        return outside.decode(errors="backslashreplace")
    try:
        return to_jsonable_python(outside)
    except ValueError:
        raise UsageError(
            f"`outside` gave a {type(outside).__name__}, which cannot be compared. Give dicts, lists, sets and text."
        ) from None


def _content(wire: Json, with_status: bool) -> Json:
    metadata = wire["metadata"]
    content = {name: part for name, part in wire.items() if name not in ("apiVersion", "kind", "metadata", "status")}
    content["metadata"] = {
        "labels": metadata.get("labels", {}),
        "annotations": {
            name: _without_ids(name, text)
            for name, text in metadata.get("annotations", {}).items()
            if name not in (DIGEST, CREATE_AGAIN)
        },
        "finalizers": dict.fromkeys(sorted(finalizers_of(wire)), "present"),
        "ownerReferences": metadata.get("ownerReferences", []),
        "deletionTimestamp": metadata.get("deletionTimestamp"),
    }
    if wire["kind"] == "Secret":  # Decoded, so that a value can be matched with its copy in an outside system.
        content["data"] = {key: to_plain(base64.b64decode(value or "")) for key, value in wire.get("data", {}).items()}
    if with_status:
        content["status"] = _status(authors_status(wire), metadata.get("generation"))
    return content


def _without_ids(name: str, text: str) -> str:
    """Things themselves are compared, and so is where each procedure stands."""
    if not (name.startswith(INVENTORY) and any(f'"{each.key}"' in text for each in (HINTS, PROCEDURES))):
        return text
    record = {key: part for key, part in orjson.loads(text).items() if key != HINTS.key}
    for progress in record.get(PROCEDURES.key, {}).values():
        progress |= {"id": "", "since": 0}
    return orjson.dumps(record).decode()


def _status(status: Json, generation: int | None) -> Json:
    def dated(part: Json) -> Json:
        if "observedGeneration" not in part:
            return part
        return part | {"observedGeneration": "current" if part["observedGeneration"] == generation else "earlier"}

    conditions = status.get("conditions")
    if isinstance(conditions, list):
        status = status | {"conditions": {str(each.get("type")): dated(each) for each in conditions}}
    return dated(status)
