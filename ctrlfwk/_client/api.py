"""JSON requests and watch streams, with retries."""

import functools
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import TYPE_CHECKING
from urllib.parse import quote

import orjson
from loguru import logger

from ctrlfwk._client.auth.login import Login
from ctrlfwk._client.dry_run import as_dry_run
from ctrlfwk._client.encoding import encode
from ctrlfwk._client.errors import ApiError, from_status, not_a
from ctrlfwk._client.fence import is_planning
from ctrlfwk._client.http.transport import HttpTransport, Request, Transport
from ctrlfwk._client.nesting import flatten
from ctrlfwk._client.retry import may_repeat, retry
from ctrlfwk._client.server_warnings import ServerWarnings
from ctrlfwk._model.model import Json

if TYPE_CHECKING:
    from loguru import Logger

JSON = "application/json"
APPLY = "application/apply-patch+yaml"
MERGE = "application/merge-patch+json"

# Longer than the 30 s that an admission webhook may take.
_TIMEOUT_SECONDS = 35.0


class Api:
    def __init__(self, transport: Transport, login: Login) -> None:
        self.login = login
        self._transport = transport
        self._was_made_in_a_plan = is_planning.get()

    @property
    def is_dry_run(self) -> bool:
        return self._was_made_in_a_plan or is_planning.get()

    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, str] | None = None,
        body: object = None,
        content_type: str = JSON,
        timeout: float | None = None,
        retry: bool = True,
    ) -> Json:
        """Send a request to a path that is already percent-encoded, and parse the reply."""
        data = None if body is None else encode(body)
        request = Request(method, target(path, params), JSON, timeout or _TIMEOUT_SECONDS, data, content_type)
        return parse(await self.send(request, repeat=retry))

    def get(self, path: str, params: Mapping[str, str] | None = None, accept: str = JSON) -> Awaitable[bytes]:
        """Read a path, and leave the reply unparsed."""
        return self.send(Request("GET", target(path, params), accept, _TIMEOUT_SECONDS))

    def write(
        self, method: str, path: str, params: Mapping[str, str], body: Json, content_type: str
    ) -> Awaitable[bytes]:
        """Write to a path, and leave the reply unparsed."""
        return self.send(Request(method, target(path, params), JSON, _TIMEOUT_SECONDS, encode(body), content_type))

    async def send(self, request: Request, *, repeat: bool = True) -> bytes:
        if self.is_dry_run:
            request = as_dry_run(request)
        try:
            return (await self._transport.send(request))[1]
        except ApiError as error:
            if not (repeat and may_repeat(request.method, error)):
                raise
            first = error
        return (await retry(request.method, first, lambda: self._transport.send(request)))[1]

    async def watch(
        self, path: str, params: Mapping[str, str], accept: str, timeout: float
    ) -> AsyncGenerator[tuple[str, Json], None]:
        """Each event's type and object, after one `("OPEN", {})`. An error event is raised."""
        async with aclosing(self._transport.stream(Request("GET", target(path, params), accept, timeout))) as batches:
            await anext(batches)
            yield "OPEN", {}
            async for lines in batches:
                for line in filter(None, lines):
                    event = parse(line, flattening=True)
                    if event.get("type") == "ERROR" or "object" not in event:
                        raise from_status(event.get("object") or event)
                    yield event["type"], event["object"]


def target(path: str, params: Mapping[str, str] | None) -> str:
    return f"{path}?{_query(*params.items())}" if params else path


@functools.lru_cache(maxsize=64)
def _query(*params: tuple[str, str]) -> str:
    return "&".join([f"{name}={quote(value, safe='')}" for name, value in params])


def parse(body: bytes, *, flattening: bool = False) -> Json:
    try:
        parsed = orjson.loads(body)
    except orjson.JSONDecodeError:
        if flattening:
            return parse(flatten(body))
        parsed = None
    if not isinstance(parsed, dict):
        raise not_a("JSON object")
    return parsed


@asynccontextmanager
async def connect(
    login: Login, wrap: Callable[[Transport], Transport] | None = None, log: "Logger" = logger
) -> AsyncIterator[Api]:
    """Log in, and hold a pool of connections for as long as the block runs. The server's warnings go to `log`."""
    await login.credentials()
    transport = HttpTransport(login, ServerWarnings(log).log)
    try:
        yield Api(wrap(transport) if wrap else transport, login)
    finally:
        await transport.close()
