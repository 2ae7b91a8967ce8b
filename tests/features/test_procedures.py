"""What is particular to procedures. The events that all features share are in tests/conformance."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import SecretStr

from ctrlfwk import DependencyBuilder, ProcedureBuilder, RequeueIn, ResourceBuilder
from ctrlfwk._client.auth.login import Login
from ctrlfwk._deploy.plan.forms.text_form import to_text
from ctrlfwk._deploy.plan.planner import make_plan
from ctrlfwk._features.procedures.progress import PROCEDURES, Progress, decide, moves_left
from ctrlfwk.kinds import ConfigMap, Job, Secret, ServiceAccount
from tests.support.backups import create_from, lose, replace, stored
from tests.support.gadgets import gadget, live, ready, reconciler
from tests.support.replica import PORTS, Pages

POD = {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "example.com/job"}]}}


@pytest.fixture
def _ctrlfwk_rbac():
    return True


def config(ctx, version):
    return ResourceBuilder(ctx, ConfigMap).with_name("app").with_mutator(lambda _: ConfigMap(data={"v": str(version)}))


class Upgrade:
    """freeze, deploy, check, convert (final), verify. A function that is named in `held` waits."""

    def __init__(self, kube, *held):
        self.kube, self.held, self.done, self.runs = kube, set(held), [], []

    def work(self, name):
        async def call(ctx, run):
            self.runs.append(run)
            if name in self.held:
                return RequeueIn(30, f"{name} is held")
            self.done.append(f"{name} {run.target}")
            return None

        return call

    def resources(self, ctx):
        upgrade = ProcedureBuilder(ctx, "upgrade").with_target(ctx.object.spec.count)
        app = config(ctx, upgrade.value_from("deploy")).build()
        upgrade.with_stage("freeze", self.work("freeze"), undo=self.work("thaw")).with_stage("deploy", app)
        upgrade.with_stage("check", self.work("check"), undo=self.work("uncheck"))
        upgrade.with_stage("convert", self.work("convert"), is_final=True)
        return [upgrade.with_stage("verify", self.work("verify"), undo=self.work("unverify")).build(), app]

    def make(self):
        return reconciler(resources=self.resources, owns=(ConfigMap,))

    def start(self, **options):
        self.operator = self.kube.run(self.make(), **options)
        self.demo = self.kube.wait_for_ready(gadget(self.kube))
        return self.aim(2)

    def aim(self, count):
        self.kube.patch(self.demo, {"spec": {"count": count}})
        self.operator.settle()
        return self

    def release(self, *still_held):
        self.held = set(still_held)
        self.operator.advance(30)

    @property
    def state(self):
        return int(self.kube.get(ConfigMap, "app").data["v"]), ready(self.kube, self.demo).status == "True"


ALL = ["freeze 2", "check 2", "convert 2", "verify 2"]


def test_a_stage_that_waits_is_named_and_the_children_are_repaired_with_the_old_value(kube):
    upgrade = Upgrade(kube, "freeze").start(**PORTS)
    pages, condition = Pages("\n".join(kube.log)), ready(kube, upgrade.demo)
    assert condition.reason == "ProcedureRunning"
    assert all(each in condition.message for each in ("stage freeze since 20", "freeze is held", upgrade.runs[0].id))
    kube.delete(kube.get(ConfigMap, "app"))
    upgrade.operator.advance(600)
    assert upgrade.state == (1, False)
    assert pages.total("ctrlfwk_procedure_stage_seconds", procedure="upgrade", stage="freeze") >= 599
    upgrade.release()
    assert (upgrade.state, upgrade.done) == ((2, True), ALL) and len({run.id for run in upgrade.runs}) == 1
    assert "stage_seconds{" not in pages.get("/metrics")[1]
    kube.wait_until(lambda: {"StageStarted", "ProcedureFinished"} <= {e.reason for e in kube.events(upgrade.demo)})
    assert not live(kube, upgrade.demo).metadata.finalizers


@pytest.mark.parametrize("event", ["replace", "restore", "lost status"])
def test_no_stage_runs_again_after(kube, event):
    upgrade = Upgrade(kube, "convert").start()
    upgrade.operator.stop()
    if event == "restore":
        backup = stored(kube, upgrade.demo)
        lose(kube, upgrade.demo)
        create_from(kube, backup)
    elif event == "replace":
        replace(kube, upgrade.demo)
    else:
        kube.patch(upgrade.demo, {"status": None}, status=True)
    upgrade.held.clear()
    kube.run(upgrade.make()).settle()
    assert (upgrade.state, upgrade.done) == ((2, True), ALL) and len({run.id for run in upgrade.runs}) == 1


def test_going_back_undoes_last_first_and_a_second_try_is_another_run(kube):
    upgrade = Upgrade(kube, "check").start().aim(1)
    assert (upgrade.state, upgrade.done) == ((1, True), ["freeze 2", "uncheck 2", "thaw 2"])
    upgrade.aim(2)
    assert len({run.id for run in upgrade.runs}) == 2


def test_a_third_target_downgrades_nothing_on_the_way_and_the_source_heals_it(kube):
    upgrade = Upgrade(kube, "check").start()
    upgrade.held.add("freeze")
    upgrade.operator.writes.clear()
    before = kube.get(ConfigMap, "app")
    upgrade.aim(3)
    assert (kube.get(ConfigMap, "app"), upgrade.runs[-1].source, upgrade.runs[-1].target) == (before, 1, 3)
    assert upgrade.aim(1).state == (1, True)


def test_a_final_stage_is_finished_before_the_next_target(kube):
    upgrade = Upgrade(kube, "convert").start().aim(1)
    assert upgrade.state == (2, False)
    upgrade.release()
    assert (upgrade.state, upgrade.done) == ((1, True), [*ALL, *(each.replace("2", "1") for each in ALL)])


@pytest.mark.parametrize(
    ("held", "version", "undone"),
    [("check", 1, ["uncheck 2", "thaw 2"]), ("convert", 2, []), ("verify", 2, ["unverify 2"])],
)
def test_an_abort_reverts_nothing_past_a_final_stage_and_rests_until_the_target_changes(kube, held, version, undone):
    upgrade = Upgrade(kube, held).start()
    upgrade.done.clear()
    for run, state in (("another", (2, False)), (upgrade.runs[0].id, (version, True))):
        kube.patch(upgrade.demo, {"metadata": {"annotations": {"ctrlfwk.com/abort": run}}})
        upgrade.operator.settle()
        assert upgrade.state == state
    upgrade.release()
    assert upgrade.done == undone and "aborted" in ready(kube, upgrade.demo).message
    assert (upgrade.aim(3).state, upgrade.runs[-1].source) == ((3, True), version)


def test_a_deletion_undoes_what_it_can_and_is_not_held_up(kube):
    upgrade = Upgrade(kube, "check", "uncheck").start()
    kube.delete(upgrade.demo)
    kube.wait_until_gone(upgrade.demo)
    assert upgrade.done == ["freeze 2", "thaw 2"] and any("check of upgrade is not undone" in x for x in kube.log)


def test_a_plan_lists_the_stages_that_are_left_and_runs_none(kube):
    upgrade = Upgrade(kube, "check").start()
    upgrade.operator.stop()
    upgrade.runs.clear()
    for count, words in ((2, "run check, convert, verify."), (3, "undo check, deploy, freeze, and then run freeze, ")):
        kube.patch(upgrade.demo, {"spec": {"count": count}})
        plan = make_plan([upgrade.make()], Login(kube._cluster.kubeconfig, None), namespace=kube.namespace)
        assert f"It would {words}" in to_text(kube._cluster.call(plan))
    assert upgrade.runs == []


def test_the_job_of_a_run_that_is_given_up_goes_before_the_next_is_made(kube):
    def resources(ctx):
        upgrade = ProcedureBuilder(ctx, "upgrade").with_target(ctx.object.spec.count).with_initial(0)
        job = ResourceBuilder(ctx, Job).with_name(f"to-{upgrade.run.target}")
        job = job.with_mutator(lambda _: Job.from_wire({"spec": {"ttlSecondsAfterFinished": 0, "template": POD}}))
        return [upgrade.with_stage("migrate", job.build()).build()]

    operator = kube.run(reconciler(resources=resources, owns=(Job,)))
    for count in (1, 2):
        demo = gadget(kube, count=count)
        operator.settle()
        assert [each.name for each in kube.list(Job)] == [f"to-{count}"]
    kube.roll_out(kube.get(Job, "to-2"))
    kube.wait_for_ready(demo)
    assert kube.list(Job) == []


def test_a_procedure_waits_for_the_one_that_it_depends_on_and_keeps_its_memo(kube):
    def resources(ctx):
        def stage(ctx, run):
            run.memo["calls"] = run.memo.get("calls", 0) + 1
            calls.append(run.memo["calls"])
            return RequeueIn(0) if run.memo["calls"] < 3 else None

        first, second = (ProcedureBuilder(ctx, name).with_target(1).with_initial(0) for name in "ab")
        first = first.with_stage("count", stage).build()
        return [second.with_stage("then", lambda *_: calls.append("b")).with_depends_on(first).build(), first]

    calls = []
    kube.run(reconciler(resources=resources))
    kube.wait_for_ready(gadget(kube))
    assert calls == [1, 2, 3, "b"]


def test_an_owner_that_leaves_the_selector_in_mid_run_is_warned_of_and_measured_no_more(kube):
    upgrade = Upgrade(kube, "freeze")
    upgrade.make = lambda: reconciler(resources=upgrade.resources, owns=(ConfigMap,), selector="!off")
    upgrade.start(**PORTS)
    pages = Pages("\n".join(kube.log))
    kube.patch(upgrade.demo, {"metadata": {"labels": {"off": ""}}})
    kube.wait_until(lambda: "stage_seconds{" not in pages.get("/metrics")[1])
    assert any("LEAVE the procedure upgrade in its stage freeze" in line for line in kube.log)


def test_a_stage_does_not_end_while_its_child_is_paused(kube):
    def resources(ctx):
        upgrade = ProcedureBuilder(ctx, "upgrade").with_target(ctx.object.spec.count)
        app = config(ctx, upgrade.value_from("deploy")).with_can_be_paused().build()
        return [app, upgrade.with_stage("deploy", app).with_stage("drop", lambda *_: calls.append("drop")).build()]

    calls = []
    operator = kube.run(reconciler(resources=resources, owns=(ConfigMap,)))
    kube.wait_for_ready(gadget(kube))
    app = kube.patch(kube.get(ConfigMap, "app"), {"metadata": {"labels": {"ctrlfwk.com/pause": ""}}})
    operator.settle()
    demo = gadget(kube, count=2)
    operator.settle()
    assert calls == [] and "app is paused" in ready(kube, demo).message
    kube.patch(app, {"metadata": {"labels": {"ctrlfwk.com/pause": None}}})
    kube.wait_for_ready(demo)
    assert calls == ["drop"]


@pytest.mark.parametrize(("event", "then"), [("replace", "check 2"), ("restore", "check 2"), ("deletion", "thaw 2")])
def test_the_run_of_a_foreign_owner_is_remembered_through(kube, event, then):
    def resources(ctx):
        procedure = ProcedureBuilder(ctx, "upgrade").with_target(2).with_initial(1)
        procedure.with_stage("freeze", upgrade.work("freeze"), undo=upgrade.work("thaw"))
        return [procedure.with_stage("check", upgrade.work("check")).build()]

    def make():
        return reconciler(resources=resources, kind=ServiceAccount, selector="app", patches=(ServiceAccount,))

    upgrade, operator = Upgrade(kube, "check"), kube.run(make())
    owner = kube.apply(ServiceAccount(metadata={"labels": {"app": ""}}), "app")
    kube.wait_until(lambda: len(upgrade.runs) > 1)
    operator.stop()
    if event == "restore":
        backup = stored(kube, owner)
        lose(kube, owner)
        create_from(kube, backup)
    elif event == "replace":
        replace(kube, owner)
    else:
        kube.delete(owner)
    upgrade.held.clear()
    kube.run(make())
    kube.wait_until(lambda: then in upgrade.done)
    assert upgrade.done == ["freeze 2", then] and len({run.id for run in upgrade.runs}) == 1


@pytest.mark.parametrize("method", ["with_target", "with_initial"])
def test_a_new_object_does_not_start_at_the_value_of_a_secret(kube, method):
    def resources(ctx):
        upgrade = ProcedureBuilder(ctx, "upgrade").with_target(1)
        return [getattr(upgrade, method)(ctx.data.secret.text("password")).build()]

    def dependencies(ctx):
        return [DependencyBuilder(ctx, Secret).with_name("login").with_output("secret").build()]

    kube.apply(Secret(string_data={"password": (password := "correct-horse-battery")}), "login")
    kube.run(reconciler(dependencies=dependencies, resources=resources, reads=(Secret,), annotates=(Secret,)))
    assert "a Secret's value" in kube.wait_for_condition(demo := gadget(kube), status=False).message
    assert password not in str(stored(kube, demo))


def nothing(*_):
    pass


def remembering(value):
    return lambda it: it.with_initial(0).with_stage("a", lambda ctx, run: run.memo.update(kept=value(ctx)))


BAD = {
    "a name of its own": lambda it: it.with_stage("a", nothing).with_stage("a", nothing),
    "no stage of upgrade. Use one of: a": lambda it: it.value_from("b") and it.with_stage("a", nothing),
    "not plain data": lambda it: it.with_target({"password": SecretStr("x")}),
    "comes too late": lambda it: it.run and it.with_initial(0),
    "drop is_final": lambda it: it.with_stage("a", nothing, undo=nothing, is_final=True),
    "may have 4096": remembering(lambda _: "x" * 5000),
    "holds a Secret's value": remembering(lambda ctx: f"db://{ctx.data.secret.text('password')}"),
}


def test_bad_input_is_refused_with_the_cure(kube):
    def resources(ctx):
        return [BAD[ctx.object.spec.text](ProcedureBuilder(ctx, "upgrade").with_target(1)).build()]

    def dependencies(ctx):
        return [DependencyBuilder(ctx, Secret).with_name("login").with_output("secret").build()]

    kube.apply(Secret(string_data={"password": (password := "correct-horse-battery")}), "login")
    kube.run(reconciler(dependencies=dependencies, resources=resources, reads=(Secret,), annotates=(Secret,)))
    for number, words in enumerate(BAD):
        demo = gadget(kube, f"demo-{number}", text=words)
        assert words in kube.wait_for_condition(demo, status=False, reason="UsageError").message
        assert password not in str(stored(kube, demo))


STAGES = st.permutations("abcd").flatmap(lambda names: st.integers(0, 4).map(lambda n: names[:n]))
EVENTS = st.one_of(st.sampled_from(["move"] * 8 + ["crash", "abort"]), st.integers(0, 2), STAGES)


@settings(max_examples=300, derandomize=True)
@given(st.lists(EVENTS, max_size=60))
def test_the_decision_holds_through_crashes_and_changes_of_the_target_and_the_stages(events):
    progress, names, wanted, abort, ran, ids = Progress("first", 0, 0), "abcd", 1, None, set(), iter(range(999))
    for event in events:
        stages = {name: name == "c" for name in names}
        if event == "abort":
            abort = progress.id
        elif not isinstance(event, str):
            names, wanted = (names, event) if isinstance(event, int) else (event, wanted)
        elif move := decide(progress, stages, wanted, abort, str(next(ids))):
            if move.kind == "run":
                assert (progress.id, move.stage) not in ran and progress.value_from(move.stage) == progress.target
            if move.kind == "undo":
                assert move.stage == progress.begun[-1] != "c" and (not progress.final or progress.is_aborted)
            if wanted != progress.source and abort != progress.id and move.after.phase != "resting":
                changed = {name for name in names if move.after.value_from(name) != progress.value_from(name)}
                assert changed <= ({move.stage} if move.kind == "enter" or progress.is_aborted else set())
            if event == "move":
                ran |= {(progress.id, move.stage)} if move.kind == "run" else set()
                progress = PROCEDURES.decode(PROCEDURES.encode({"p": move.after}, ""), "")["p"]
    stages = {name: name == "c" for name in names}
    end = [progress, *(move.after for move in moves_left(progress, stages, wanted, abort))][-1]
    assert end.phase == "resting" and (end.is_aborted or {end.source, *map(end.value_from, names)} == {wanted})
