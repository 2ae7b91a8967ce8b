import base64
import io
import pdb
import secrets
import threading
import time

import pytest

from ctrlfwk import CustomResource, Model, Reconciler, RequeueIn, ResourceBuilder, Step, UsageError
from ctrlfwk.kinds import (
    ClusterRole,
    ConfigMap,
    CustomResourceDefinition,
    Event,
    Job,
    Node,
    NodeStatus,
    ObjectMeta,
    ObjectReference,
    PolicyRule,
    RoleBinding,
    RoleRef,
    Secret,
)
from ctrlfwk.testing import Kube
from ctrlfwk.testing._clusters.address import Address
from ctrlfwk.testing._clusters.sweep import sweep


class NoteSpec(Model):
    pass


class Note(CustomResource, group="kube.test.ctrlfwk.com", version="v1"):
    spec: NoteSpec = NoteSpec()


class Notice(CustomResource, group="kube.test.ctrlfwk.com", version="v1", scope="Cluster"):
    spec: NoteSpec = NoteSpec()


class Keeper(Reconciler[Note]):
    owns = (ConfigMap,)

    def get_resources(self, ctx):
        return [ResourceBuilder(ctx, ConfigMap).with_name("kept").build()]


def doing(step):
    class Stepping(Reconciler[Note]):
        def get_steps(self, ctx):
            return [Step("step", step)]

    return Stepping()


JOB = """
    apiVersion: batch/v1
    kind: Job
    metadata: {name: once}
    spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: none}]}}}
"""


@pytest.mark.parametrize("settings", [{}, {"leader_elect": True}, {"shards": 2}], ids=str)
def test_the_generated_rules_are_enough(kube, settings):
    operator = kube.run(Keeper(), rbac=True, **settings)
    kube.wait_for_ready(kube.apply(Note(), "demo"))
    assert "create configmaps kept" in map(str, operator.writes)
    assert 403 not in {call.code for call in operator.calls}


def test_a_missing_rule_fails_the_wait_and_an_administrator_needs_none(kube):
    class Forgetful(Keeper):
        owns = ()

    operator = kube.run(Forgetful(), rbac=True)
    demo = kube.apply(Note(), "demo")
    with pytest.raises(AssertionError, match=r'(?s)lacks a rule.*cannot list resource "configmaps".*of Forgetful'):
        kube.wait_for_ready(demo, timeout=1e6)
    operator.stop()
    kube.run(Forgetful(), rbac=False)
    kube.wait_for_ready(demo)


def test_a_refused_delete_names_deletes_which_cures_it(kube):
    class Tidying(Reconciler[Note]):
        def get_steps(self, ctx):
            return [Step("tidy", self.tidy)]

        async def tidy(self, ctx):
            await ctx.client.delete(litter)

    class Allowed(Tidying):
        deletes = (ConfigMap,)

    litter, operator = kube.apply(ConfigMap(), "litter"), kube.run(Tidying(), rbac=True)
    with pytest.raises(AssertionError, match="Add the kind to `owns` or `deletes` of Tidying"):
        kube.wait_for_ready(kube.apply(Note(), "demo"))
    operator.stop()
    kube.run(Allowed(), rbac=True)
    kube.wait_until_gone(litter)


def test_a_status_that_the_test_gives_is_written_but_not_one_that_it_only_read(kube):
    node = kube.apply(Node(status=NodeStatus(capacity={"cpu": "2"})), kube.namespace)
    assert node.status.capacity == {"cpu": "2"}
    kube.apply(Node(status=NodeStatus(capacity={"cpu": "4"})), kube.namespace)
    node.metadata.resource_version = None
    assert kube.apply(node).status.capacity == {"cpu": "4"}


def test_garbage_is_collected_for_an_operator_that_has_no_crd(kube):
    class Paging(Reconciler[Secret]):
        name, owns = "paging", (ConfigMap,)

        def get_resources(self, ctx):
            return [ResourceBuilder(ctx, ConfigMap).with_name("page").build()]

    kube._cluster.embedded._processes.kill("kube-controller-manager")  # As before the run's first CRD.
    operator, owner = kube.run(Paging()), kube.apply(Secret(), "owner")
    page = kube.wait_until(lambda: kube.get(ConfigMap, "page"))
    operator.stop()
    kube.delete(owner)
    kube.wait_until_gone(page)


def test_advance_moves_the_time_that_a_step_sees(kube):
    seen = []

    class Looking(Reconciler[Note]):
        def get_steps(self, ctx):
            seen.append(ctx.now() - ctx.object.metadata.creation_timestamp)
            ctx.requeue_after(86400)
            return []

    operator = kube.run(Looking())
    kube.apply(Note(), "demo")
    operator.advance(86400)
    assert (seen[0].days, seen[-1].days) == (0, 1)


