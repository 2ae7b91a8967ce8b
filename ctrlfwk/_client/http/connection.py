"""One HTTP/1.1 connection, which carries one exchange at a time. llhttp, through httptools, parses the replies."""

import asyncio
import contextvars
import math
import ssl

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from ctrlfwk._client.http.tls import Tls

# Given more at once, OpenSSL's buffer grows, and it never shrinks.
_SLICE_BYTES = 2**14


class BadReply(OSError):
    """The other side does not speak HTTP."""


class Connection(asyncio.Protocol):
    """`send` a request, then `await progress()` until the reply `is_complete`. A failure is an `OSError`."""

    def __init__(self) -> None:
        self.status = 0
        """0 until the reply's head has come."""
        self.body: list[bytes] = []
        """What has come of the reply's body. The reader takes it out."""
        self.headers: dict[bytes, bytes] = {}
        """By their names in lower case. One that comes several times is joined with commas."""
        self.is_complete = True
        self.exchanges = 0
        self._transport: asyncio.Transport
        self._layers: list[Tls] = []
        """The outermost first: a tunnel through a proxy that speaks TLS has two."""
        self._is_tunnelling = False
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self._failure: OSError | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._is_paused = False
        self._alarm: asyncio.TimerHandle | None = None
        self._deadline = self._alarm_at = math.inf
        self.on_body = self.body.append
        self._parser = HttpResponseParser(self)

    @property
    def is_open(self) -> bool:
        return self._failure is None

    async def start_tls(self, context: ssl.SSLContext, name: str) -> None:
        self._layers.append(layer := Tls(context, name))
        self._write(b"")
        while not layer.is_ready:
            await self.progress()

    async def tunnel(self, message: bytes) -> None:
        """Send a proxy this CONNECT, and go on with whatever is behind it."""
        self._is_tunnelling = True
        self.send(message)
        while not self.status:
            await self.progress()
        if self.status >= 300 or not self.is_open:
            raise ConnectionRefusedError(f"it opened no tunnel, and answered {self.status}")
        self.status, self.exchanges, self.is_complete, self._is_tunnelling = 0, 0, True, False
        self.body.clear()
        self._parser = HttpResponseParser(self)  # The old one still waits for a body.

    def send(self, message: bytes) -> None:
        self.status, self.is_complete = 0, False
        self.exchanges += 1
        self.headers.clear()
        self._write(message)

    def progress(self) -> asyncio.Future[None]:
        """Done once more of the reply has come, or the connection has failed. The next call raises that failure."""
        if self._failure:
            raise self._failure
        if self._is_paused:
            self._is_paused = False
            self._transport.resume_reading()
        self._waiter = self._loop.create_future()
        return self._waiter

    def take_body(self) -> bytes:
        body = b"".join(self.body)
        self.body.clear()
        return body

    def expire_at(self, deadline: float) -> None:
        """A timer for each request would cost more than its parsing, so one that is due sooner is left to run."""
        self._deadline = deadline
        if deadline < self._alarm_at:
            if self._alarm:
                self._alarm.cancel()
            self._alarm_at = deadline
            self._alarm = self._loop.call_at(deadline, self._ring, context=contextvars.Context())

    def close(self, failure: OSError | None = None) -> None:
        if self.is_open:
            self._failure = failure or ConnectionAbortedError()
            if self._alarm:
                self._alarm.cancel()
            self._transport.abort()  # An orderly end of TLS would wait for a peer that may be silent.
            self._wake()

    def _write(self, data: bytes) -> None:
        if self._failure:
            raise self._failure
        for layer in reversed(self._layers):
            data = layer.seal(data)
        self._transport.write(data)

    def _read(self, data: bytes) -> None:
        has_ended = False
        for layer in self._layers:
            data = layer.open(data)
            has_ended |= layer.has_ended
            if layer.has_to_send:
                self._write(b"")
        self._parser.feed_data(data)
        if has_ended:
            self._end()

    def _end(self) -> None:
        """The other side has closed in good order."""
        is_chunked = b"chunked" in self.headers.get(b"transfer-encoding", b"").lower()
        if self.is_open and self.status and not (is_chunked or b"content-length" in self.headers):
            self.is_complete = True  # A body with no stated length ends with its connection.
        self.close(ConnectionResetError())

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
        self._transport = transport  # type: ignore[assignment]

    def data_received(self, data: bytes) -> None:
        try:
            for start in range(0, len(data), _SLICE_BYTES):
                if self.is_open:
                    self._read(data[start : start + _SLICE_BYTES])
        except (HttpParserError, HttpParserUpgrade):
            self.close(BadReply())
        except ssl.SSLError as error:
            self.close(error)
        if not self._wake() and self.is_open and not self.is_complete:
            self._is_paused = True  # A reader that lags leaves the rest with the sender.
            self._transport.pause_reading()

    def eof_received(self) -> None:
        self._end()

    def connection_lost(self, exc: Exception | None) -> None:
        self.close(exc if isinstance(exc, OSError) else ConnectionResetError())
        self.closed.set_result(None)
        del self._parser  # It refers back to this object.

    # Called by the parser.

    def on_message_begin(self) -> None:
        if self.is_complete:  # It answers nothing, and the next request must not take it for its own reply.
            raise BadReply

    def on_header(self, name: bytes, value: bytes) -> None:
        earlier = self.headers.get(name := name.lower())
        self.headers[name] = b"%s,%s" % (earlier, value) if earlier else value

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        self.status = status if status >= 200 else 0  # The real reply follows an informational one.

    def on_message_complete(self) -> None:
        if self.status:
            self.is_complete = True
            if not (self._parser.should_keep_alive() or self._is_tunnelling):
                self.close()
