"""What the login Secret holds works at every moment, whatever becomes of the operator and the server."""

import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from ctrlfwk.kinds import Secret
from samples.postgres import Database, DatabaseSpec, Rotation, ServerRef
from tests.support.replica import Replica

ROTATIONS = 50
# Any other error is a failed login.
DOWN = (
    "No such file or directory",
    "Connection refused",
    "Connection reset by peer",
    "the database system is",
    "terminating connection due to administrator command",
    "server closed the connection unexpectedly",
)


@pytest.mark.soak
def test_no_login_fails_through_rotations_kills_and_restarts(postgres, kube, embedded, tmp_path):
    chance, counts, failures = random.Random(os.environ.get("SOAK_SEED", "1")), Counter(), []
    passwords, done = {}, threading.Event()

    def start():
        log = tmp_path / f"{counts['kills']}.log"
        return Replica("samples.postgres", log, kubeconfig=embedded.kubeconfig, namespace=kube.namespace)

    def published():
        return int(kube.get(Secret, "shop-login").text("username").removeprefix("shop_"))

    def client():
        while not done.wait(0.02):
            text = kube.get(Secret, "shop-login").text
            login = {key: text(key) for key in ("host", "port", "password")}
            passwords[user := text("username")] = login["password"]
            try:
                postgres.sql(
                    "CREATE TABLE IF NOT EXISTS visits (); INSERT INTO visits DEFAULT VALUES",
                    dbname=text("database"),
                    user=user,
                    **login,
                )
                counts["logins"] += 1
            except psycopg.Error as error:
                if any(words in str(error) for words in DOWN):
                    counts["refused while down"] += 1
                else:
                    failures.append(f"{user}: {error}")

    kube.install(Database)
    kube.apply(postgres.secret(), "server")
    rotation = Rotation(every_seconds=1, overlap_seconds=2)
    spec = DatabaseSpec(server_ref=ServerRef(name="server"), deletion_policy="Delete", rotation=rotation)
    operator, began = start(), time.monotonic()
    try:
        shop = kube.apply(Database(spec=spec), "shop")
        kube.wait_until(lambda: kube.get(Secret, "shop-login"), timeout=60)
        with ThreadPoolExecutor() as pool:
            visits = pool.submit(client)
            try:
                while (last := published()) <= ROTATIONS:
                    kube.wait_until(lambda last=last: published() > last, timeout=60)
                    done.wait(chance.uniform(0, 1.5))  # Picks the point of the next rotation that is hit.
                    if is_restarted := chance.random() < 0.3:
                        postgres.stop()
                        counts["restarts"] += 1
                    if chance.random() < 0.7:
                        operator.kill()
                        counts["kills"] += 1
                        operator = start()
                    if is_restarted:
                        postgres.start()
            finally:
                done.set()
            visits.result()
        print(f"\n{last - 1} rotations in {time.monotonic() - began:.0f} s: {dict(counts)}, {len(failures)} failed")
        print(f"{len(passwords)} logins were used")
        assert failures == []
        assert counts["kills"] and counts["restarts"] and len(passwords) > ROTATIONS / 2

        shown = str([kube.get(Database, "shop").to_wire(), [each.to_wire() for each in kube.events(shop)]])
        shown += "".join(each.read_text() for each in tmp_path.glob("*.log"))
        assert [user for user, password in passwords.items() if password in shown] == []
        kube.delete(shop)
        kube.wait_until(lambda: not kube.list(Database), timeout=60)
        assert (postgres.roles(), postgres.databases()) == ({}, {})
    finally:
        operator.kill()