def test_a_refused_grant_is_told_in_short_with_the_verb_that_cures_it(kube):
    group = "rbac.authorization.k8s.io"
    binding = RoleBinding(role_ref=RoleRef(api_group=group, kind="ClusterRole", name="system:kube-scheduler"))

    class Granting(Reconciler[Note]):
        owns = (RoleBinding,)

        def get_resources(self, ctx):
            return [ResourceBuilder(ctx, RoleBinding).with_name("owners").with_mutator(lambda _: binding).build()]

    class Allowed(Granting):
        extra_rules = (
            PolicyRule(
                api_groups=[group], resources=["clusterroles"], resource_names=["system:kube-scheduler"], verbs=["bind"]
            ),
        )

    operator = kube.run(Granting(), rbac=True)
    demo = kube.apply(Note(), "demo")
    with pytest.raises(AssertionError) as failure:
        kube.wait_for_ready(demo, timeout=1e6)
    told = str(failure.value)
    assert "`bind`" in told and "`extra_rules` of Granting" in told and "`owns`" not in told
    assert len(told.splitlines()) < 12
    message = kube.wait_for_condition(demo, status=False, reason="Forbidden").message
    assert "`extra_rules` of Granting" in message and "`bind`" in message
    operator.stop()
    kube.run(Allowed(), rbac=True)
    kube.wait_for_ready(demo)


def test_an_operator_that_dies_fails_the_wait_with_its_error(kube):
    told = threading.Event()

    class Dying(Keeper):
        async def get_selector(self, client):
            while not told.is_set():
                await client.get(ClusterRole, "view")
            raise LookupError("no selector")

    kube.run(Dying())
    told.set()
    with pytest.raises(LookupError, match="no selector"):
        kube.wait_until(lambda: False, timeout=1e6)


def test_a_failed_wait_shows_conditions_events_and_lines_but_no_secret(kube):
    value = secrets.token_hex(8)
    kube.apply(Secret(string_data={"key": value}), "unread")

    def leak(ctx):
        ctx.log.info("Trying {}", value)
        return RequeueIn(30, f"The door refuses {value}")

    operator = kube.run(doing(leak))
    demo = kube.apply(Note(), "demo")
    kube.wait_for_condition(demo, status=False)
    operator.settle()
    with pytest.raises(AssertionError) as failure:
        kube.wait_for_ready(demo, timeout=0)
    conditions, _, rest = str(failure.value).partition("Events:")
    events, _, lines = rest.partition("The operator's last lines:")
    assert "Ready=False" in conditions and "The door refuses ***" in conditions
    assert "The door refuses ***" in events and "Trying ***" in lines
    assert value not in str(failure.value) and base64.b64encode(value.encode()).decode() not in str(failure.value)


def test_time_at_a_breakpoint_does_not_count(kube):
    at_prompt, resume = threading.Event(), threading.Event()

    class Keyboard:
        def readline(self):
            at_prompt.set()
            resume.wait()
            return "continue\n"

    def step(ctx):
        debugger = pdb.Pdb(stdin=Keyboard(), stdout=io.StringIO(), nosigint=True, readrc=False)
        debugger.use_rawinput = False
        debugger.set_trace()
        return

    kube.run(doing(step))
    demo = kube.apply(Note(), "demo")
    kube.wait_until(at_prompt.is_set)
    until = time.monotonic() + 0.3
    try:
        kube.wait_until(lambda: time.monotonic() > until, timeout=0.01)
    finally:
        resume.set()
    kube.wait_for_ready(demo)


def test_advance_fires_a_requeue_only_once_it_is_due(kube):
    passes = []
    operator = kube.run(doing(lambda ctx: passes.append(1) or RequeueIn(3600)))
    kube.apply(Note(), "demo")
    operator.advance(1800)
    assert len(passes) == 1
    operator.advance(1800)
    assert len(passes) == 2


def test_settings_come_from_the_keywords_alone(kube, monkeypatch):
    monkeypatch.setenv("CTRLFWK_SHARDS", "not a number")
    monkeypatch.setenv("CTRLFWK_LEADER_ELECT", "true")
    monkeypatch.setenv("CTRLFWK_LOGLEVEL", "debug")
    settings = kube.run(Keeper(), max_concurrent_reconciles=3)._engine.settings
    assert (settings.shards, settings.leader_elect, settings.max_concurrent_reconciles) == (1, False, 3)
    with pytest.raises(UsageError, match="leader_elekt"):
        kube.run(Keeper(), leader_elekt=True)


def test_what_a_test_made_outside_its_namespaces_goes_and_what_it_only_changed_stays(kube):
    class Granting(Reconciler[Notice]):
        def get_resources(self, ctx):
            return [ResourceBuilder(ctx, ClusterRole).with_name(ctx.custom_resource.name).with_retain().build()]

    earlier = kube.apply(ClusterRole(), f"{kube.namespace}-earlier")
    with Kube(kube._cluster) as inner:
        inner.run(Granting())
        held = Notice(metadata=ObjectMeta(name=inner.namespace, finalizers=["test.ctrlfwk.com/never"]))
        inner.wait_for_ready(inner.apply(held))
        inner.apply(ClusterRole(metadata=ObjectMeta(name=earlier.name, labels={"touched": "yes"})))
        assert kube.get(ClusterRole, held.name)
    assert kube.get(Notice, held.name) is None and kube.get(ClusterRole, held.name) is None
    assert kube.get(ClusterRole, earlier.name)


