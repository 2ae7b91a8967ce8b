"""Notes each request that an operator sends."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field
from urllib.parse import unquote

from ctrlfwk._client.api import APPLY
from ctrlfwk._client.errors import ApiError
from ctrlfwk._client.transport import Request, Transport


@dataclass(frozen=True)
class Call:
    """One request of an operator to the API server."""

    verb: str
    """`get`, `list`, `watch`, `create`, `update`, `patch` or `delete`. An apply is a `create` or an `update`."""
    resource: str
    """Such as `configmaps` or `widgets/status`. It is empty for discovery."""
    namespace: str = ""
    name: str = ""
    code: int = field(default=0, compare=False)
    """The reply's status, or 0 if none came."""

    def __str__(self) -> str:
        return f"{self.verb} {self.resource} {self.name}".rstrip()


def describe(request: Request, code: int) -> Call:
    path, _, query = request.target.partition("?")
    parts = [unquote(part) for part in path.split("/")[3 if path.startswith("/api/") else 4 :]]
    namespace = ""
    if len(parts) > 2 and parts[0] == "namespaces" and parts[2] not in ("status", "finalize"):
        namespace, parts = parts[1], parts[2:]
    resource, name, part = [*parts, "", "", ""][:3]
    if request.method == "GET":
        verb = "watch" if "watch=true" in query else "list" if resource and not name else "get"
    elif request.content_type == APPLY:
        verb = "create" if code == 201 else "update"
    else:
        verb = {"POST": "create", "PUT": "update"}.get(request.method, request.method.lower())
    return Call(verb, f"{resource}/{part}" if part else resource, namespace, name, code)


class Recorder:
    def __init__(self, inner: Transport, calls: list[Call]) -> None:
        self._inner = inner
        self._calls = calls

    async def send(self, request: Request) -> tuple[int, bytes]:
        try:
            code, body = await self._inner.send(request)
        except ApiError as error:
            self._calls.append(describe(request, error.code))
            raise
        self._calls.append(describe(request, code))
        return code, body

    async def stream(self, request: Request) -> AsyncGenerator[list[bytes], None]:
        async with aclosing(self._inner.stream(request)) as batches:
            try:
                opened = await anext(batches)
            except ApiError as error:
                self._calls.append(describe(request, error.code))
                raise
            self._calls.append(describe(request, 200))
            yield opened
            async for batch in batches:
                yield batch
