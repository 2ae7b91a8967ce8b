"""Real processes and real signals: stopping, leading and sharding."""

import signal
import time
from collections import Counter, defaultdict

import psutil
import pytest

from ctrlfwk import ObjectKey
from ctrlfwk._manager.election.sharing import shard_of
from ctrlfwk.kinds import Lease
from tests.support.chores import Chore, ChoreReconciler, read_journal
from tests.support.replica import QUICK_LEASE, Replica
from tests.support.scenes import chore, data_of, logged, noted

LEASE = "chore.faults.ctrlfwk.com"
PATIENCE = 60


@pytest.fixture
def start(kube, embedded, tmp_path):
    kube.install(Chore)
    replicas = []

    def start(**settings):
        where = {"namespace": kube._namespaces, "leader_election_namespace": kube.namespace}
        log = tmp_path / f"replica-{len(replicas)}.log"
        replicas.append(Replica("tests.support.chores", log, **{"kubeconfig": embedded.kubeconfig} | where | settings))
        return replicas[-1]

    yield start
    for replica in replicas:
        replica.kill()
        print(replica.log)


def busy_with(kube, folder, name):
    (folder / name).touch()
    made = kube.apply(chore(folder), name)
    kube.wait_until(lambda: noted(folder, "start", name), f"{name} to start", timeout=PATIENCE)
    return made


def wait_for_line(kube, replica, text):
    kube.wait_until(lambda: text in replica.log, f"the line {text!r}", timeout=PATIENCE)


def test_sigterm_stops_intake_drains_releases_the_lease_and_exits_0(kube, start, tmp_path):
    replica = start(leader_elect=True)
    slow = busy_with(kube, tmp_path, "slow")
    assert not [each for each in psutil.Process(replica.pid).net_connections() if each.status == psutil.CONN_LISTEN]

    replica.process.send_signal(signal.SIGTERM)
    wait_for_line(kube, replica, "Waiting for 1 reconciles in flight")
    kube.apply(chore(tmp_path), "late")
    renewed = kube.get(Lease, LEASE)
    kube.wait_for(renewed, lambda lease: lease.spec.renew_time != renewed.spec.renew_time)
    assert kube.get(Lease, LEASE).spec.holder_identity
    (tmp_path / "slow").unlink()

    assert replica.process.wait(PATIENCE) == 0
    kube.wait_for_ready(slow, timeout=0)
    assert not noted(tmp_path, "start", "late")
    assert not kube.get(Lease, LEASE).spec.holder_identity
    created = next(line for line in replica.lines if line["message"].startswith("Created ConfigMap"))
    assert created.keys() == {"time", "level", "message", "controller", "object", "step"}
    assert [created[name] for name in ("controller", "object", "step")] == [
        "chore",
        f"{kube.namespace}/slow",
        "reconcile_resources",
    ]


def test_a_reconcile_that_outlasts_the_shutdown_timeout_is_cancelled(kube, start, tmp_path):
    replica = start(graceful_shutdown_timeout="200ms", log_format="text", log_level="debug")
    busy_with(kube, tmp_path, "slow")
    replica.process.send_signal(signal.SIGINT)
    assert replica.process.wait(PATIENCE) == 0
    assert noted(tmp_path, "cancelled", "slow") and data_of(kube, "slow") is None
    assert "WARNING Giving up on 1 reconciles in flight" in replica.log
    assert f"DEBUG   [chore {kube.namespace}/slow] Reconciling: " in replica.log


def test_a_second_signal_exits_at_once(kube, start, tmp_path):
    replica = start(graceful_shutdown_timeout="1h")
    busy_with(kube, tmp_path, "slow")
    replica.process.send_signal(signal.SIGTERM)
    wait_for_line(kube, replica, "Waiting for 1 reconciles in flight")
    replica.process.send_signal(signal.SIGTERM)
    assert replica.process.wait(PATIENCE) == 1


def test_losing_the_lease_suspends_cancels_and_clears_and_then_it_campaigns_again(proxy, kube, tmp_path):
    settings = {"kubeconfig": proxy.kubeconfig, "max_concurrent_reconciles": 1, "leader_elect": True}
    operator = kube.run(ChoreReconciler(), **settings, **QUICK_LEASE)
    slow, key = busy_with(kube, tmp_path, "slow"), ObjectKey("pending", kube.namespace)
    pending = kube.apply(chore(tmp_path), "pending")
    kube.wait_until(lambda: operator._manager.enqueue(Chore, key))
    (controller,) = operator._engine.controllers
    kube.wait_until(lambda: len(controller.queue))

    refusal = proxy.answer("/leases", 503)
    kube.wait_until(lambda: noted(tmp_path, "cancelled", "slow") and not operator._engine.scheduler.in_flight())
    assert logged(kube, "was not renewed in time")
    assert operator._manager.enqueue(Chore, key) is False
    assert len(controller.queue) == 0 and not noted(tmp_path, "start", "pending")

    (tmp_path / "slow").unlink()
    refusal.lift()
    kube.wait_for_ready(slow)
    kube.wait_for_ready(pending)
    assert operator._manager.enqueue(Chore, key) is True


