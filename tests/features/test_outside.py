"""What is particular to things. The events that all features share are in tests/conformance."""

import asyncio
import hashlib
import json
import threading
import time
from typing import Any

import pytest
from pydantic import SecretStr

from ctrlfwk import (
    DependencyBuilder,
    Manager,
    OutsideObject,
    OutsideResourceBuilder,
    Provider,
    ResourceBuilder,
    RetryAfter,
    TerminalError,
    UsageError,
    steps,
)
from ctrlfwk._client.auth.login import Login
from ctrlfwk._deploy.plan.forms.text_form import to_text
from ctrlfwk._deploy.plan.planner import make_plan
from ctrlfwk._features.outside import entry
from ctrlfwk.kinds import ConfigMap, Namespace, Secret
from tests.support.backups import create_from, lose, stored
from tests.support.gadgets import Gadget, gadget, live, ready, reconciler
from tests.support.replica import PORTS, Pages
from tests.support.systems import Account, Accounts, System

INVENTORY = "inventory.ctrlfwk.com/gadget"


@pytest.fixture
def _ctrlfwk_rbac():
    return True


@pytest.fixture
def system():
    return System()


def thing(ctx, provider):
    spec = ctx.object.spec
    builder = OutsideResourceBuilder(ctx, provider).with_name(spec.target)
    return builder.with_mutator(lambda _: Account(quota=spec.count, password=spec.text or None))


def keeping(system, customize=lambda builder, ctx: builder, provider=None, **attributes):
    provider = provider or Accounts(system, **attributes)
    return reconciler(resources=lambda ctx: [customize(thing(ctx, provider), ctx).build()], owns=(provider,))


def connected(systems, server=lambda ctx: "server"):
    """`systems` are by the host in the connection."""

    class ByHost(Accounts):
        def __getattribute__(self, name):
            if name not in ("read", "create", "update", "delete"):
                return super().__getattribute__(name)

            async def call(ctx, ref, *args):
                return await getattr(Accounts(systems[ref.connection.text("host")]), name)(ctx, ref, *args)

            return call

    def dependencies(ctx):
        return [
            DependencyBuilder(ctx, Secret)
            .with_name(server(ctx))
            .with_watch()
            .with_wait_for_ready()
            .with_output("secret")
            .build()
        ]

    def resources(ctx):
        builder = OutsideResourceBuilder(ctx, provider).with_name(ctx.object.spec.target)
        return [builder.with_connection(ctx.data.secret).build()]

    provider = ByHost(None)
    return reconciler(dependencies=dependencies, resources=resources, reads=(Secret,), owns=(provider,))


def server(kube, name="server", host="first-host", **options):
    return kube.apply(Secret(string_data={"host": host}), name, **options)


def annotate(kube, obj, name, value):
    kube.patch(obj, {"metadata": {"annotations": {f"ctrlfwk.com/{name}": value}}})


def reasons(kube, obj):
    return [each.reason for each in kube.events(obj) if each.type == "Warning"]


def delete(kube, obj):
    kube.delete(obj)
    kube.wait_until_gone(obj)


@pytest.mark.parametrize("identity", ["name", "token", "mark", "none"])
def test_a_poll_repairs_it_and_makes_it_again_and_otherwise_writes_nothing(kube, system, identity):
    operator = kube.run(keeping(system, identity=identity))
    demo = kube.wait_for_ready(gadget(kube, target="it's; %s"))
    operator.settle()
    operator.clear()
    operator.advance(300)
    assert (operator.writes, system.calls["create"], system.calls["update"]) == ([], 1, 0)
    system.row("it's; %s")["quota"] = 9
    operator.advance(300)
    assert system.row("it's; %s")["quota"] == 1
    system.rows.clear()
    operator.advance(300)
    assert (system.names(), reasons(kube, demo)) == (["it's; %s"], ["Vanished"])


def test_a_new_thing_does_not_have_its_siblings_encoded_again(kube, system, monkeypatch):
    provider, count, encoded, dump = Accounts(system, rate=1000), 30, [], entry._ADAPTER.dump_python
    monkeypatch.setattr(entry._ADAPTER, "dump_python", lambda some, **how: encoded.extend(some) or dump(some, **how))

    def resources(ctx):
        return [OutsideResourceBuilder(ctx, provider).with_name(f"thing-{n}").build() for n in range(count)]

    kube.run(reconciler(resources=resources, owns=(provider,)))
    kube.wait_for_ready(gadget(kube))
    assert count <= len(encoded) <= 6 * count


