"""Removes the webhook configurations of an operator that is gone, which would refuse every write of their kinds."""

from collections.abc import Collection

from ctrlfwk._client.api import JSON
from ctrlfwk._client.errors import ApiError
from ctrlfwk._deploy.release.sweep import Sweep
from ctrlfwk._model.model import Json
from ctrlfwk._runtime.cache.store import key_of
from ctrlfwk._webhook.configuration import CONFIGURATION_LABEL, MUTATING, SERVED_BY, SERVED_NAMESPACES, VALIDATING


async def remove_configurations(sweep: Sweep, names: Collection[str]) -> None:
    """Those that name one of these reconcilers or webhook classes, and serve no namespace outside the sweep's."""
    for gvk in (MUTATING, VALIDATING):
        async for endpoint, wire in sweep.objects(gvk, labelSelector=CONFIGURATION_LABEL):
            if _listed(wire, SERVED_BY).isdisjoint(names):
                continue
            served, key = _listed(wire, SERVED_NAMESPACES), key_of(wire)
            if sweep.namespaces and not (served and served.issubset(sweep.namespaces)):
                sweep.tell(gvk, key, "keep it, since it serves other namespaces too")
                continue
            try:
                if not sweep.dry_run:
                    await endpoint.write("DELETE", key, {"preconditions": {"uid": wire["metadata"]["uid"]}}, JSON, {})
            except ApiError as error:
                if error.code != 404:
                    raise
            sweep.tell(gvk, key, "delete it")


def _listed(wire: Json, annotation: str) -> set[str]:
    return set(filter(None, (wire["metadata"].get("annotations") or {}).get(annotation, "").split(",")))
