"""Serves `/metrics`, `/healthz` and `/readyz` from the event loop, so that a blocked loop fails its probes."""

from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from functools import partial

from aiohttp import web

from ctrlfwk._manager.settings import split_address
from ctrlfwk._model.errors import UsageError
from ctrlfwk._runtime.logs.log import log

Page = Callable[[], tuple[int, bytes]]


async def serve(stack: AsyncExitStack, address: str, pages: Mapping[str, Page]) -> None:
    """Until the stack closes."""
    app = web.Application()
    for path, page in pages.items():
        app.router.add_get(path, partial(_answer, page))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    host, port = split_address(address)
    try:
        await web.TCPSite(runner, host or None, port).start()
    except OSError as error:
        raise UsageError(f"Cannot serve {', '.join(pages)} on {address}: {error.strerror}. Use another.") from None
    log.info("Serving {} on port {}", ", ".join(pages), runner.addresses[0][1])


async def _answer(page: Page, _: web.Request) -> web.Response:
    status, body = page()
    return web.Response(status=status, body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})
