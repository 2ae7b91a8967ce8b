"""PostgreSQL from conda-forge, on a unix socket. Import both fixtures in a conftest, and ask for `postgres`."""

import asyncio
import os
import platform
import pwd
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import platformdirs
import psycopg
import pytest
from psycopg.sql import SQL, Identifier

from ctrlfwk.kinds import Secret
from ctrlfwk.testing._clusters.embedded.binaries import _download, _lock
from ctrlfwk.testing._clusters.embedded.processes import ProcessGroup
from tests.support.waiting import eventually

_VERSION = "18"
_PYTHON = Path(sys.executable)
# PostgreSQL refuses to run as root.
_UNPRIVILEGED = """
import os, pwd, sys
if os.getuid() == 0:
    user = pwd.getpwnam("nobody")
    os.setgroups([]), os.setgid(user.pw_gid), os.setuid(user.pw_uid)
os.execv(sys.argv[1], sys.argv[1:])
"""
_SETTINGS = ("listen_addresses=", "fsync=off", "shared_buffers=16MB", "log_statement=ddl", "log_connections=on")
_FIRST_OID = 16384  # Lower ones are initdb's.


class Postgres:
    def __init__(self, group):
        self._group = group
        self._programs = _install()
        self._data = group.folder / "data"
        self.login = {"host": str(group.folder), "port": "5432", "user": "overseer", "password": secrets.token_hex(12)}
        if os.getuid() == 0:
            os.chown(group.folder, pwd.getpwnam("nobody").pw_uid, -1)
        (password := group.folder / "password").write_text(self.login["password"])
        password.chmod(0o644)
        flags = ["--no-sync", "--no-locale", "--encoding=UTF8", "--auth=scram-sha-256", f"--pwfile={password}"]
        command = [_PYTHON, *self._launch("initdb", *flags, f"--username={self.login['user']}")]
        done = subprocess.run(command, cwd=group.folder, env={}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def start(self):
        if not self._group.is_running(_PYTHON.name):
            settings = (f"--{each}" for each in _SETTINGS)
            self._group.start(_PYTHON, self._launch("postgres", "-k", self._group.folder, *settings))
            self._group.wait_until(_PYTHON.name, self._answers)

    def stop(self):
        """A fast shutdown, which ends every session."""
        if self._group.is_running(_PYTHON.name):
            os.kill(int((self._data / "postmaster.pid").read_text().split()[0]), signal.SIGINT)
            eventually(lambda: not self._group.is_running(_PYTHON.name))

    @property
    def log(self):
        """Since its last start, with each login, and each statement that changes a role or a database."""
        return (self._group.folder / f"{_PYTHON.name}.log").read_text()

    def secret(self, **changes):
        """As the sample `postgres` takes it."""
        values = self.login | {"username": self.login["user"]} | changes
        return Secret(string_data={key: value for key, value in values.items() if key != "user"})

    def connect(self, dbname="postgres", **login):
        return psycopg.connect(**self.login | login, dbname=dbname, autocommit=True)

    def sql(self, statement, *names, dbname="postgres", **login):
        """The rows of one statement. Each `{}` in it stands for one of `names`."""
        with self.connect(dbname, **login) as db:
            cursor = db.execute(SQL(statement).format(*map(Identifier, names)))
            return cursor.fetchall() if cursor.description else []

    def roles(self):
        """Whether each can log in."""
        return dict(self.sql(f"SELECT rolname, rolcanlogin FROM pg_roles WHERE oid >= {_FIRST_OID}"))

    def databases(self):
        """The owner and the connection limit of each."""
        query = f"SELECT datname, pg_get_userbyid(datdba), datconnlimit FROM pg_database WHERE oid >= {_FIRST_OID}"
        return {name: (owner, limit) for name, owner, limit in self.sql(query)}

    def versions(self, *names):
        """Differs after any write to the roles and databases of these names, even one that changes no value."""
        query = """
            SELECT name, oid, thing.xmin::text, description FROM (
                SELECT rolname AS name, oid, xmin FROM pg_authid UNION ALL SELECT datname, oid, xmin FROM pg_database
            ) thing LEFT JOIN pg_shdescription ON objoid = oid ORDER BY oid
        """
        return [row for row in self.sql(query) if row[0] in names]

    @contextmanager
    def locked(self, catalog):
        """Meanwhile a statement that writes to this catalog waits."""
        with closing(self.connect()) as db:
            db.execute(SQL("BEGIN; LOCK {} IN EXCLUSIVE MODE").format(Identifier(catalog)))
            yield

    def waiting(self, start):
        """The IDs of the server's processes that wait for a lock, in a statement that starts so."""
        rows = self.sql("SELECT pid, query FROM pg_stat_activity WHERE wait_event_type = 'Lock'")
        return [pid for pid, query in rows if query.startswith(start)]

    def empty(self):
        for name in self.databases():
            self.sql("DROP DATABASE {} WITH (FORCE)", name)
        for name in self.roles():
            self.sql("DROP ROLE {}", name)

    def _launch(self, program, *arguments):
        return ["-I", "-S", "-c", _UNPRIVILEGED, self._programs / program, "-D", self._data, *arguments]

    def _answers(self):
        try:
            return bool(self.sql("SELECT 1"))
        except psycopg.OperationalError:
            return False


def _install():
    """Straight into its place, whose path is written into the programs. Root's own cache is closed to `nobody`."""
    cache = platformdirs.site_cache_path if os.getuid() == 0 else platformdirs.user_cache_path
    prefix = cache("ctrlfwk") / f"postgresql-{_VERSION}-{sys.platform}-{platform.machine()}"
    with _lock(prefix):
        if not (whole := prefix / ".whole").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            with tempfile.TemporaryDirectory(dir=prefix.parent) as downloads:
                asyncio.run(_download([f"postgresql={_VERSION}"], prefix, Path(downloads)))
            whole.touch()
    return prefix / "bin"


@pytest.fixture(scope="module")
def postgres_server():
    with closing(ProcessGroup()) as group:
        yield (server := Postgres(group))
        server.stop()  # A kill would leave its shared memory behind.


@pytest.fixture
def postgres(postgres_server):
    """The file's server, running and empty."""
    postgres_server.start()
    postgres_server.empty()
    return postgres_server
