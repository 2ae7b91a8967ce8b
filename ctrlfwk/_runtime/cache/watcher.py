"""Keeps a list and a watch of one kind going, whatever the network does.

    LIST --> WATCH --(ended, cut, silent, 5xx)--> WATCH again, from the last version seen
     ^         |
     +---------+--(410, 403, the kind is gone, a possible restore; or after a pause, if it cannot be watched)

Every failure is followed by a growing pause, which `retry_now` cuts short.

A cluster that was restored from a backup accepts a watch from a version that it has lost, and says nothing. So
whenever a watch goes on, the cluster is asked for its version. After an outage that proves nothing, since it may have
passed ours meanwhile with other changes, and the kind is listed again.
"""

import asyncio
import contextlib
import random
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import Protocol

from ctrlfwk._client.discovery import Discovery
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError, UnknownKind
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.wire import Json
from ctrlfwk._runtime.backoff import LONGEST_RECONNECT, reconnect_delay
from ctrlfwk._runtime.logs.log import describe_error, log
from ctrlfwk._runtime.queue.order import LONG_BACKLOG

# The server is asked to end each watch after a time in this range. One that outlasts it by the grace is silent.
WATCH_SECONDS = (40, 55)
SILENCE_GRACE = 10.0
# A stream that ends sooner than this has failed, and another at once would be a busy loop.
_SOUND_SECONDS = 1.0
# A connection that fails costs the server nothing, so its pause stops growing at this many failures, below 5 s.
_MOST_UNREACHABLE = 3
# How often a kind with no `watch` verb is listed.
POLL_SECONDS = 30.0


