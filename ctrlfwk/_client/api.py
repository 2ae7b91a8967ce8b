"""JSON requests and watch streams, with retries."""

import functools
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING
from urllib.parse import quote

import orjson
from cachetools import LRUCache
from loguru import logger

from ctrlfwk._client.auth.login import Login
from ctrlfwk._client.dry_run import as_dry_run
from ctrlfwk._client.errors import ApiError, not_a
from ctrlfwk._client.fence import is_planning
from ctrlfwk._client.http.transport import HttpTransport, Request, Transport
from ctrlfwk._client.retry import may_repeat, retry
from ctrlfwk._model.errors import TerminalError
from ctrlfwk._model.secrets import revealed
from ctrlfwk._model.wire import Json

if TYPE_CHECKING:
    from loguru import Logger

JSON = "application/json"
APPLY = "application/apply-patch+yaml"
MERGE = "application/merge-patch+json"

# Longer than the 30 s that an admission webhook may take.
_TIMEOUT_SECONDS = 35.0
# YAML folds these into spaces or refuses them when raw. It also refuses an escaped surrogate pair, so all else
# goes as UTF-8.
_UNSAFE_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
# orjson reads 1,024 levels and writes 255; the API server stores 10,000. What is cut here is thus still too deep to
# be cached, and is never taken for the real object.
_DEEPEST = 512
_TOKEN = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[\[\]{}]')
# RFC 7234: a code, an agent and a quoted text. Several headers are joined with commas.
_WARNING = re.compile(r'(?:^|,)\s*299 \S+ "((?:[^"\\]|\\.)*+)"')


class Api:
    def __init__(self, transport: Transport, login: Login, *, dry_run: bool = False) -> None:
        self.login = login
        self._transport = transport
        self._is_always_dry = dry_run or is_planning.get()

    @property
    def is_dry_run(self) -> bool:
        return self._is_always_dry or is_planning.get()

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

    def stream(self, request: Request) -> AsyncGenerator[list[bytes], None]:
        return self._transport.stream(request)

    def through(self, door: Callable[[Transport], Transport]) -> "Api":
        return Api(door(self._transport), self.login)

    def dry(self) -> "Api":
        return Api(self._transport, self.login, dry_run=True)


def target(path: str, params: Mapping[str, str] | None) -> str:
    return f"{path}?{_query(*params.items())}" if params else path


@functools.lru_cache(maxsize=64)
def _query(*params: tuple[str, str]) -> str:
    return "&".join(f"{name}={quote(value, safe='')}" for name, value in params)


def encode(body: object) -> bytes:
    """A body that reaches the server unchanged, though that parses an apply as YAML."""
    try:
        try:
            data = orjson.dumps(body)
        except orjson.JSONEncodeError:  # An author's patch may hold a SecretStr.
            data = orjson.dumps(revealed(body, body))
    except (orjson.JSONEncodeError, RecursionError) as error:
        raise TerminalError(f"The object cannot be sent as JSON: {error}.") from None
    if data.isascii() and b"\x7f" not in data:
        return data
    return _UNSAFE_IN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", data.decode()).encode()


def parse(body: bytes, *, flattening: bool = False) -> Json:
    try:
        parsed = orjson.loads(body)
    except orjson.JSONDecodeError:
        if flattening:
            return parse(_flatten(body))
        parsed = None
    if not isinstance(parsed, dict):
        raise not_a("JSON object")
    return parsed


def _flatten(body: bytes) -> bytes:
    """Put `null` for each value that lies too deep, so that one such object cannot hide all others in its list."""
    kept, start, depth = [], 0, 0
    for token in _TOKEN.finditer(body):
        if token[0] in b"[{":
            depth += 1
            if depth == _DEEPEST + 1:
                kept += [body[start : token.start()], b"null"]
        elif token[0] in b"]}":
            if depth == _DEEPEST + 1:
                start = token.end()
            depth -= 1
    return b"".join([*kept, body[start:]]) if depth == 0 else body


class ServerWarnings:
    """Logs each `Warning` header once: a deprecated API, an unknown field, a policy that only warns."""

    def __init__(self, log: "Logger") -> None:
        self._log = log
        self._seen: LRUCache[int, bool] = LRUCache(1024)

    def log(self, header: bytes) -> None:
        for quoted in _WARNING.findall(header.decode(errors="replace")):
            if not self._seen.get(hash(quoted)):
                self._seen[hash(quoted)] = True
                self._log.warning("The API server warns: {}", re.sub(r"\\(.)", r"\1", quoted))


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
