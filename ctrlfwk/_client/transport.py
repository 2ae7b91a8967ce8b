"""One HTTP exchange with the API server. kr8s logs in; aiohttp carries the traffic, at a tenth of the CPU."""

import functools
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

import aiohttp
from yarl import URL

from ctrlfwk._client.errors import ApiError, from_reply
from ctrlfwk._client.fence import check_fence
from ctrlfwk._client.login import Credentials, Login
from ctrlfwk._model.errors import UsageError

_CONNECT_SECONDS = 10
_writing: ContextVar[bool] = ContextVar("writing", default=False)


class Request(NamedTuple):
    method: str
    target: str
    """The path and query, already percent-encoded."""
    accept: str
    timeout: float
    body: bytes | None = None
    content_type: str = "application/json"


class Transport(Protocol):
    """Wrap one to count, record, hold back or refuse requests. Both methods raise `ApiError` and nothing else."""

    async def send(self, request: Request) -> tuple[int, bytes]:
        """The status code and body of a successful reply."""

    def stream(self, request: Request) -> AsyncGenerator[list[bytes], None]:
        """The reply's lines in batches, beginning with an empty batch once the server has accepted the request."""


class _FencedConnector(aiohttp.TCPConnector):
    async def connect(self, *args: Any, **kwargs: Any) -> Any:
        # Connecting can take long, so the fence is checked after it, with no wait left before the bytes leave.
        connection = await super().connect(*args, **kwargs)
        if _writing.get():
            try:
                check_fence()
            except BaseException:
                connection.release()
                raise
        return connection


class HttpTransport:
    def __init__(self, login: Login) -> None:
        self._login = login
        self._session = aiohttp.ClientSession(
            # Idle connections are dropped early: one that went silent would stall the request that takes it.
            connector=_FencedConnector(limit=0, keepalive_timeout=10),
            headers={"User-Agent": "ctrlfwk"},
            skip_auto_headers=("Accept-Encoding",),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=2**18,
        )

    async def close(self) -> None:
        await self._session.close()

    async def send(self, request: Request) -> tuple[int, bytes]:
        with _network_errors(request):
            async with await self._open(request) as reply:
                return reply.status, await reply.read()

    async def stream(self, request: Request) -> AsyncGenerator[list[bytes], None]:
        with _network_errors(request):
            async with await self._open(request) as reply:
                yield []
                # aiohttp's line reader fails on a large object, and text splitters break at U+0085.
                partial: list[bytes] = []
                while chunk := await reply.content.readany():
                    partial.append(chunk)
                    if b"\n" in chunk:
                        *lines, rest = b"".join(partial).split(b"\n")
                        partial = [rest] if rest else []
                        yield lines

    async def _open(self, request: Request) -> aiohttp.ClientResponse:
        credentials = await self._login.credentials()
        reply = await self._request(request, credentials)
        if reply.status == 401:
            reply.release()
            await self._login.refresh(credentials)
            reply = await self._request(request, await self._login.credentials())
        if reply.status >= 300:
            async with reply:
                raise from_reply(reply.status, await reply.read(), reply.headers.get("Retry-After"))
        return reply

    async def _request(self, request: Request, credentials: Credentials) -> aiohttp.ClientResponse:
        headers = {"Accept": request.accept}
        if request.body is not None:
            headers["Content-Type"] = request.content_type
        if credentials.token:
            headers["Authorization"] = f"Bearer {credentials.token}"
        _writing.set(request.method != "GET")
        return await self._session.request(
            request.method,
            URL(credentials.server.rstrip("/") + request.target, encoded=True),
            data=request.body,
            headers=headers,
            ssl=credentials.ssl,
            server_hostname=credentials.tls_server_name,
            proxy=credentials.proxy,
            allow_redirects=False,
            timeout=_timeout(request.timeout),
        )


@functools.lru_cache(maxsize=64)
def _timeout(seconds: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=seconds, connect=_CONNECT_SECONDS)


@contextmanager
def _network_errors(request: Request) -> Iterator[None]:
    try:
        yield
    except aiohttp.ClientConnectorCertificateError as error:
        problem = getattr(error.certificate_error, "verify_message", error.certificate_error)
        raise ApiError(
            0, "Untrusted", f"the API server's certificate is refused ({problem}); check the kubeconfig's CA and server"
        ) from None
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
        raise ApiError(0, "Unreachable", f"the API server is unreachable: {error}") from None
    except UsageError as error:  # The credentials have run out, and new ones cannot be had yet.
        raise ApiError(401, "Unauthorized", str(error)) from None
    except TimeoutError:
        raise ApiError(0, "Timeout", f"the API server did not answer within {request.timeout:.0f} s") from None
    except aiohttp.ClientResponseError as error:  # Its own text holds the proxy's URL, and so its password.
        raise ApiError(0, "Unreachable", f"the proxy or server gave a bad answer ({error.status})") from None
    except (aiohttp.ClientError, OSError) as error:
        raise ApiError(0, "Interrupted", f"the connection to the API server broke ({type(error).__name__})") from None
