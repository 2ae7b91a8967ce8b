"""Decides which shards this replica serves, so that no two replicas ever serve one object.

With one shard this is client-go's leader election on the Lease `name`. With N, each shard has a Lease of its own, and
the replicas hold the Lease `name` together, under one identity that stands for N. That *gate* shuts out every other
layout, an unsharded leader included, which so needs to know nothing of shards.

Each Lease is renewed by a task of its own, so that a slow request makes no other late. The tasks only learn facts;
`_start_and_stop_work` alone turns them into work that starts or stops.
"""

import asyncio
import math
import random
import socket
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from loguru import logger

from ctrlfwk._client.api import Api
from ctrlfwk._client.errors import ApiError
from ctrlfwk._manager.election.lease import Lease, LeaseStore, ObservedLease, Timing, now
from ctrlfwk._manager.election.membership import ShardMembership
from ctrlfwk._manager.election.sharing import share
from ctrlfwk._runtime.controllers.scheduler import Scheduler

_WARNING_SECONDS = 60.0


@dataclass
class _Shard:
    number: int
    lease: Lease
    assigned: bool
    serving: bool = False
    drain: asyncio.Task[None] | None = None
    quiet_until: float = -math.inf
    """After work was cut short its last writes may still land, so nobody is invited to take over before this."""
    wake: asyncio.Event = field(default_factory=asyncio.Event)


