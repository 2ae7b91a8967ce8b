"""The running parts of a Manager's webhooks, and the order in which they start and stop."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

from yarl import URL

from ctrlfwk._client.api import Api
from ctrlfwk._client.errors import ApiError
from ctrlfwk._manager.engine import Engine
from ctrlfwk._manager.settings import configuration_name, split_address
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._runtime.backoff import reconnect_delay
from ctrlfwk._runtime.cache.cache import Cache
from ctrlfwk._runtime.logs.log import log
from ctrlfwk._runtime.tasks.background import background
from ctrlfwk._webhook.admission.handler import AdmissionHandler, Doors
from ctrlfwk._webhook.admission.read_only import ReadOnly
from ctrlfwk._webhook.configuration import Placement, path_of, secret_name
from ctrlfwk._webhook.conversion.handler import ConversionHandler
from ctrlfwk._webhook.hooks import Hooks
from ctrlfwk._webhook.local import local_url, unregister
from ctrlfwk._webhook.registrar import Registrar
from ctrlfwk._webhook.server import MIB, Route, Server
from ctrlfwk._webhook.tls.context import ServingContext
from ctrlfwk._webhook.tls.files import CertificateFiles
from ctrlfwk._webhook.tls.secret import OwnCertificates

# A review holds the new and the old object, of up to 3 MiB each. A conversion may be of a whole list.
_ADMISSION_LIMIT, _CONVERSION_LIMIT = 8 * MIB, 32 * MIB
_CHECK_SECONDS = 10.0
_FIRST_CHECK_SECONDS = 5.0


class Webhooks:
    placement: Placement
    """It is known once they run."""

    def __init__(self, hooks: Hooks, engine: Engine, *, is_dev: bool) -> None:
        """Under `ctrlfwk dev` they need no flag, and are registered only while they run."""
        self.faults = ["the webhooks have not been registered"]
        """What keeps the API server from calling us, as far as is known."""
        self._hooks = hooks
        self._engine = engine
        self._settings = settings = engine.settings
        self._is_dev = is_dev
        self._tls = ServingContext()
        self._server: Server | None = None
        self._is_stopping = False
        self._checked = asyncio.Event()
        if not (is_dev or settings.webhook_bind_address or settings.webhook_url):
            raise UsageError(
                "This operator has webhooks, and no address for them. Outside the cluster, give --webhook-url "
                "https://HOST:PORT, at which the API server reaches it. Inside, run what `ctrlfwk manifests` prints."
            )

    def readiness(self) -> list[str]:
        """It asks nothing of the caches, which may need a conversion to fill."""
        if self._is_stopping:
            return ["the operator is stopping"]
        return [] if self._tls.is_loaded and self._checked.is_set() else self.faults

    @contextlib.asynccontextmanager
    async def running(self, api: Api) -> AsyncIterator[None]:
        """Enter it before the engine runs, whose first lists and last writes may both come through here."""
        settings = self._settings
        files = CertificateFiles(settings.webhook_cert_dir, self._tls) if settings.webhook_cert_dir else None
        async with AsyncExitStack() as stack:
            self._doors = Doors(Cache(api.through(ReadOnly)), Cache(api.dry()), Cache(api))
            server = self._server = Server(self._routes(), self._engine.scheduler.observer.webhook_answered)
            await self._listen(server, stack)
            stack.push_async_callback(server.linger)
            if self._is_dev:  # Left behind, they would refuse every write of their kinds.
                stack.push_async_callback(unregister, api, self.placement.name)
            start = await stack.enter_async_context(background())
            start(self._keep_registered(files))
            if files:
                start(files.follow())
            with contextlib.suppress(TimeoutError):  # The API server may be down, and the engine copes with that.
                await asyncio.wait_for(self._checked.wait(), _FIRST_CHECK_SECONDS)
            yield

    def begin_stop(self) -> None:
        self._is_stopping = True
        if self._server and not self.placement.url:
            self._server.leave()

    def _routes(self) -> dict[str, Route]:
        routes = {
            path_of(method, each): Route(AdmissionHandler(each, method, self._doors).answer, _ADMISSION_LIMIT)
            for each in self._hooks.webhooks
            for method in each.methods
        }
        for converter in self._hooks.converters:
            handler = ConversionHandler(converter)
            routes[path_of("convert", converter)] = Route(handler.convert, _CONVERSION_LIMIT)
            routes[path_of("keep", converter)] = Route(handler.keep, _ADMISSION_LIMIT)
            routes[path_of("refuse-loss", converter)] = Route(handler.refuse_loss, _ADMISSION_LIMIT)
        return routes

    async def _listen(self, server: Server, stack: AsyncExitStack) -> None:
        settings, namespace = self._settings, self._engine.namespace
        given = settings.webhook_url or (await local_url(self._doors.live.api) if self._is_dev else None)
        url = URL(given) if given else None
        address = settings.webhook_bind_address or (url and f"{url.host_subcomponent}:{url.port}")
        try:
            port = await stack.enter_async_context(server.listening(*split_address(str(address)), self._tls.ssl))
        except OSError as error:
            raise UsageError(
                f"Cannot serve the webhooks on {address}: {error.strerror}. Give another --webhook-bind-address."
            ) from None
        self.placement = Placement(
            name=settings.webhook_configuration or configuration_name(self._engine.name, namespace),
            namespace=namespace,
            operator=self._engine.name,
            served_namespaces=settings.namespace,
            url=str(url.with_port(url.port or port)).rstrip("/") if url else None,
        )
        log.info("Serving the webhooks on port {}{}", port, f", as {self.placement.url}" if url else "")

    async def _keep_registered(self, files: CertificateFiles | None) -> None:
        placement, discovery = self.placement, self._doors.live.discovery
        if files and not placement.url:  # Whoever makes the files sets the caBundle too, and we have no right to.
            self.faults = []
            self._checked.set()
            return
        registrar = Registrar(discovery, self._hooks, placement)
        # Our authority signs for us alone, so the wildcard gives nothing away, and the Service may have any name.
        host = URL(placement.url).raw_host if placement.url else None
        key = ObjectKey(secret_name(self._engine.name), placement.namespace)
        own = OwnCertificates(discovery, key, host or f"*.{placement.namespace}.svc", self._tls)
        failures = 0
        while True:
            try:
                if files:
                    await registrar.ensure(files.bundle())
                else:
                    own.serve(authorities := await own.agree(), is_trusted=False)
                    own.serve(authorities, is_trusted=await registrar.ensure(authorities.bundle))
                faults = registrar.faults
            except (ApiError, OSError) as error:
                faults = [str(error)]
            for fault in faults:
                if fault not in self.faults:
                    log.warning("The API server may be unable to call the webhooks: {}", fault)
            self.faults, failures = faults, failures + 1 if faults else 0
            self._checked.set()
            await asyncio.sleep(min(reconnect_delay(failures), _CHECK_SECONDS) if faults else _CHECK_SECONDS)
