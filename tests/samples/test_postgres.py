from contextlib import ExitStack

import psycopg
import pytest
from pydantic import SecretStr

from ctrlfwk import ApiError, OutsideRef, TerminalError
from ctrlfwk.kinds import Namespace, Secret
from samples.postgres import (
    Database,
    DatabaseReconciler,
    Databases,
    DatabaseSpec,
    PostgresDatabase,
    Role,
    Roles,
    Rotation,
    ServerRef,
    login_name,
)
from tests.support.command import ctrlfwk
from tests.support.replica import Replica

SHOP = {"shop": False, "shop_1": True}, {"shop": ("shop", -1)}
RETAINED = {"shop": False}, {"shop": ("shop", -1)}
NOTHING = {}, {}


def database(policy="Delete", **spec):
    return Database(spec=DatabaseSpec(server_ref=ServerRef(name="server"), deletion_policy=policy, **spec))


def contents(postgres):
    return postgres.roles(), postgres.databases()


def delete(kube, obj):
    kube.delete(obj)
    kube.wait_until_gone(obj)


def login(kube, name="shop"):
    text = kube.get(Secret, f"{name}-login").text
    return {key: text(key) for key in ("host", "port", "password")} | {
        "dbname": text("database"),
        "user": text("username"),
    }


def rotate(kube, obj):
    kube.patch(obj, {"metadata": {"annotations": {"ctrlfwk.com/rotate": "now"}}})


def trouble(kube, obj, reason):
    return kube.wait_for_condition(obj, status=False, reason=reason).message


@pytest.fixture
def server(postgres, kube):
    kube.install(Database)
    return kube.apply(postgres.secret(), "server")


@pytest.fixture
def operator(server, kube):
    return kube.run(DatabaseReconciler())


@pytest.fixture
def shop(operator, kube):
    return kube.wait_for_ready(kube.apply(database(), "shop"))


@pytest.fixture
def process(server, kube, embedded, tmp_path):
    replica = Replica("samples.postgres", tmp_path / "log", kubeconfig=embedded.kubeconfig, namespace=kube.namespace)
    yield replica
    replica.kill()


def test_the_connection_limit_follows_the_spec(postgres, kube, shop):
    for limit, expected in ((10, 10), (0, 0), (None, -1)):
        kube.wait_for_ready(kube.patch(shop, {"spec": {"connectionLimit": limit}}))
        assert contents(postgres) == (SHOP[0], {"shop": ("shop", expected)})


def test_delete_drops_a_database_that_is_in_use_and_its_owner(postgres, kube, shop):
    with postgres.connect("shop"):
        delete(kube, shop)
    assert contents(postgres) == NOTHING


def test_by_default_the_data_is_retained_for_a_new_object_of_the_same_name(postgres, kube, operator):
    plain = Database(spec=DatabaseSpec(server_ref=ServerRef(name="server")))
    shop = kube.wait_for_ready(kube.apply(plain, "shop"))
    postgres.sql("CREATE TABLE orders AS SELECT 7", **login(kube))
    delete(kube, shop)
    assert contents(postgres) == RETAINED
    assert "another owner" in trouble(kube, kube.apply(database(name="shop"), "rival"), "ResourceInTheWay")
    kube.wait_for_ready(kube.apply(plain, "shop"))
    assert postgres.sql("TABLE orders", **login(kube)) == [(7,)]


def test_a_poll_and_a_restart_write_nothing(postgres, kube, operator, shop):
    operator.settle()
    before = postgres.versions("shop", "shop_1")
    operator.stop()
    restarted = kube.run(DatabaseReconciler())
    restarted.settle()
    restarted.advance(10)
    assert (restarted.writes, postgres.versions("shop", "shop_1")) == ([], before)


def test_a_role_that_is_dropped_by_hand_is_back_within_a_poll(postgres, kube, operator, shop):
    operator.settle()
    postgres.sql("REASSIGN OWNED BY shop TO CURRENT_USER; DROP ROLE shop")
    operator.advance(10)
    assert contents(postgres) == SHOP
    assert postgres.sql("SELECT current_user", **login(kube)) == [("shop",)]
    kube.wait_until(lambda: "Vanished" in [each.reason for each in kube.events(shop)])


