"""The way to the API server under one set of credentials: TLS, a proxy, and what every request begins with."""

import asyncio
import base64
import socket
import ssl

from aiohappyeyeballs import start_connection
from yarl import URL

from ctrlfwk._client.auth.credentials import Credentials
from ctrlfwk._client.errors import ApiError
from ctrlfwk._client.http.connection import Connection

_CONNECT_SECONDS = 10.0
# A shorter token, such as a test cluster's `admin`, may be a word or a name that a reply holds for other reasons.
_SHORTEST_MASKED = 12


class Route:
    def __init__(self, credentials: Credentials) -> None:
        self.credentials = credentials
        self.idle: list[Connection] = []
        """Connections that await another request, the latest used last. Some may have closed since."""
        self._server = server = URL(credentials.server, encoded=True)
        self._proxy = URL(credentials.proxy) if credentials.proxy else None
        self._prefix = server.raw_path.rstrip("/")
        self._headers = f"Host: {server.host_port_subcomponent}\r\nUser-Agent: ctrlfwk\r\n"
        if credentials.token:
            self._headers += f"Authorization: Bearer {credentials.token}\r\n"

    def message(self, method: str, target: str, accept: str, body: bytes | None, content_type: str) -> bytes:
        if " " in target or not target.isprintable():
            raise ValueError("The target of a request must be percent-encoded.")
        head = f"{method} {self._prefix}{target} HTTP/1.1\r\n{self._headers}Accept: {accept}\r\n"
        if body is None:
            return f"{head}\r\n".encode()
        return f"{head}Content-Type: {content_type}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body

    def mask_token(self, refusal: bytes) -> bytes:
        """A gateway may quote the request, and its words end up in logs and conditions."""
        token = self.credentials.token or ""
        return refusal.replace(token.encode(), b"***") if len(token) >= _SHORTEST_MASKED else refusal

    async def dial(self, deadline: float) -> Connection:
        """Raises an `ApiError` which says that nothing was sent."""
        seconds = min(_CONNECT_SECONDS, deadline - asyncio.get_running_loop().time())
        # The proxy's URL may hold a password.
        way = _address(self._server) + (f" through the proxy {_address(self._proxy)}" if self._proxy else "")
        try:
            async with asyncio.timeout(seconds):
                return await self._connect()
        except ssl.SSLCertVerificationError as error:
            problem = f"a certificate is refused on the way to {way} ({error.verify_message})"
            raise ApiError(0, "Untrusted", f"{problem}; check the kubeconfig's CA and server") from None
        except (OSError, ValueError) as error:  # The latter is for a host name that cannot be one.
            why = str(error) or ("no answer" if isinstance(error, TimeoutError) else type(error).__name__)
            raise ApiError(0, "Unreachable", f"the API server is unreachable: cannot connect to {way}: {why}") from None

    async def _connect(self) -> Connection:
        server, proxy, context = self._server, self._proxy, self.credentials.ssl
        connection = await _open(proxy or server)
        try:
            if proxy:
                if proxy.scheme == "https":
                    await connection.start_tls(context, _host(proxy))
                await connection.tunnel(_connect_request(proxy, server))
            if server.scheme == "https":
                await connection.start_tls(context, self.credentials.tls_server_name or _host(server))
        except BaseException:
            connection.close()
            raise
        return connection


async def _open(url: URL) -> Connection:
    loop = asyncio.get_running_loop()
    try:  # An address needs no look-up, and so no turn in the loop's thread pool, which a host program may fill.
        found = socket.getaddrinfo(url.raw_host, url.port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    except socket.gaierror:
        found = await loop.getaddrinfo(url.raw_host, url.port, type=socket.SOCK_STREAM)
    # asyncio can race a name's addresses too, but uvloop, which a host program may run, cannot.
    line = await start_connection(found, happy_eyeballs_delay=0.25)
    return (await loop.create_connection(Connection, sock=line))[1]


def _host(url: URL) -> str:
    return (url.raw_host or "").rstrip(".")


def _address(url: URL) -> str:
    return f"{url.host_subcomponent}:{url.port}"


def _connect_request(proxy: URL, server: URL) -> bytes:
    head = f"CONNECT {_address(server)} HTTP/1.1\r\nHost: {_address(server)}\r\n"
    if proxy.user or proxy.password:
        pair = base64.b64encode(f"{proxy.user or ''}:{proxy.password or ''}".encode()).decode()
        head += f"Proxy-Authorization: Basic {pair}\r\n"
    return f"{head}\r\n".encode()
