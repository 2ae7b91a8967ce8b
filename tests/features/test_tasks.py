"""`steps.task`: one long task for each object, which lives as long as this replica serves that generation."""

import asyncio
import contextlib
import gc
import weakref

import pytest

from ctrlfwk import EarlyReturn, Reconciler, Step, TerminalError, UsageError, steps
from ctrlfwk._runtime.tasks import pool as tasks
from ctrlfwk._runtime.tasks import supervisor
from ctrlfwk.kinds import ConfigMap, ObjectMeta, Secret
from tests.support.gadgets import gadget, live, reconciler
from tests.support.leaderships import Names
from tests.support.replica import PORTS, QUICK_LEASE, Pages
from tests.support.scenes import logged


class Story(list):
    """What the tasks of one operator did. Each takes a moment to unwind."""

    async def follow(self, task):
        self.task, name = task, f"{task.object.name} {task.object.metadata.generation}"
        self.append(f"start {name}")
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.05)
            self.append(f"end {name}")

    def reconciler(self, *before, **attributes):
        return reconciler(steps=lambda ctx: [*before, steps.task("follow", self.follow)], **attributes)


def running(fn):
    return reconciler(steps=lambda ctx: [steps.task("follow", fn)])


def test_a_cancelled_task_is_freed_without_the_garbage_collector(kube):
    async def follow(_):
        started.append(weakref.ref(asyncio.current_task()))
        await asyncio.Event().wait()

    started = []
    kube.run(running(follow))
    gc.disable()
    try:
        ready = kube.wait_for_ready(gadget(kube))
        kube.wait_until(lambda: started)
        kube.delete(ready)
        kube.wait_until(lambda: [task() for task in started] == [None])
    finally:
        gc.enable()


def test_it_starts_once_takes_no_slot_and_no_finalizer_and_ends_before_its_successor(kube):
    story = Story()
    operator = kube.run(story.reconciler(), max_concurrent_reconciles=1, **PORTS)
    a = kube.wait_for_ready(gadget(kube, "a"))
    kube.wait_for_ready(gadget(kube, "b"))
    operator.resync()
    assert story == ["start a 1", "start b 1"] and not a.metadata.finalizers and not a.metadata.annotations
    pages = Pages("\n".join(kube.log))
    assert pages.total("ctrlfwk_tasks_running", controller="gadget", step="follow") == 2

    kube.wait_for_ready(kube.patch(a, {"spec": {"count": 2}}))
    assert story[2:] == ["end a 1", "start a 2"]
    kube.delete(a)
    kube.wait_until(lambda: pages.total("ctrlfwk_tasks_running") == 1)
    operator.stop()
    assert story[4:] == ["end a 2", "end b 1"]


@pytest.mark.parametrize(
    "patch",
    [
        {"metadata": {"labels": {"picked": None}}},
        {"metadata": {"labels": {"ctrlfwk.com/pause": ""}}},
        {"metadata": {"labels": {"quiet": ""}}},
        {"spec": {"text": "blocked"}},
    ],
    ids=["released", "paused", "no longer declared", "a new generation that does not reach it"],
)
def test_it_is_cancelled_when_the_object_wants_it_no_more(kube, patch):
    story = Story()

    def declared(ctx):
        gate = Step("gate", lambda ctx: EarlyReturn() if ctx.custom_resource.spec.text else None)
        return [] if "quiet" in ctx.custom_resource.metadata.labels else [gate, steps.task("follow", story.follow)]

    operator = kube.run(reconciler(steps=declared, selector="picked"))
    kube.patch(kube.wait_for_ready(gadget(kube, labels={"picked": ""})), patch)
    kube.wait_until(lambda: len(story) > 1)
    operator.settle()
    assert story == ["start demo 1", "end demo 1"]


def test_it_ends_before_the_cleanup_and_before_the_lifespan(kube):
    story = Story()

    async def lifespan(client):
        yield
        story.append("closed")

    cleanup = steps.finalizer("outside", lambda ctx: story.append("cleanup"))
    operator = kube.run(story.reconciler(cleanup, lifespan=lifespan))
    a = kube.wait_for_ready(gadget(kube, "a"))
    kube.wait_for_ready(gadget(kube, "b"))
    kube.delete(a)
    kube.wait_until_gone(a)
    operator.stop()
    assert story[2:] == ["end a 1", "cleanup", "end b 1", "closed"]


def test_it_sees_the_current_object_writes_and_asks_for_a_reconcile(kube):
    story, notes = Story(), ["first"]

    async def note(ctx):
        ctx.custom_resource.status.note = notes[-1]

    operator = kube.run(story.reconciler(Step("note", note)))
    demo = kube.wait_for_ready(gadget(kube))
    kube.patch(demo, {"metadata": {"labels": {"tier": "gold"}}})
    operator.settle()
    notes.append("second")
    story.task.enqueue()
    kube.wait_for(demo, lambda now: now.status.note == "second")
    operator.settle()
    assert story.task.object == live(kube, demo) and story == ["start demo 1"]