def test_a_secret_is_sent_when_it_changes_and_the_record_gives_no_hold_on_it(kube, system):
    operator = kube.run(keeping(system))
    kube.wait_for_ready(gadget(kube, text="first-password"))
    operator.stop()
    kube.run(keeping(system)).settle()
    assert system.calls["update"] == 0
    demo = kube.wait_for_ready(gadget(kube, text="second-password"))
    assert (system.calls["update"], system.row("target")["password"]) == (1, "second-password")
    wire = stored(kube, demo)
    text = json.dumps([wire["status"], wire["metadata"]["annotations"], kube.log])
    assert "-password" not in text and hashlib.sha256(b"second-password").hexdigest()[:12] not in text


@pytest.mark.parametrize(
    ("mark", "adopts", "words"),
    [
        (None, False, "it is not ours"),
        ("made by hand", False, "it is not ours"),
        (f"ctrlfwk.{'1' * 20}.{'1' * 8}", True, "another owner"),
    ],
)
def test_a_strangers_thing_is_neither_changed_nor_deleted(kube, system, mark, adopts, words):
    system.add("target", mark=mark, quota=7)
    kube.run(keeping(system, lambda builder, _: builder.with_adopt(adopts)))
    demo = gadget(kube)
    assert words in kube.wait_for_condition(demo, status=False, reason="ResourceInTheWay").message
    delete(kube, demo)
    assert (system.row("target")["quota"], set(system.calls)) == (7, {"read"})


def test_an_adopted_thing_is_marked_and_a_retained_one_is_taken_back(kube, system):
    system.add("target")
    operator = kube.run(keeping(system, lambda builder, _: builder.with_adopt(), holds_data=True))
    demo = kube.wait_for_ready(gadget(kube))
    assert demo.metadata.finalizers == []
    delete(kube, demo)
    operator.stop()
    kube.run(keeping(system, holds_data=True))
    kube.wait_for_ready(gadget(kube, count=2))
    assert (system.row("target")["quota"], system.calls["create"], system.calls["delete"]) == (2, 0, 0)


def test_a_retention_that_is_asked_for_while_the_operator_is_down_counts(kube, system):
    made = keeping(system, lambda builder, ctx: builder.with_retain(ctx.object.spec.count > 1))
    operator = kube.run(made)
    kube.wait_for_ready(gadget(kube))
    operator.stop()
    kube.delete(demo := gadget(kube, count=2))
    kube.run(made)
    kube.wait_until_gone(demo)
    assert system.names() == ["target"]


@pytest.mark.parametrize("identity", ["name", "token"])
def test_one_from_another_cluster_is_taken_over_only_once_for_each_value(kube, system, identity):
    def move_to_another_cluster():
        system.row("target")["mark"] = system.row("target")["mark"][:-8] + "0" * 8
        operator.resync()
        assert "in another cluster" in ready(kube, demo).message

    operator = kube.run(keeping(system, identity=identity))
    demo = kube.wait_for_ready(gadget(kube))
    move_to_another_cluster()
    annotate(kube, demo, "take-over", "true")
    kube.wait_for_ready(demo)
    move_to_another_cluster()
    operator.resync()
    delete(kube, demo)
    assert (system.names(), system.calls["create"]) == (["target"], 1)


def test_an_unmarked_thing_that_we_set_out_to_create_is_ours(kube, system):
    def fail_before_the_mark(_):
        system.row("target")["mark"] = None
        raise ConnectionError

    system.faults["after create"] = fail_before_the_mark
    kube.run(keeping(system))
    kube.wait_for_ready(gadget(kube))
    assert system.row("target")["mark"].startswith("ctrlfwk.") and system.calls["create"] == 1


def test_a_create_that_is_refused_for_good_leaves_no_claim(kube, system):
    system.faults["create"] = TerminalError("the name is reserved")
    operator, demo = kube.run(keeping(system)), gadget(kube)
    assert "Accounts.create: the name is reserved" in kube.wait_for_condition(demo, status=False).message
    system.add("target")
    operator.advance(300)
    assert ready(kube, demo).reason == "ResourceInTheWay"


