"""Elections on a real API server. Each test runs under a referee who notes any moment at which two replicas serve.

A loaded machine can cost a leader its Lease at any time. So a test that needs one kept uses PATIENT, under which
nothing expires, and moves the clock by hand; and one that uses BRISK asserts only safety and the eventual outcome.
"""

import asyncio
import os
import random
import subprocess
import uuid
from contextlib import AsyncExitStack, suppress

import orjson
import pytest
from loguru import logger

from ctrlfwk._client.api import MERGE, connect
from ctrlfwk._client.auth.login import Login
from ctrlfwk._manager.election import election, lease, membership
from ctrlfwk._manager.election.election import LeaseElection
from ctrlfwk._manager.election.lease import Timing
from tests.support.wiretap import Wiretap

PATIENT = Timing(duration=900, renew_deadline=600, retry=0.1)
BRISK = Timing(duration=2, renew_deadline=1.5, retry=0.1)


async def until(condition):
    async with asyncio.timeout(60):
        while not (await result if asyncio.iscoroutine(result := condition()) else result):  # noqa: ASYNC110
            await asyncio.sleep(0.02)


class Replica:
    def __init__(self, arena, shards):
        self.arena, self.shards = arena, shards
        self.tap = Wiretap()
        self.serving = set()
        self.calls = []
        self.drained = asyncio.Event()
        self.drained.set()

    def gain(self, shard):
        assert shard not in self.serving
        for other in self.arena.replicas:
            if any(other.election.holds(n) for n in other.serving if n == shard or other.shards != self.shards):
                self.arena.overlaps.append((shard, self.shards, other.shards))
        self.serving.add(shard)
        self.calls.append(("gain", shard))

    def lose(self, shard):
        assert not self.election.holds(shard)
        self.serving.remove(shard)
        self.calls.append(("lose", shard))

    async def drain(self, shard):
        self.calls.append(("drain", shard))
        await self.drained.wait()

    async def rounds(self, method="GET", about="", count=3):
        """Wait until it has sent a few more such requests."""
        start = len(self.tap.sent)
        await until(lambda: sum(r.method == method and about in r.target for r in self.tap.sent[start:]) >= count)

    async def crash(self):
        self.task.cancel()
        with suppress(asyncio.CancelledError):
            await self.task

    async def stop(self):
        self.election.stop_campaigning()
        await self.crash()
        await self.election.release()


