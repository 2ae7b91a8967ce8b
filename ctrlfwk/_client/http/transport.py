"""One HTTP exchange with the API server, on a pool of connections.

kr8s logs in, and this carries the traffic. An operator sends little but small requests to one host, for which a
general HTTP client does several times the work that is needed: docs/architecture.md has the reasons.
"""

import asyncio
import ssl
from collections.abc import AsyncGenerator, Callable
from typing import NamedTuple, Protocol

from ctrlfwk._client.auth.login import Login
from ctrlfwk._client.errors import ApiError, from_reply
from ctrlfwk._client.fence import check_fence
from ctrlfwk._client.http.connection import Connection
from ctrlfwk._client.http.route import Route
from ctrlfwk._model.errors import UsageError

# Idle connections are dropped early: one that went silent would stall the request that takes it.
IDLE_SECONDS = 10.0


class Request(NamedTuple):
    method: str
    target: str
    """The path and query, already percent-encoded."""
    accept: str
    timeout: float
    body: bytes | None = None
    content_type: str = "application/json"


class Transport(Protocol):
    """Wrap one to count, record, hold back or refuse requests. Whatever the network does is an `ApiError`."""

    async def send(self, request: Request) -> tuple[int, bytes]:
        """The status code and body of a successful reply."""

    def stream(self, request: Request) -> AsyncGenerator[list[bytes], None]:
        """The reply's lines in batches, beginning with an empty batch once the server has accepted the request."""


class HttpTransport:
    def __init__(self, login: Login, on_warning: Callable[[bytes], None]) -> None:
        self._login = login
        self._on_warning = on_warning
        self._clock = asyncio.get_running_loop().time
        self._route: Route | None = None
        self._connections: dict[asyncio.Future[None], Connection] = {}
        self._is_closed = False

    async def close(self) -> None:
        self._is_closed = True
        for connection in self._connections.values():
            connection.close()
        if self._connections:
            await asyncio.wait(list(self._connections))

    async def send(self, request: Request) -> tuple[int, bytes]:
        route, connection = await self._open(request)
        try:
            while not connection.is_complete:
                await connection.progress()
            return connection.status, connection.take_body()
        except OSError as error:
            raise _explain(error, request) from None
        finally:
            self._release(route, connection)

    async def stream(self, request: Request) -> AsyncGenerator[list[bytes], None]:
        route, connection = await self._open(request)
        try:
            yield []
            partial: list[bytes] = []
            while connection.body or not connection.is_complete:
                if not connection.body:
                    await connection.progress()
                    continue
                partial.append(chunk := connection.take_body())
                if b"\n" in chunk:  # Split as bytes: text splitters break at U+0085 too.
                    *lines, rest = b"".join(partial).split(b"\n")
                    partial = [rest] if rest else []
                    yield lines
            if partial:  # No event ends so. Dropped, another server's page would pass for a watch with no news.
                yield [b"".join(partial)]
        except OSError as error:
            raise _explain(error, request) from None
        finally:
            self._release(route, connection)

    async def _open(self, request: Request) -> tuple[Route, Connection]:
        """Send the request, and give its connection once a successful reply has begun."""
        method, target, accept, timeout, body, content_type = request
        was_refused = False
        while True:
            route = await self._current_route()
            message, deadline = route.message(method, target, accept, body, content_type), self._clock() + timeout
            if route.idle and not (route.idle[0].is_open and route.idle[-1].is_open):  # The least used, and the next.
                route.idle = [each for each in route.idle if each.is_open]
            connection = route.idle.pop() if route.idle else await self._dial(route, deadline)
            try:
                if method != "GET":
                    check_fence()  # Here, since connecting can take long: no wait is left before the bytes leave.
                connection.send(message)
                connection.expire_at(deadline)
                while not (connection.is_complete or 0 < connection.status < 300):
                    await connection.progress()
                if warning := connection.headers.get(b"warning"):
                    self._on_warning(route.mask_token(warning))
                if connection.status < 300:
                    return route, connection
                retry_after = connection.headers.get(b"retry-after", b"").decode("latin-1")
                raise from_reply(connection.status, route.mask_token(connection.take_body()), retry_after)
            except BaseException as error:
                self._release(route, connection)
                if isinstance(error, ApiError) and error.code == 401 and not was_refused:
                    was_refused = True
                    await self._login.refresh(route.credentials)
                elif not isinstance(error, OSError):
                    raise
                elif not (method == "GET" and _was_stale(connection, error)):
                    raise _explain(error, request) from None

    async def _current_route(self) -> Route:
        try:
            credentials = await self._login.credentials()
        except UsageError as error:  # The credentials have run out, and new ones cannot be had yet.
            raise ApiError(401, "Unauthorized", str(error)) from None
        if self._route is None or self._route.credentials is not credentials:
            self._route = Route(credentials)  # The old one's connections close once they have idled.
        return self._route

    async def _dial(self, route: Route, deadline: float) -> Connection:
        if not self._is_closed:
            connection = await route.dial(deadline)
            if not self._is_closed:
                self._connections[connection.closed] = connection
                connection.closed.add_done_callback(self._connections.pop)
                return connection
            connection.close()
        raise RuntimeError("A request was made after its Manager had stopped.")

    def _release(self, route: Route, connection: Connection) -> None:
        if connection.is_open and connection.is_complete and not connection.body:
            connection.expire_at(self._clock() + IDLE_SECONDS)
            route.idle.append(connection)
            return
        connection.close()
        # No answer came. After a failover the idle ones are as dead, and each would cost a request one of its tries.
        while route.idle and not connection.status:
            route.idle.pop().close()


def _was_stale(connection: Connection, error: OSError) -> bool:
    """Whether the other side had closed the connection while it idled. That is no fault, and a read goes again."""
    return connection.exchanges > 1 and not connection.status and isinstance(error, ConnectionError)


def _explain(error: OSError, request: Request) -> ApiError:
    if isinstance(error, TimeoutError):
        return ApiError(0, "Timeout", f"the API server did not answer within {request.timeout:.0f} s")
    # TLS 1.3 refuses a client certificate only after the handshake, and the alert's name is all that says so.
    alert = getattr(error, "reason", None) if isinstance(error, ssl.SSLError) else None
    return ApiError(0, "Interrupted", f"the connection to the API server broke ({alert or type(error).__name__})")
