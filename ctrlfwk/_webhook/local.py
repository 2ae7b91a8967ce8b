"""For webhooks that run on a developer's machine, for as long as `ctrlfwk dev` or a test does."""

import socket

from ctrlfwk._client.api import Api
from ctrlfwk._client.errors import ApiError
from ctrlfwk._webhook.configuration import MUTATING, VALIDATING

COLLECTIONS = [f"/apis/{gvk.api_version}/{gvk.kind.lower()}s" for gvk in (MUTATING, VALIDATING)]
_API_SERVERS = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes"


async def local_url(api: Api) -> str:
    """The address that this machine has as seen from the API server, which for kind is on Docker's bridge."""
    try:
        found = await api.request("GET", _API_SERVERS)
    except ApiError as error:
        if error.code not in (403, 404):  # The embedded cluster, on loopback, has none.
            raise
        found = {}
    servers = [address for each in found.get("endpoints") or () for address in each["addresses"] if "." in address]
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((servers[0] if servers else "127.0.0.1", 443))  # It picks a route, and sends nothing.
        return f"https://{probe.getsockname()[0]}:0"


async def unregister(api: Api, name: str) -> None:
    for collection in COLLECTIONS:
        try:
            await api.request("DELETE", f"{collection}/{name}")
        except ApiError as error:
            if error.code != 404:
                raise
