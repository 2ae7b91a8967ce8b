"""Things outside the cluster: a database on a PostgreSQL server, and the role that owns it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, Literal

from psycopg import AsyncConnection, errors
from psycopg.rows import DictRow, dict_row
from psycopg.sql import SQL, Identifier
from pydantic import Field, SecretStr

from ctrlfwk import (
    Context,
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
)
from ctrlfwk.kinds import Secret

NO_LIMIT = -1
NAME_BYTES = 63

AnyContext = Context[Any, Any]


class ServerRef(Model):
    name: str = Field(min_length=1)
    """A Secret with the keys host, port, username and password, for a superuser."""


class DatabaseSpec(Model):
    server_ref: ServerRef
    name: Annotated[str | None, Immutable] = Field(default=None, pattern=r"^[^\x00]+$", max_length=NAME_BYTES)
    """Names the database and its owner, in at most 63 bytes. The default is the object's name."""
    connection_limit: int | None = Field(default=None, ge=0, lt=2**31)
    deletion_policy: Literal["Retain", "Delete"] = "Retain"
    """With Retain, the database and its owner outlive the object, and a new one of the same name takes them back."""


class Database(CustomResource, group="samples.ctrlfwk.com", version="v1"):
    """A PostgreSQL database, and the role that owns it."""

    spec: DatabaseSpec


@asynccontextmanager
async def connect(ref: OutsideRef) -> AsyncIterator[AsyncConnection[DictRow]]:
    server: Secret = ref.connection
    host, port, user, password = (server.text(key) for key in ("host", "port", "username", "password"))
    if not (host and port and user and password):  # The driver would fill the gaps from the operator's environment.
        raise TerminalError(f"the Secret {server.name} needs the keys host, port, username and password")
    async with await AsyncConnection[DictRow].connect(
        host=host, port=port, user=user, password=password, dbname="postgres", autocommit=True, row_factory=dict_row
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
    poll = 10

    async def read(self, ctx: AnyContext, ref: OutsideRef) -> Role | None:
        # As the type `name`, a long parameter would be cut, and match another role.
        query = """
            SELECT shobj_description(oid, 'pg_authid') AS mark, rolcanlogin AS login,
                (SELECT option_value FROM pg_options_to_table(rolconfig) WHERE option_name = 'role') AS acts_as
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
        # No DROP OWNED comes first: what the role still has is in someone else's database.
        async with connect(ref) as db:
            await db.execute(SQL("DROP ROLE IF EXISTS {}").format(Identifier(ref.name)))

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


class DatabaseData:
    server: Secret


class DatabaseReconciler(Reconciler[Database, DatabaseData]):
    roles = Roles()
    databases = Databases()
    reads = (Secret,)
    owns = (roles, databases)

    def get_dependencies(self, ctx: Context[Database, DatabaseData]) -> list[Dependency]:
        server = DependencyBuilder(ctx, Secret).with_name(ctx.object.spec.server_ref.name)
        return [server.with_watch().with_output("server").build()]

    def get_resources(self, ctx: Context[Database, DatabaseData]) -> list[Resource]:
        spec = ctx.object.spec
        name, retain = spec.name or ctx.object.name, spec.deletion_policy == "Retain"
        # With None, a limit that is taken out of the spec would stay on the server.
        limit = NO_LIMIT if spec.connection_limit is None else spec.connection_limit
        owner = (
            OutsideResourceBuilder(ctx, self.roles)
            .with_name(name)
            .with_connection(ctx.data.server)
            .with_mutator(lambda _: Role(login=False))
            .with_retain(retain)
            .build()
        )
        database = (
            OutsideResourceBuilder(ctx, self.databases)
            .with_name(name)
            .with_connection(ctx.data.server)
            .with_mutator(lambda _: PostgresDatabase(owner=name, connection_limit=limit))
            .with_retain(retain)
            .with_depends_on(owner)
            .build()
        )
        return [owner, database]
