"""The guarantees that all features share. Each test has one owner for each case, of our own kind or a foreign one."""

import pytest

from ctrlfwk._client.auth.login import Login
from ctrlfwk._deploy.plan.planner import make_plan
from ctrlfwk._deploy.release import marks
from ctrlfwk._deploy.release.scope import scopes_of
from ctrlfwk._engine.primary.tags import tags_of
from ctrlfwk._runtime.cache.cache import Cache
from ctrlfwk.kinds import ConfigMap, Lease, Namespace, Secret, ServiceAccount
from ctrlfwk.testing._safety.trials.fault_injector import FaultSchedule
from tests.conformance.cases import CASES, THINGS, Case, DeclaredJob, make_reconciler
from tests.support.backups import create_from, lose, replace, stored
from tests.support.crashes import start_under_faults
from tests.support.gadgets import Gadget


class CrashAtEachEffect(FaultSchedule):
    def __init__(self, most):
        """With no limit on the crashes at one label, a step that takes two writes would never end."""
        super().__init__(None)
        self._most = most

    def visit(self, kind, label, *, is_write):
        seen = len(self.visits)
        super().visit(kind, label, is_write=is_write)
        return "after" if len(self.visits) > seen and self._counts[self.stage, kind, label] <= self._most else None


class Stage:
    """The owners, in a namespace of their own, and an operator that runs only when it is told to."""

    def __init__(self, kube, kind):
        kube.install(Gadget)
        self.kube, self.kind, self.home = kube, kind, kube.new_namespace()
        for thing in THINGS:
            kube.apply(Secret(), thing)
        self.cases = {name: case(kube) for name, case in CASES.items()}
        self.owners = [
            kube.apply(kind(metadata={"labels": {"case": name, "thing": "a"}}), name, namespace=self.home)
            for name in CASES
        ]

    def reconciler(self):
        return make_reconciler(self.kind, self.cases)

    def serve(self, schedule=None, past=None, until=lambda: True):
        """Run the operator until all is at rest, and start it again after each crash. Gives the last one's writes."""
        call = self.kube._cluster.call
        while True:
            tested = start_under_faults(self.kube, self.reconciler(), schedule or FaultSchedule(None), past)
            if past:
                self.kube.wait_until(lambda: call(tested.has_served_its_cache()), "the stale cache")  # noqa: B023
            call(tested.injector.release())

            def is_over(tested=tested):
                if tested.injector.is_dead:
                    return True
                if call(tested.operator._is_settled()) and not call(tested.is_failing()):
                    owners = self.kube.list(self.kind, namespace=self.home, selector="case")
                    has_played = [self._case(each).play_the_cluster(each) for each in owners]
                    return not any(has_played) and until()
                return False

            self.kube.wait_until(is_over, "the operator to come to rest")
            has_crashed = tested.injector.is_dead
            tested.stop()
            if not has_crashed:
                return tested.operator.writes

    def label(self, **labels):
        for owner in self.owners:
            self.kube.patch(owner, {"metadata": {"labels": labels}})

    def delete(self, owners=None, schedule=None):
        for owner in (owners := owners or self.owners):
            self.kube.delete(owner)
        self.serve(schedule, until=lambda: not any(stored(self.kube, each) for each in owners))
        self.kube.wait_until(lambda: not self.traces(owners), "the garbage collector")

    def traces(self, owners=None):
        found = {each.metadata.labels["case"]: self._case(each).traces(each) for each in owners or self.owners}
        return {name: things for name, things in found.items() if things}

    def effects(self, owners=None):
        names = {each.name: each.metadata.labels["case"] for each in owners or self.owners}
        counts = (each for case in self.cases.values() for each in case.effects.items())
        return {(names[owner], effect): count for (owner, effect), count in counts if owner in names}

    def records(self):
        """All that is ours on the owners, and the Leases that hold their records."""
        wires = filter(None, (stored(self.kube, each) for each in self.owners))
        marks = [
            (wire["metadata"]["name"], part)
            for wire in wires
            for part in (*wire["metadata"].get("annotations", ()), *wire["metadata"].get("finalizers", ()))
            + (("status",) if "ctrlfwk" in wire.get("status", ()) else ())
        ]
        marks += [("a", name) for name in self.kube.get(Secret, "a").metadata.finalizers]
        return sorted(marks), [each.name for each in self.kube.list(Lease)]

    def plan(self):
        login = Login(self.kube._cluster.kubeconfig, None)
        plan = self.kube._cluster.call(make_plan([self.reconciler()], login, namespace=self.home))
        assert [each.messages for each in plan.objects if each.outcome == "error"] == []
        return {each.key.name: {entry.state for entry in each.entries} for each in plan.objects if each.has_changes}

    def _case(self, owner):
        return self.cases[owner.metadata.labels["case"]]


def made(thing, chosen=lambda case: True):
    visible = (name for name, case in CASES.items() if case.traces not in (Case.traces, DeclaredJob.traces))
    return {name: {thing} for name in visible if chosen(CASES[name])}


def effects(times=1, ended=0):
    counts = {(name, effect): times for name, case in CASES.items() for effect in case.once}
    return counts | {(name, effect): ended for name, case in CASES.items() for effect in case.at_the_end if ended}


@pytest.fixture(params=[Gadget, ServiceAccount], ids=["own", "foreign"])
def fresh(kube, request):
    return Stage(kube, request.param)


@pytest.fixture
def stage(fresh):
    fresh.serve()
    assert (fresh.traces(), fresh.effects()) == (made("a"), effects())
    return fresh


