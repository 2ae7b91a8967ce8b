"""Tells by its Lease whether an operator still runs: a Deployment may have no pod, and a pod no Deployment."""

import asyncio
from collections.abc import Collection
from datetime import UTC, datetime

from ctrlfwk._client.api import Api
from ctrlfwk._client.endpoint import segment
from ctrlfwk._client.errors import ApiError
from ctrlfwk._deploy.manifest.workload import OPERATOR_LABEL, OWN_NAMESPACE, RECONCILERS_ANNOTATION
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._runtime.cache.store import key_of

_LEASES = "/apis/coordination.k8s.io/v1"
_POLL_SECONDS = 0.2
_LONGEST_WATCH_SECONDS = 60


async def find_live_lease(api: Api, reconcilers: Collection[str], namespaces: Collection[str]) -> ObjectKey | None:
    """A Lease that an operator with one of these reconcilers renews. Each is given as `<name>.<group>`."""
    installed = await api.request("GET", "/apis/apps/v1/deployments", params={"labelSelector": OPERATOR_LABEL})
    # A manifest names the Lease in the Deployment's arguments. Without one, it is named after a reconciler.
    candidates = {_lease_of(each): _serves(each, reconcilers, namespaces) for each in installed.get("items") or ()}
    for name in reconcilers:
        leases = await api.request("GET", f"{_LEASES}/leases", params={"fieldSelector": f"metadata.name={name}"})
        candidates |= {key_of(each): True for each in leases.get("items") or ()}
    for key, is_ours in sorted(candidates.items()):
        if is_ours and await _is_renewed(api, key):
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
    theirs = (deployment["metadata"].get("annotations") or {}).get(RECONCILERS_ANNOTATION, "").split(",")
    served = set(_values(deployment, "--namespace="))
    served = {deployment["metadata"]["namespace"] if name == OWN_NAMESPACE else name for name in served}
    is_elsewhere = bool(served and namespaces and served.isdisjoint(namespaces))
    return not (is_elsewhere or set(theirs).isdisjoint(reconcilers))


async def _is_renewed(api: Api, key: ObjectKey) -> bool:
    """A killed operator's Lease looks held until it runs out, so it is watched until it does or is renewed."""
    clock = asyncio.get_running_loop().time
    first = spec = await _read(api, key)
    if not (first.get("holderIdentity") and first.get("renewTime")):
        return False
    age = (datetime.now(UTC) - datetime.fromisoformat(first["renewTime"])).total_seconds()
    deadline = clock() + min(first.get("leaseDurationSeconds", 0) - max(age, 0), _LONGEST_WATCH_SECONDS)
    while spec == first and clock() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
        spec = await _read(api, key)
    return spec != first and bool(spec.get("holderIdentity"))


async def _read(api: Api, key: ObjectKey) -> Json:
    try:
        lease = await api.request("GET", f"{_LEASES}/namespaces/{segment(key.namespace)}/leases/{segment(key.name)}")
    except ApiError as error:
        if error.code != 404:
            raise
        return {}
    return lease.get("spec") or {}
