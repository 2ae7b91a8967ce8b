"""Finds the live objects that a command line asks about."""

import contextlib
from collections.abc import Sequence

from ctrlfwk._client.api import parse
from ctrlfwk._client.endpoint import Endpoint, group_path
from ctrlfwk._client.errors import UnknownKind
from ctrlfwk._deploy.plan.overlay import OverlayCache
from ctrlfwk._engine.primary.tags import tags_of
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.schema.plural import plural_of
from ctrlfwk._model.wire import Json, key_of
from ctrlfwk._reconciler.registration import Registration


async def kinds_called(overlay: OverlayCache, word: str, kinds: Sequence[GVK]) -> list[GVK]:
    """The versions of the reconciled kind that goes by this word, as kubectl would take it."""
    name, _, qualifier = word.lower().partition(".")
    found = []
    for gvk in kinds:
        if qualifier in ("", gvk.group, f"{gvk.version}.{gvk.group}") and name in await _names(overlay, gvk):
            found.append(gvk)
    groups = sorted({f"{gvk.kind.lower()}.{gvk.group}" for gvk in found})
    if len(groups) > 1:
        raise UsageError(f"{word} could be {' or '.join(groups)}. Write one of those.")
    if not found:
        known = ", ".join(sorted({gvk.kind for gvk in kinds}))
        raise UsageError(f"The target reconciles no kind called {word!r}. Write KIND/NAME with one of: {known}.")
    return found


async def get_object(overlay: OverlayCache, gvk: GVK, name: str, namespace: str | None) -> Json:
    endpoint = await overlay.discovery.find(gvk)
    key = endpoint.key(name, namespace or overlay.api.login.namespace)
    if wire := await overlay.get(endpoint, key):
        return wire
    where = ", and the namespace (-n)" if endpoint.namespaced else ""
    raise UsageError(f"There is no {gvk.kind} {key}. Check the name{where}. To plan a new object, give it with -f.")


async def list_objects(overlay: OverlayCache, registrations: Sequence[Registration], namespace: str) -> list[Json]:
    """`registrations` are those of one kind."""
    try:
        endpoint = await overlay.served.find(registrations[0].gvk)
    except UnknownKind:
        return []
    if not all(each.is_foreign for each in registrations):
        return await endpoint.items(namespace, {}, whole=True)
    keys = [key for each in registrations for key in await _foreign_keys(overlay, endpoint, each, namespace)]
    kind = {"apiVersion": endpoint.gvk.api_version, "kind": endpoint.gvk.kind}
    # One that is gone, and has left something behind, has no UID.
    return [await overlay.get(endpoint, key) or kind | {"metadata": key._asdict()} for key in dict.fromkeys(keys)]


async def _foreign_keys(
    overlay: OverlayCache, endpoint: Endpoint, registration: Registration, namespace: str
) -> list[ObjectKey]:
    """The selected objects, and those to let go of. No others of a foreign kind are fetched."""
    await registration.holders.sync()
    keys = await overlay.search(endpoint, namespace, registration.selector)
    everything = await endpoint.items(namespace, {}, whole=False)
    keys.update(key_of(wire) for wire in everything if registration.has_claimed(wire))
    for gvk in registration.dependent_kinds:
        with contextlib.suppress(UnknownKind):
            for wire in await (await overlay.served.find(gvk)).items(namespace, {}, whole=False):
                owners = filter(None, map(registration.owner_of, tags_of(wire["metadata"])))
                keys.update(key for key in owners if _is_in(key, namespace, namespaced=endpoint.namespaced))
    return sorted(keys, key=lambda key: key[::-1])


def _is_in(key: ObjectKey, namespace: str, *, namespaced: bool) -> bool:
    return bool(key.namespace) and namespace in ("", key.namespace) if namespaced else not key.namespace


async def _names(overlay: OverlayCache, gvk: GVK) -> set[str]:
    names = {gvk.kind.lower()}
    try:
        await overlay.served.find(gvk)
    except UnknownKind:
        return names | {plural_of(gvk.kind)}
    for served in parse(await overlay.api.get(group_path(gvk.group, gvk.version)))["resources"]:
        if served["kind"] == gvk.kind and "/" not in served["name"]:
            names |= {served["name"], served.get("singularName") or served["name"], *served.get("shortNames", ())}
    return names