def test_a_lost_create_is_repeated_with_its_token_also_to_delete_it(kube, system):
    system.faults["after create"] = ConnectionError()
    operator = kube.run(keeping(system, identity="token"))
    kube.wait_for_condition(demo := gadget(kube, text="a-password"), status=False)
    operator.stop()
    assert system.names() == ["target"] and "a-password" not in json.dumps(stored(kube, demo)["status"])
    system.faults.clear()
    kube.delete(gadget(kube, target="other"))
    kube.run(keeping(system, identity="token"))
    kube.wait_until_gone(demo)
    assert system.rows == {}


@pytest.mark.parametrize("options", [{"identity": "none"}, {"identity": "token", "token_lifetime": 1e-6}])
def test_an_outcome_that_cannot_be_learnt_waits_for_a_person(kube, system, options):
    system.faults["create"] = ConnectionError()
    operator = kube.run(keeping(system, **options))
    message = kube.wait_for_condition(demo := gadget(kube), status=False, reason="OutcomeUnknown").message
    system.faults.clear()
    operator.advance(3600)
    assert system.calls["create"] == 1
    annotate(kube, demo, "create-again", message.rpartition("=")[2])
    kube.wait_for_ready(demo)
    assert system.names() == ["target"]


def test_a_thing_that_shows_late_is_not_made_twice(kube, system):
    def lose_the_reply(_):
        system.faults = {"read": lambda _: "hidden"}
        raise ConnectionError

    system.faults["after create"] = lose_the_reply
    operator = kube.run(keeping(system, identity="mark"))
    kube.wait_for(demo := gadget(kube), lambda now: "ConnectionError" in str(now.status.conditions))
    operator.advance(20)
    system.faults.clear()
    kube.wait_for_ready(demo)
    assert system.calls["create"] == 1


@pytest.mark.parametrize("has_marks", [True, False])
def test_a_forged_annotation_deletes_and_claims_nothing(kube, system, has_marks):
    system.add("theirs")
    system.add("target")
    entries = [{"provider": "Accounts", "cluster": "x", "names": {name: {"token": "x"} for name in system.names()}}]
    forged = {INVENTORY: json.dumps({"things": entries, "hints": entries})}
    kube.install(Gadget)
    demo = kube.apply(Gadget(metadata={"annotations": forged}), "demo")
    kube.run(keeping(system, has_marks=has_marks))
    kube.wait_for_condition(demo, status=False, reason="ResourceInTheWay")
    delete(kube, demo)
    assert (system.names(), set(system.calls) - {"read"}) == (["target", "theirs"], set())


def test_a_thing_that_a_restored_owner_no_longer_declares_is_pruned_by_its_mark(kube, system):
    operator = kube.run(keeping(system, identity="token"))
    demo = kube.wait_for_ready(gadget(kube))
    operator.stop()
    backup = stored(kube, demo)
    lose(kube, demo)
    create_from(kube, backup | {"spec": {"target": "other"}})
    kube.run(keeping(system, identity="token"))
    kube.wait_for_ready(demo)
    assert system.names() == ["other"]


def test_an_update_that_never_shows_is_slowed_and_its_field_is_named(kube, system):
    class Rounding(Accounts):
        def _write(self, row, ref, desired):
            super()._write(row, ref, Account(quota=100))

    operator = kube.run(keeping(system, provider=Rounding(system)))
    demo = gadget(kube)
    for _ in range(10):
        operator.resync()
    assert system.calls["update"] <= 2 and "does not show in quota" in ready(kube, demo).message
    for _ in range(3):
        operator.advance(10)
    assert ready(kube, demo).status == "True" and "WriteLoop" in reasons(kube, demo)


def test_the_deletion_of_the_namespace_leaves_the_connection_until_the_things_are_gone(kube, system):
    home = kube.new_namespace()
    operator = kube.run(made := connected({"first-host": system}))
    secret = server(kube, namespace=home)
    owners = [kube.wait_for_ready(kube.apply(Gadget(spec={"target": name}), name, namespace=home)) for name in "ab"]
    operator.stop()
    kube.delete(kube.get(Namespace, home))
    kube.wait_for(secret, lambda now: now.metadata.deletion_timestamp)
    kube.run(made)
    for each in (*owners, secret):
        kube.wait_until_gone(each)
    assert system.rows == {}


