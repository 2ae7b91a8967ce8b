"""The sample `postgres` as a real process, killed again and again in the middle of its work."""

import itertools
import os
import random
import time
from collections import Counter
from contextlib import contextmanager

import pytest

from ctrlfwk.kinds import Secret
from samples.postgres import Database, DatabaseSpec, ServerRef
from tests.support.replica import Replica

KILLS = 200
CHECK_EVERY = 25
MOST_OBJECTS = 10
LONGEST_LIFE = 0.4
"""Seconds from the operator's first call to PostgreSQL until its kill."""
STRANGERS = ("their role", "their database")


class User:
    """Edits Databases at random, and knows what the server must then hold."""

    def __init__(self, kube, postgres, chance):
        self.kube, self.postgres, self.chance = kube, postgres, chance
        self.objects, self.retained, self.oids, self.edits = {}, {}, {}, Counter()
        self._numbers = itertools.count()

    def edit(self):
        if len(self.objects) <= self.chance.randrange(MOST_OBJECTS):
            self.edits["created"] += 1
            key = f"db-{next(self._numbers)}"
            odd = f'{key} "é"; %s'
            name = self.chance.choice([key, key, odd, odd, self.chance.choice(STRANGERS)])
            policy = "Retain" if name not in STRANGERS and self.chance.random() < 0.2 else "Delete"
            self.apply(key, DatabaseSpec(server_ref=ServerRef(name="server"), name=name, deletion_policy=policy))
            return
        spec = self.objects[key := self.chance.choice(sorted(self.objects))].spec
        if self.chance.random() < 0.3:
            self.edits["edited"] += 1
            self.apply(key, spec.model_copy(update={"connection_limit": self.chance.randrange(100)}))
        else:
            self.edits["deleted"] += 1
            self.delete(key)

    def apply(self, key, spec):
        self.objects[key] = self.kube.apply(Database(spec=spec), key)

    def delete(self, key):
        self.kube.delete(obj := self.objects.pop(key))
        if obj.spec.deletion_policy == "Retain":
            self.retained[key] = obj.spec

    def check_nothing_was_made_twice(self):
        for name, oid in self.postgres.sql("SELECT datname, oid FROM pg_database"):
            assert self.oids.setdefault(("database", name), oid) == oid, name
        for name, oid in self.postgres.sql("SELECT rolname, oid FROM pg_roles"):
            # Each object that asks for the stranger's database makes an owner of that name anew.
            assert name in STRANGERS or self.oids.setdefault(("role", name), oid) == oid, name

    def check_the_server(self):
        """With an operator running. What was retained must be there for a namesake, which then has it dropped."""
        for key, spec in self.retained.items():
            self.kube.wait_until(lambda key=key: not self.kube.get(Database, key), timeout=60)
            self.oids.pop(("role", f"{spec.name}_1"), None)  # A login is never retained.
            self.apply(key, spec.model_copy(update={"deletion_policy": "Delete"}))
        self.retained.clear()
        expected = {}
        for obj in self.objects.values():
            if obj.spec.name in STRANGERS:
                self.kube.wait_for_condition(obj, status=False, reason="ResourceInTheWay", timeout=60)
            else:
                self.kube.wait_for_ready(obj, timeout=60)
                text = self.kube.get(Secret, f"{obj.name}-login").text
                self.postgres.sql("SELECT 1", dbname=text("database"), user=text("username"), password=text("password"))
                limit = obj.spec.connection_limit
                expected[obj.spec.name] = obj.spec.name, -1 if limit is None else limit
        self.kube.wait_until(lambda: len(self.kube.list(Database)) == len(self.objects), timeout=60)
        assert {name: each for name, each in self.postgres.databases().items() if name not in STRANGERS} == expected
        assert self.postgres.roles().keys() - STRANGERS == {*expected, *(f"{name}_1" for name in expected)}
        self.check_nothing_was_made_twice()


def half_done(kube, postgres):
    """The objects whose creation or deletion is begun and not finished, each with how far it got."""
    versions, databases = postgres.versions(*postgres.roles().keys() - STRANGERS), postgres.databases()
    found = set()
    for obj in kube.list(Database):
        comments = [comment for name, *_, comment in versions if name == obj.spec.name]
        if None in comments:
            found.add((obj.name, "a database with no comment"))
        elif comments and obj.spec.name not in databases:
            found.add((obj.name, "a role with no database"))
        elif comments and not postgres.versions(f"{obj.spec.name}_1"):
            found.add((obj.name, "a database with no login"))
        elif comments and not kube.get(Secret, f"{obj.name}-login"):
            found.add((obj.name, "a login with no Secret"))
    return found


@pytest.mark.soak
@pytest.mark.timeout(1200)
def test_kills_at_random_moments_leave_no_duplicate_and_no_leak_and_spare_a_stranger(
    postgres, kube, embedded, tmp_path
):
    @contextmanager
    def operator():
        logins = postgres.log.count("application_name=operator")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PGAPPNAME", "operator")
            replica = Replica(
                "samples.postgres", tmp_path / "log", kubeconfig=embedded.kubeconfig, namespace=kube.namespace
            )
        try:
            yield lambda: postgres.log.count("application_name=operator") > logins
            assert replica.process.poll() is None, replica.log
        finally:
            replica.kill()
        assert postgres.login["password"] not in replica.log

    postgres.sql("CREATE ROLE {} LOGIN PASSWORD 'theirs'", STRANGERS[0])
    postgres.sql("CREATE DATABASE {}", STRANGERS[1])
    theirs = postgres.versions(*STRANGERS)
    kube.install(Database)
    kube.apply(postgres.secret(), "server")
    chance, landed = random.Random(seed := int(os.environ.get("SOAK_SEED", 1))), Counter()
    user, unfinished = User(kube, postgres, chance), set()

    for kill in range(1, KILLS + 1):
        with operator() as has_begun:
            for _ in range(2):
                user.edit()
            kube.wait_until(has_begun, timeout=60)
            user.edit()
            time.sleep(chance.uniform(0, LONGEST_LIFE))  # The moment of the kill, and no wait for anything.
        before, unfinished = unfinished, half_done(kube, postgres)
        found = {state for _, state in unfinished - before}  # What an earlier kill left does not count again.
        landed.update([*found, "either"] if found else [])
        user.check_nothing_was_made_twice()
        assert set(theirs) <= set(postgres.versions(*STRANGERS))
        if kill % CHECK_EVERY == 0:
            with operator():
                user.check_the_server()

    with operator():
        for key, obj in list(user.objects.items()):
            user.apply(key, obj.spec.model_copy(update={"deletion_policy": "Delete"}))
        user.check_the_server()
        for key in list(user.objects):
            user.delete(key)
        user.check_the_server()
    print(f"\nSeed {seed}, {KILLS} kills. Objects: {dict(user.edits)}. Kills that newly left: {dict(landed)}")
    assert postgres.versions(*STRANGERS) == theirs
    assert landed["either"] >= KILLS / 4, "too few kills fell within work to show anything"