@pytest.mark.parametrize("statement", ["CREATE ROLE shop LOGIN PASSWORD 'theirs'", "CREATE DATABASE shop"])
def test_what_existed_before_is_neither_changed_nor_dropped(postgres, kube, operator, statement):
    postgres.sql(statement)
    before = postgres.versions("shop")
    shop = kube.apply(database(connection_limit=3), "shop")
    assert "shop: it is in the way" in trouble(kube, shop, "ResourceInTheWay")
    delete(kube, shop)
    assert postgres.versions("shop") == before


async def test_a_create_that_a_stranger_has_overtaken_says_that_it_made_nothing(postgres, server):
    postgres.sql("CREATE ROLE shop")
    postgres.sql("CREATE DATABASE shop")
    before, ref = postgres.versions("shop"), OutsideRef("shop", mark="ours", connection=server)
    for provider, thing in ((Roles(), Role()), (Databases(), PostgresDatabase(owner="shop", connection_limit=1))):
        with pytest.raises(TerminalError, match="already exists"):
            await provider.create(None, ref, thing)
    assert postgres.versions("shop") == before


def test_a_table_of_the_owner_in_a_strangers_database_holds_up_the_deletion(postgres, kube, shop):
    postgres.sql("CREATE DATABASE theirs")
    postgres.sql("CREATE TABLE ledger AS SELECT 7; ALTER TABLE ledger OWNER TO shop", dbname="theirs")
    kube.delete(shop)
    assert "1 object in database theirs" in trouble(kube, shop, "CleanupFailed")
    assert postgres.sql("TABLE ledger", dbname="theirs") == [(7,)]


def test_a_rename_is_refused(kube, server):
    for name in ("old", None):
        obj = kube.apply(database(name=name), name or "unnamed")
        with pytest.raises(ApiError, match="immutable"):
            kube.patch(obj, {"spec": {"name": "new"}})


def test_another_secret_for_the_same_server_keeps_the_database(postgres, kube, server, shop):
    before = postgres.versions("shop")
    kube.apply(postgres.secret(), "renamed")
    kube.wait_for_ready(kube.patch(shop, {"spec": {"serverRef": {"name": "renamed"}}}))
    delete(kube, server)
    assert postgres.versions("shop") == before


def kill_before_the_comment(postgres, kube, process, policy="Delete"):
    with ExitStack() as comments:
        with postgres.locked("pg_database"):
            shop = kube.apply(database(policy), "shop")
            kube.wait_until(lambda: postgres.waiting("CREATE DATABASE"), timeout=60)
            comments.enter_context(postgres.locked("pg_shdescription"))
        kube.wait_until(lambda: postgres.waiting("COMMENT ON DATABASE"))
        process.kill()
    assert postgres.versions("shop")[-1][-1] is None and contents(postgres) == RETAINED
    return shop


def test_a_database_is_still_ours_after_a_kill_before_its_comment(postgres, kube, process):
    shop = kill_before_the_comment(postgres, kube, process)
    oid = postgres.versions("shop")[-1][1]
    kube.run(DatabaseReconciler())
    kube.wait_for_ready(shop)
    _, same_oid, _, comment = postgres.versions("shop")[-1]
    assert same_oid == oid and comment.startswith("ctrlfwk.")


def test_a_kill_before_the_comment_and_then_a_deletion_leak_nothing(postgres, kube, process):
    kube.delete(shop := kill_before_the_comment(postgres, kube, process))
    kube.run(DatabaseReconciler())
    kube.wait_until_gone(shop)
    assert contents(postgres) == NOTHING


def test_a_deletion_waits_for_a_create_that_has_outlived_the_operator(postgres, kube, process):
    with postgres.locked("pg_database"):
        shop = kube.apply(database(), "shop")
        kube.wait_until(lambda: postgres.waiting("CREATE DATABASE"), timeout=60)
        process.kill()
        kube.delete(shop)
        kube.run(DatabaseReconciler())
        kube.wait_until(lambda: postgres.waiting("SELECT pg_advisory_lock"))
    kube.wait_until_gone(shop)
    assert contents(postgres) == NOTHING


