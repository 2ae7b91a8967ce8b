"""Finds what there is, in the namespaces that a release was given."""

from collections.abc import Mapping, Sequence

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import UnknownKind
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.model import Json
from ctrlfwk._runtime.cache.cache import Cache


class Lister:
    def __init__(self, cache: Cache, namespaces: Sequence[str]) -> None:
        self.cache = cache
        self.namespaces = namespaces

    async def find(self, gvk: GVK) -> Endpoint | None:
        try:
            return await self.cache.discovery.find_any_version(gvk)
        except UnknownKind:
            return None

    async def metadata(self, endpoint: Endpoint, selector: Mapping[str, str] | None = None) -> list[Json]:
        places = (endpoint.namespaced and self.namespaces) or [""]
        return [item for place in places for item in await endpoint.items(place, selector or {}, whole=False)]
