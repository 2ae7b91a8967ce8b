"""Things outside the cluster: a PostgreSQL database, the role that owns it, and a login that rotates."""

import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, Literal

from psycopg import AsyncConnection, errors
from psycopg.rows import DictRow, dict_row
from psycopg.sql import SQL, Identifier
from pydantic import Field, SecretStr

from ctrlfwk import (
    Context,
    CredentialBuilder,
    CredentialVersion,
    CustomResource,
    Dependency,
    DependencyBuilder,
    Immutable,
    Model,
    OutsideObject,
    OutsideRef,
    OutsideResourceBuilder,
    Provider,
    Reconciler,
    Resource,
    TerminalError,
    child_name,
)
from ctrlfwk.kinds import Secret

NO_LIMIT = -1
NAME_BYTES = 63

AnyContext = Context[Any, Any]


class ServerRef(Model):
    name: str = Field(min_length=1)
    """A Secret with the keys host, port, username and password, for a superuser."""


class Rotation(Model):
    every_seconds: int | None = Field(default=None, ge=1, lt=2**31)
    """Without it, only the annotation ctrlfwk.com/rotate makes a new login."""
    overlap_seconds: int = Field(default=3600, ge=0, lt=2**31)
    """How long a login goes on working after the Secret has the next."""


class DatabaseSpec(Model):
    server_ref: ServerRef
    name: Annotated[str | None, Immutable] = Field(default=None, pattern=r"^[^\x00]+$", max_length=NAME_BYTES)
    """Names the database and its owner, in at most 63 bytes. The default is the object's name."""
    connection_limit: int | None = Field(default=None, ge=0, lt=2**31)
    deletion_policy: Literal["Retain", "Delete"] = "Retain"
    """With Retain, the database and its owner outlive the object, and a new one of the same name takes them back."""
    rotation: Rotation | None = None


class Database(CustomResource, group="samples.ctrlfwk.com", version="v1"):
    """A PostgreSQL database, the role that owns it, and a login in the Secret `<name>-login`."""

    spec: DatabaseSpec


@asynccontextmanager
async def connect(ref: OutsideRef, dbname: str = "postgres") -> AsyncIterator[AsyncConnection[DictRow]]:
    server: Secret = ref.connection
    host, port, user, password = (server.text(key) for key in ("host", "port", "username", "password"))
    if not (host and port and user and password):  # The driver would fill the gaps from the operator's environment.
        raise TerminalError(f"the Secret {server.name} needs the keys host, port, username and password")
    async with await AsyncConnection[DictRow].connect(
        host=host, port=port, user=user, password=password, dbname=dbname, autocommit=True, row_factory=dict_row
    ) as db:
        # A statement outlives a client that is killed. Until it ends, `read` must not say that there is no such thing.
        await db.execute("SELECT pg_advisory_lock(hashtext(%s))", [ref.name])
        yield db


async def make(db: AsyncConnection[DictRow], statement: SQL, name: str, *others: str) -> None:
    """Any error but a TerminalError means that it may have been made, and then one with no mark counts as ours."""
    if len(name.encode()) > NAME_BYTES:
        raise TerminalError(f"PostgreSQL would cut its name to {NAME_BYTES} bytes. Use a shorter one")
    try:
        await db.execute(statement.format(*map(Identifier, (name, *others))))
    except (errors.ProgrammingError, errors.UniqueViolation) as refusal:
        raise TerminalError(str(refusal)) from None


class Role(OutsideObject):
    login: bool | None = None
    password: SecretStr | None = None
    acts_as: str | None = None
    """The role that its sessions take on, and that therefore owns what they create."""


class Roles(Provider[Role]):
    holds_data = False
    marks_at_once = True
    poll = 10

    async def read(self, ctx: AnyContext, ref: OutsideRef) -> Role | None:
        # As the type `name`, a long parameter would be cut, and match another role.
        # The setting outlasts a role that is dropped and made again. The membership does not.
        query = """
            SELECT shobj_description(oid, 'pg_authid') AS mark, rolcanlogin AS login,
                (SELECT option_value FROM pg_options_to_table(rolconfig), pg_auth_members
                WHERE option_name = 'role' AND member = pg_roles.oid AND pg_get_userbyid(roleid) = option_value
                LIMIT 1) AS acts_as
            FROM pg_roles WHERE rolname = %s::text
        """
        async with connect(ref) as db:
            row = await (await db.execute(query, [ref.name])).fetchone()
        return Role(**row) if row else None

    async def create(self, ctx: AnyContext, ref: OutsideRef, desired: Role) -> None:
        async with connect(ref) as db, db.transaction():
            await make(db, SQL("CREATE ROLE {}"), ref.name)
            await self.alter(db, ref, desired)

    async def update(self, ctx: AnyContext, ref: OutsideRef, desired: Role, live: Role) -> None:
        async with connect(ref) as db, db.transaction():
            await self.alter(db, ref, desired)

    async def delete(self, ctx: AnyContext, ref: OutsideRef) -> None:
        # After SET ROLE NONE a login owns what it creates. That goes to the owner, but only in the owner's database.
        query = """
            SELECT DISTINCT datname, pg_get_userbyid(datdba) AS owner
            FROM pg_roles login JOIN pg_auth_members ON member = login.oid JOIN pg_database ON datdba = roleid
                JOIN pg_shdepend ON refobjid = login.oid AND dbid = pg_database.oid
            WHERE rolname = %s::text
        """
        role = Identifier(ref.name)
        async with connect(ref) as db:
            for row in await (await db.execute(query, [ref.name])).fetchall():
                async with connect(ref, row["datname"]) as inside:
                    hand_over = SQL("REASSIGN OWNED BY {0} TO {1}; DROP OWNED BY {0}")
                    await inside.execute(hand_over.format(role, Identifier(row["owner"])))
            await db.execute(SQL("DROP ROLE IF EXISTS {}").format(role))

    async def alter(self, db: AsyncConnection[DictRow], ref: OutsideRef, desired: Role) -> None:
        role = Identifier(ref.name)
        await db.execute(SQL("COMMENT ON ROLE {} IS {}").format(role, ref.mark))
        if desired.login is not None:
            await db.execute(SQL("ALTER ROLE {} LOGIN" if desired.login else "ALTER ROLE {} NOLOGIN").format(role))
        if desired.password:
            # Hashed here, since the server may log the statement.
            password = desired.password.get_secret_value().encode()
            hashed = db.pgconn.encrypt_password(password, ref.name.encode(), b"scram-sha-256").decode()
            await db.execute(SQL("ALTER ROLE {} PASSWORD {}").format(role, hashed))
        if desired.acts_as:
            await db.execute(SQL("GRANT {} TO {}").format(Identifier(desired.acts_as), role))
            await db.execute(SQL("ALTER ROLE {} SET role = {}").format(role, desired.acts_as))


