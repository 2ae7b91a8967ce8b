"""Rewrites a kind's stored objects in the storage version, so that a later release can drop the others.

It keeps no record of its own. Rewriting an object twice changes nothing, so a pass that was cut short just starts over.
"""

import asyncio
from collections.abc import Sequence

from ctrlfwk._client.api import MERGE, parse
from ctrlfwk._client.discovery import Discovery
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.identity import CRD, GVK, ObjectKey
from ctrlfwk._model.wire import Json, key_of
from ctrlfwk._runtime.logs.log import log
from ctrlfwk._runtime.threads import call
from ctrlfwk._webhook.conversion.annotations import INCOMPLETE, annotations_of
from ctrlfwk._webhook.conversion.converter import Converter
from ctrlfwk._webhook.conversion.managed_fields import has_old_entries, move_entries

_PARAMS = {"fieldManager": "ctrlfwk"}
# For every API server to learn of the new storage version, and to end the writes that it began with the old one.
_SETTLE_SECONDS = 5.0


class Unfinished(Exception):
    """The pass must be made again. The text says why."""


async def migrate(
    discovery: Discovery, name: ObjectKey, converter: Converter | None, namespaces: Sequence[str], *, is_repeat: bool
) -> None:
    """One whole pass over the objects of the CRD `name`. Raises `Unfinished` or `ApiError`."""
    crds = await discovery.find(CRD)
    before = parse(await crds.get(name) or b"{}")
    spec = before.get("spec", {})
    storage = next((version["name"] for version in spec.get("versions", ()) if version["storage"]), "")
    has_webhook = "webhook" in spec.get("conversion", {})
    if converter and (storage, has_webhook) != (converter.gvk.version, True):
        wanted = converter.gvk.version
        raise Unfinished(f"the CRD {name} does not store {wanted} with a conversion webhook; apply this release's")
    if not converter and (has_webhook or len(spec.get("versions", ())) < 2):  # Whoever converts it migrates it.
        return
    endpoint = await discovery.find(GVK(spec["group"], storage, spec["names"]["kind"]))
    stale = [version for version in before["status"]["storedVersions"] if version != storage]
    places = namespaces if endpoint.namespaced and namespaces else [""]
    if is_repeat and places != [""]:
        stale = []
    if stale:
        log.info("Migrating the stored {} from {} to {}", endpoint.plural, ", ".join(stale), storage)
        await asyncio.sleep(_SETTLE_SECONDS)
    count = sum([await _rewrite_all(endpoint, each, converter, is_forced=bool(stale)) for each in places])
    if not stale:
        return
    if places != [""]:
        text = "Migrated {} {}, but only in the served namespaces, so the storedVersions of {} stay as they are"
        log.warning(text, count, endpoint.plural, name)
        return
    after = parse(await crds.get(name) or b"{}").get("metadata", {})
    if any(after.get(field) != before["metadata"][field] for field in ("uid", "generation")):
        raise Unfinished(f"the CRD {name} was changed meanwhile")
    trimmed = {"metadata": {"resourceVersion": after["resourceVersion"]}, "status": {"storedVersions": [storage]}}
    await crds.write("PATCH", name, trimmed, MERGE, _PARAMS, "/status")
    log.info("Migrated {} {}: all are stored as {}", count, endpoint.plural, storage)


async def _rewrite_all(endpoint: Endpoint, namespace: str, converter: Converter | None, *, is_forced: bool) -> int:
    """One by one, so that users and reconciles keep most of the server. One that is refused holds up no other."""
    count, refusals = 0, []
    async for page in endpoint.pages(namespace, {}, whole=is_forced):
        for item in page["items"]:
            if is_forced or has_old_entries(item, endpoint.gvk):
                count += 1
                try:
                    await _rewrite(endpoint, key_of(item), item if is_forced else None, converter)
                except (ApiError, Unfinished) as error:
                    refusals.append(f"{endpoint.gvk.kind} {key_of(item)}: {error}")
    if refusals:
        raise Unfinished(f"{len(refusals)} of {count} could not be rewritten, such as {'; '.join(refusals[:3])}")
    return count


async def _rewrite(endpoint: Endpoint, key: ObjectKey, wire: Json | None, converter: Converter | None) -> None:
    """The server stores even an empty patch, if the object's bytes in the storage version differ from those it has."""
    for attempts_left in reversed(range(5)):
        if not (wire := wire or parse(await endpoint.get(key) or b"{}")):
            return
        if lack := annotations_of(wire).get(INCOMPLETE):
            raise Unfinished(lack)
        metadata = {"resourceVersion": wire["metadata"]["resourceVersion"]}
        if has_old_entries(wire, endpoint.gvk):
            metadata["managedFields"] = await call(move_entries, wire, endpoint.gvk, converter)
        try:
            await endpoint.write("PATCH", key, {"metadata": metadata}, MERGE, _PARAMS)
            return
        except ApiError as error:
            if not (attempts_left and error.code in (404, 409)):
                raise
            wire = None