class LeaseElection:
    """It calls `lose` once after each `gain`, and cancels a `drain` if the Lease is lost meanwhile."""

    def __init__(self, api: Api, work: Scheduler, namespace: str, name: str, shards: int, timing: Timing) -> None:
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self._work = work
        self._namespace = namespace
        self._name = name
        self._timing = timing
        self._store = LeaseStore(api, namespace, timing)
        self._membership = membership = ShardMembership(self._store, name, shards)
        lease = partial(Lease, self._store, self._drop_lapsed)
        self._member = lease(membership.member_name(self.identity), self.identity, membership.labels("member"))
        self._gate = lease(name, membership.layout) if shards > 1 else None
        if self._gate is None:
            self._shards = [_Shard(0, lease(name, self.identity), assigned=True)]
        else:
            leases = (lease(membership.shard_name(n), self.identity, membership.labels("shard")) for n in range(shards))
            self._shards = [_Shard(number, each, assigned=False) for number, each in enumerate(leases)]
        self._campaigning = True
        self._tasks: asyncio.TaskGroup | None = None
        self._wake_gate, self._wake_member, self._wake_assigner = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._refusals: dict[object, tuple[str, float]] = {}
        self._warned: dict[tuple[int, str], float] = {}

    @property
    def fault(self) -> str:
        """Why this replica cannot lead. A server that cannot be reached at all is no fault of this replica's."""
        return next((text for text, counts_from in self._refusals.values() if now() >= counts_from), "")

    def lease_name(self, shard: int) -> str:
        return self._shards[shard].lease.name

    def holds(self, shard: int) -> bool:
        """Whether a write for this shard may leave now. Any thread may ask."""
        state = self._shards[shard]
        return state.serving and self._time_left(state) > 0

    async def run(self) -> None:
        """Campaign and renew until cancelled. Whatever is still served then is lost."""
        try:
            async with asyncio.TaskGroup() as self._tasks:
                start = self._tasks.create_task
                for shard in self._shards:
                    start(self._repeat(partial(self._sync_shard, shard), shard.wake))
                if self._gate:
                    start(self._repeat(partial(self._sync_gate, self._gate), self._wake_gate))
                    start(self._repeat(self._sync_member, self._wake_member))
                    start(self._repeat(self._assign_shards, self._wake_assigner))
                    start(self._repeat(self._membership.sweep, asyncio.Event()))
                try:
                    while True:  # Work must stop on time even while every request hangs.
                        left = [self._time_left(shard) for shard in self._shards if shard.serving]
                        await asyncio.sleep(min([self._timing.retry, *left]))
                        self._drop_lapsed()
                finally:
                    self._tasks = None
        finally:
            for shard in self._shards:
                self._stop(shard)

    def stop_campaigning(self) -> None:
        """Keep renewing what is held, and take nothing new."""
        self._campaigning = False
        self._wake_member.set()

    async def release(self) -> None:
        """Give up every Lease, once `run` has ended. One that cannot be given up in time is left to expire."""
        steps: list[Callable[[], Awaitable[None]]] = [s.lease.release for s in self._shards if s.lease.may_be_ours]
        if self._member.may_be_ours:
            steps.append(self._leave)
        try:
            async with asyncio.timeout(self._timing.renew_deadline / 2):
                outcomes = await asyncio.gather(*(step() for step in steps), return_exceptions=True)
                for outcome in outcomes:
                    if isinstance(outcome, Exception):
                        raise outcome
                if self._gate and self._gate.may_be_ours:
                    await self._release_gate(self._gate)
        except Exception as error:
            cause = str(error) or "the API server did not answer in time"
            logger.warning("Could not give up Lease {}/{}, so it must expire: {}", self._namespace, self._name, cause)

    async def _repeat(self, step: Callable[[], Awaitable[None]], wake: asyncio.Event) -> None:
        while True:
            wake.clear()
            again = now() + self._timing.retry * random.uniform(0.8, 1)
            try:
                await step()
                self._refusals.pop(step, None)
            except ApiError as error:
                self._warn(error)
                if error.code and step != self._membership.sweep:  # Leases that cannot be swept are only clutter.
                    self._note_refusal(step, error)
            self._start_and_stop_work()
            with suppress(TimeoutError):
                async with asyncio.timeout(again - now()):
                    await wake.wait()

    async def _sync_shard(self, shard: _Shard) -> None:
        if shard.serving or self._wants(shard):
            if await shard.lease.claim():
                self._wake_gate.set()
        elif shard.lease.may_be_ours and now() >= shard.quiet_until:
            await shard.lease.release()

    async def _sync_gate(self, gate: Lease) -> None:
        is_needed = (self._campaigning and self._member.is_ours) or any(shard.serving for shard in self._shards)
        if is_needed and await gate.claim():
            self._wake_assigner.set()

    async def _sync_member(self) -> None:
        # Shards are set aside for every member, so a replica that would not take them must not be one.
        if not self._campaigning:
            if self._member.may_be_ours:
                await self._leave()
        elif self._membership.is_current:
            if not self._member.is_ours:  # Only we hold our member Lease, so a deleted one can be made again at once.
                self._member.observed = ObservedLease()
            if await self._member.claim():
                self._wake_gate.set()
                self._wake_assigner.set()

    async def _leave(self) -> None:
        self._member.disown()
        await self._store.delete(self._member.name)
        self._member.may_be_ours = False

    async def _assign_shards(self) -> None:
        was_current = self._membership.is_current
        await self._membership.refresh()
        if not was_current:
            self._wake_member.set()
        for shard in self._shards:
            shard.lease.observe(self._membership.record(shard.lease.name))
        members = self._membership.holders("member")
        if self.identity not in members:
            return  # What we serve is kept until we are a member again.
        plan = share([shard.lease.observed.holder for shard in self._shards], members)
        for shard, holder in zip(self._shards, plan, strict=True):
            shard.assigned = holder == self.identity
            if self._wants(shard) and not shard.lease.is_ours and shard.lease.is_open:
                shard.wake.set()

    async def _release_gate(self, gate: Lease) -> None:
        """The last replica of a layout opens the gate.

        A replica renews the gate between taking a shard and serving it. So either the list shows its shard, or the
        release meets a conflict, or that renewal finds the gate released.
        """
        while True:
            await gate.read()
            await self._membership.refresh()
            if self._membership.holders("shard") or self._membership.holders("member") or await gate.release_as_read():
                return

    def _wants(self, shard: _Shard) -> bool:
        return self._campaigning and shard.assigned and (self._gate is None or self._gate.is_ours)

    def _time_left(self, shard: _Shard) -> float:
        return min(shard.lease.time_left, self._gate.time_left) if self._gate else shard.lease.time_left

    def _start_and_stop_work(self) -> None:
        self._drop_lapsed()
        if self._tasks is None:
            return
        for shard in self._shards:
            lease = shard.lease
            if shard.serving:
                if self._campaigning and not shard.assigned and shard.drain is None:
                    shard.drain = self._tasks.create_task(self._hand_over(shard))
            elif self._wants(shard) and lease.is_ours and (not self._gate or self._gate.renewed >= lease.held_since):
                logger.info("Acquired Lease {}/{} as {}", self._namespace, lease.name, self.identity)
                shard.serving = True
                self._work.gain(shard.number)

    def _drop_lapsed(self) -> None:
        for shard in self._shards:
            if shard.serving and self._time_left(shard) <= 0:
                lease = self._gate if self._gate and shard.lease.is_ours else shard.lease
                cause = "was not renewed in time" if lease.may_be_ours else f'now names "{lease.observed.holder}"'
                logger.warning(
                    "Lease {}/{} {}. Its work stops until it is won again.", self._namespace, lease.name, cause
                )
                shard.quiet_until = now() + self._timing.duration - self._timing.renew_deadline
                self._stop(shard)

    async def _hand_over(self, shard: _Shard) -> None:
        logger.info("Handing Lease {}/{} over to another replica", self._namespace, shard.lease.name)
        await self._work.drain(shard.number)
        if shard.drain is asyncio.current_task():
            shard.drain = None
            self._stop(shard)
            shard.wake.set()

    def _stop(self, shard: _Shard) -> None:
        if shard.drain:
            shard.drain.cancel()
            shard.drain = None
        if shard.serving:
            shard.serving = False
            self._work.lose(shard.number)

    def _note_refusal(self, step: object, error: ApiError) -> None:
        """An error that may pass, such as a broken webhook's, counts once it has outlasted a Lease."""
        _, earlier = self._refusals.get(step, ("", math.inf))
        counts_from = min(earlier, now() + self._timing.duration * error._is_transient)
        self._refusals[step] = f"the Lease {self._namespace}/{self._name} is refused: {error}", counts_from

    def _warn(self, error: ApiError) -> None:
        kind = error.code, error.reason
        if now() - self._warned.get(kind, -math.inf) < _WARNING_SECONDS:
            return
        self._warned[kind] = now()
        cure = "Trying again."
        if error.code == 403 and "being terminated" not in str(error):
            verbs = "get, list, create, update and delete" if self._gate else "get, create and update"
            cure = f'Grant {verbs} on leases.coordination.k8s.io in "{self._namespace}".'
        elif error.code == 404:
            cure = f'Create the namespace "{self._namespace}", or name another with --leader-election-namespace.'
        logger.warning("Leader election on Lease {}/{}: {}. {}", self._namespace, self._name, error, cure)