@pytest.mark.parametrize("host", ["first-host", "second-host"], ids=["the same system", "another"])
def test_a_deleted_connection_stays_in_use_until_the_owner_has_another(kube, system, host):
    systems = {"first-host": system, "second-host": System()}
    operator = kube.run(connected(systems, lambda ctx: ctx.object.spec.text))
    old, _ = server(kube, "old"), server(kube, "new", host)
    kube.wait_for_ready(gadget(kube, text="old"))
    kube.delete(old)
    (event,) = kube.wait_until(lambda: kube.events(old))
    assert f"Gadget {kube.namespace}/demo keeps it" in event.message and "To replace it" in event.message
    kube.wait_for_ready(gadget(kube, text="old", target="renamed"))
    kube.wait_for_ready(gadget(kube, text="new", target="renamed"))
    kube.wait_until_gone(old)
    operator.resync()
    assert {name: each.names() for name, each in systems.items() if each.rows} == {host: ["renamed"]}
    assert system.calls["delete"] == 1 + (host != "first-host")


def test_a_connections_values_are_masked_in_a_drivers_error(kube, system):
    system.faults["read"] = ConnectionError("cannot reach first-host")
    kube.run(connected({"first-host": system}))
    server(kube)
    message = kube.wait_for_condition(gadget(kube), status=False, reason="ReconcileError").message
    assert "Account target: ByHost.read: ConnectionError: cannot reach ***" in message
    assert "first-host" not in str(kube.log)


def layered(system, seen):
    """A user of the thing, the thing, and the child that it is in and that is its connection."""

    def resources(ctx):
        host = ResourceBuilder(ctx, Secret).with_name("host").with_require_manual_deletion_for_finalize().build()
        account = thing(ctx, provider).with_inside(host).with_connection(host).with_output("anything").build()
        user = ResourceBuilder(ctx, ConfigMap).with_name("user").with_depends_on(account)
        user.with_mutator(lambda _: ConfigMap(data={"id": ctx.data.anything.id}))
        return [user.build(), account, host] if ctx.object.spec.count else []

    class Looking(Accounts):
        async def delete(self, ctx, ref):
            user = await ctx.client.get(ConfigMap, "user")
            seen.append((user, ref.connection.name, ref.connection.metadata.deletion_timestamp))
            await super().delete(ctx, ref)

    provider = Looking(system)
    return reconciler(resources=resources, owns=(provider, Secret, ConfigMap))


@pytest.mark.parametrize("how", ["deleted", "pruned"])
@pytest.mark.parametrize("is_down", [False, True])
def test_a_thing_goes_after_what_uses_it_and_before_what_it_is_in(kube, system, how, is_down):
    kube.run(layered(system, seen := []))
    demo = kube.wait_for_ready(gadget(kube))
    assert kube.get(ConfigMap, "user").data == {"id": "target"}
    system.faults["delete"] = ConnectionError() if is_down else None
    delete(kube, demo) if how == "deleted" else kube.wait_for_ready(gadget(kube, count=0))
    assert (seen, kube.get(Secret, "host"), bool(system.rows)) == ([(None, "host", None)], None, is_down)


def test_abandon_gives_up_each_cleanup_that_cannot_finish_and_names_it(kube, system):
    made = connected({"first-host": system})
    declared = [
        steps.finalizer("stuck", lambda _: False),
        steps.resolve_dynamic_dependencies(),
        steps.reconcile_resources(),
    ]
    made.get_steps = lambda _: declared
    kube.run(made)
    secret = server(kube)
    demo = kube.wait_for_ready(gadget(kube))
    annotate(kube, demo, "abandon", "")
    system.faults["delete"] = ConnectionError("it is down")
    kube.delete(demo)
    kube.wait_until_gone(demo)
    said = kube.wait_until(
        lambda: len(found := [each.message for each in kube.events(demo) if each.reason == "Abandoned"]) == 2 and found
    )
    assert "stuck" in str(said) and "Account target" in str(said) and live(kube, secret).metadata.finalizers == []


def test_a_deletion_waits_for_a_system_that_is_down_and_for_a_provider_that_is_gone(kube, system):
    operator = kube.run(keeping(system))
    demo = kube.wait_for_ready(gadget(kube))
    system.faults["read"] = ConnectionError()
    kube.delete(demo)
    assert "ctrlfwk.com/abandon" in kube.wait_for_condition(demo, status=False, reason="CleanupFailed").message
    operator.stop()
    system.faults.clear()
    operator = kube.run(keeping(system, name="Renamed"))
    kube.wait_for_condition(demo, status=False, reason="CleanupMissing")
    operator.stop()
    kube.run(keeping(system))
    kube.wait_until_gone(demo)
    assert system.rows == {}


