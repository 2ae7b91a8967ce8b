"""Puts CRDs into a cluster, and waits until it serves them. It never replaces another project's."""

import asyncio
from collections.abc import Sequence
from typing import Any

from ctrlfwk._client.api import APPLY
from ctrlfwk._client.errors import UnknownKind
from ctrlfwk._features.readiness.rules import usual_rule
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import CRD, GVK, ObjectKey
from ctrlfwk._model.wire import Json, entries_of
from ctrlfwk._runtime.cache.cache import Cache

_MANAGER = "ctrlfwk"
_PATIENCE_SECONDS = 60


async def install_crds(cache: Cache, crds: Sequence[Json]) -> dict[str, str]:
    """Install CRDs that were made from models. Those that are left as they are come back by name, with a warning."""
    endpoint = await cache.discovery.find(CRD)
    warnings = {}
    for crd in crds:
        name = crd["metadata"]["name"]
        if (live := await cache.get(endpoint, ObjectKey(name))) and not _is_ours(live, crd):
            warnings[name] = (
                f"The cluster's CRD {name} was not made by ctrlfwk, and is left as it is. If the kind is another "
                "project's, add external=True to its class. If it is yours, replace the CRD once: "
                "ctrlfwk crds TARGET | kubectl apply --server-side --force-conflicts -f -"
            )
    await apply_crds(cache, [crd for crd in crds if crd["metadata"]["name"] not in warnings], _MANAGER)
    return warnings


def _is_ours(live: Json, new: Json) -> bool:
    """Either we applied it, or kubectl did, and it has the schema of conditions that only our models give."""
    for entry in entries_of(live):
        if entry["manager"] == _MANAGER and "f:versions" in entry.get("fieldsV1", {}).get("f:spec", {}):
            return True
    return _condition_schema(new) is not None and _condition_schema(live) == _condition_schema(new)


def _condition_schema(crd: Json) -> Any:
    node = crd["spec"]["versions"][0]
    for name in ("schema", "openAPIV3Schema", "properties", "status", "properties", "conditions"):
        node = node.get(name, {})
    return node.get("items")


async def apply_crds(cache: Cache, crds: Sequence[Json], manager: str) -> None:
    """Apply CRDs, whatever the cluster holds."""
    endpoint = await cache.discovery.find(CRD)
    params = {"fieldManager": manager, "force": "true"}
    for crd in crds:
        await cache.patch(endpoint, ObjectKey(crd["metadata"]["name"]), crd, APPLY, params, author=None)
    deadline = asyncio.get_running_loop().time() + _PATIENCE_SECONDS
    for crd in crds:
        while trouble := await _trouble(cache, crd):
            if asyncio.get_running_loop().time() > deadline:
                raise UsageError(f"The CRD {crd['metadata']['name']} is not served: {trouble}.")
            await asyncio.sleep(0.02)


async def _trouble(cache: Cache, crd: Json) -> str | None:
    name, spec = crd["metadata"]["name"], crd["spec"]
    live = await cache.get(await cache.discovery.find(CRD), ObjectKey(name))
    if verdict := usual_rule(CRD, live or crd, expects_ready=True):
        if verdict.has_failed:
            raise UsageError(f"The CRD {name} is refused: {verdict.detail}. Choose other names.")
        return verdict.detail
    try:
        for version in spec["versions"]:
            if version["served"]:
                await cache.discovery.find(GVK(spec["group"], version["name"], spec["names"]["kind"]))
    except UnknownKind as error:
        return str(error)
    return None
