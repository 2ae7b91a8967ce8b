"""What is particular to credentials. The events that all features share are in tests/conformance."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr

from ctrlfwk import CredentialBuilder, OutsideResourceBuilder, ResourceBuilder, RetryAfter, TerminalError, UsageError
from ctrlfwk._client.auth.login import Login
from ctrlfwk._deploy.plan.forms.text_form import to_text
from ctrlfwk._deploy.plan.planner import make_plan
from ctrlfwk._features.credentials.versions import MOST_RETIRING, Versions
from ctrlfwk.kinds import ConfigMap, Job, Secret
from ctrlfwk.testing._safety.plan import Fault
from ctrlfwk.testing._safety.trials.fault_injector import FaultSchedule
from tests.support.backups import create_from, lose, replace, stored
from tests.support.crashes import start_under_faults
from tests.support.gadgets import Gadget, gadget, offline_context, ready, reconciler
from tests.support.replica import PORTS, Pages
from tests.support.systems import Account, Accounts, System

DAY, HOUR = 86400, 3600
POD = {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "example.com/job"}]}}


@pytest.fixture
def _ctrlfwk_rbac():
    return True


@pytest.fixture
def system():
    return System()


def rotating(system, period=DAY, user="user_{}".format, identity="name", is_ready=lambda number: True):
    def resources(ctx):
        def install(version):
            builder = OutsideResourceBuilder(ctx, provider).with_name(user(version.number))
            builder.with_is_ready_func(lambda _: is_ready(version.number))
            if identity != "name":
                builder.with_output("anything")
            return builder.with_mutator(lambda _: Account(password=version.value)).build()

        def data(it):
            named = {"username": user(it.number), "password": it.value}
            return named if identity == "name" else named | {"id": ctx.data.anything.id}

        login = CredentialBuilder(ctx).with_name("login").with_installer(install).with_rotation(period, overlap=HOUR)
        login = login.with_data(data).with_output("secret").build()
        app = ResourceBuilder(ctx, ConfigMap).with_name("app").with_depends_on(login)
        return [login, app.with_mutator(lambda _: ConfigMap(data={"user": ctx.data.secret.text("username")})).build()]

    provider = Accounts(system, identity=identity)
    return reconciler(resources=resources, owns=(provider, Secret, ConfigMap))


def plain(customize=lambda builder: builder):
    return reconciler(
        resources=lambda ctx: [customize(CredentialBuilder(ctx).with_name("login")).build()], owns=(Secret,)
    )


def logs_in(kube, system):
    """The user's name, or `None` while there is no Secret."""
    if secret := kube.get(Secret, "login"):
        assert system.rows[secret.text("id") or secret.text("username")]["password"] == secret.text("password")
    return secret and secret.text("username")


def rotate(kube, demo, value):
    kube.patch(demo, {"metadata": {"annotations": {"ctrlfwk.com/rotate": value}}})


def secrets(kube):
    return [kube.get(Secret, name) for name in ("login", "login-versions")]


@pytest.mark.parametrize(
    ("user", "identity"),
    [
        pytest.param("user_{}".format, "name", id="a user each"),
        pytest.param(lambda _: "only", "name", id="one user", marks=pytest.mark.soak),
        pytest.param("user_{}".format, "token", id="the system's IDs", marks=pytest.mark.soak),
    ],
)
def test_what_the_secret_holds_works_after_a_crash_at_each_point_of_a_rotation(kube, system, user, identity):
    def serve(fault=None):
        (schedule := FaultSchedule(fault)).stage = 0
        made = rotating(system, user=user, identity=identity)
        tested, call = start_under_faults(kube, made, schedule), kube._cluster.call
        call(tested.injector.release())
        kube.wait_until(lambda: tested.injector.is_dead or call(tested.is_settled()))
        tested.stop()
        return schedule

    def rotation_is_due():
        kube._clock.offset += DAY

    kube.install(Gadget)
    gadget(kube)
    for _ in range(2):
        serve()
        rotation_is_due()
    points = [each.point for each in serve().visits if each.is_write]
    assert len(points) > 6
    for point in points:
        rotation_is_due()
        before = kube.get(Secret, "login").data
        assert serve(Fault(point, "after")).has_fired
        if user(1) != "only":
            assert logs_in(kube, system)
        serve()
        assert logs_in(kube, system) and kube.get(Secret, "login").data != before and len(system.rows) <= 2


