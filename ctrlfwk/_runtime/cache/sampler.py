"""Lists that an operator can do without: short, unwatched, and empty where RBAC refuses them."""

from collections.abc import Mapping
from contextvars import ContextVar

from cachetools import TTLCache

from ctrlfwk._client.discovery import Discovery
from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.wire import Json

_ENOUGH_ITEMS = 500
# A refusal is remembered this long, so that an audit log does not get one for each reconcile.
_REFUSAL_SECONDS = 300

is_sampling = ContextVar("is_sampling", default=False)
"""True during such a request, so that `kube` does not fail a test for its refusal."""


class Sampler:
    def __init__(self, discovery: Discovery) -> None:
        self._discovery = discovery
        self._refused: TTLCache[tuple[GVK, str], bool] = TTLCache(maxsize=10_000, ttl=_REFUSAL_SECONDS)

    async def sample(self, gvk: GVK, namespace: str, selector: Mapping[str, str]) -> list[Json]:
        """The first pages of a list."""
        found: list[Json] = []
        if (gvk, namespace) in self._refused:
            return found
        marked = is_sampling.set(True)
        try:
            async for page in (await self._discovery.find(gvk)).pages(namespace, selector, whole=True):
                found += page["items"]
                if len(found) >= _ENOUGH_ITEMS:
                    break
        except ApiError as error:
            if error.code != 403:
                raise
            self._refused[gvk, namespace] = True
        finally:
            is_sampling.reset(marked)
        return found