class Arena:
    def __init__(self, embedded, api, stack):
        self.embedded, self.api, self.stack = embedded, api, stack
        self.namespace = f"election-{uuid.uuid4().hex[:8]}"
        self.path = f"/apis/coordination.k8s.io/v1/namespaces/{self.namespace}/leases"
        self.replicas, self.overlaps, self.warnings = [], [], []
        self.skipped = 0

    async def start(self, shards=1, timing=PATIENT, kubeconfig=None, namespace=None, name="op"):
        replica = Replica(self, shards)
        login = Login(kubeconfig or self.embedded.kubeconfig)
        self.stack.push_async_callback(login.close)
        api = await self.stack.enter_async_context(connect(login, replica.tap.wrap))
        replica.election = LeaseElection(
            api, replica, namespace=namespace or self.namespace, name=name, shards=shards, timing=timing
        )
        replica.task = asyncio.create_task(replica.election.run())
        self.stack.push_async_callback(replica.crash)
        self.replicas.append(replica)
        return replica

    async def serving(self, shards=1, **options):
        replica = await self.start(shards, **options)
        await until(lambda: len(replica.serving) == shards)
        return replica

    async def leases(self):
        return {item["metadata"]["name"]: item for item in (await self.api.request("GET", self.path))["items"]}

    async def spec(self, name="op"):
        return (await self.leases()).get(name, {}).get("spec", {})

    async def edit(self, name="op", **spec):
        await self.api.request("PATCH", f"{self.path}/{name}", body={"spec": spec}, content_type=MERGE)

    async def account(self, folder, verbs):
        """The kubeconfig of an account that may do only this with Leases."""
        core, rbac = (f"{g}/namespaces/{self.namespace}" for g in ("/api/v1", "/apis/rbac.authorization.k8s.io/v1"))
        named = {"metadata": {"name": "op"}}
        await self.api.request("POST", f"{core}/serviceaccounts", body=named)
        rules = [{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": verbs}]
        await self.api.request("POST", f"{rbac}/roles", body=named | {"rules": rules})
        binding = {"roleRef": {"kind": "Role", "name": "op"}, "subjects": [{"kind": "ServiceAccount", "name": "op"}]}
        await self.api.request("POST", f"{rbac}/rolebindings", body=named | binding)
        token = (await self.api.request("POST", f"{core}/serviceaccounts/op/token", body={}))["status"]["token"]
        (folder / "config").write_text(self.embedded.kubeconfig.read_text().replace(self.embedded.token, token))
        return folder / "config"


@pytest.fixture
async def arena(embedded, monkeypatch):
    async with AsyncExitStack() as stack:
        arena = Arena(embedded, await stack.enter_async_context(connect(Login(embedded.kubeconfig))), stack)
        real = lease.now
        for module in (lease, election, membership):
            monkeypatch.setattr(module, "now", lambda: real() + arena.skipped)
        sink = logger.add(lambda line: arena.warnings.append(line.record["message"]), level="WARNING")
        stack.callback(logger.remove, sink)
        await arena.api.request("POST", "/api/v1/namespaces", body={"metadata": {"name": arena.namespace}})
        yield arena
    assert arena.overlaps == []


def counts(*replicas):
    return sorted(len(replica.serving) for replica in replicas)


async def test_one_replica_leads_and_the_other_follows_as_soon_as_it_stops(arena):
    first, second = await arena.serving(), await arena.start()
    await second.rounds()
    assert first.election.holds(0) and not second.election.holds(0)
    spec = await arena.spec()
    assert (spec["holderIdentity"], spec["leaseDurationSeconds"]) == (first.election.identity, 900)
    assert spec["leaseTransitions"] == 0 and spec["acquireTime"] < spec["renewTime"]
    await first.stop()
    await until(lambda: second.serving)
    assert first.calls == [("gain", 0), ("lose", 0)]
    await second.stop()
    spec = await arena.spec()
    assert (spec["holderIdentity"], spec["leaseDurationSeconds"], spec["leaseTransitions"]) == ("", 1, 1)
    assert list(await arena.leases()) == ["op"]


@pytest.mark.parametrize("stamp", ["2001-01-01T00:00:00.000000Z", "2101-01-01T00:00:00.000000Z"])
async def test_expiry_goes_by_our_clock_and_the_holders_duration(arena, stamp):
    spec = {"holderIdentity": "skewed", "leaseDurationSeconds": 5000, "renewTime": stamp}
    await arena.api.request("POST", arena.path, body={"metadata": {"name": "op"}, "spec": spec})
    replica = await arena.start()
    await replica.rounds()
    arena.skipped += 4000
    await arena.edit(renewTime=stamp.replace("00Z", "01Z"))
    await replica.rounds()
    arena.skipped += 4000
    await replica.rounds()
    assert replica.calls == []
    arena.skipped += 1000
    await until(lambda: replica.serving)


@pytest.mark.parametrize("shards", [1, 2])
async def test_a_leader_that_was_frozen_holds_nothing_when_it_wakes_and_starts_afresh(arena, shards):
    replica = await arena.serving(shards)
    arena.skipped += PATIENT.renew_deadline
    assert not replica.election.holds(0)
    await until(lambda: replica.election.holds(0))
    assert [call for call, shard in replica.calls if shard == 0] == ["gain", "lose", "gain"]


async def test_the_deadline_counts_from_the_start_of_a_renewal(arena):
    replica = await arena.serving()

    def answer_late(request):
        arena.skipped += 400
        replica.tap.stall = lambda request: True
        return False

    replica.tap.lose_reply = answer_late
    await until(lambda: replica.tap.stalled)
    assert replica.election.holds(0)
    arena.skipped += 200
    assert not replica.election.holds(0)
    await until(lambda: not replica.serving)  # Though its request still hangs.


async def test_a_lost_reply_does_not_cost_the_lease(arena):
    replica = await arena.serving()
    replica.tap.lose_reply = lambda request: request.method == "PUT"
    await replica.rounds("PUT", count=6)
    replica.tap.lose_reply = lambda request: False
    arena.skipped += 400
    await replica.rounds("PUT")
    arena.skipped += 400
    assert replica.election.holds(0) and replica.calls == [("gain", 0)]
    assert len(arena.warnings) == 1


async def test_a_lease_whose_taking_was_never_confirmed_is_released_too(arena):
    replica = await arena.start()
    replica.tap.lose_reply = lambda request: request.method != "GET"
    await until(arena.spec)
    await replica.crash()
    replica.tap.lose_reply = lambda request: False
    await replica.election.release()
    assert replica.calls == [] and (await arena.spec())["holderIdentity"] == ""


async def test_a_deleted_lease_is_made_again_by_its_holder_and_not_by_a_standby(arena):
    leader, standby = await arena.serving(), await arena.start()
    await standby.rounds()
    await arena.api.request("DELETE", f"{arena.path}/op")
    await until(arena.spec)
    assert (await arena.spec())["holderIdentity"] == leader.election.identity
    await standby.rounds()
    leader.tap.stall = lambda request: True
    await until(lambda: leader.tap.stalled)
    await arena.api.request("DELETE", f"{arena.path}/op")
    await standby.rounds()
    assert leader.calls == [("gain", 0)] and standby.calls == []
    arena.skipped += PATIENT.duration
    await until(lambda: standby.serving)


async def test_a_leader_that_is_overwritten_stops_and_leaves_the_lease_alone(arena):
    replica = await arena.serving()
    await arena.edit(holderIdentity="usurper")
    await until(lambda: not replica.serving)
    await replica.stop()
    assert (await arena.spec())["holderIdentity"] == "usurper"
    assert 'now names "usurper"' in arena.warnings[0]


async def test_a_leader_whose_requests_hang_is_replaced_and_its_release_ends(arena):
    first = await arena.serving(timing=BRISK)
    first.tap.stall = lambda request: True
    await until(lambda: first.tap.stalled)
    second = await arena.start()
    await until(lambda: second.serving and not first.serving)
    await first.stop()
    assert len(first.tap.stalled) >= 2
    assert "Could not give up" in arena.warnings[-1]


@pytest.mark.parametrize("shards", [1, 2])
async def test_a_replica_that_is_shutting_down_keeps_its_leases_and_takes_no_more(arena, shards):
    leader = await arena.serving(shards)
    leader.election.stop_campaigning()
    await leader.rounds("PUT", count=8)
    standby = await arena.start(shards)
    await standby.rounds(count=10)
    standby.election.stop_campaigning()
    assert len(leader.serving) == shards and all(call == "gain" for call, _ in leader.calls)
    await leader.stop()
    await asyncio.sleep(3 * PATIENT.retry)  # It sends nothing now, so there is no condition to wait for.
    assert standby.calls == []


@pytest.mark.parametrize(
    ("shards", "verbs"), [(1, ["get", "create", "update"]), (2, ["get", "list", "create", "update", "delete"])]
)
async def test_the_documented_verbs_are_enough(arena, tmp_path, shards, verbs):
    replica = await arena.serving(shards, kubeconfig=await arena.account(tmp_path, verbs))
    await replica.stop()
    assert {record["spec"]["holderIdentity"] for record in (await arena.leases()).values()} == {""}


async def test_a_missing_permission_is_named_once(arena, tmp_path):
    replica = await arena.start(kubeconfig=await arena.account(tmp_path, ["get"]))
    await replica.rounds("POST")
    [warning] = arena.warnings
    assert f'Grant get, create and update on leases.coordination.k8s.io in "{arena.namespace}"' in warning


async def test_a_missing_namespace_is_named_and_waited_for(arena):
    namespace = f"{arena.namespace}-later"
    replica = await arena.start(namespace=namespace)
    await replica.rounds("POST")
    [warning] = arena.warnings
    assert f'Create the namespace "{namespace}"' in warning
    await arena.api.request("POST", "/api/v1/namespaces", body={"metadata": {"name": namespace}})
    await until(lambda: replica.serving)


async def test_client_go_and_we_wait_for_each_other(arena, embedded, tmp_path):
    ours = await arena.serving()
    flags = [
        f"--kubeconfig={embedded.kubeconfig}",
        "--secure-port=0",
        "--controllers=ttl-after-finished-controller",
        "--leader-elect-resource-name=op",
        f"--leader-elect-resource-namespace={arena.namespace}",
        "--leader-elect-lease-duration=600s",
        "--leader-elect-renew-deadline=300s",
        "--leader-elect-retry-period=100ms",
        "--v=4",
    ]
    log = tmp_path / "log"
    with log.open("w") as output:
        program = embedded.kubectl.with_name("kube-controller-manager")
        peer = await asyncio.create_subprocess_exec(program, *flags, stdout=output, stderr=subprocess.STDOUT)
    try:
        await until(lambda: f"held by {ours.election.identity} and has not yet expired" in log.read_text())
        await ours.stop()
        await until(lambda: "successfully acquired lease" in log.read_text())
        ours = await arena.start()
        await ours.rounds()
        assert ours.calls == []
    finally:
        peer.kill()
        await peer.wait()
    await ours.rounds()
    arena.skipped += 600
    await until(lambda: ours.serving)
    assert (await arena.spec())["leaseTransitions"] == 2


async def test_replicas_share_shards_evenly_as_they_come_and_go(arena):
    first = await arena.serving(5)
    second, third = await arena.start(5), await arena.start(5)
    await until(lambda: counts(first, second, third) == [1, 2, 2])
    for shard in set(range(5)) - first.serving:
        assert [call for call, number in first.calls if number == shard][:3] == ["gain", "drain", "lose"]
    await first.stop()
    assert (await arena.spec())["holderIdentity"] == "ctrlfwk-shards-5"
    await until(lambda: counts(second, third) == [2, 3])
    await asyncio.gather(second.stop(), third.stop())
    leases = await arena.leases()
    assert set(leases) == {"op", *(f"op-shard-{shard}-of-5" for shard in range(5))}
    assert {record["spec"]["holderIdentity"] for record in leases.values()} == {""}
    assert leases[first.election.lease_name(0)]["metadata"]["labels"] == {
        "ctrlfwk.com/election": "op",
        "ctrlfwk.com/shards": "5",
        "ctrlfwk.com/lease-role": "shard",
    }


async def test_a_shard_is_renewed_and_kept_for_as_long_as_it_drains(arena):
    first = await arena.serving(2)
    first.drained.clear()
    second = await arena.start(2)
    await until(lambda: ("drain", 1) in first.calls)
    await first.rounds("PUT", "shard-1-of-2")
    assert first.election.holds(1) and second.calls == []
    first.drained.set()
    await until(lambda: (first.serving, second.serving) == ({0}, {1}))


async def test_a_dead_replicas_shards_are_taken_over_and_its_member_lease_is_removed(arena):
    survivor, victim = await arena.serving(4), await arena.start(4, BRISK)
    await until(lambda: victim.serving)
    await victim.crash()

    async def members():
        return [record["spec"]["holderIdentity"] for name, record in (await arena.leases()).items() if "member" in name]

    async def cleaned():
        return len(survivor.serving) == 4 and await members() == [survivor.election.identity]

    await until(cleaned)


async def test_a_request_that_hangs_makes_no_other_lease_late(arena):
    replica = await arena.serving(2)
    replica.tap.stall = lambda request: "shard-0" in request.target
    await until(lambda: replica.tap.stalled)
    arena.skipped += 400
    for name in ("shard-1", "leases/op-member"):
        await replica.rounds("PUT", name)
    start = len(replica.tap.answered)
    await until(lambda: sum(request.target.endswith("/op") for request in replica.tap.answered[start:]) >= 2)
    arena.skipped += 400
    await until(lambda: replica.serving == {1})
    assert ("lose", 1) not in replica.calls


@pytest.mark.parametrize(("old", "new"), [(1, 3), (3, 1), (2, 3)])
async def test_a_new_number_of_shards_waits_for_the_last_replica_of_the_old(arena, old, new):
    first, second = await arena.serving(old), await arena.start(old)
    newcomer = await arena.start(new)
    await newcomer.rounds(count=8)
    await first.stop() if old > 1 else await second.stop()
    last = second if old > 1 else first
    await until(lambda: len(last.serving) == old)
    await newcomer.rounds(count=8)
    assert newcomer.calls == []
    await last.stop()
    await until(lambda: len(newcomer.serving) == new)


async def test_a_layout_that_died_is_replaced_and_its_member_leases_are_removed(arena):
    old = await arena.serving(2, timing=BRISK)
    await old.crash()
    new = await arena.serving(3)

    async def cleaned():
        members = [record for name, record in (await arena.leases()).items() if "member" in name]
        return [record["spec"]["holderIdentity"] for record in members] == [new.election.identity]

    await until(cleaned)


async def test_a_shard_is_not_served_on_a_gate_that_was_renewed_before_it_was_taken(arena):
    first = await arena.serving(2)
    first.drained.clear()
    second = await arena.start(2)
    await second.rounds("PUT", "leases/op-member")
    await until(lambda: any(r.method == "PUT" and r.target.endswith("/op") for r in second.tap.answered))
    second.tap.stall = lambda request: request.target.endswith("/op")
    await until(lambda: second.tap.stalled)
    first.drained.set()
    await second.rounds("PUT", "shard-1")
    assert (await arena.spec("op-shard-1-of-2"))["holderIdentity"] == second.election.identity
    assert second.calls == []


async def test_a_replica_that_loses_every_race_for_the_gate_keeps_serving(arena):
    replica = await arena.serving(2)

    async def outrun(request):
        if request.method == "PUT" and request.target.endswith("/op"):
            await arena.edit(renewTime=f"2001-01-01T00:00:00.{len(replica.tap.sent):06}Z")

    replica.tap.before = outrun
    for _ in range(2):
        arena.skipped += 400
        await replica.rounds("PUT", "-shard-0")
        await replica.rounds("PUT", "-shard-1")
        await replica.rounds("GET", "leases/op", count=6)
    assert sorted(replica.calls) == [("gain", 0), ("gain", 1)]


async def test_no_run_of_faults_and_restarts_lets_two_replicas_serve_one_object(arena):
    dice, alive = random.Random(4), []
    for _ in range(int(os.environ.get("ELECTION_ROUNDS", "40"))):
        if len(alive) < 4:
            alive.append(await arena.start(dice.choice([1, 2, 3, 3, 3]), BRISK))
        victim = dice.choice(alive)
        match dice.choice(["crash", "stop", "stop", "stall", "lose replies", "heal", "heal", "time passes"]):
            case "crash" | "stop" as end:
                alive.remove(victim)
                victim.tap.stall = lambda request: False
                await getattr(victim, end)()
            case "stall":
                victim.tap.stall = lambda request: random.random() < 0.3
            case "lose replies":
                victim.tap.lose_reply = lambda request: random.random() < 0.5
            case "heal":
                victim.tap.stall = victim.tap.lose_reply = lambda request: False
            case "time passes":
                arena.skipped += dice.uniform(0.5, 2.5)
        await asyncio.sleep(0.05)
    await asyncio.gather(*(replica.stop() for replica in alive))
    last = [await arena.start(3), await arena.start(3)]
    await until(lambda: counts(*last) == [1, 2])
    assert arena.overlaps == []


async def test_a_long_name_still_makes_valid_leases(arena):
    replica = await arena.serving(2, name="a" * 45 + "." + "b" * 174)
    [created] = [r for r in replica.tap.answered if r.method == "POST" and b"-member-" in r.body]
    assert len(orjson.loads(created.body)["metadata"]["labels"]["ctrlfwk.com/election"]) == 63
