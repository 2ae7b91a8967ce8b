"""A certificate that someone else keeps in a folder, as cert-manager does in a mounted Secret."""

import asyncio
import ssl
from pathlib import Path

from ctrlfwk._model.errors import UsageError
from ctrlfwk._runtime.logs.log import log
from ctrlfwk._webhook.tls.context import ServingContext

_POLL_SECONDS = 1.0


class CertificateFiles:
    def __init__(self, folder: Path, context: ServingContext) -> None:
        """Raises `UsageError` if they cannot be loaded."""
        self._folder = folder
        self._context = context
        self._loaded: list[bytes] = []
        self._load()

    def bundle(self) -> bytes | None:
        """The authority, if the folder names one."""
        try:
            return (self._folder / "ca.crt").read_bytes()
        except FileNotFoundError:
            return None

    async def follow(self) -> None:
        complaint = ""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                if self._load():
                    log.info("Serving the new certificate in {}", self._folder)
                complaint = ""
            except UsageError as error:
                if complaint != (complaint := str(error)):
                    log.warning("{} The earlier certificate stays in use.", complaint)

    def _load(self) -> bool:
        try:
            if (pair := [(self._folder / name).read_bytes() for name in ("tls.crt", "tls.key")]) == self._loaded:
                return False
            self._context.load(*pair)
        except OSError as error:
            cause = "they are no certificate and its key" if isinstance(error, ssl.SSLError) else error.strerror
            raise UsageError(
                f"Cannot load tls.crt and tls.key from {self._folder}: {cause}. "
                "Put both into the --webhook-cert-dir, as PEM with no password."
            ) from None
        self._loaded = pair
        return True
