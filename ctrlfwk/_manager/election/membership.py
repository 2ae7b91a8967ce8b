"""The names and labels of a sharded election's Leases, and who is alive according to them. The format is for good."""

import hashlib
import math

from ctrlfwk._manager.election.lease import LeaseStore, ObservedLease, now
from ctrlfwk._model.wire import Json

ELECTION_LABEL = "ctrlfwk.com/election"
SHARDS_LABEL = "ctrlfwk.com/shards"
ROLE_LABEL = "ctrlfwk.com/lease-role"


class ShardMembership:
    def __init__(self, store: LeaseStore, name: str, shards: int) -> None:
        self.layout = f"ctrlfwk-shards-{shards}"
        """The identity under which all replicas with this many shards hold the election's main Lease together."""
        self._store = store
        self._name = name
        self._shards = str(shards)
        digest = hashlib.sha256(name.encode()).hexdigest()
        self._election = name if len(name) <= 63 else f"{name[:46]}-{digest[:16]}"
        self._observed: dict[str, ObservedLease] = {}
        self._refreshed_at = -math.inf

    def shard_name(self, shard: int) -> str:
        return f"{self._name}-shard-{shard}-of-{self._shards}"

    def member_name(self, identity: str) -> str:
        return f"{self._name}-member-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"

    def labels(self, role: str) -> dict[str, str]:
        return {ELECTION_LABEL: self._election, SHARDS_LABEL: self._shards, ROLE_LABEL: role}

    @property
    def is_current(self) -> bool:
        return now() - self._refreshed_at < self._store.timing.renew_deadline

    async def refresh(self) -> None:
        listed = await self._store.request("GET", params={"labelSelector": f"{ELECTION_LABEL}={self._election}"})
        records = {record["metadata"]["name"]: record for record in listed.get("items") or []}
        self._observed = {name: self._observed.get(name) or ObservedLease() for name in records}
        for name, record in records.items():
            self._observed[name].update(record, self._store.timing.duration)
        self._refreshed_at = now()

    def record(self, name: str) -> Json | None:
        return self._observed[name].record if name in self._observed else None

    def holders(self, role: str) -> set[str]:
        """Who holds a live Lease of this role in our layout."""
        live = (lease for lease in self._observed.values() if lease.holder and not lease.is_expired)
        return {lease.holder for lease in live if _kind(lease) == (role, self._shards)}

    async def sweep(self) -> None:
        """Delete the Leases of dead members."""
        for name, lease in list(self._observed.items()):
            if self.is_current and lease.record and lease.is_expired and _kind(lease)[0] == "member":
                await self._store.delete(name, lease.record["metadata"]["resourceVersion"])


def _kind(lease: ObservedLease) -> tuple[str | None, str | None]:
    labels = (lease.record or {}).get("metadata", {}).get("labels") or {}
    return labels.get(ROLE_LABEL), labels.get(SHARDS_LABEL)