def test_odd_names_stay_names(postgres, kube, operator):
    names = ['a"; DROP ROLE overseer; --', "it's %s {} $1 \\", " Größe\n商店", "é" * 31 + "x"]
    objects = [kube.apply(database(name=name), f"odd-{index}") for index, name in enumerate(names)]
    for each in objects:
        kube.wait_for_ready(each)
    roles = dict.fromkeys(names, False) | {login_name(name, 1): True for name in names}
    assert contents(postgres) == (roles, {name: (name, -1) for name in names})
    for each in objects:
        assert postgres.sql("SELECT current_user", **login(kube, each.name)) == [(each.spec.name,)]
        delete(kube, each)
    assert contents(postgres) == NOTHING


def test_a_name_that_postgresql_would_cut_or_has_reserved_makes_nothing(postgres, kube, operator):
    postgres.sql("CREATE ROLE {}", cut := "x" * 63)
    for obj, words in (
        (kube.apply(database(), cut + "x"), "63 bytes"),
        (kube.apply(database(name="é" * 32), "wide"), "63 bytes"),
        (kube.apply(database(name="pg_shop"), "reserved"), "is reserved"),
    ):
        assert words in trouble(kube, obj, "TerminalError")
        delete(kube, obj)
    assert contents(postgres) == ({cut: False}, {})


@pytest.mark.parametrize("name", ["", "shop\0s"])
def test_the_api_server_refuses_a_name_that_postgresql_cannot_hold(kube, server, name):
    obj = database()
    obj.spec = obj.spec.model_copy(update={"name": name})
    with pytest.raises(ApiError, match=r"spec\.name"):
        kube.apply(obj, "shop")


def test_a_plan_shows_the_drift_and_mends_nothing(postgres, kube, embedded, operator, shop):
    operator.settle()
    operator.stop()
    command = "plan", "samples.postgres", "--kubeconfig", embedded.kubeconfig, "-n", kube.namespace
    assert "No changes" in ctrlfwk(*command).stdout
    postgres.sql("REASSIGN OWNED BY shop TO CURRENT_USER; DROP ROLE shop; ALTER DATABASE shop CONNECTION LIMIT 77")
    plan = ctrlfwk(*command)
    assert plan.returncode == 1 and "Role shop" in plan.stdout and "connectionLimit: 77" in plan.stdout
    assert contents(postgres) == ({"shop_1": True}, {"shop": (postgres.login["user"], 77)})


def test_a_creation_and_a_deletion_wait_for_a_server_that_is_down(postgres, kube, operator, shop):
    postgres.stop()
    kube.delete(shop)
    late = kube.apply(database(), "late")
    assert "Role late: Roles.read" in trouble(kube, late, "ReconcileError")
    assert "connection" in trouble(kube, shop, "CleanupFailed")
    postgres.start()
    operator.advance(10)
    kube.wait_until_gone(shop)
    kube.wait_for_ready(late)
    assert contents(postgres) == ({"late": False, "late_1": True}, {"late": ("late", -1)})


def test_the_admins_password_is_masked_in_the_drivers_errors(postgres, kube, process):
    password = postgres.login["password"]
    with pytest.raises(psycopg.OperationalError, match=password):
        postgres.connect(user=password)
    kube.apply(postgres.secret(username=password), "server")
    shop = kube.apply(database(), "shop")
    ready = kube.wait_for_condition(shop, status=False, reason="ReconcileError", timeout=60)
    events = kube.wait_until(lambda: kube.events(shop))
    for text in (ready.message, str([each.message for each in events]), process.log):
        assert "password authentication failed" in text and password not in text


def test_a_secret_that_lacks_a_key_is_named(postgres, kube, operator):
    kube.apply(postgres.secret(password=""), "server")
    assert "the Secret server needs the keys" in trouble(kube, kube.apply(database(), "shop"), "TerminalError")


