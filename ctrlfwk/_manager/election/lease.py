"""One Lease, in client-go's format: take it, renew it, give it up.

No decision rests on a time in the record, so clocks may be skewed. Others count from when they saw the record change,
and the holder from before it sent the change. Every write is conditional on the version last seen.
"""

import asyncio
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from ctrlfwk._client.api import Api
from ctrlfwk._client.endpoint import segment
from ctrlfwk._client.errors import ApiError, not_a
from ctrlfwk._model.wire import Json

# These go on counting while the machine sleeps, which `time.monotonic` does not.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_CONFLICT_ATTEMPTS = 4


def now() -> float:
    return time.clock_gettime(_CLOCK)


@dataclass(frozen=True)
class Timing:
    """In seconds, each less than the one before."""

    duration: float = 15
    """How long others wait for a silent holder."""
    renew_deadline: float = 10
    """How long a holder goes on without a renewal. The rest of `duration` is for its last writes to land."""
    retry: float = 2


class LeaseStore:
    """The Leases of one namespace."""

    def __init__(self, api: Api, namespace: str, timing: Timing) -> None:
        self.timing = timing
        self._api = api
        self._path = f"/apis/coordination.k8s.io/v1/namespaces/{segment(namespace)}/leases"

    async def request(
        self, method: str, name: str = "", body: Json | None = None, params: Mapping[str, str] | None = None
    ) -> Json:
        limit = self.timing.renew_deadline / 2  # One request that stalls leaves time for another.
        path = f"{self._path}/{name}" if name else self._path
        try:
            async with asyncio.timeout(limit):
                reply = await self._api.request(method, path, params=params, body=body, retry=False)
        except TimeoutError:
            raise ApiError(0, "Timeout", f"the API server did not answer within {limit:g} s") from None
        if method != "DELETE" and reply.get("kind") not in ("Lease", "LeaseList"):
            raise not_a("Lease")
        return reply

    async def delete(self, name: str, version: str | None = None) -> None:
        try:
            await self.request("DELETE", name, {"preconditions": {"resourceVersion": version}} if version else None)
        except ApiError as error:
            if error.code not in (404, 409):
                raise


class ObservedLease:
    """What a Lease said when we last looked, and since when we have seen it say so."""

    def __init__(self) -> None:
        self.record: Json | None = None
        self._spec: Json | None = None
        self._expires = -math.inf

    @property
    def holder(self) -> str:
        return (self._spec or {}).get("holderIdentity") or ""

    @property
    def is_expired(self) -> bool:
        return now() >= self._expires

    def update(self, record: Json | None, default_duration: float) -> None:
        spec = None if record is None else record.get("spec") or {}
        if spec != self._spec:
            # Deleting a Lease does not stop its holder, who is given the full time to notice and make it again.
            last = (self._spec if spec is None else spec) or {}
            duration = last.get("leaseDurationSeconds") if last.get("holderIdentity") else None
            self._expires = now() + (duration or default_duration)
        self.record, self._spec = record, spec


