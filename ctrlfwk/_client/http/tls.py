"""OpenSSL's client side, from bytes to bytes. asyncio's own TLS keeps a 256 KiB buffer for each connection."""

import ssl

_LARGEST_RECORD = 2**14


class Tls:
    """A failure, such as a certificate that does not fit `context` and `name`, is an `ssl.SSLError`."""

    def __init__(self, context: ssl.SSLContext, name: str) -> None:
        self.is_ready = False
        """Whether the handshake is done."""
        self.has_ended = False
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self._outgoing, server_hostname=name)
        self.open(b"")

    @property
    def has_to_send(self) -> bool:
        return self._outgoing.pending > 0

    def open(self, data: bytes) -> bytes:
        """Take what has come from the peer, and give as much plain text as it completes."""
        self._incoming.write(data)
        parts = []
        try:
            if not self.is_ready:
                self._session.do_handshake()
                self.is_ready = True
            while part := self._session.read(_LARGEST_RECORD):
                parts.append(part)
            self.has_ended = True
        except ssl.SSLZeroReturnError:
            self.has_ended = True
        except ssl.SSLWantReadError:
            pass
        return b"".join(parts)

    def seal(self, plain: bytes) -> bytes:
        """What to send to the peer: whatever TLS itself has to say, and then this text."""
        rest = memoryview(plain)
        while rest:
            rest = rest[self._session.write(rest) :]
        return self._outgoing.read()
