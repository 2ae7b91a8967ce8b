"""Runs reconcilers: as a program of its own, or inside another."""

import asyncio
import gc
import os
import signal
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlsplit

from ctrlfwk._client.api import connect
from ctrlfwk._client.auth.login import Login
from ctrlfwk._client.http.transport import Transport
from ctrlfwk._manager.election.leadership import Leadership, check_leadership
from ctrlfwk._manager.engine import Engine
from ctrlfwk._manager.monitoring import health
from ctrlfwk._manager.monitoring.telemetry import ObservedTransport, with_tracing
from ctrlfwk._manager.parts import Part, promoted_kinds, sort_parts
from ctrlfwk._manager.process import heap, log_sink, uncaught
from ctrlfwk._manager.settings import Settings
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.objects.kube_object import KubeObject, gvk_of
from ctrlfwk._reconciler.members import check_together, default_lease_name, name_of
from ctrlfwk._runtime.cache.cache import Cache
from ctrlfwk._runtime.cache.related import Reader
from ctrlfwk._runtime.event_loop import run_until_done
from ctrlfwk._runtime.logs.log import author_log, current_redactor, log
from ctrlfwk._runtime.observer import Observer
from ctrlfwk._runtime.session import Session
from ctrlfwk._runtime.tasks.background import background

if TYPE_CHECKING:
    from ctrlfwk._manager.webhooks import Webhooks


