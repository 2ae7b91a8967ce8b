"""Decides what goes when a test ends."""

from typing import TYPE_CHECKING

from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.kube_object import gvk_of
from ctrlfwk._runtime.store import key_of
from ctrlfwk.testing._address import Address
from ctrlfwk.testing._sweep import is_container, sweep

if TYPE_CHECKING:
    from ctrlfwk.testing._kube import Kube


def clean_up(kube: "Kube") -> None:
    """Its operators must have stopped."""
    kube._cluster.call(_clean_up(kube))


async def _clean_up(kube: "Kube") -> None:
    cluster, doomed = kube._cluster, kube._ledger.made_by_test | kube._ledger.created
    if cluster.embedded:
        # The embedded cluster is thrown away, and emptying a namespace costs more than most tests do.
        doomed = {
            uid: address
            for uid, address in doomed.items()
            if not (address.namespace in kube._namespaces or is_container(address))
        }
    await sweep(cluster.api, doomed | await _custom_resources(kube))


async def _custom_resources(kube: "Kube") -> dict[str, Address]:
    """Whoever made them: a later operator on all namespaces must not meet them, nor their finalizers hold one up."""
    found: dict[str, Address] = {}
    for gvk in {gvk_of(model) for model in kube._models}:
        try:
            endpoint = await kube._cluster.cache.discovery.find(gvk)
            for namespace in kube._namespaces if endpoint.namespaced else ():
                async for page in endpoint.pages(namespace, {}, whole=False):
                    found |= {item["metadata"]["uid"]: Address.of(endpoint, key_of(item)) for item in page["items"]}
        except ApiError as error:
            if error.code != 404:  # The test has removed the CRD.
                raise
    return found
