"""Random edits, while operators and the API server are killed and connections are cut. Then all must be in order.

It edits 200 Widgets and their Secrets, while replies are lost and events are held back too. After each round the
cluster must equal a model, and memory, tasks and open files must stay level. `SOAK_SECONDS` (600), `SOAK_SEED` and
`SOAK_PAUSE` (between edits) control it.
"""

import contextlib
import json
import os
import random
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import psutil
import pytest

from ctrlfwk import ApiError, Settings
from ctrlfwk._client.api import JSON
from ctrlfwk.kinds import ConfigMap, Namespace, Secret
from ctrlfwk.testing._kube import Kube
from samples.widget import Config, Widget
from tests.support.fault_proxy import FaultProxy
from tests.support.replica import PORTS, QUICK_LEASE, Replica
from tests.support.scenes import credentials, own_cluster, widget

WIDGETS, SECRETS, NOTES = 200, 40, 40
CHURN = "tests.support.churn"
NOTE_FOR = "note-for"
MANAGED_BY = "dependencies.ctrlfwk.com/managed-by"
FINALIZER = "dependencies.ctrlfwk.com/cleanup-dependencies-managed-by"


class World:
    """The edits, and a model of what they should lead to."""

    def __init__(self, kube, seed):
        self.kube = kube
        self.random = random.Random(seed)
        self.widgets = {}
        self.secrets = {}
        self.notes = {}
        """The Secrets that a Widget finds by selector, each with that Widget's name. The Widget may be gone."""
        self.edits = 0
        self._serial = WIDGETS

    def populate(self):
        self.secrets = {f"s{n}": ("first", "long-enough") for n in range(SECRETS)}
        self.widgets = {f"w{n}": self._spec(f"w{n}") for n in range(WIDGETS)}
        objects = [(credentials(*pair), name) for name, pair in self.secrets.items()]
        objects += [(widget(secret, config=config), name) for name, (secret, config) in self.widgets.items()]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda pair: self.kube.apply(*pair), objects))

    def edit(self):
        self.edits += 1
        roll, name = self.random.random(), self.random.choice(list(self.widgets))
        secret = f"s{self.random.randrange(SECRETS)}"
        if roll < 0.25:
            self._put(name)
        elif roll < 0.4:
            self._add_note(name)
        elif roll < 0.65:  # Ever new names, so that whatever is kept for a name shows as growth.
            self._delete(Widget, name)
            del self.widgets[name]
            self._serial += 1
            self._put(f"w{self._serial}")
        elif roll < 0.85:
            self.secrets[secret] = f"user{self.edits}", "" if self.random.random() < 0.1 else "long-enough"
            self._insist(self.kube.apply, credentials(*self.secrets[secret]), secret)
        elif roll < 0.9:
            self._delete(Secret, secret)
            self.secrets.pop(secret, None)
        else:
            self._delete(ConfigMap, self.widgets[name][1].name)

    def differences(self):
        widgets = {each.name: each for each in self.kube.list(Widget)}
        children = {each.name: each for each in self.kube.list(ConfigMap)}
        found = [f"Widget {name} is stray or lost" for name in widgets.keys() ^ self.widgets.keys()]
        for name in widgets.keys() & self.widgets.keys():
            live, (secret, config) = widgets[name], self.widgets[name]
            username, password = self.secrets.get(secret, ("", ""))
            reason = "Reconciled" if password else "DependencyNotReady" if username else "DependencyNotFound"
            said = [(each.reason, each.observed_generation) for each in live.status.conditions]
            if said != [(reason, live.metadata.generation)]:
                found.append(f"{name} says {live.status.conditions}, not {reason}")
            if set(live.metadata.finalizers or ()) - {FINALIZER} or (username and not live.metadata.finalizers):
                found.append(f"{name} has the finalizers {live.metadata.finalizers}")
            own = {
                child: children.pop(child).data
                for child, each in list(children.items())
                if [owner.uid for owner in each.metadata.owner_references or ()] == [live.metadata.uid]
            }
            notes = {note: "noted" for note, reader in self.notes.items() if reader == name}
            wanted = {config.name: {**config.data, **notes, "username": username}} if config.enabled else {}
            if password and own != wanted:  # A Widget that waits keeps the children that it had.
                found.append(f"{name} has the children {own}, not {wanted}")
        found += [f"ConfigMap {name} is stray" for name in children]
        for secret in self.kube.list(Secret):
            text = (secret.metadata.annotations or {}).get(MANAGED_BY)
            users = sorted(name for name, (used, _) in self.widgets.items() if used == secret.name)
            listed = text and sorted(entry["name"] for entry in json.loads(text))
            if listed != (users or None):
                found.append(f"Secret {secret.name} lists {listed}, not {users}")
        return found

    def settle(self, timeout=120):
        deadline = time.monotonic() + timeout
        while (found := self._insist(self.differences)) and time.monotonic() < deadline:
            time.sleep(0.5)
        assert not found, "\n".join(found)

    def _spec(self, name):
        pick = self.random.choice
        data = {pick("abc"): pick("xyz")}
        config = Config(enabled=self.random.random() < 0.85, name=f"{name}-{pick('ab')}", data=data)
        return f"s{self.random.randrange(SECRETS)}", config

    def _put(self, name):
        secret, config = self.widgets[name] = self._spec(name)
        self._insist(self.kube.apply, widget(secret, config=config), name)

    def _add_note(self, reader):
        if len(self.notes) == NOTES:
            self._delete(Secret, oldest := next(iter(self.notes)))
            del self.notes[oldest]
        self.notes[name := f"note{self.edits}"] = reader
        note = Secret(metadata={"labels": {NOTE_FOR: reader}}, string_data={"text": f"the text of {name}"})
        self._insist(self.kube.apply, note, name)

    def _delete(self, kind, name):
        """At a known version. Otherwise the server may ignore a finalizer that arrives meanwhile."""

        async def delete(client):
            if obj := await client.get(kind, name):
                endpoint, key = await client._locate(obj)
                options = {"preconditions": {"resourceVersion": obj.metadata.resource_version}}
                await endpoint.write("DELETE", key, options, JSON, {})

        self._insist(lambda: self.kube._cluster.call(delete(self.kube._client)))

    def _insist(self, call, *args):
        for _ in range(20):
            with contextlib.suppress(ApiError):
                return call(*args)
        return call(*args)