def test_a_leader_frozen_past_its_lease_writes_nothing_when_it_wakes(proxy, kube, start, tmp_path):
    frozen = start(kubeconfig=proxy.kubeconfig, leader_elect=True, **QUICK_LEASE)
    one = kube.wait_for_ready(kube.apply(chore(tmp_path), "one"), timeout=PATIENCE)
    (tmp_path / "one").touch()
    kube.patch(one, {"spec": {"revision": 2}})
    kube.wait_until(lambda: len(noted(tmp_path, "start")) > len(noted(tmp_path, "end")))
    frozen.process.send_signal(signal.SIGSTOP)
    kube.wait_until(lambda: psutil.Process(frozen.pid).status() == psutil.STATUS_STOPPED)

    (tmp_path / "one").unlink()  # Its next act will be to apply revision 2, which no precondition would stop.
    kube.patch(one, {"spec": {"revision": 3}})
    heir = start(leader_elect=True, **QUICK_LEASE)
    kube.wait_for_ready(one, timeout=PATIENCE)
    proxy.requests.clear()
    frozen.process.send_signal(signal.SIGCONT)
    wait_for_line(kube, frozen, "Its work stops")
    kube.wait_until(lambda: len(proxy.seen("^GET .*/leases/")) > 2)
    assert not [str(each) for each in proxy.seen("^(?!GET)") if "/leases/" not in each.target]
    assert data_of(kube, "one") == {"revision": "3"}

    heir.process.send_signal(signal.SIGTERM)
    kube.wait_for_ready(kube.patch(one, {"spec": {"revision": 4}}), timeout=PATIENCE)
    kube.wait_until(lambda: frozen.log.count("Acquired Lease") >= 2, timeout=PATIENCE)


@pytest.mark.parametrize("scope", ["namespace", pytest.param("custom", marks=pytest.mark.soak)])
def test_shards_are_shared_evenly_and_taken_over_and_no_object_has_two_replicas(kube, start, tmp_path, scope):
    settings, places = {"shards": 4, **QUICK_LEASE}, defaultdict(list)
    while len(places) < 4:  # At least one Chore for each shard.
        name = f"c{sum(map(len, places.values()))}"
        made = chore(tmp_path, repeat=True)
        made.metadata.namespace = kube.new_namespace() if scope == "namespace" else kube.namespace
        places[shard_of(made.namespace if scope == "namespace" else name, 4)].append(name)
        kube.apply(made, name)
    if scope == "custom":
        settings["shard_scope"] = "tests.support.chores:by_name"

    def wait_for_shares(shares):
        """Judged by who does the work, and not only by who holds the Leases."""

        def is_shared():
            latest = {note.name: note.pid for note in noted(tmp_path, "end") if note.at > since}
            workers = [{latest.get(name) for name in names} for names in places.values()]
            return all(len(each) == 1 for each in workers) and Counter(each.pop() for each in workers) == shares

        since = time.time()
        kube.wait_until(is_shared, f"the shares {shares}", timeout=PATIENCE)

    first = start(**settings)
    wait_for_shares({first.pid: 4})
    second = start(**settings)
    wait_for_shares({first.pid: 2, second.pid: 2})
    holders = Counter(each.spec.holder_identity for each in kube.list(Lease) if "-shard-" in each.name)
    assert sorted(holders.values()) == [2, 2]
    if scope == "custom":
        first.kill()
    else:
        first.process.send_signal(signal.SIGTERM)
        assert first.process.wait(PATIENCE) == 0
    ended = time.time()
    wait_for_shares({second.pid: 4})

    inside = {}
    for note in read_journal(tmp_path):
        if note.what == "start":
            assert note.name not in inside or (inside[note.name] == first.pid and note.at > ended), note
            inside[note.name] = note.pid
        elif note.what != "created":
            assert inside.pop(note.name) == note.pid


def test_a_standby_keeps_nothing_of_deleted_objects_and_releases_strays_when_it_takes_over(kube, tmp_path):
    class Picky(ChoreReconciler):
        selector = "picked=yes"

    def picked(name):
        made = chore(tmp_path)
        made.metadata.labels = {"picked": "yes"}
        return kube.wait_for_ready(kube.apply(made, name))

    leader = kube.run(Picky(), leader_elect=True, max_concurrent_reconciles=1, graceful_shutdown_timeout=0)
    leaver = picked("leaver")
    standby = kube.run(Picky(), leader_elect=True, leader_election_retry_period=0.2)
    standby.settle()
    kube.delete(picked("doomed"))
    slow = picked("slow")
    (tmp_path / "slow").touch()
    kube.patch(slow, {"spec": {"revision": 2}})
    kube.wait_until(lambda: len(noted(tmp_path, "start")) > len(noted(tmp_path, "end")))
    kube.patch(leaver, {"metadata": {"labels": None}})
    standby.settle()
    assert not standby._engine.controllers[0]._strays

    leader.stop()
    (tmp_path / "slow").unlink()
    kube.wait_for(leaver, lambda live: not live.metadata.annotations)