def test_the_id_that_is_published_is_that_of_the_published_value(kube, system):
    ready_ones = {1}
    operator = kube.run(rotating(system, identity="token", is_ready=ready_ones.__contains__))
    kube.wait_for_ready(gadget(kube))
    operator.advance(DAY)
    assert (system.names(), logs_in(kube, system)) == (["user_1", "user_2"], "user_1")
    ready_ones.add(2)
    operator.advance(30)
    assert logs_in(kube, system) == "user_2"


def test_a_system_that_is_down_keeps_the_old_version_published_and_shows_in_the_metrics(kube, system):
    operator = kube.run(rotating(system), **PORTS)
    demo, pages = kube.wait_for_ready(gadget(kube)), Pages("\n".join(kube.log))
    before = kube.get(Secret, "login")
    system.faults["create"] = ConnectionError("cannot make user_2 beside user_1")
    for _ in range(3):
        operator.advance(DAY)
    assert kube.get(Secret, "login") == before and "user_2 beside user_1" in ready(kube, demo).message
    assert pages.total("ctrlfwk_credential_age_seconds", secret="login") >= 3 * DAY
    assert pages.total("ctrlfwk_credential_overdue_seconds", secret="login") >= 2 * DAY
    system.faults.clear()
    operator.advance(30)
    assert logs_in(kube, system) == kube.get(ConfigMap, "app").data["user"] == "user_2"
    assert pages.total("ctrlfwk_credential_overdue_seconds", secret="login") == 0


def test_no_value_shows_anywhere_not_even_one_that_is_yet_to_be_published(kube, system):
    class Careless(Accounts):
        async def create(self, ctx, ref, desired):
            drawn.append(desired.password.get_secret_value())
            raise ValueError(f"refused {drawn[-1]}")

    drawn, made = [], rotating(system)
    made.owns[0].create = Careless(system).create
    kube.run(made)
    demo = gadget(kube)
    assert "refused ***" in kube.wait_for_condition(demo, status=False).message
    shown = [
        stored(kube, demo),
        [each.to_wire() for each in kube.events(demo)],
        kube.log,
        stored(kube, secrets(kube)[1])["metadata"],
    ]
    assert drawn[0] not in json.dumps(shown) and len(set(drawn)) == 1 and kube.get(Secret, "login") is None


def test_only_a_new_value_of_the_annotation_rotates_and_versions_do_not_pile_up(kube, system):
    operator = kube.run(rotating(system, period=None))
    demo = kube.wait_for_ready(kube.apply(Gadget(metadata={"annotations": {"ctrlfwk.com/rotate": "0"}}), "demo"))
    for value in (None, "0"):
        rotate(kube, demo, value)
        operator.settle()
    assert logs_in(kube, system) == "user_1"
    for number in range(1, 7):
        rotate(kube, demo, str(number))
        operator.settle()
    operator.resync()
    assert (logs_in(kube, system), len(system.rows)) == ("user_7", MOST_RETIRING + 1)
    operator.advance(HOUR)
    assert system.names() == ["user_7"]


def test_a_period_shorter_than_the_overlap_cuts_no_overlap_short(kube, system):
    operator = kube.run(rotating(system, period=60))
    kube.wait_for_ready(gadget(kube))
    for _ in range(8):
        operator.advance(60)
    assert system.names() == [f"user_{number}" for number in range(1, MOST_RETIRING + 2)]
    operator.advance(HOUR)
    assert logs_in(kube, system) == "user_5"


