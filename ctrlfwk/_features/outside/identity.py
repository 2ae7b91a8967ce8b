"""What tells this cluster from another, and this operator's digests from a guess."""

import asyncio
import base64
import hmac
import re
import secrets

from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.primary.ownership import Ownership
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.outside.entry import Address
from ctrlfwk._model.identity import GVK, SECRET, ObjectKey, short_digest
from ctrlfwk._model.wire import Json, canonical
from ctrlfwk._runtime.session import Session

_NAMESPACE = GVK("", "v1", "Namespace")
_MARK = re.compile(r"(ctrlfwk\.[0-9a-f]{20})\.[0-9a-f]{8}")
KEY_SUFFIX = "-digest-key"


def mark_of(ownership: Ownership, name: str, cluster: str) -> str:
    """By the owner's name and not its UID, so that a restored or a new owner takes back what was retained."""
    return f"ctrlfwk.{short_digest(f'{ownership.value}/{name}')[:20]}.{cluster}"


def owner_in(mark: str | None) -> str | None:
    """A mark without its cluster. `None` for any other text, such as a person's comment."""
    return match[1] if (match := _MARK.fullmatch(mark or "")) else None


class Identity:
    """One for the operator."""

    def __init__(self) -> None:
        self._cluster = ""
        self._keys: dict[ObjectKey, bytes] = {}
        self._lock = asyncio.Lock()

    async def cluster(self, session: Session) -> str:
        """No restore brings back the UID of this namespace, unless it is of etcd, and so of the same cluster."""
        if not self._cluster:
            async with self._lock:
                if not self._cluster:
                    wire = await session.read(await session.discovery.find(_NAMESPACE), ObjectKey("kube-system"))
                    self._cluster = short_digest(wire["metadata"]["uid"] if wire else "")[:8]
        return self._cluster

    async def digest(self, state: ReconcileState, address: Address, values: Json, last: str) -> str:
        """Keyed, so that a reader of the record cannot test guesses. It says where its key is, for a plan to look."""
        if not values:
            return last
        home = state.services.namespace or last.rpartition("/")[0]
        key = await self._key(state, ObjectKey(key_name(state.profile.name), home)) if home else None
        if key is None:
            return last or "unknown"
        parts = [str(state.primary.key), address.provider, address.name, values]
        content = canonical(parts)
        return f"{home}/{hmac.digest(key, content, 'sha256').hex()[:24]}"

    async def _key(self, state: ReconcileState, where: ObjectKey) -> bytes | None:
        session = state.session
        async with self._lock:
            while where not in self._keys:
                endpoint = await session.discovery.find(SECRET)
                try:
                    wire = await session.read(endpoint, where)
                    if not (wire or session.dry_run):
                        body = {"apiVersion": "v1", "kind": "Secret", "metadata": where._asdict(), "immutable": True}
                        body["data"] = {"key": base64.b64encode(secrets.token_bytes(32)).decode()}
                        wire = await session.create(endpoint, where, body, "ctrlfwk")
                except ApiError as error:
                    if error.code == 409:  # Another replica has just made it.
                        continue
                    if session.dry_run:
                        return None
                    raise
                if wire is None:
                    return None
                self._keys[where] = wire["data"]["key"].encode()
        return self._keys[where]


def key_name(reconciler: str) -> str:
    return f"ctrlfwk-{reconciler}{KEY_SUFFIX}"