def test_one_that_raises_is_started_again_and_its_secrets_are_masked(kube, monkeypatch):
    pauses, endings = [], [None, SystemExit, asyncio.CancelledError, ConnectionError]
    monkeypatch.setattr(supervisor, "reconnect_delay", lambda failures: pauses.append(failures) or 0)

    async def follow(task):
        password = (await task.client.get(Secret, "login")).text("password")
        if ending := endings.pop():
            raise ending(password)
        await task.client.apply(ConfigMap(metadata=ObjectMeta(name="done")))

    kube.apply(Secret(string_data={"password": "correct-horse"}), "login")
    operator = kube.run(running(follow), **PORTS)
    gadget(kube)
    kube.wait_until(lambda: kube.get(ConfigMap, "done"))
    operator.resync()  # One that has returned stays ended.
    assert pauses == [1, 2, 3] and Pages("\n".join(kube.log)).total("ctrlfwk_task_failures_total") == 3
    assert logged(kube, f"[gadget {kube.namespace}/demo follow] The task failed: ConnectionError: ***")
    assert not logged(kube, "correct-horse")


def test_a_terminal_error_ends_it_until_the_next_generation(kube, monkeypatch):
    monkeypatch.setattr(supervisor, "reconnect_delay", lambda failures: 0)
    starts = []

    async def follow(task):
        starts.append(task.object.spec.count)
        raise TerminalError("no such stream")

    operator = kube.run(running(follow))
    demo = kube.wait_for_ready(gadget(kube))
    operator.resync()
    kube.wait_for_ready(kube.patch(demo, {"spec": {"count": 2}}))
    assert starts == [1, 2]


def test_one_that_ignores_its_cancellation_holds_up_no_deletion_and_writes_no_more(kube, monkeypatch):
    monkeypatch.setattr(tasks, "_UNWIND_SECONDS", 0.1)
    go_on = asyncio.Event()

    async def follow(task):
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await go_on.wait()
        await task.client.apply(ConfigMap(metadata=ObjectMeta(name="late")))

    declared = [steps.finalizer("outside", lambda ctx: None), steps.task("follow", follow)]
    operator = kube.run(reconciler(steps=lambda ctx: declared))
    kube.delete(demo := kube.wait_for_ready(gadget(kube)))
    kube.wait_until_gone(demo)
    kube._cluster._loop.call_soon_threadsafe(go_on.set)
    operator.stop()
    assert logged(kube, "The task follow has ignored its cancellation") and not kube.get(ConfigMap, "late")


def test_changed_returns_only_once_it_has_ended_and_it_starts_again_with_the_object(kube):
    story, names = Story(), Names("demo")
    kube.run(story.reconciler(), leadership=names)
    kube.wait_for_ready(gadget(kube))
    names.set(kube)
    assert story == ["start demo 1", "end demo 1"]
    names.set(kube, "demo")
    kube.wait_until(lambda: story[2:] == ["start demo 1"])


def test_an_object_that_is_regained_at_once_waits_for_the_end_of_its_earlier_task(kube):
    story = Story()
    scheduler = kube.run(story.reconciler())._engine.scheduler
    kube.wait_for_ready(gadget(kube))
    kube._cluster._loop.call_soon_threadsafe(lambda: (scheduler.lose(0), scheduler.gain(0)))
    kube.wait_until(lambda: len(story) == 3)
    assert story == ["start demo 1", "end demo 1", "start demo 1"]


def test_it_is_cancelled_when_the_lease_is_lost(proxy, kube):
    story = Story()
    kube.run(story.reconciler(), kubeconfig=proxy.kubeconfig, leader_elect=True, **QUICK_LEASE)
    kube.wait_for_ready(gadget(kube))
    refusal = proxy.answer("/leases", 503)
    kube.wait_until(lambda: story[1:] == ["end demo 1"])
    refusal.lift()
    kube.wait_until(lambda: story[2:] == ["start demo 1"])


def test_it_moves_with_its_shard_and_never_runs_twice(kube):
    story, settings = Story(), {"shards": 2, "shard_scope": lambda key: key.name, **QUICK_LEASE}
    kube.run(story.reconciler(), **settings)
    for name in "ad":  # One in each shard.
        kube.wait_for_ready(gadget(kube, name))
    kube.run(story.reconciler(), **settings)
    kube.wait_until(lambda: len(story) == 4)
    assert story[2:] in (["end a 1", "start a 1"], ["end d 1", "start d 1"])


def test_a_foreign_object_gets_one_too(kube):
    story = Story()

    class Follower(Reconciler[ConfigMap]):
        def get_steps(self, ctx):
            return [steps.task("follow", story.follow)]

    operator = kube.run(Follower())
    config = kube.apply(ConfigMap(data={"a": "1"}), "demo")
    operator.settle()
    kube.patch(config, {"data": {"a": "2"}})
    operator.settle()
    assert story.task.object.data == {"a": "2"} and len(story) == 1
    kube.delete(config)
    kube.wait_until(lambda: len(story) == 2)
    assert not operator.writes


def test_a_plain_function_is_refused():
    with pytest.raises(UsageError, match="must be an `async def`"):
        steps.task("follow", running)