def test_a_job_as_the_installer_gates_the_secret_and_runs_once_for_each_version(kube):
    def resources(ctx):
        def install(version):
            job = Job.from_wire({"spec": {"ttlSecondsAfterFinished": 0, "template": POD}})
            return [ResourceBuilder(ctx, Job).with_name(f"set-{version.number}").with_mutator(lambda _: job).build()]

        return [CredentialBuilder(ctx).with_name("login").with_installer(install).build()]

    operator, demo = kube.run(reconciler(resources=resources, owns=(Secret, Job))), gadget(kube)
    for number in (1, 2):
        job, before = kube.wait_until(lambda number=number: kube.get(Job, f"set-{number}")), kube.get(Secret, "login")
        operator.settle()
        assert kube.get(Secret, "login") == before and bool(before) == (number == 2)
        kube.delete(kube.roll_out(job))
        kube.wait_until(lambda before=before: kube.get(Secret, "login") != before)
        operator.resync()
        assert kube.list(Job) == []
        rotate(kube, demo, "once")


def in_a_url(builder):
    return builder.with_data(lambda it: {"user": "ada", "url": SecretStr(f"db://ada:{it.value.get_secret_value()}@db")})


@pytest.mark.parametrize("customize", [lambda builder: builder, in_a_url], ids=["alone", "in a URL"])
def test_either_secret_comes_back_from_the_other(kube, customize):
    operator = kube.run(plain(customize))
    demo = kube.wait_for_ready(gadget(kube))
    data = kube.get(Secret, "login").data
    for harm in (
        lambda secret, _: kube.patch(secret, {"stringData": dict.fromkeys(data, "edited")}),
        lambda _, store: kube.delete(store),
        lambda secret, _: kube.delete(secret),
        lambda _, store: kube.patch(store, {"stringData": {"versions": "{oops"}}),
        lambda *_: kube.patch(replace(kube, demo), {"status": None}, status=True),
        lambda *_: rotate(kube, demo, "now"),
    ):
        harm(*secrets(kube))
        operator.resync()
        assert kube.get(Secret, "login").data == data and Versions.of(stored(kube, secrets(kube)[1])).published == 1


@pytest.mark.parametrize("order", ["012", "021", "102", "120", "201", "210"])
def test_a_restore_beside_a_running_operator_draws_nothing_in_any_order(kube, system, order):
    operator = kube.run(rotating(system))
    demo = kube.wait_for_ready(gadget(kube))
    operator.advance(DAY)
    operator.stop()
    objects, data = [demo, *secrets(kube), kube.get(ConfigMap, "app")], kube.get(Secret, "login").data
    backup = [stored(kube, each) for each in objects]
    for each in reversed(objects):
        lose(kube, each)
    operator = kube.run(rotating(system))
    for wire in (backup[int(index)] for index in order):
        if wire["kind"] != "Secret" or not kube.get(Secret, wire["metadata"]["name"]):  # As Velero skips what is there.
            create_from(kube, wire)
        operator.settle()
    kube.wait_for_ready(demo)
    assert (kube.get(Secret, "login").data, logs_in(kube, system)) == (data, "user_2")


@pytest.mark.parametrize("is_irreplaceable", [False, True])
def test_with_all_copies_gone_only_a_replaceable_one_is_drawn_again(kube, is_irreplaceable):
    made = plain(lambda builder: builder.with_irreplaceable(is_irreplaceable))
    operator = kube.run(made)
    demo = kube.wait_for_ready(gadget(kube))
    operator.stop()
    backup = stored(kube, secrets(kube)[0])
    for each in secrets(kube):
        kube.delete(each)
    kube.run(made).resync()
    if is_irreplaceable:
        assert (ready(kube, demo).reason, secrets(kube)) == ("CredentialLost", [None, None])
        create_from(kube, backup)
    kube.wait_for_ready(demo)
    assert (stored(kube, secrets(kube)[0])["data"] == backup["data"]) == is_irreplaceable
    assert bool(secrets(kube)[0].metadata.owner_references) != is_irreplaceable