class PostgresDatabase(OutsideObject):
    owner: str
    connection_limit: int


class Databases(Provider[PostgresDatabase]):
    holds_data = True
    poll = 10

    async def read(self, ctx: AnyContext, ref: OutsideRef) -> PostgresDatabase | None:
        query = """
            SELECT shobj_description(oid, 'pg_database') AS mark, pg_get_userbyid(datdba) AS owner,
                datconnlimit AS connection_limit
            FROM pg_database WHERE datname = %s::text
        """
        async with connect(ref) as db:
            row = await (await db.execute(query, [ref.name])).fetchone()
        return PostgresDatabase(**row) if row else None

    async def create(self, ctx: AnyContext, ref: OutsideRef, desired: PostgresDatabase) -> None:
        # No transaction can hold this statement. After a crash that follows it, the framework calls `update`.
        async with connect(ref) as db:
            await make(db, SQL("CREATE DATABASE {} OWNER {}"), ref.name, desired.owner)
        await self.update(ctx, ref, desired, desired)

    async def update(self, ctx: AnyContext, ref: OutsideRef, desired: PostgresDatabase, live: PostgresDatabase) -> None:
        database = Identifier(ref.name)
        async with connect(ref) as db, db.transaction():
            await db.execute(SQL("COMMENT ON DATABASE {} IS {}").format(database, ref.mark))
            await db.execute(SQL("ALTER DATABASE {} OWNER TO {}").format(database, Identifier(desired.owner)))
            await db.execute(SQL("ALTER DATABASE {} CONNECTION LIMIT {}").format(database, desired.connection_limit))

    async def delete(self, ctx: AnyContext, ref: OutsideRef) -> None:
        async with connect(ref) as db:
            await db.execute(SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(Identifier(ref.name)))


def login_name(name: str, number: int) -> str:
    """`<name>_<number>`. Where PostgreSQL would cut the number off, a hash stands for the end of the name."""
    if len((whole := f"{name}_{number}").encode()) <= NAME_BYTES:
        return whole
    end = f"_{hashlib.sha256(name.encode()).hexdigest()[:8]}_{number}"
    return name.encode()[: NAME_BYTES - len(end)].decode(errors="ignore") + end


class DatabaseData:
    server: Secret


class DatabaseReconciler(Reconciler[Database, DatabaseData]):
    roles = Roles()
    databases = Databases()
    reads = (Secret,)
    owns = (roles, databases, Secret)

    def get_dependencies(self, ctx: Context[Database, DatabaseData]) -> list[Dependency]:
        server = DependencyBuilder(ctx, Secret).with_name(ctx.object.spec.server_ref.name)
        return [server.with_watch().with_output("server").build()]

    def get_resources(self, ctx: Context[Database, DatabaseData]) -> list[Resource]:
        spec, server, rotation = ctx.object.spec, ctx.data.server, ctx.object.spec.rotation or Rotation()
        name, retain = spec.name or ctx.object.name, spec.deletion_policy == "Retain"
        # With None, a limit that is taken out of the spec would stay on the server.
        limit = NO_LIMIT if spec.connection_limit is None else spec.connection_limit

        def role(called: str, wanted: Role, retain: bool = False) -> Resource:
            builder = OutsideResourceBuilder(ctx, self.roles).with_name(called).with_connection(server)
            return builder.with_mutator(lambda _: wanted).with_retain(retain).build()

        def install(version: CredentialVersion) -> Resource:
            return role(login_name(name, version.number), Role(login=True, password=version.value, acts_as=name))

        def data(version: CredentialVersion) -> dict[str, str | SecretStr]:
            where = {key: server.text(key) or "" for key in ("host", "port")}
            return {**where, "database": name, "username": login_name(name, version.number), "password": version.value}

        owner = role(name, Role(login=False), retain)
        database = (
            OutsideResourceBuilder(ctx, self.databases)
            .with_name(name)
            .with_connection(server)
            .with_mutator(lambda _: PostgresDatabase(owner=name, connection_limit=limit))
            .with_retain(retain)
            .with_depends_on(owner)
            .build()
        )
        login = (
            CredentialBuilder(ctx)
            .with_name(child_name(ctx.object.name, "-login"))
            .with_installer(install)
            .with_data(data)
            .with_rotation(rotation.every_seconds, overlap=rotation.overlap_seconds)
            .with_depends_on(database)
            .build()
        )
        return [owner, database, login]
