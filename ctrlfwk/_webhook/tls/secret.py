"""Keeps the operator's authorities in a Secret, through which all replicas agree on them."""

import base64
from datetime import UTC, datetime

from cryptography.exceptions import UnsupportedAlgorithm

from ctrlfwk._client.api import APPLY, parse
from ctrlfwk._client.discovery import Discovery
from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.identity import SECRET, ObjectKey
from ctrlfwk._model.wire import Json
from ctrlfwk._runtime.logs.log import log
from ctrlfwk._webhook.tls.authority import Authorities, Authority, choose_signer, renew
from ctrlfwk._webhook.tls.context import ServingContext

_KEYS = (("ca.crt", "ca.key"), ("previous.crt", "previous.key"))


class OwnCertificates:
    """Each replica issues its own serving certificate, whose key never leaves it."""

    def __init__(self, discovery: Discovery, key: ObjectKey, host: str, context: ServingContext) -> None:
        self._discovery = discovery
        self._key = key
        self._host = host
        self._context = context
        self._in_use: Authority | None = None

    async def agree(self) -> Authorities:
        """What the Secret holds, once it has been made or renewed if need be."""
        endpoint = await self._discovery.find(SECRET)
        while True:
            secret = parse(await endpoint.get(self._key) or b"{}")
            current, previous = (_authority(secret.get("data") or {}, *names) for names in _KEYS)
            stored = Authorities(current, previous) if current else None
            if (wanted := renew(stored, self._in_use, datetime.now(UTC))) == stored:
                return wanted
            # An apply, since RBAC can hold that to one name. No object has version 1, so that one only creates.
            version = secret.get("metadata", {}).get("resourceVersion", "1")
            metadata = {"name": self._key.name, "resourceVersion": version}
            body = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": _encode(wanted)}
            try:
                await endpoint.write("PATCH", self._key, body, APPLY, {"fieldManager": "ctrlfwk", "force": "true"})
            except ApiError as error:
                if error.code != 409:  # Otherwise another replica was first.
                    raise
            else:
                if current != wanted.current:
                    log.info("Made a new authority for the webhooks, in the Secret {}", self._key)
                return wanted

    def serve(self, stored: Authorities, *, is_trusted: bool) -> None:
        """Show a certificate from the authority that the API server is sure to trust."""
        signer = choose_signer(stored, self._in_use, datetime.now(UTC), is_trusted=is_trusted)
        if signer != self._in_use:
            self._context.load(*signer.issue(self._host))
            self._in_use = signer


def _authority(data: Json, certificate: str, key: str) -> Authority | None:
    try:
        return Authority.from_pem(base64.b64decode(data[certificate]), base64.b64decode(data[key]))
    except (KeyError, ValueError, TypeError, UnsupportedAlgorithm):
        return None


def _encode(authorities: Authorities) -> Json:
    return {
        name: base64.b64encode(pem).decode()
        for names, authority in zip(_KEYS, authorities, strict=True)
        if authority
        for name, pem in zip(names, authority.to_pem(), strict=True)
    }
