"""The HTTPS server that the API server calls."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import NamedTuple

import orjson
from aiohttp import web

from ctrlfwk._model.wire import Json
from ctrlfwk._runtime.logs.log import log
from ctrlfwk._webhook.review import BadReview

MIB = 2**20
_BODY_SECONDS = 30
# A Service goes on sending to a pod for a while after its deletion, and nothing tells the pod when that has ended.
_LEAST_LINGER_SECONDS, _QUIET_SECONDS, _LONGEST_LINGER_SECONDS = 5.0, 2.0, 10.0
# The longest that an API server waits for any webhook. Each handler ends within its own timeout.
_LAST_REPLIES_SECONDS = 30.0
# aiohttp would print a traceback, with the bytes that it got, for whatever a stranger sends that is not HTTP.
_SILENT = logging.Logger("webhooks", logging.CRITICAL + 1)


class Route(NamedTuple):
    answer: Callable[[bytes], Awaitable[Json]]
    limit: int
    """The largest body, in bytes."""


class Server:
    def __init__(self, routes: Mapping[str, Route], observe: Callable[[str, int, float], None]) -> None:
        """`observe` gets the path, the HTTP status and the seconds of each request to a known path."""
        self._routes = routes
        self._observe = observe
        self._clock = asyncio.get_running_loop().time
        self._asked_at = 0.0
        self._leaving_since: float | None = None

    @asynccontextmanager
    async def listening(self, host: str, port: int, tls: ssl.SSLContext) -> AsyncIterator[int]:
        """Gives the port. Raises `OSError` if it cannot be had."""
        server = web.Server(self._handle, access_log=None, logger=_SILENT, auto_decompress=False, lingering_time=1)
        runner = web.ServerRunner(server, shutdown_timeout=_LAST_REPLIES_SECONDS)
        await runner.setup()
        try:
            await web.TCPSite(runner, host or None, port, ssl_context=tls).start()
            yield runner.addresses[0][1]
        finally:
            await runner.cleanup()

    def leave(self) -> None:
        """Go on answering, but end each connection after its reply, so that the next one goes to another replica."""
        self._leaving_since = self._clock()

    async def linger(self) -> None:
        """After `leave`, wait until requests have stopped coming."""
        while (since := self._leaving_since) is not None:
            quiet_at = max(since + _LEAST_LINGER_SECONDS, self._asked_at + _QUIET_SECONDS)
            if (wait := min(quiet_at, since + _LONGEST_LINGER_SECONDS) - self._clock()) <= 0:
                return
            await asyncio.sleep(wait)

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        if (route := self._routes.get(path := request.path)) is None:
            return _error(404, "no webhook is served at this path")
        self._asked_at = started = self._clock()
        response = await _answer(request, route)
        if self._leaving_since is not None:
            response.force_close()
        self._observe(path, response.status, self._clock() - started)
        return response


async def _answer(request: web.BaseRequest, route: Route) -> web.Response:
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            body = await request.clone(client_max_size=route.limit).read()
    except web.HTTPRequestEntityTooLarge:
        return _error(413, f"the body is over the limit of {route.limit // MIB} MiB")
    except (TimeoutError, OSError, web.RequestPayloadError):
        return _error(408, "the body did not arrive whole")
    try:
        return web.Response(body=orjson.dumps(await route.answer(body)), content_type="application/json")
    except BadReview as error:
        return _error(400, str(error))
    except Exception:
        log.exception("Cannot answer a request to {}", request.path)
        return _error(500, "the request could not be answered; the operator's log has the cause")


def _error(status: int, text: str) -> web.Response:
    response = web.Response(status=status, text=f"{text}\n")
    response.force_close()
    return response