class Manager:
    """Runs reconcilers against one cluster: `Manager(WidgetReconciler()).run()`, or `async with Manager(...)`.

    Args:
        *reconcilers: They share the watches and one concurrency budget. Webhooks and conversions go here too.
        settings: The default takes each setting from its `CTRLFWK_*` variable.
        leadership: Your own election or scope, in place of `--leader-elect` and `--shards`.
    """

    def __init__(
        self, *reconcilers: Part, settings: Settings | None = None, leadership: Leadership | None = None
    ) -> None:
        self._parts = reconcilers
        self._reconcilers, self._hooks = sort_parts(reconcilers)
        if not reconcilers:
            raise UsageError("A Manager needs a reconciler, as in Manager(WidgetReconciler()).")
        check_together(self._reconcilers)
        if leadership is not None:
            check_leadership(leadership)
        self._promoted = promoted_kinds(self._reconcilers, self._hooks)
        self._leadership = leadership
        self._settings = settings
        self._engine: Engine | None = None
        self._entered: AbstractAsyncContextManager[None] | None = None
        self._wrap_transport: Callable[[Transport], Transport] = lambda transport: transport
        """Where the test harness records and perturbs the traffic."""
        self._new_session: Callable[[Cache, Reader], Session] = Session
        """Where it moves the timers' clock, and learns of crash points."""
        self._webhooks: Webhooks | None = None
        self._tell_dev: Callable[[], object] | None = None
        """Set by `ctrlfwk dev`, to learn that the webhooks are in place."""

    def run(self) -> None:
        """Serve until SIGTERM or SIGINT, and then drain. A second signal exits at once.

        This is a program's entry: it sets up the log output unless the program has, sends uncaught errors there, and
        turns a mistake in the settings or the kubeconfig into a one-line exit.
        """
        try:
            settings = self._settings = self._settings or Settings()
            log_sink.install(settings.log_level, settings.log_format)
            uncaught.install_hooks()
            with asyncio.Runner() as runner:
                loop, stop = runner.get_loop(), asyncio.Event()
                loop.set_exception_handler(uncaught.on_loop_error)
                run_until_done(loop, loop.create_task(self._serve_until_signalled(stop)), stop.set)
        except UsageError as error:
            raise SystemExit(f"Error: {error}") from None

    def enqueue(self, kind: type[KubeObject] | GVK, key: ObjectKey) -> bool:
        """Ask for a reconcile, from any thread. False if this replica does not serve the object at present."""
        if not (engine := self._engine):
            return False
        return engine.enqueue([each for each in engine.controllers if each.gvk == gvk_of(kind)], key)

    async def __aenter__(self) -> Self:
        """Start in the background. This handles no signal, and leaves loguru's sinks alone.

        Inside `ctrlfwk plan` it only opens the lifespans, whose clients' writes are then dry runs.
        """
        if self._entered:
            raise UsageError("This Manager is running already. Make another.")
        entered = self._running(self._settings or Settings())
        await entered.__aenter__()
        self._entered = entered
        return self

    async def __aexit__(self, *raised: Any) -> None:
        entered, self._entered = self._entered, None
        if entered:
            await entered.__aexit__(*raised)

    async def _serve_until_signalled(self, stop: asyncio.Event) -> None:
        loop = asyncio.get_running_loop()
        numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()

        # Not the loop's own handlers: the second signal must work while a step blocks the loop.
        def on_signal(*_: object) -> None:
            for number in numbers:
                signal.signal(number, lambda *_: os._exit(1))
            loop.call_soon_threadsafe(stop.set)

        async with AsyncExitStack() as stack:
            for number in numbers:
                stack.callback(signal.signal, number, signal.signal(number, on_signal))
            async with self, background() as start:
                gc.freeze()  # What the imports made lives for good, and need not be scanned again.
                start(heap.keep_trimmed())
                await stop.wait()
                log.info("Stopping")

    @asynccontextmanager
    async def _running(self, settings: Settings) -> AsyncIterator[None]:
        try:
            async with AsyncExitStack() as stack:
                stack.enter_context(uncaught.guarding_loop())
                self._engine = await self._assemble(settings, stack)
                if self._tell_dev:
                    self._tell_dev()
                await stack.enter_async_context(self._engine.running())
                converted = [(each.model, each) for each in self._hooks.converters] if self._hooks else []
                # An operator for some namespaces has Roles alone, and could not trim `storedVersions` anyway.
                promoted = () if settings.namespace else self._promoted
                if kinds := [*converted, *((model, None) for model in promoted)]:
                    from ctrlfwk._manager.migrations import keep_migrated

                    start = await stack.enter_async_context(background())
                    for model, converter in kinds:
                        start(keep_migrated(self._engine, model, converter))
                if self._webhooks:
                    stack.callback(self._webhooks.begin_stop)
                yield
        except BaseExceptionGroup as group:  # Our task groups wrap whatever the caller's own block raises.
            error: BaseException = group
            while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
                error = error.exceptions[0]
            raise error from error.__cause__
        finally:
            self._engine = None

    async def _assemble(self, settings: Settings, stack: AsyncExitStack) -> Engine:
        login = Login(settings.kubeconfig, settings.context)
        login.on_secret = lambda secret: current_redactor().learn(secret)
        stack.push_async_callback(login.close)
        host = urlsplit((await login.credentials()).server).netloc
        observer = with_tracing(Observer)()
        if settings.metrics_bind_address:
            from ctrlfwk._manager.monitoring.metrics import Metrics

            observer = metrics = with_tracing(Metrics)(host, [name_of(reconciler) for reconciler in self._reconcilers])

        def wrap(transport: Transport) -> Transport:
            transport = self._wrap_transport(transport)
            return transport if type(observer) is Observer else ObservedTransport(transport, observer)

        # Leases and webhooks have their own connections, so that no burst of reconciles can make them late.
        api, lease_api, hook_api = [await stack.enter_async_context(connect(login, wrap, author_log)) for _ in range(3)]
        name, reconcilers = self._name(settings), self._reconcilers
        engine = Engine(reconcilers, settings, api, lease_api, observer, name, self._leadership, self._new_session)
        if api.is_dry_run:  # A plan must open no port, and register no webhook.
            return engine
        if self._hooks:
            from ctrlfwk._manager.webhooks import Webhooks

            self._webhooks = Webhooks(self._hooks, engine, is_dev=bool(self._tell_dev))
        webhooks = self._webhooks
        sites: dict[str, dict[str, Callable[[], tuple[int, bytes]]]] = {}
        if settings.metrics_bind_address:
            sites[settings.metrics_bind_address] = {"/metrics": lambda: metrics.render(engine)}
        if settings.health_probe_bind_address:
            pages = sites.setdefault(settings.health_probe_bind_address, {})
            pages["/healthz"] = lambda: health.to_page(health.liveness(engine))
            pages["/readyz"] = lambda: health.to_page(health.readiness(engine))
            if webhooks:
                pages["/readyz/webhooks"] = lambda: health.to_page(webhooks.readiness())
        for address, pages in sites.items():
            from ctrlfwk._manager.monitoring.endpoints import serve

            await serve(stack, address, pages)
        if webhooks:
            await stack.enter_async_context(webhooks.running(hook_api))
        return engine

    def _name(self, settings: Settings) -> str:
        """It names the Lease, and the Secret and the configurations of the webhooks."""
        if settings.leader_election_id:
            return settings.leader_election_id
        if self._hooks and not self._reconcilers:
            return self._hooks.default_name
        return default_lease_name(min(self._reconcilers, key=name_of))
