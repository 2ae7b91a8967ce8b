"""The kr8s API that authors get for exec, logs and port-forward, with the operator's own, ever fresh, login."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import httpx
import kr8s.asyncio
import orjson

from ctrlfwk._client.auth.credentials import Credentials, as_kubeconfig
from ctrlfwk._client.fence import check_fence, is_planning
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.wire import Json

_SECRETS = re.compile(r"/api/v1/(namespaces/[^/]+/)?secrets(/[^/]+)?$")


class _Source(Protocol):
    on_secret: Callable[[Json], None]

    async def credentials(self) -> Credentials: ...
    async def refresh(self, refused: Credentials) -> None: ...


class Kr8sApi(kr8s.asyncio.Api):
    def __init__(self, login: _Source, credentials: Credentials, namespace: str) -> None:
        # The certificates and the current token are the transport's to add.
        cluster = {"server": credentials.server, "tls-server-name": credentials.tls_server_name}
        kubeconfig = as_kubeconfig(cluster, {"token": credentials.token})
        super().__init__(bypass_factory=True, kubeconfig=kubeconfig, serviceaccount="", namespace=namespace)
        # Or a bare `kr8s.api()` anywhere in the process would be handed our identity.
        for cache in list(self._instances.values()):
            for key in [key for key, api in cache.items() if api is self]:
                del cache[key]
        self._server = credentials.server
        self._login = login
        self._transport = _Transport(login)

    async def close(self) -> None:
        await (self._session or self._transport).aclose()

    async def _create_session(self) -> None:
        # kr8s calls this after each 401 and 403, and its own version cuts every stream that is open.
        if self._session is None or self._session.is_closed:
            self._session = httpx.AsyncClient(
                base_url=self._server,
                headers={"User-Agent": "ctrlfwk", "Content-Type": "application/json"},
                timeout=self._timeout,
                transport=self._transport,
                trust_env=False,
                event_hooks={"response": [self._report_secrets]},
            )

    async def _report_secrets(self, reply: httpx.Response) -> None:
        if reply.is_success and _SECRETS.search(reply.url.path) and "watch" not in reply.url.params:
            body = orjson.loads(await reply.aread())
            for secret in body.get("items") or [body]:
                self._login.on_secret({**secret, "kind": "Secret"})


class _Transport(httpx.AsyncBaseTransport):
    def __init__(self, login: _Source) -> None:
        self._login = login
        # The pool of an earlier certificate stays, since a log may still be streaming through it.
        self._pools: dict[tuple[object, ...], httpx.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        credentials = await self._login.credentials()
        reply = await self._send(request, credentials)
        if reply.status_code == 401:
            await reply.aclose()
            await self._login.refresh(credentials)
            reply = await self._send(request, await self._login.credentials())
        return reply

    async def _send(self, request: httpx.Request, credentials: Credentials) -> httpx.Response:
        if request.method != "GET" or "upgrade" in request.headers:  # An exec is a GET that upgrades.
            check_fence()
            if is_planning.get():
                raise UsageError("A plan refuses a write or an exec through kr8s. Check ctx.dry_run first.")
        if credentials.token:
            request.headers["Authorization"] = f"Bearer {credentials.token}"
        if credentials.proxy and credentials.tls_server_name:
            # httpcore would expect that name of the proxy, and not of the server behind it.
            request.extensions = {**request.extensions, "trace": partial(_name_the_server, credentials.tls_server_name)}
            request.extensions.pop("sni_hostname", None)
        key = tls, url = credentials.ssl, credentials.proxy
        if key not in self._pools:
            # As in our own requests, a proxy that speaks TLS is checked against the kubeconfig's authority.
            proxy = httpx.Proxy(url, ssl_context=tls if url.startswith("https") else None) if url else None
            self._pools[key] = httpx.AsyncHTTPTransport(verify=tls, proxy=proxy)
        return await self._pools[key].handle_async_request(request)

    async def aclose(self) -> None:
        while self._pools:
            await self._pools.popitem()[1].aclose()


async def _name_the_server(name: str, event: str, arguments: dict[str, Any]) -> None:
    if event == "proxy.start_tls.started":
        arguments["server_hostname"] = name
