"""Notes each request that an operator sends."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field

from ctrlfwk._client.api import APPLY
from ctrlfwk._client.errors import GRANT_REFUSED, ApiError
from ctrlfwk._client.fence import fence
from ctrlfwk._client.http.transport import Request, Transport
from ctrlfwk._runtime.cache.sampler import is_sampling
from ctrlfwk.testing._traffic.address import parse_target

# A quota, a policy and a namespace that is being deleted answer 403 too, and no rule would help there.
_MISSING_RULE = re.compile(rf'User "[^"]*" cannot |cannot set (blockOwnerDeletion|an ownerRef)|{GRANT_REFUSED.pattern}')


@dataclass(frozen=True)
class Call:
    """One request of an operator to the API server."""

    verb: str
    """`get`, `list`, `watch`, `create`, `update`, `patch` or `delete`. An apply is a `create` or an `update`."""
    resource: str
    """Such as `configmaps` or `widgets/status`. It is empty for discovery."""
    namespace: str = ""
    """Empty for a cluster-scoped object, and for all namespaces."""
    name: str = ""
    """Empty for a list, a watch and a POST."""
    code: int = field(default=0, compare=False)
    """The reply's status, or 0 if none came."""

    def __str__(self) -> str:
        return f"{self.verb} {self.resource} {self.name}".rstrip()


def describe(request: Request, code: int) -> Call:
    (_, resource, namespace, name), part = parse_target(request.target)
    if request.method == "GET":
        verb = "watch" if "watch=true" in request.target else "list" if resource and not name else "get"
    elif request.content_type == APPLY:
        verb = "create" if code == 201 else "update"
    else:
        verb = {"POST": "create", "PUT": "update"}.get(request.method, request.method.lower())
    return Call(verb, f"{resource}/{part}" if part else resource, namespace, name, code)


class Recorder:
    def __init__(self, inner: Transport, calls: list[Call], refusals: list[str]) -> None:
        """`refusals` gets what the server says each time that a permission is missing."""
        self._inner = inner
        self._calls = calls
        self._refusals = refusals
        self.awaited = 0
        """How many replies a reconcile, a task or a lifespan waits for."""

    async def send(self, request: Request) -> tuple[int, bytes]:
        is_work = fence.get() is not None
        self.awaited += is_work
        try:
            code, body = await self._inner.send(request)
        except ApiError as error:
            self._note_failure(request, error)
            raise
        finally:
            self.awaited -= is_work
        self._calls.append(describe(request, code))
        return code, body

    async def stream(self, request: Request) -> AsyncGenerator[list[bytes], None]:
        async with aclosing(self._inner.stream(request)) as batches:
            try:
                opened = await anext(batches)
            except ApiError as error:
                self._note_failure(request, error)
                raise
            self._calls.append(describe(request, 200))
            yield opened
            async for batch in batches:
                yield batch

    def _note_failure(self, request: Request, error: ApiError) -> None:
        self._calls.append(describe(request, error.code))
        if error.code == 403 and _MISSING_RULE.search(error.message) and not is_sampling.get():
            self._refusals.append(error.message)