@pytest.mark.parametrize(("has_marks", "is_stored_each_time"), [(True, False), (False, True)])
def test_the_deletions_of_many_marked_things_share_a_write_of_the_record(kube, system, has_marks, is_stored_each_time):
    def resources(ctx):
        return [OutsideResourceBuilder(ctx, provider).with_name(f"t{number}").build() for number in range(10)]

    provider = Accounts(system, has_marks=has_marks)
    operator = kube.run(reconciler(resources=resources, owns=(provider,)))
    demo = kube.wait_for_ready(gadget(kube))
    operator.clear()
    delete(kube, demo)
    assert system.rows == {} and (len(operator.writes) > 4) == is_stored_each_time


def test_an_edit_stops_the_pruning_of_many_things(kube, system):
    def resources(ctx):
        names = [f"t{number}" for number in range(ctx.object.spec.count)]
        return [OutsideResourceBuilder(ctx, provider).with_name(name).build() for name in names]

    class Slow(Accounts):
        async def delete(self, ctx, ref):
            await super().delete(ctx, ref)
            await asyncio.to_thread(is_edited.wait, 5)
            await asyncio.sleep(0.05)

    provider, is_edited = Slow(system), threading.Event()
    operator = kube.run(reconciler(resources=resources, owns=(provider,)))
    kube.wait_for_ready(gadget(kube, count=10))
    gadget(kube, count=0)
    kube.wait_until(lambda: system.calls["delete"])
    gadget(kube, count=10)
    is_edited.set()
    operator.settle()
    assert len(system.rows) == 10 and system.calls["delete"] < 10


def test_a_pause_that_is_asked_for_holds_for_every_owner(kube, system):
    system.faults["read"] = RetryAfter(120)
    operator = kube.run(keeping(system))
    kube.wait_for_condition(gadget(kube, "a", target="a"), status=False, reason="ResourceNotReady")
    system.faults.clear()
    assert "asked for a pause" in kube.wait_for_condition(gadget(kube, "b", target="b"), status=False).message
    assert system.calls["read"] == 1
    operator.advance(120)
    assert system.names() == ["a", "b"]


def test_the_rate_is_never_exceeded_and_every_owner_gets_its_turn(kube, system):
    times = []
    system.faults = dict.fromkeys(("read", "create"), lambda _: times.append(time.monotonic()))
    kube.install(Gadget)
    owners = [gadget(kube, f"g{number}", target=f"t{number}") for number in range(20)]
    kube.run(keeping(system, rate=30))
    for each in owners:
        kube.wait_for_ready(each)
    assert len(times) >= 60 and all(later - first >= 1 for first, later in zip(times, times[30:], strict=False))


@pytest.mark.parametrize("is_plain", [False, True])
def test_a_system_that_hangs_holds_up_only_its_own_owners(kube, system, is_plain):
    class Hanging(Accounts):
        def read(self, ctx, ref):
            return is_over.wait() and None if is_plain else asyncio.Event().wait()

    def resources(ctx):
        return [thing(ctx, stuck if ctx.object.name.startswith("stuck") else sound).build()]

    is_over, stuck, sound = threading.Event(), Hanging(System(), timeout=4), Accounts(system)
    try:
        kube.run(reconciler(resources=resources, owns=(stuck, sound)), max_concurrent_reconciles=2)
        first, *_ = (gadget(kube, f"stuck-{number}") for number in range(4))
        kube.wait_for_ready(gadget(kube))
        assert ready(kube, first) is None
        assert "no answer within 4 s" in kube.wait_for_condition(first, status=False, reason="Timeout").message
    finally:
        is_over.set()


def test_a_plan_only_reads_and_shows_the_difference_with_no_secret(kube, system):
    operator = kube.run(keeping(system))
    kube.wait_for_ready(gadget(kube, text="first-password"))
    operator.stop()

    def plan():
        login = Login(kube._cluster.kubeconfig, None)
        return to_text(kube._cluster.call(make_plan([keeping(system)], login, namespace=kube.namespace)))

    assert "No changes" in plan()
    gadget(kube, count=2, text="second-password")
    text = plan()
    assert "update" in text and "quota: 1" in text and "password" in text and "-password" not in text
    gadget(kube, target="other")
    text = plan()
    assert "create    Account other" in text and "prune     Account target" in text
    assert set(system.calls) == {"read", "create", "after create"} and system.calls["create"] == 1


