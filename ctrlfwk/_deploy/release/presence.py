"""Tells by its Lease whether an operator still runs: a Deployment may have no pod, and a pod no Deployment."""

import asyncio
from collections.abc import Collection
from datetime import UTC, datetime

from ctrlfwk._client.api import parse
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._deploy.manifest.workload import OPERATOR_LABEL, OWN_NAMESPACE, RECONCILERS_ANNOTATION
from ctrlfwk._engine.record.holder import LEASE
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.wire import Json, annotations_of, key_of
from ctrlfwk._runtime.cache.cache import Cache

_DEPLOYMENT = GVK("apps", "v1", "Deployment")
_POLL_SECONDS = 0.2
_LONGEST_WATCH_SECONDS = 60


async def find_live_lease(cache: Cache, reconcilers: Collection[str], namespaces: Collection[str]) -> ObjectKey | None:
    """A Lease that an operator with one of these reconcilers renews. Each is given as `<name>.<group>`."""
    deployments, leases = await cache.discovery.find(_DEPLOYMENT), await cache.discovery.find(LEASE)
    installed = await deployments.items("", {"labelSelector": OPERATOR_LABEL}, whole=True)
    # A manifest names the Lease in the Deployment's arguments. Without one, it is named after a reconciler.
    candidates = {_lease_of(each): _serves(each, reconcilers, namespaces) for each in installed}
    for name in reconcilers:
        named = await leases.items("", {"fieldSelector": f"metadata.name={name}"}, whole=False)
        candidates |= dict.fromkeys(map(key_of, named), True)
    for key, is_ours in sorted(candidates.items()):
        if is_ours and await _is_renewed(leases, key):
            return key
    return None


def _values(deployment: Json, flag: str) -> list[str]:
    args = (arg for each in deployment["spec"]["template"]["spec"]["containers"] for arg in each.get("args", ()))
    return [arg.removeprefix(flag) for arg in args if arg.startswith(flag)]


def _lease_of(deployment: Json) -> ObjectKey:
    """kustomize may have renamed the Deployment, and not its Lease."""
    key = key_of(deployment)
    return key._replace(name=[key.name, *_values(deployment, "--leader-election-id=")][-1])


def _serves(deployment: Json, reconcilers: Collection[str], namespaces: Collection[str]) -> bool:
    theirs = annotations_of(deployment).get(RECONCILERS_ANNOTATION, "").split(",")
    served = set(_values(deployment, "--namespace="))
    served = {deployment["metadata"]["namespace"] if name == OWN_NAMESPACE else name for name in served}
    is_elsewhere = bool(served and namespaces and served.isdisjoint(namespaces))
    return not (is_elsewhere or set(theirs).isdisjoint(reconcilers))


async def _is_renewed(leases: Endpoint, key: ObjectKey) -> bool:
    """A killed operator's Lease looks held until it runs out, so it is watched until it does or is renewed."""
    clock = asyncio.get_running_loop().time
    first = spec = await _read(leases, key)
    if not (first.get("holderIdentity") and first.get("renewTime")):
        return False
    age = (datetime.now(UTC) - datetime.fromisoformat(first["renewTime"])).total_seconds()
    deadline = clock() + min(first.get("leaseDurationSeconds", 0) - max(age, 0), _LONGEST_WATCH_SECONDS)
    while spec == first and clock() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
        spec = await _read(leases, key)
    return spec != first and bool(spec.get("holderIdentity"))


async def _read(leases: Endpoint, key: ObjectKey) -> Json:
    return parse(await leases.get(key) or b"{}").get("spec") or {}