def test_a_restart_writes_nothing_and_a_deletion_leaves_nothing(stage):
    assert stage.serve() == []
    stage.delete()
    assert (stage.effects(), stage.records()) == (effects(ended=1), ([], []))


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("fresh", "most"),
    [(Gadget, 1), *(pytest.param(kind, 6, marks=pytest.mark.soak) for kind in (Gadget, ServiceAccount))],
    ids=["own, once at each label", "own", "foreign"],
    indirect=["fresh"],
)
def test_a_crash_at_each_effect_loses_nothing(fresh, most):
    schedule = CrashAtEachEffect(most)
    schedule.stage = 0
    fresh.serve(schedule)
    assert (fresh.traces(), fresh.effects().keys()) == (made("a"), effects().keys())
    assert [count for (_, effect), count in fresh.effects().items() if effect == "completed"] == [1, 1]
    assert "the end of pinning a note" in [visit.label for visit in schedule.visits]
    before = fresh.effects()
    assert (fresh.serve(), fresh.effects()) == ([], before)

    schedule.stage = 1
    fresh.label(thing="b")
    fresh.serve(schedule)
    assert fresh.traces() == made("b")

    schedule.stage = 2
    fresh.delete(schedule=schedule)
    assert (fresh.effects().keys(), fresh.records()) == (effects(ended=1).keys(), ([], []))


def test_a_rename_leaves_only_the_new_name_and_what_is_declared_no_more_is_pruned(stage):
    stage.label(thing="b")
    stage.serve()
    assert (stage.traces(), stage.effects()) == (made("b"), effects(2))
    stage.label(thing=None)
    stage.serve()
    assert stage.traces() == {}
    marks, leases = stage.records()
    assert {name for name, part in marks if not part.startswith("inventory.")} == {"finalizer"} and len(leases) <= 1


def test_a_replace_repeats_nothing_and_forgets_nothing(stage):
    before = stage.records()
    for owner in stage.owners:
        replace(stage.kube, owner)
    stage.serve()
    assert (stage.traces(), stage.effects(), stage.records()) == (made("a"), effects(), before)
    stage.delete()
    assert stage.effects() == effects(ended=1)


def test_a_restore_repeats_nothing_and_forgets_nothing(stage):
    kube, before = stage.kube, stage.records()
    objects = [
        *stage.owners,
        *(each for kind in (ConfigMap, Secret) for each in kube.list(kind, namespace=stage.home)),
        *kube.list(Lease),
    ]
    backup = [stored(kube, each) for each in objects]
    for each in reversed(objects):
        lose(kube, each)
    stage.owners = [create_from(kube, wire) for wire in backup][: len(stage.owners)]
    stage.serve()
    assert (stage.traces(), stage.effects(), stage.records()) == (made("a"), effects(), before)
    stage.delete()
    assert (stage.effects(), stage.records()) == (effects(ended=1), ([], []))


def test_a_copy_inherits_nothing_and_takes_nothing_along(stage):
    copies = [create_from(stage.kube, stored(stage.kube, each), name=f"{each.name}-copy") for each in stage.owners]
    stage.serve()
    assert (stage.traces(copies), stage.effects(copies)) == (made("a"), effects())
    stage.delete(copies)
    assert (stage.traces(), stage.effects()) == (made("a"), effects())


def test_an_owner_that_leaves_the_selector_keeps_nothing_of_ours(stage):
    stage.label(case=None)
    stage.serve(until=lambda: stage.records() == ([], []))  # A filtered watch does not show them, so it cannot settle.
    assert (stage.traces(), stage.effects()) == (made("a", lambda case: case.outlasts_a_release), effects())


def test_the_release_command_leaves_nothing_of_ours(stage):
    async def release():
        namespaces = [stage.kube.namespace, stage.home]
        cache = Cache(stage.kube._cluster.api, namespaces=namespaces, tags_of=tags_of)
        await (done := marks.Release(cache, namespaces, print, dry_run=False)).run(scopes, None)
        return done.failures

    scopes = scopes_of([stage.reconciler()])
    assert stage.kube._cluster.call(release()) == 0
    assert (stage.traces(), stage.effects()) == (made("a", lambda case: case.outlasts_a_release), effects())
    assert stage.records() == ([], [])


def test_a_new_leader_with_a_stale_view_repeats_nothing_and_overwrites_nothing(fresh):
    past = fresh.kube.patch(fresh.kube.get(Secret, "b"), {"metadata": {"labels": {"a": "b"}}}).metadata.resource_version
    fresh.serve()
    before = fresh.records()
    fresh.serve(past=past)
    assert (fresh.traces(), fresh.effects(), fresh.records()) == (made("a"), effects(), before)


def test_the_deletion_of_the_namespace_cleans_up(stage):
    stage.kube.delete(home := stage.kube.get(Namespace, stage.home))
    stage.serve(until=lambda: not stored(stage.kube, home))
    assert (stage.traces(), stage.records()) == ({}, ([], []))
    # The namespace's own controller may delete a child before we do.
    assert stage.effects().keys() | {("hooks", "deleted")} == effects(ended=1).keys()


def test_a_plan_shows_what_would_be_made_and_pruned_and_does_neither(fresh):
    planned = [name for name, case in CASES.items() if case.is_planned]
    special = {"fields": {"update"}, "procedure": {"create", "update"}}
    assert fresh.plan() == {name: special.get(name, {"create"}) for name in planned}
    assert (fresh.traces(), fresh.effects(), fresh.records()) == ({}, {}, ([], []))
    fresh.serve()
    assert fresh.plan() == {}
    fresh.label(thing=None)
    assert fresh.plan() == {name: {"update" if name == "fields" else "prune"} for name in made("a") if name in planned}
    assert (fresh.traces(), fresh.effects()) == (made("a"), effects())
