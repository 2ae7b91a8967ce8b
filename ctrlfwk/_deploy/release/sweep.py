"""What the parts of a release share: where they look, and how they tell what they did."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import UnknownKind
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._runtime.cache.cache import Cache


@dataclass
class Sweep:
    cache: Cache
    namespaces: Sequence[str]
    say: Callable[[str], None]
    """Gets what was done as it happens, so that an interruption hides nothing."""
    dry_run: bool
    """For one, the cache's connection must store nothing."""
    failures: int = 0

    def covers(self, owner: ObjectKey) -> bool:
        return not self.namespaces or owner.namespace in self.namespaces

    def tell(self, gvk: GVK, key: ObjectKey, *lines: str) -> None:
        if lines:
            self.say("\n  ".join([f"{gvk.kind} {key}", *lines]))

    def count_failure(self, reason: object) -> str:
        """Gives its line."""
        self.failures += 1
        return f"FAILED: {reason}"

    async def find(self, gvk: GVK) -> Endpoint | None:
        try:
            return await self.cache.discovery.find_any_version(gvk)
        except UnknownKind:
            return None

    async def objects(self, gvk: GVK, **selector: str) -> AsyncIterator[tuple[Endpoint, Json]]:
        """Only their metadata. A kind that the cluster lacks has none."""
        if endpoint := await self.find(gvk):
            for place in (endpoint.namespaced and self.namespaces) or [""]:
                for wire in await endpoint.items(place, selector, whole=False):
                    yield endpoint, wire