class Sink(Protocol):
    wants_whole_events: bool
    """Whether a watch of metadata should carry whole objects for now."""

    def begin_list(self) -> None: ...

    def end_list(self, version: str) -> None:
        """Whatever was not shown since `begin_list` is gone."""

    def show(self, wire: Json, *, deleted: bool) -> None: ...

    def bookmark(self, version: str) -> None:
        """Nothing up to this version is left to show."""

    def fail(self, error: Exception, *, unsynced: bool) -> None:
        """`unsynced` means that the fault is no passing one, so what was shown can be trusted no longer."""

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
        self.previewers: list[Callable[[Json], None]] = []
        """Are shown the objects that change during a long list. The sink hears of them after it, as always."""
        self._whole = whole
        self._subject = f"{gvk.kind} in {namespace}" if namespace else gvk.kind
        self._version: str | None = None
        self._is_just_listed = False
        self._was_away = False
        """Whether the server has been out of reach since the list, or has refused the watch."""
        self._failures = 0
        self._is_unreachable = False
        self._complaint = ""
        self._retry_now = asyncio.Event()

    def retry_now(self) -> None:
        self._retry_now.set()

    async def run(self, sink: Sink) -> None:
        clock = asyncio.get_running_loop().time
        while True:
            self._retry_now.clear()
            self.active_at = clock()
            self._is_just_listed, least_pause = False, 0.0
            try:
                endpoint = await self._discovery.find(self.gvk, max_age=0.5)
                version = self._version or await self._list(endpoint, sink)
                if await self._watch(endpoint, version, sink):
                    continue
            except Exception as error:
                if self._recover(error, sink):
                    continue
                if isinstance(error, ApiError):
                    least_pause = min(error._retry_after or 0, LONGEST_RECONNECT)
            self._failures += 1
            while True:
                with contextlib.suppress(TimeoutError):
                    # Not `wait_for`: in Python 3.11 it swallows a cancellation that comes just after `retry_now`.
                    async with asyncio.timeout(max(least_pause, reconnect_delay(self._failures))):
                        await self._retry_now.wait()
                if self._retry_now.is_set() or sink.is_needed():
                    break
                self.heard_at = self.active_at = clock()  # It rests, and so is neither silent nor stuck.

    async def _list(self, endpoint: Endpoint, sink: Sink) -> str:
        sink.begin_list()
        version, shown = "", 0
        pages = endpoint.pages(self.namespace, self.selector, whole=self._whole, on_restart=sink.begin_list)
        previewing: asyncio.Task[None] | None = None
        try:
            async for page in pages:
                self.heard_at = self.active_at = asyncio.get_running_loop().time()
                shown += len(page["items"])
                version = page["metadata"].get("resourceVersion", "")
                for wire in page.pop("items"):
                    sink.show(wire, deleted=False)
                if self.previewers and not previewing and shown > LONG_BACKLOG and page["metadata"].get("continue"):
                    previewing = asyncio.create_task(self._preview(endpoint, version))
        finally:
            if previewing:  # Not a task group, which would wrap the list's own errors.
                previewing.cancel()
                await asyncio.wait([previewing])
        sink.end_list(version)
        self._version, self._is_just_listed, self._was_away = version, True, False
        return version

    async def _preview(self, endpoint: Endpoint, version: str) -> None:
        """Nothing depends on this watch but speed, so it gives up at any lasting failure."""
        while True:
            try:
                async with contextlib.aclosing(self._events(endpoint, version, whole=True)) as events:
                    await anext(events)
                    async for change, wire in events:
                        version = wire["metadata"]["resourceVersion"]
                        for show in self.previewers if change == "MODIFIED" else ():
                            show(wire)
            except Exception as error:
                if not (isinstance(error, ApiError) and error._is_transient):
                    log.debug("Changes to {} wait for its list: {}", self._subject, describe_error(error))
                    return
            await asyncio.sleep(_SOUND_SECONDS)

    def _events(self, endpoint: Endpoint, version: str, *, whole: bool) -> AsyncGenerator[tuple[str, Json], None]:
        seconds = random.randint(*WATCH_SECONDS)
        return endpoint.watch(self.namespace, self.selector, version, whole=whole, seconds=seconds, grace=SILENCE_GRACE)

    async def _watch(self, endpoint: Endpoint, version: str, sink: Sink) -> bool:
        """Follow one stream to its end. True if it was sound."""
        clock, is_wanted_whole = asyncio.get_running_loop().time, sink.wants_whole_events
        async with contextlib.aclosing(self._events(endpoint, version, whole=self._whole or is_wanted_whole)) as events:
            try:
                await anext(events)
            except ApiError as error:
                if error.code != 405:
                    self._was_away |= error.code != 429
                    raise
                await self._wait_to_poll()
                return True
            opened = self.heard_at = clock()
            if self._complaint:
                log.info("Watching {} again", self._subject)
            self._complaint = ""
            if self._was_away or (not self._is_just_listed and await endpoint.is_behind(self.namespace, version)):
                self._version = None
                return True
            try:
                async for change, wire in events:
                    self.heard_at, self._failures = clock(), 0
                    if change == "BOOKMARK":
                        sink.bookmark(wire["metadata"]["resourceVersion"])
                    else:
                        sink.show(wire, deleted=change == "DELETED")
                    self._version = wire["metadata"]["resourceVersion"]
                    if sink.wants_whole_events != is_wanted_whole:
                        return True  # The next stream goes on from this version, in the other form.
            finally:
                # However it ended: a load balancer that cuts idle streams must not make the pauses grow.
                if is_sound := clock() - opened >= _SOUND_SECONDS:
                    self._failures, self._is_just_listed = 0, False
        return is_sound

    async def _wait_to_poll(self) -> None:
        if self._complaint != (text := f"cannot be watched, so it is listed every {POLL_SECONDS:g} s"):
            log.info("{} {}", self._subject, text)
        self._version, self._failures, self._complaint = None, 0, text
        await asyncio.sleep(POLL_SECONDS)

    def _recover(self, error: Exception, sink: Sink) -> bool:
        """Choose where to start again. True if that can be at once."""
        if not isinstance(error, ApiError):
            self._version = None
        elif error.code == 410 or any(cause.get("reason") == "ResourceVersionTooLarge" for cause in error._causes):
            # This is how most outages end, so it waits only where a list has already failed to help.
            was_watching, self._version = self._version is not None, None
            return was_watching and not self._is_just_listed
        elif error.code == 403:
            # With the right to list and none to watch, each list would make every reader ready for a moment.
            self._was_away = True
        elif not error._is_transient:
            self._version = None
        text = str(error) if isinstance(error, ApiError) else describe_error(error)
        was_unreachable, self._is_unreachable = self._is_unreachable, isinstance(error, ApiError) and not error.code
        # A server that has just come back refuses watches until its cache is full, and says how long to wait for that.
        if (was_unreachable and not self._is_unreachable) or "storage is (re)initializing" in text:
            self._failures = 0
        elif isinstance(error, ApiError) and error.reason == "Unreachable":
            self._failures = min(self._failures, _MOST_UNREACHABLE - 1)
        # Only for a controller's own kind is a missing CRD a fault: a dependency's may be optional.
        if is_harmless := isinstance(error, UnknownKind) and not self._whole:
            self.heard_at = self.active_at
        if text != self._complaint:
            self._complaint, level = text, "DEBUG" if is_harmless else "WARNING"
            log.log(level, "Not watching {}, and will keep trying: {}", self._subject, text)
        sink.fail(error, unsynced=self._version is None or (isinstance(error, ApiError) and error.code == 403))
        return False
