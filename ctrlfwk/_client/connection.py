"""One HTTP/1.1 connection, which carries one exchange at a time. llhttp, through httptools, parses the replies."""

import asyncio
import contextvars
import math

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser


class BadReply(OSError):
    """The other side does not speak HTTP."""


class Connection(asyncio.Protocol):
    """`send` a request, then `await progress()` until the reply `is_complete`. A failure is an `OSError`."""

    def __init__(self) -> None:
        self.status = 0
        """0 until the reply's head has come."""
        self.body: list[bytes] = []
        """What has come of the reply's body. The reader takes it out."""
        self.is_complete = True
        self.is_open = True
        self.is_tunnel = False
        """It stays open after its reply, whatever the headers say."""
        self.exchanges = 0
        self.transport: asyncio.Transport
        self._headers: dict[bytes, bytes] = {}
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self._failure: OSError | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._is_paused = False
        self._deadline = self._alarm_at = math.inf
        self._alarm: asyncio.TimerHandle | None = None
        self.on_header, self.on_body = self._headers.__setitem__, self.body.append
        self._parser = HttpResponseParser(self)

    def send(self, message: bytes, deadline: float) -> None:
        self.status, self.is_complete = 0, False
        self.exchanges += 1
        self._headers.clear()
        self.expire_at(deadline)
        self.transport.write(message)

    def progress(self) -> asyncio.Future[None]:
        """Done once more of the reply has come, or the connection has failed. The next call raises that failure."""
        if self._failure:
            raise self._failure
        if self._is_paused:
            self._is_paused = False
            self.transport.resume_reading()
        self._waiter = self._loop.create_future()
        return self._waiter

    def take_body(self) -> bytes:
        body = b"".join(self.body)
        self.body.clear()
        return body

    def header(self, name: bytes) -> str | None:
        """`name` is in lower case."""
        return next((value.decode("latin-1") for each, value in self._headers.items() if each.lower() == name), None)

    def expire_at(self, deadline: float) -> None:
        # A timer for each request would cost more than its parsing, so one that is due sooner is left to run.
        self._deadline = deadline
        if deadline < self._alarm_at:
            if self._alarm:
                self._alarm.cancel()
            self._alarm_at = deadline
            self._alarm = self._loop.call_at(deadline, self._ring, context=contextvars.Context())

    def close(self, failure: OSError | None = None) -> None:
        if self.is_open:
            self.is_open = False
            self._failure = failure or ConnectionAbortedError()
            if self._alarm:
                self._alarm.cancel()
            self.transport.abort()  # An orderly end of TLS would wait for a peer that may be silent.
            self._wake()

    def _ring(self) -> None:
        if self._deadline > self._alarm_at:
            self._alarm_at = math.inf
            self.expire_at(self._deadline)
        else:
            self.close(TimeoutError())

    def _wake(self) -> bool:
        waiter, self._waiter = self._waiter, None
        if waiter is None or waiter.done():
            return False
        waiter.set_result(None)
        return True

    # Called by asyncio.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport  # type: ignore[assignment]

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self.close(BadReply())
        if not self._wake() and self.is_open and not self.is_complete:
            self._is_paused = True  # A reader that lags leaves the rest with the sender.
            self.transport.pause_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        if self.is_open and self.status and not (exc or self.header(b"content-length") or self._is_chunked()):
            self.is_complete = True  # A body with no stated length ends with its connection.
        self.close(exc if isinstance(exc, OSError) else ConnectionResetError())
        self.closed.set_result(None)
        del self._parser  # It refers back to this object.

    def _is_chunked(self) -> bool:
        return "chunked" in (self.header(b"transfer-encoding") or "").lower()

    # Called by the parser.

    def on_message_begin(self) -> None:
        if self.is_complete:  # It answers nothing, and the next request must not take it for its own reply.
            raise BadReply

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        self.status = status if status >= 200 else 0  # The real reply follows an informational one.

    def on_message_complete(self) -> None:
        if self.status:
            self.is_complete = True
            if not (self._parser.should_keep_alive() or self.is_tunnel):
                self.close()