def test_deleting_the_namespace_drops_only_what_is_not_retained(postgres, kube, operator, shop):
    kube.wait_for_ready(kube.apply(database("Retain"), "kept"))
    operator.stop()
    kube.delete(kube.get(Namespace, kube.namespace))
    kube.wait_until(lambda: kube.get(Secret, "server").metadata.deletion_timestamp)
    kube.run(DatabaseReconciler())
    kube.wait_until(lambda: not kube.list(Database) and not kube.list(Secret))
    assert contents(postgres) == ({"kept": False}, {"kept": ("kept", -1)})


async def test_what_a_login_creates_belongs_to_the_role_that_it_acts_as(postgres, server):
    postgres.sql("CREATE ROLE {}", owner := 'the "owner", a=b')
    postgres.sql("CREATE DATABASE shop OWNER {}", owner)
    ref = OutsideRef("clerk", mark="ours", connection=server)
    await Roles().create(None, ref, Role(login=True, password=SecretStr("open-sesame"), acts_as=owner))
    assert await Roles().read(None, ref) == Role(mark="ours", login=True, acts_as=owner)
    postgres.sql("CREATE TABLE orders ()", dbname="shop", user="clerk", password="open-sesame")
    assert postgres.sql("SELECT tableowner FROM pg_tables WHERE tablename = 'orders'", dbname="shop") == [(owner,)]
    assert 'ALTER ROLE "clerk" PASSWORD' in postgres.log and "open-sesame" not in postgres.log


def test_a_retained_database_is_taken_back_after_a_kill_before_its_comment_and_a_deletion(postgres, kube, process):
    kube.delete(shop := kill_before_the_comment(postgres, kube, process, "Retain"))
    kube.run(DatabaseReconciler())
    kube.wait_until_gone(shop)
    kube.wait_for_ready(kube.apply(database("Retain"), "shop"), timeout=5)
    assert contents(postgres) == SHOP


def test_a_role_that_a_stranger_makes_after_our_create_was_cut_short_is_not_ours(postgres, kube, process):
    with postgres.locked("pg_shdescription"):
        shop = kube.apply(database(), "shop")
        kube.wait_until(lambda: postgres.waiting("COMMENT ON ROLE"), timeout=60)
        process.kill()
    postgres.sql("CREATE ROLE shop LOGIN")
    before = postgres.versions("shop")
    kube.run(DatabaseReconciler()).settle()
    delete(kube, shop)
    assert postgres.versions("shop") == before


def test_the_next_login_has_the_tables_of_the_last_which_works_until_the_overlap_ends(postgres, kube, operator):
    kube.wait_for_ready(kube.apply(database(rotation=Rotation(every_seconds=86400)), "shop"))
    postgres.sql("CREATE TABLE orders AS SELECT 7", **(first := login(kube)))
    operator.advance(86400)
    assert (first["user"], login(kube)["user"]) == ("shop_1", "shop_2")
    assert postgres.sql("TABLE orders", **first) == [(7,)]
    operator.advance(3600)
    assert postgres.roles() == {"shop": False, "shop_2": True}
    assert postgres.sql("DELETE FROM orders RETURNING *", **login(kube)) == [(7,)]


def test_a_login_that_has_made_a_table_as_itself_goes_and_leaves_it_to_the_owner(postgres, kube, operator):
    shop = kube.wait_for_ready(kube.apply(database("Retain"), "shop"))
    postgres.sql("SET ROLE NONE; CREATE TABLE orders ()", **login(kube))
    delete(kube, shop)
    assert contents(postgres) == RETAINED
    assert postgres.sql("SELECT tableowner FROM pg_tables WHERE tablename = 'orders'", dbname="shop") == [("shop",)]


def test_long_names_that_differ_only_at_the_end_have_logins_of_their_own():
    names = [login_name("é" * 30 + end, number) for end in ("a", "aa", "ab", "abc") for number in (9, 10, 1000)]
    assert len(set(names)) == len(names) and max(len(each.encode()) for each in names) == 63
    assert names[0] == "é" * 30 + "a_9"


def test_an_object_with_the_longest_name_rotates_its_login(postgres, kube, operator):
    obj = kube.wait_for_ready(kube.apply(database(name="x" * 63), "x" * 253))
    rotate(kube, obj)
    kube.wait_until(lambda: login_name("x" * 63, 2) in postgres.roles())
    delete(kube, obj)
    assert contents(postgres) == NOTHING
