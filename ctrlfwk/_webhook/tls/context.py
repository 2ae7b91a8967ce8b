"""The server's TLS settings, whose certificate can be replaced while it listens."""

import ssl
import tempfile


class ServingContext:
    def __init__(self) -> None:
        self.ssl = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.is_loaded = False

    def load(self, certificate: bytes, key: bytes) -> None:
        """New connections get this certificate. Raises `ssl.SSLError` for a bad pair, and then keeps the old one."""
        with tempfile.NamedTemporaryFile() as file:  # Python loads a key only from a file, which only we can read.
            file.write(key + b"\n" + certificate)
            file.flush()
            # A load that fails leaves a context with half of each pair, so it is tried on a spare one first.
            for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.ssl):
                context.load_cert_chain(file.name, password="")
        self.is_loaded = True
