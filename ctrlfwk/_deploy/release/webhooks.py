"""Removes the webhook configurations of an operator that is gone, which would refuse every write of their kinds."""

from collections.abc import Callable, Collection

from ctrlfwk._client.api import JSON
from ctrlfwk._client.discovery import Discovery
from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.model import Json
from ctrlfwk._runtime.cache.store import key_of
from ctrlfwk._webhook.configuration import CONFIGURATION_LABEL, MUTATING, SERVED_BY, SERVED_NAMESPACES, VALIDATING


async def remove_configurations(
    discovery: Discovery,
    names: Collection[str],
    namespaces: Collection[str],
    say: Callable[[str], None],
    *,
    dry_run: bool,
) -> None:
    """Those that name one of these reconcilers or webhook classes. With `namespaces`, only if they serve no other."""
    for gvk in (MUTATING, VALIDATING):
        endpoint = await discovery.find(gvk)
        for wire in await endpoint.items("", {"labelSelector": CONFIGURATION_LABEL}, whole=False):
            if _listed(wire, SERVED_BY).isdisjoint(names):
                continue
            served, title = _listed(wire, SERVED_NAMESPACES), f"{gvk.kind} {key_of(wire)}"
            if namespaces and not (served and served.issubset(namespaces)):
                say(f"{title}\n  keep it, since it serves other namespaces too")
                continue
            try:
                if not dry_run:
                    options = {"preconditions": {"uid": wire["metadata"]["uid"]}}
                    await endpoint.write("DELETE", key_of(wire), options, JSON, {})
            except ApiError as error:
                if error.code != 404:
                    raise
            say(f"{title}\n  delete it")


def _listed(wire: Json, annotation: str) -> set[str]:
    return set(filter(None, (wire["metadata"].get("annotations") or {}).get(annotation, "").split(",")))