@pytest.mark.parametrize("key", ["password", "another"])
def test_a_create_only_secret_becomes_version_1_and_is_never_overwritten(kube, key):
    def resources(ctx):
        old = ResourceBuilder(ctx, Secret).with_name("login").with_create_only()
        return [old.with_mutator(lambda _: Secret(string_data={key: "from-before"})).build()]

    operator = kube.run(reconciler(resources=resources, owns=(Secret,)))
    demo = kube.wait_for_ready(gadget(kube))
    operator.stop()
    kube.run(plain()).settle()
    assert kube.get(Secret, "login").text(key) == "from-before"
    assert ready(kube, demo).reason == ("Reconciled" if key == "password" else "CredentialLost")


def test_a_strangers_secret_is_in_the_way_before_anything_is_installed(kube, system):
    theirs = kube.apply(Secret(string_data={"password": "theirs"}), "login")
    kube.run(rotating(system))
    kube.wait_for_condition(gadget(kube), status=False, reason="ResourceInTheWay")
    assert (secrets(kube), system.calls) == ([theirs, None], {})


def test_a_plan_says_that_it_would_rotate_and_does_not(kube, system):
    operator = kube.run(rotating(system))
    demo = kube.wait_for_ready(gadget(kube))
    operator.stop()
    rotate(kube, demo, "now")
    before, login = secrets(kube), Login(kube._cluster.kubeconfig, None)
    text = to_text(kube._cluster.call(make_plan([rotating(system)], login, namespace=kube.namespace)))
    assert "would rotate" in text and "create    Account user_2" in text and before[0].text("password") not in text
    assert (secrets(kube), system.names()) == (before, ["user_1"])


def test_a_bad_schedule_is_named_and_the_secret_is_kept_up(kube, system):
    kube.run(rotating(system, period="monthly"))
    kube.wait_for_condition(gadget(kube), status=False, reason="InvalidSchedule")
    assert logs_in(kube, system) == "user_1"


def test_a_secret_in_an_f_string_is_refused(kube):
    kube.run(plain(lambda builder: builder.with_data(lambda it: {"url": f"db://{it.value}"})))
    assert "get_secret_value" in kube.wait_for_condition(gadget(kube), status=False, reason="UsageError").message


def test_an_irreplaceable_one_cannot_rotate():
    with pytest.raises(UsageError, match="Drop one"):
        CredentialBuilder(offline_context()).with_name("key").with_irreplaceable().with_rotation(60).build()


@given(st.lists(st.sampled_from(["draw", "install", "show", "wait"]), max_size=60))
def test_the_published_version_and_any_that_the_secret_may_hold_are_never_dropped(moves):
    versions, in_the_secret = Versions(values={1: "a"}), 0
    for now, move in enumerate(moves, 1):
        is_shown = None not in versions.retiring.values()
        if move == "draw" and is_shown and not versions.is_pending:
            versions = versions.drawn("b", now, "")
        elif move == "install" and versions.is_pending:
            versions = versions.installed(now)
        elif move == "show":
            versions, in_the_secret = versions.shown(now), versions.published
        versions = Versions.of({"data": {"versions": versions.without_retired(now, 20).encode()}})
        assert {in_the_secret, versions.published} <= {0, *versions.values} and len(
            versions.values
        ) <= MOST_RETIRING + 2


def test_a_request_gives_up_a_version_that_cannot_be_installed(kube, system):
    def refuse_the_second(ref):
        if ref.name == "user_2":
            raise TerminalError("the password is too weak")

    system.faults["create"] = refuse_the_second
    operator = kube.run(rotating(system))
    demo = kube.wait_for_ready(gadget(kube))
    operator.advance(DAY)
    assert (ready(kube, demo).reason, logs_in(kube, system)) == ("TerminalError", "user_1")
    rotate(kube, demo, "again")
    kube.wait_until(lambda: logs_in(kube, system) == "user_3")
    kube.wait_for_ready(demo)
    assert system.names() == ["user_1", "user_3"]


