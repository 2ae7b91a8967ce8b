"""Puts CRDs into a cluster, and waits until it serves them."""

import asyncio
from collections.abc import Sequence

from ctrlfwk._client.api import APPLY
from ctrlfwk._client.errors import UnknownKind
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._reconcile.readiness import usual_rule
from ctrlfwk._runtime.cache import Cache

CRD = GVK("apiextensions.k8s.io", "v1", "CustomResourceDefinition")
_PATIENCE_SECONDS = 60


async def install_crds(cache: Cache, crds: Sequence[Json]) -> None:
    endpoint = await cache.discovery.find(CRD)
    params = {"fieldManager": "ctrlfwk", "force": "true"}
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