def test_a_provider_that_gives_the_wrong_type_is_named(kube, system):
    class Loose(Accounts):
        async def read(self, ctx, ref):
            return {"quota": 1}

    kube.run(keeping(system, provider=Loose(system)))
    assert (
        "Loose.read returned a dict" in kube.wait_for_condition(gadget(kube), status=False, reason="UsageError").message
    )


class Bare(Provider[Account]):
    holds_data = False


@pytest.mark.parametrize(
    ("providers", "cure"),
    [
        ([Accounts(None, holds_data=None)], "Accounts.holds_data must be set"),
        ([Accounts(None, identity="uuid")], 'Use "name"'),
        ([Accounts(None, identity="mark", has_marks=False)], "needs has_marks"),
        ([Accounts(None, poll=0)], "a number above 0"),
        ([Accounts(None, delete=lambda ref: None)], r"Write `async def delete\(self, ctx, ref\)`"),
        ([Bare()], "Bare.read is missing"),
        ([Accounts], "List an instance"),
        ([Accounts(None), Accounts(None)], "Two providers are named Accounts"),
    ],
)
def test_a_wrong_provider_is_refused_at_start(providers, cure):
    with pytest.raises(UsageError, match=cure):
        Manager(reconciler(owns=providers))


def test_each_call_is_counted(kube, system):
    kube.run(keeping(system), **PORTS)
    kube.wait_for_ready(gadget(kube))
    pages = Pages("\n".join(kube.log))
    assert pages.total("ctrlfwk_provider_calls_total", provider="Accounts", call="create", result="success") == 1
    assert pages.total("ctrlfwk_provider_call_duration_seconds_count", call="read") == system.calls["read"]


@pytest.mark.parametrize(("identity", "error"), [("mark", TimeoutError()), ("token", None)])
def test_absence_is_not_believed_just_after_a_slow_create(kube, system, identity, error):
    def slow(_):
        kube._clock.offset += 60
        system.faults = {"read": lambda _: "hidden"}
        if error:
            raise error

    system.faults["after create"] = slow
    operator = kube.run(keeping(system, identity=identity))
    gadget(kube)
    operator.advance(6)
    assert len(system.rows) == 1


def test_ready_keeps_the_error_of_a_create_while_the_thing_may_yet_show(kube, system):
    system.faults["create"] = PermissionError("access denied")
    operator, demo = kube.run(keeping(system, identity="mark")), gadget(kube)
    operator.advance(6)
    assert "access denied" in ready(kube, demo).message and system.calls["create"] == 1


def test_a_throttled_create_is_tried_again_without_a_person(kube, system):
    system.faults["create"] = RetryAfter(5)
    operator, demo = kube.run(keeping(system, identity="none")), gadget(kube)
    operator.settle()
    system.faults.clear()
    operator.advance(5)
    kube.wait_for_ready(demo)


@pytest.mark.parametrize("wrap", [SecretStr, "db://ada:{}@db".format], ids=["a SecretStr", "in a URL"])
def test_a_secret_in_a_plain_field_is_repeated_but_not_recorded(kube, wrap):
    class Pool(OutsideObject):
        options: dict[str, Any]

    class Pools(Provider[Pool]):
        holds_data, identity = False, "token"
        read, update, delete = Accounts.read, Accounts.update, Accounts.delete

        async def create(self, ctx, ref, desired):
            sent.append(desired.to_wire())
            raise ConnectionError("lost")

    def dependencies(ctx):
        return [DependencyBuilder(ctx, Secret).with_name("server").with_output("secret").build()]

    def resources(ctx):
        builder = OutsideResourceBuilder(ctx, provider).with_name("pool")
        return [builder.with_mutator(lambda _: Pool(options={"login": wrap(ctx.data.secret.text("host"))})).build()]

    sent, provider = [], Pools()
    server(kube, host="open-sesame")
    operator = kube.run(reconciler(dependencies=dependencies, resources=resources, reads=(Secret,), owns=(provider,)))
    kube.wait_for_condition(demo := gadget(kube), status=False)
    operator.advance(30)
    assert len(sent) > 1 and sent[-1] == sent[0] and "open-sesame" in str(sent[0])
    assert "open-sesame" not in json.dumps(stored(kube, demo))