def test_a_request_during_an_installation_waits_for_it(kube, system):
    operator = kube.run(rotating(system))
    demo = kube.wait_for_ready(gadget(kube))
    system.faults["create"] = RetryAfter(20)
    for value in ("first", "second"):
        rotate(kube, demo, value)
        operator.settle()
    system.faults.clear()
    operator.advance(30)
    assert (logs_in(kube, system), system.names()) == ("user_3", ["user_1", "user_2", "user_3"])


def test_both_secrets_are_adopted_from_a_copy(kube):
    operator = kube.run(plain())
    demo = kube.wait_for_ready(gadget(kube))
    operator.stop()
    copies = secrets(kube)
    for each in (*copies, demo):
        lose(kube, each)
    for each in copies:
        kube.apply(Secret(data=each.data), each.name)
    kube.run(plain(lambda builder: builder.with_adopt()))
    kube.wait_for_ready(gadget(kube))
    assert kube.get(Secret, "login").data == copies[0].data


def test_a_strangers_secret_under_the_name_of_the_store_is_not_adopted(kube):
    theirs = kube.apply(Secret(string_data={"versions": "1.2, 1.3"}), "login-versions")
    kube.run(plain(lambda builder: builder.with_adopt()))
    kube.wait_for_condition(gadget(kube), status=False, reason="ResourceInTheWay")
    assert secrets(kube) == [None, theirs]


def test_the_loss_of_the_store_while_the_system_is_down_keeps_the_secret(kube, system):
    operator = kube.run(rotating(system))
    demo = kube.wait_for_ready(gadget(kube))
    system.faults["read"] = ConnectionError("down")
    kube.delete(secrets(kube)[1])
    operator.resync()
    rotate(kube, demo, "now")
    operator.resync()
    assert logs_in(kube, system) == "user_1"
    system.faults.clear()
    operator.advance(30)
    assert (logs_in(kube, system), system.names()) == ("user_2", ["user_1", "user_2"])


@pytest.mark.parametrize("is_irreplaceable", [False, True])
def test_a_skip_condition_deletes_only_a_replaceable_one(kube, is_irreplaceable):
    def resources(ctx):
        builder = CredentialBuilder(ctx).with_name("login").with_irreplaceable(is_irreplaceable)
        return [builder.with_skip_and_delete_on_condition(lambda: ctx.object.spec.count == 0).build()]

    operator = kube.run(reconciler(resources=resources, owns=(Secret,)))
    demo = kube.wait_for_ready(gadget(kube))
    before = kube.get(Secret, "login").data
    kube.wait_for_ready(gadget(kube, count=0))
    operator.settle()
    assert list(map(bool, secrets(kube))) == [is_irreplaceable] * 2
    kube.wait_for_ready(gadget(kube, count=1))
    assert (kube.get(Secret, "login").data == before) == is_irreplaceable
    assert "CredentialLost" not in [each.reason for each in kube.events(demo)]


def test_a_store_that_is_older_than_the_secret_does_not_take_it_back(kube, system):
    operator = kube.run(rotating(system))
    kube.wait_for_ready(gadget(kube))
    old = secrets(kube)[1]
    operator.advance(DAY)
    operator.advance(HOUR)
    before = kube.get(Secret, "login").data
    kube.patch(old, {"data": old.to_wire()["data"]})
    operator.resync()
    assert (kube.get(Secret, "login").data, logs_in(kube, system)) == (before, "user_2")


def test_a_name_that_no_secret_can_have_is_refused_before_anything_is_made(kube):
    kube.run(plain(lambda builder: builder.with_name("Bad_Name")))
    assert "child_name" in kube.wait_for_condition(gadget(kube), status=False, reason="UsageError").message
    assert kube.list(Secret) == []