class Havoc:
    """Two replicas behind a proxy, and what can befall them."""

    def __init__(self, kube, embedded, proxy, folder, seed, lease):
        self._lease = lease
        self.counts = Counter()
        self.replicas = []
        self._kube, self._embedded, self._proxy, self._folder = kube, embedded, proxy, folder
        self._random = random.Random(seed)
        self._started = 0
        self._rule = None

    def start(self):
        self._started += 1
        settings = {"kubeconfig": self._proxy.kubeconfig, "leader_election_namespace": self._kube.namespace}
        log = self._folder / f"replica-{self._started}.log"
        self.replicas.append(Replica(CHURN, log, leader_elect=True, **settings, **self._lease, **PORTS))

    def strike(self, fault):
        self.calm()
        self.counts[fault] += 1
        self._rule = getattr(self, fault)()

    def calm(self):
        """Refusals that were left over would pile up, and rightly be waited out for minutes."""
        if self._rule:
            self._rule.lift()

    def kill_leader(self):
        def leading():
            return [each for each in self.replicas if "Acquired Lease" in each.log.rpartition("Its work stops")[2]]

        for victim in self._kube.wait_until(leading, "a leader", timeout=90):
            victim.kill()
            self.replicas.remove(victim)
            self.start()

    def kill_apiserver(self):
        self._embedded.kill_apiserver()
        self._embedded.start_apiserver()

    def cut(self):
        self._proxy.cut()

    def expire(self):
        rule = self._proxy.expire("watch=true", times=4)
        self._proxy.cut("watch=true")
        self._kube.wait_until(lambda: rule.hits, "a watch to expire", timeout=90)
        return rule

    def lose_replies(self):
        return self._proxy.lose_reply("^(PATCH|DELETE)", times=8)

    def refuse(self):
        return self._proxy.answer("/(widgets|secrets|configmaps)", self._random.choice([429, 500, 503]), times=15)

    def hold_events(self):
        return self._proxy.hold_events(self._random.choice(["widgets", "secrets", "configmaps"]))


NETWORK = ["cut", "expire", "lose_replies", "refuse", "hold_events"]


