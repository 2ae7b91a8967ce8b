"""Finds the objects of a foreign kind that a reconciler has anything to do with, and fetches no others."""

import contextlib

from ctrlfwk._client.errors import UnknownKind
from ctrlfwk._deploy.plan.overlay import OverlayCache
from ctrlfwk._engine.primary.tags import tags_of
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._reconciler.registration import Registration
from ctrlfwk._runtime.cache.store import key_of


async def list_foreign(overlay: OverlayCache, registration: Registration, namespace: str) -> list[Json]:
    """The selected ones, and those to let go of. One that is gone, and has left something behind, has no UID."""
    try:
        endpoint = await overlay.served.find(registration.gvk)
    except UnknownKind:
        return []
    await registration.holders.sync()
    keys = await overlay.search(endpoint, namespace, registration.selector)
    everything = await endpoint.items(namespace, {}, whole=False)
    keys.update(key_of(wire) for wire in everything if registration.has_claimed(wire))
    for gvk in registration.dependent_kinds:
        with contextlib.suppress(UnknownKind):
            for wire in await (await overlay.served.find(gvk)).items(namespace, {}, whole=False):
                owners = filter(None, map(registration.owner_of, tags_of(wire["metadata"])))
                keys.update(key for key in owners if _is_in(key, namespace, namespaced=endpoint.namespaced))
    kind = {"apiVersion": registration.gvk.api_version, "kind": registration.gvk.kind}
    return [
        await overlay.get(endpoint, key) or kind | {"metadata": key._asdict()}
        for key in sorted(keys, key=lambda key: key[::-1])
    ]


def _is_in(key: ObjectKey, namespace: str, *, namespaced: bool) -> bool:
    return bool(key.namespace) and namespace in ("", key.namespace) if namespaced else not key.namespace