def test_roll_out_writes_the_status_only_where_no_kubelet_would(kube, monkeypatch):
    (job,) = kube.apply_yaml(JOB)
    with monkeypatch.context() as patch:
        patch.setattr(kube._cluster, "has_nodes", True)
        patch.setattr(kube._cluster, "timeout", 0)
        with pytest.raises(AssertionError, match="Waited 0 s for Job once"):
            kube.roll_out(job)
    kube.roll_out(job)
    assert kube.get(Job, "once").status.succeeded == 1


def test_kinds_that_are_refused_do_not_break_the_cleanup(kube):
    class Old(CustomResource, group="refused.test.ctrlfwk.com", version="v1alpha1", kind="New"):
        spec: str

    class New(CustomResource, group="refused.test.ctrlfwk.com", version="v1"):
        spec: int

    with Kube(kube._cluster) as inner, pytest.raises(UsageError, match="conversion webhook"):
        inner.install(Old, New)


def test_the_cleanup_of_many_objects_takes_few_connections(kube, monkeypatch):
    api, in_flight, most = kube._cluster.api, set(), []

    async def request(*args, send=api.request, **options):
        in_flight.add(args)
        most.append(len(in_flight))
        try:
            return await send(*args, **options)
        finally:
            in_flight.remove(args)

    monkeypatch.setattr(api, "request", request)
    kube._cluster.call(
        sweep(api, {f"{n}": Address("/api/v1", "configmaps", kube.namespace, f"{n}") for n in range(200)})
    )
    assert len(most) == 200 and max(most) < 50


def test_a_crd_that_a_test_has_deleted_is_installed_anew(kube):
    class Memo(CustomResource, group="kube.test.ctrlfwk.com", version="v1"):
        pass

    kube.install(Memo)
    crd = kube.get(CustomResourceDefinition, "memos.kube.test.ctrlfwk.com")
    kube.delete(crd)
    kube.wait_until_gone(crd)
    kube.install(Memo)
    assert kube.apply(Memo(), "again").metadata.uid


def test_a_test_may_end_with_the_crd_of_its_objects_deleted(request):
    class Slip(CustomResource, group="slips.test.ctrlfwk.com", version="v1", scope="Cluster"):
        pass

    with Kube(request.getfixturevalue("_ctrlfwk_cluster"), rbac=False) as kube:
        kube.install(Slip)
        assert kube.apply(Slip(), "slip").metadata.uid
        crd = kube.get(CustomResourceDefinition, "slips.slips.test.ctrlfwk.com")
        kube.delete(crd)
        kube.wait_until_gone(crd)


def test_events_are_found_for_an_object_that_names_no_namespace(kube):
    kube.apply(Event(involved_object=ObjectReference(kind="ConfigMap", name="page", namespace=kube.namespace)), "news")
    assert [event.name for event in kube.events(ConfigMap(metadata=ObjectMeta(name="page")))] == ["news"]


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda kube: kube.roll_out(kube.get(Job, "late")), "wait_until"),
        (lambda kube: kube.wait_for_ready(kube.get(Job, "late")), "wait_until"),
        (lambda kube: kube.wait_until_gone(None), "wait_until"),
        (lambda kube: kube.patch(None, {}), "wait_until"),
        (lambda kube: kube.delete(None), "wait_until"),
        (lambda kube: kube.events(None), "wait_until"),
        (lambda kube: kube.apply({"kind": "Secret"}, "demo"), "given a dict.*apply_yaml"),
        (lambda kube: kube.apply(Secret, "demo"), "given the class Secret"),
        (lambda kube: kube.apply(Secret()), "The Secret has no name"),
        (lambda kube: kube.wait_for_ready(Note()), "The Note has no name.*use the object that it gives"),
        (lambda kube: kube.apply_yaml("deploy/job.yaml"), r"Path\('deploy/job.yaml'\)"),
    ],
)
def test_a_mistake_in_a_call_is_named(kube, mistake, advice):
    with pytest.raises(UsageError, match=advice):
        mistake(kube)


def test_apply_and_apply_yaml_take_a_namespace(kube):
    other, wanted = kube.new_namespace(), ConfigMap(data={"a": "b"})
    assert kube.apply(wanted, "one", namespace=other).namespace == other and not wanted.namespace
    head = "apiVersion: v1\nkind: ConfigMap\nmetadata:"
    text = f"{head} {{name: two}}\n---\n{head} {{name: three, namespace: {kube.namespace}}}"
    applied = kube.apply_yaml(text, namespace=other)
    assert [each.namespace for each in applied] == [other, kube.namespace]
