"""An election or a scope of the author's own."""

import asyncio
import threading

import pytest

from ctrlfwk import Manager, Step, UsageError
from ctrlfwk._runtime.tasks import overdue, supervisor
from ctrlfwk.kinds import ConfigMap, ObjectMeta
from tests.support.gadgets import gadget, reconciler
from tests.support.leaderships import Names
from tests.support.replica import PORTS, Pages
from tests.support.scenes import logged


def test_only_what_it_serves_is_reconciled_and_a_change_wakes_only_what_was_gained(kube):
    made, names = reconciler(), Names("a")
    operator = kube.run(made, leadership=names)
    a, b = gadget(kube, "a"), gadget(kube, "b")
    kube.wait_for_ready(a)
    operator.settle()
    assert set(made.passes) == {"a"}

    made.passes.clear()
    names.set(kube, "a", "b")
    kube.wait_for_ready(b)
    operator.settle()
    assert set(made.passes) == {"b"}

    names.set(kube, "b")
    kube.patch(a, {"spec": {"count": 2}})
    operator.settle()
    assert "a" not in made.passes
    names.set(kube, "a")
    kube.wait_for_ready(a)


def test_changed_returns_only_when_the_work_has_ended_and_its_writes_are_fenced(kube, monkeypatch):
    monkeypatch.setattr(overdue, "_FIRST_SECONDS", 0.05)
    entered, release, story = threading.Event(), threading.Event(), []

    def work(ctx):
        entered.set()
        release.wait()
        story.append("thread ended")

    names = Names("a")
    operator = kube.run(reconciler(steps=lambda ctx: [Step("work", work)]), leadership=names)
    gadget(kube, "a")
    kube.wait_until(entered.is_set)
    names.names = set()
    change = asyncio.run_coroutine_threadsafe(names.changed(), kube._cluster._loop)
    change.add_done_callback(lambda _: story.append("changed"))
    kube.wait_until(lambda: not operator._engine.scheduler.in_flight()[0].is_running)
    kube.wait_until(lambda: logged(kube, "Still waiting for a reconcile or a task to end"))
    release.set()
    kube.wait_until(lambda: len(story) == 2)
    assert story == ["thread ended", "changed"] and not operator.writes


def test_a_write_is_fenced_even_before_changed_is_called(kube):
    async def work(ctx):
        names.names = set()
        await ctx.client.apply(ConfigMap(metadata=ObjectMeta(name="late")))

    names = Names("a")
    operator = kube.run(reconciler(steps=lambda ctx: [Step("work", work)]), leadership=names)
    gadget(kube, "a")
    kube.wait_until(lambda: logged(kube, "no longer serves the object"))
    assert not operator.writes


def test_run_outlives_the_last_reconcile(kube):
    async def work(ctx):
        names.story.append("began")
        await asyncio.sleep(0.3)
        names.story.append("ended")

    names = Names("a")
    operator = kube.run(reconciler(steps=lambda ctx: [Step("work", work)]), leadership=names)
    gadget(kube, "a")
    kube.wait_until(lambda: names.story)
    operator.stop()
    assert names.story == ["began", "ended", "run ended"]


def test_after_run_fails_nothing_is_served_until_it_says_so_again(kube, monkeypatch):
    monkeypatch.setattr(supervisor, "reconnect_delay", lambda failures: 0)

    class Flaky(Names):
        async def run(self, changed):
            if not self.story:
                self.story.append("failed")
                raise ConnectionError("the lock service is away")
            await super().run(changed)

    made, names = reconciler(), Flaky("a")
    operator = kube.run(made, leadership=names, **PORTS)
    kube.wait_until(lambda: logged(kube, "Flaky.run failed: ConnectionError"))
    a, pages = gadget(kube, "a"), Pages("\n".join(kube.log))
    operator.settle()
    assert not made.passes and pages.get("/readyz")[0] == 500
    names.set(kube, "a")
    kube.wait_for_ready(a)
    assert pages.get("/readyz")[0] == 200


def test_a_fixed_scope_needs_no_run_and_an_object_for_which_it_fails_is_not_served(kube):
    class Even:
        async def run(self, changed):
            """Nothing changes."""

        def serves(self, gvk, key):
            return gvk.kind == "Gadget" and int(key.name) % 2 == 0

    made = reconciler()
    operator = kube.run(made, leadership=Even())
    for name in ("1", "2", "x", "y"):
        gadget(kube, name)
    operator.settle()
    assert set(made.passes) == {"2"} and len(logged(kube, "Leadership.serves failed")) == 1


def test_a_mistaken_leadership_is_refused(kube):
    with pytest.raises(UsageError, match="is no Leadership"):
        Manager(reconciler(), leadership=Names)
    with pytest.raises(UsageError, match="Drop --leader-elect"):
        kube.run(reconciler(), leadership=Names(), leader_elect=True)