@dataclass(eq=False)
class Lease:
    """Call one of its async methods at a time."""

    _store: LeaseStore
    _on_lapse: Callable[[], None]
    """Called when it turns out not to be ours, and always before it becomes ours again."""
    name: str
    _identity: str
    _labels: Mapping[str, str] | None = None
    observed: ObservedLease = field(default_factory=ObservedLease)
    renewed: float = -math.inf
    """A moment before the last renewal that succeeded."""
    held_since: float = math.inf
    """When we learned that it is ours, with no lapse since."""
    may_be_ours: bool = False
    """Whether the record may name us. A write whose reply was lost counts."""

    @property
    def time_left(self) -> float:
        return self.renewed + self._store.timing.renew_deadline - now()

    @property
    def is_ours(self) -> bool:
        return self.time_left > 0

    @property
    def is_open(self) -> bool:
        """Whether we may write our name into the record last seen."""
        if self.observed.record is None:
            return self.is_ours or self.observed.is_expired
        return self.observed.holder in ("", self._identity) or self.observed.is_expired

    def observe(self, record: Json | None) -> None:
        """Take note of a record from a list, which may be older than our own last write."""
        if not self.is_ours:
            self.observed.update(record, self._store.timing.duration)
            self.may_be_ours |= self.observed.holder == self._identity

    async def read(self) -> None:
        try:
            record = await self._store.request("GET", self.name)
        except ApiError as error:
            if error.code != 404:
                raise
            record = None
        self.observed.update(record, self._store.timing.duration)
        self.may_be_ours = self.observed.holder == self._identity
        if record is not None and not self.may_be_ours:
            self.disown()

    async def claim(self) -> bool:
        """Renew it, or take it if it is open. True if it is ours now, and was not before."""
        was_ours = self.is_ours
        earlier: tuple[float, Json | None] | None = None
        for attempt in range(_CONFLICT_ATTEMPTS):
            if attempt or not self.is_ours:
                asked = now()
                await self.read()
                if earlier and self._was_renewed_for_us(earlier[1]):
                    self._extend(earlier[0])
                    break
                earlier = asked, self.observed.record
            if not self.is_open:
                break
            self.may_be_ours = True
            sent = now()
            if await self._write(self._claimed_spec()):
                self._extend(sent)
                break
        return self.is_ours and not was_ours

    def _was_renewed_for_us(self, before: Json | None) -> bool:
        """Among replicas that share an identity the winner of a race renews for all, so that none can starve."""
        spec = (self.observed.record or {}).get("spec") or {}
        return (
            self.observed.holder == self._identity
            and spec != (before or {}).get("spec")
            and (spec.get("leaseDurationSeconds") or 0) >= self._store.timing.duration
        )

    def _extend(self, start: float) -> None:
        if not self.is_ours:
            self._on_lapse()
            self.held_since = now()
        self.renewed = start

    def disown(self) -> None:
        self.renewed = -math.inf
        self._on_lapse()

    async def release(self) -> None:
        """Let the next holder start at once."""
        self.disown()
        for _ in range(_CONFLICT_ATTEMPTS):
            await self.read()
            if await self.release_as_read():
                return

    async def release_as_read(self) -> bool:
        """False if the record has changed since `read()`."""
        self.disown()
        stamp = _timestamp()
        spec = {"holderIdentity": "", "leaseDurationSeconds": 1, "acquireTime": stamp, "renewTime": stamp}
        if self.observed.holder == self._identity and not await self._write(spec):
            return False
        self.may_be_ours = False
        return True

    def _claimed_spec(self) -> Json:
        stamp, duration = _timestamp(), math.ceil(self._store.timing.duration)
        old = (self.observed.record or {}).get("spec") or {}
        if self.observed.holder == self._identity:
            # Replicas that share an identity may differ in timing, and the slowest must be waited for.
            return {"renewTime": stamp, "leaseDurationSeconds": max(duration, old.get("leaseDurationSeconds") or 0)}
        return {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": duration,
            "acquireTime": stamp,
            "renewTime": stamp,
            "leaseTransitions": (old.get("leaseTransitions") or 0) + 1 if self.observed.record else 0,
        }

    async def _write(self, changes: Json) -> bool:
        """False if the record is no longer the one last seen."""
        old = self.observed.record or {}
        metadata = {**old.get("metadata", {}), "name": self.name}
        metadata.pop("managedFields", None)
        if self._labels:
            metadata["labels"] = {**(metadata.get("labels") or {}), **self._labels}
        spec = {**(old.get("spec") or {}), **changes}
        body = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
        try:
            record = await self._store.request("PUT" if old else "POST", self.name if old else "", body)
        except ApiError as error:
            if error.code == 409 or (old and error.code == 404):
                return False
            raise
        self.observed.update(record, self._store.timing.duration)
        return True


def _timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
