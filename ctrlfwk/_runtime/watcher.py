"""Keeps a list and a watch of one kind going, whatever the network does.

    LIST --> WATCH --(ended, cut, silent, 5xx)--> WATCH again, from the last version seen
     ^         |
     +---------+--(410, 403, 404)

Every failure is followed by a growing pause, which `hurry` cuts short.
"""

import asyncio
import contextlib
import random
from collections.abc import Mapping
from typing import Protocol

from ctrlfwk._client.discovery import Discovery
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError, UnknownKind
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.model import Json
from ctrlfwk._runtime.backoff import reconnect_delay
from ctrlfwk._runtime.log import describe_error, log

# The server is asked to end each watch after a time in this range. One that outlasts it by the grace is silent.
WATCH_SECONDS = (40, 55)
SILENCE_GRACE = 10.0


class Sink(Protocol):
    def begin_list(self) -> None: ...

    def end_list(self, version: str) -> None:
        """Whatever was not shown since `begin_list` is gone."""

    def show(self, wire: Json, *, deleted: bool) -> None: ...

    def reach(self, version: str) -> None:
        """Nothing up to this version is left to show."""

    def fail(self, error: Exception, *, blind: bool) -> None:
        """`blind` means that the fault is no passing one, so what was shown can be trusted no longer."""

    def is_needed(self) -> bool: ...


class Watcher:
    def __init__(
        self, discovery: Discovery, gvk: GVK, namespace: str, selector: Mapping[str, str], *, whole: bool
    ) -> None:
        self.gvk = gvk
        self.namespace = namespace
        self.heard_at = self.active_at = asyncio.get_running_loop().time()
        """When the server last answered, and when this loop last moved at all."""
        self._discovery = discovery
        self.selector = selector
        self._whole = whole
        self._version: str | None = None
        self._failures = 0
        self._complaint = ""
        self._hurry = asyncio.Event()

    def hurry(self) -> None:
        self._hurry.set()

    async def run(self, sink: Sink) -> None:
        clock = asyncio.get_running_loop().time
        while sink.is_needed():
            self._hurry.clear()
            self.active_at = clock()
            try:
                endpoint = await self._discovery.find(self.gvk, max_age=0.5)
                version = self._version or await self._list(endpoint, sink)
                if await self._watch(endpoint, version, sink):
                    self._failures = 0
                    continue
            except Exception as error:
                if self._recover(error, sink):
                    continue
            self._failures += 1
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._hurry.wait(), reconnect_delay(self._failures))

    async def _list(self, endpoint: Endpoint, sink: Sink) -> str:
        sink.begin_list()
        version = ""
        async for page in endpoint.pages(self.namespace, self.selector, whole=self._whole):
            self.heard_at = self.active_at = asyncio.get_running_loop().time()
            version = page["metadata"].get("resourceVersion", "")
            for wire in page.pop("items"):
                sink.show(wire, deleted=False)
        sink.end_list(version)
        self._version = version
        return version

    async def _watch(self, endpoint: Endpoint, version: str, sink: Sink) -> bool:
        """Follow one stream to its end. False if it ended so soon that another at once would be a busy loop."""
        clock = asyncio.get_running_loop().time
        started = clock()
        seconds = random.randint(*WATCH_SECONDS)
        events = endpoint.watch(
            self.namespace, self.selector, version, whole=self._whole, seconds=seconds, grace=SILENCE_GRACE
        )
        async with contextlib.aclosing(events):
            async for change, wire in events:
                self.heard_at = clock()
                if change == "OPEN":
                    if self._complaint:
                        log.info("Watching {} again", self._subject)
                    self._complaint = ""
                    continue
                self._failures = 0
                if change == "BOOKMARK":
                    sink.reach(wire["metadata"]["resourceVersion"])
                else:
                    sink.show(wire, deleted=change == "DELETED")
                self._version = wire["metadata"]["resourceVersion"]
        return clock() - started >= 1

    def _recover(self, error: Exception, sink: Sink) -> bool:
        """Choose where to start again. True if that can be at once."""
        if not isinstance(error, ApiError):
            self._version = None
        elif error.code == 410 or any(cause.get("reason") == "ResourceVersionTooLarge" for cause in error._causes):
            self._version = None
            self._failures += 1
            return self._failures == 1
        elif not error._is_transient:
            self._version = None
            if error.code == 404:
                self._discovery.forget(self.gvk)
                error = UnknownKind(self.gvk.api_version, self.gvk.kind)
        text = str(error) if isinstance(error, ApiError) else describe_error(error)
        if text != self._complaint:
            self._complaint = text
            # Only for a controller's own kind is a missing CRD news: a dependency's may be optional.
            level = "DEBUG" if isinstance(error, UnknownKind) and not self._whole else "WARNING"
            log.log(level, "Not watching {}, and will keep trying: {}", self._subject, text)
        sink.fail(error, blind=self._version is None)
        return False

    @property
    def _subject(self) -> str:
        return f"{self.gvk.kind} in {self.namespace}" if self.namespace else self.gvk.kind