@contextlib.contextmanager
def stage(folder, seed, lease):
    with own_cluster() as cluster, FaultProxy(cluster.embedded, folder) as proxy:
        kube = Kube(cluster)  # Not entered: the whole cluster goes, which is quicker than cleaning up.
        kube.apply(Namespace(), kube.namespace)
        kube.install(Widget)
        world, havoc = World(kube, seed), Havoc(kube, cluster.embedded, proxy, folder, seed, lease)
        try:
            havoc.start()
            havoc.start()
            world.populate()
            yield world, havoc
            assert [each.process.poll() for each in havoc.replicas] == [None] * len(havoc.replicas)
            assert not [log for log in folder.glob("replica-*.log") if "traceback" in log.read_text().lower()]
        finally:
            for replica in havoc.replicas:
                replica.kill()


@pytest.mark.soak
def test_after_chaos_the_cluster_equals_the_model(tmp_path):
    with stage(tmp_path, seed=1, lease=QUICK_LEASE) as (world, havoc):
        faults = [*NETWORK, "kill_leader", *NETWORK, "kill_apiserver", *NETWORK]
        for fault in faults:
            havoc.strike(fault)
            for _ in range(20):
                world.edit()
                time.sleep(0.02)
        havoc.calm()
        world.settle()


@pytest.mark.soak
@pytest.mark.timeout(0)
def test_memory_and_tasks_stay_flat_through_a_long_chaos(tmp_path):
    """Operators are killed in the first two rounds only: a process must live long for a leak to show."""
    seconds, seed = float(os.environ.get("SOAK_SECONDS", 600)), int(os.environ.get("SOAK_SEED", 1))
    pause, dice, rounds = float(os.environ.get("SOAK_PAUSE", 0)), random.Random(seed), max(8, int(seconds / 180))
    # The default Lease: in an hour, a busy machine will at some time miss a quick one again and again.
    with stage(tmp_path, seed, lease={}) as (world, havoc):

        def rage(faults, first):
            havoc.strike(first)
            deadline = time.monotonic() + seconds / rounds
            while time.monotonic() < deadline:
                havoc.strike(dice.choice(faults))
                for _ in range(50):
                    world.edit()
                    time.sleep(pause)
            havoc.calm()
            world.settle()

        for first in ("kill_apiserver", "kill_leader"):
            rage([*NETWORK, "kill_leader"], first)
        havoc.replicas.pop().kill()  # With no rival, the one that is measured does all the work.
        (replica,), rows = havoc.replicas, []
        print(f"\nseed {seed}\nround  edits  reconciles  RSS MiB  objects   blocks  tasks  files")
        for number in range(3, rounds + 1):
            rage(NETWORK, "kill_apiserver" if number % 3 == 0 else "cut")
            rows.append(row := min((time.sleep(0.2) or measure(replica) for _ in range(5)), key=lambda row: row[:2]))
            done = replica.pages.total("controller_runtime_reconcile_total")
            print(
                f"{number:5} {world.edits:6} {done:11.0f} {row.rss:8.1f} {row.census.total():8} {row.blocks:8} "
                f"{row.tasks:6} {row.files:6}",
                flush=True,
            )
        print("faults:", dict(havoc.counts))
    middle = len(rows) // 2
    print("most grown in the second half:", (rows[-1].census - rows[middle].census).most_common(8))

    def growth(figure):
        early, late = (statistics.median(map(figure, part)) for part in (rows[:middle], rows[middle:]))
        return late - early, late / early

    assert growth(lambda row: row.rss)[1] <= 1.08, "memory grew"
    assert growth(lambda row: row.census.total())[1] <= 1.1, "objects piled up"
    assert growth(lambda row: row.blocks)[1] <= 1.03, "allocations piled up"
    assert growth(lambda row: row.tasks)[0] <= 2, "tasks piled up"
    workers = Settings().max_concurrent_reconciles
    assert growth(lambda row: row.files)[0] <= workers, "more connections stayed open than the workers can use"


class Row(NamedTuple):
    tasks: int
    """All but the one that each Widget has, since how many of those run depends on how many Widgets are blocked."""
    blocks: int
    rss: float
    files: int
    census: Counter


def measure(replica):
    process, totals, census = psutil.Process(replica.pid), Counter(), Counter()
    for sample in replica.pages.samples():
        totals[sample.name] += sample.value
        if sample.name == "churn_objects":
            census[sample.labels["type"]] = int(sample.value)
    tasks = int(totals["ctrlfwk_asyncio_tasks"] - totals["ctrlfwk_tasks_running"])
    return Row(tasks, int(totals["churn_blocks"]), process.memory_info().rss / 2**20, process.num_fds(), census)
