"""Decides what goes when a test ends."""

from collections.abc import Iterable, Sequence

from ctrlfwk._client.endpoint import group_path
from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.identity import GVK, version_rank
from ctrlfwk._model.objects.kube_object import KubeObject, gvk_of
from ctrlfwk._runtime.cache.store import key_of
from ctrlfwk.testing._clusters.cluster import Cluster
from ctrlfwk.testing._clusters.sweep import is_container, sweep
from ctrlfwk.testing._traffic.address import Address
from ctrlfwk.testing._traffic.write_log import WriteLog


async def clean_up(
    cluster: Cluster, write_log: WriteLog, namespaces: Sequence[str], models: Iterable[type[KubeObject]]
) -> None:
    leftovers = write_log.made_by_test | write_log.created
    if cluster.embedded:
        # The embedded cluster is thrown away, and emptying a namespace costs more than most tests do.
        leftovers = {
            uid: address
            for uid, address in leftovers.items()
            if not (address.namespace in namespaces or is_container(address))
        }
    # Each kind in its storage version, the one that needs no conversion webhook.
    gvks = sorted(map(gvk_of, models), key=lambda gvk: version_rank(gvk.version), reverse=True)
    stored = {(gvk.group, gvk.kind): gvk for gvk in gvks}
    for gvk in set(gvks) - set(stored.values()):
        old, new = (group_path(gvk.group, each.version) for each in (gvk, stored[gvk.group, gvk.kind]))
        plural = (await cluster.cache.discovery.find(gvk)).plural
        leftovers |= {uid: each._replace(root=new) for uid, each in leftovers.items() if each[:2] == (old, plural)}
    await sweep(cluster.api, leftovers | await _custom_resources(cluster, namespaces, stored.values()))


async def _custom_resources(cluster: Cluster, namespaces: Sequence[str], kinds: Iterable[GVK]) -> dict[str, Address]:
    """Whoever made them: a later operator on all namespaces must not meet them, nor their finalizers hold one up."""
    found: dict[str, Address] = {}
    for gvk in kinds:
        try:
            endpoint = await cluster.cache.discovery.find(gvk)
            for namespace in namespaces if endpoint.namespaced else ():
                async for page in endpoint.pages(namespace, {}, whole=False):
                    found |= {item["metadata"]["uid"]: Address.of(endpoint, key_of(item)) for item in page["items"]}
        except ApiError as error:
            if error.code != 404:  # The test has removed the CRD.
                raise
    return found
