"""The author's code that runs beside the reconciles ends in odd ways."""

import asyncio
import sys

import pytest

from ctrlfwk import Manager, ResourceBuilder, Settings, Step
from ctrlfwk._manager import engine
from ctrlfwk._runtime.tasks import supervisor
from ctrlfwk.kinds import ConfigMap, Lease
from tests.support.gadgets import Gadget, gadget, reconciler
from tests.support.scenes import logged


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    for module in (engine, supervisor):
        monkeypatch.setattr(module, "reconnect_delay", lambda failures: 0)


def test_a_listener_that_fails_while_it_is_stopped_does_not_hold_up_the_exit(kube):
    starts = []

    async def listen(enqueue):
        starts.append(enqueue)
        if len(starts) == 1:
            try:
                await asyncio.Event().wait()
            finally:
                raise ConnectionError("cannot say goodbye to the broker")

    operator = kube.run(reconciler(listen=listen))
    kube.wait_until(lambda: starts)
    operator.stop()
    assert len(starts) == 1 and logged(kube, "cannot say goodbye")


def test_a_listener_that_meets_a_stray_cancellation_starts_again(kube):
    starts = []

    async def listen(enqueue):
        starts.append(enqueue)
        if len(starts) == 1:
            raise asyncio.CancelledError  # As from a future that its library has cancelled.

    kube.run(reconciler(listen=listen))
    kube.wait_until(lambda: len(starts) == 2)
    assert logged(kube, "listen failed: CancelledError")


def test_a_listener_whose_task_group_fails_starts_again(kube):
    starts = []

    async def fail():
        raise ConnectionError

    async def listen(enqueue):
        starts.append(enqueue)
        if len(starts) == 1:
            async with asyncio.TaskGroup() as group:  # Before Python 3.13 it leaves its task marked as cancelled.
                group.create_task(fail())

    kube.run(reconciler(listen=listen))
    kube.wait_until(lambda: len(starts) == 2)
    assert logged(kube, "listen failed: ConnectionError")


def test_a_selector_that_meets_a_stray_cancellation_is_asked_again(kube):
    endings = [asyncio.CancelledError()]

    async def get_selector(client):
        if endings:
            raise endings.pop()
        return ""

    kube.run(reconciler(get_selector=get_selector))
    kube.wait_for_ready(gadget(kube))
    assert logged(kube, "Cannot work out the selector")


@pytest.mark.parametrize("ending", [ConnectionError, asyncio.CancelledError])
def test_a_host_program_that_fails_or_is_cancelled_still_gives_up_the_lease(kube, embedded, ending):
    def holder():
        lease = kube.get(Lease, "host")
        return lease and lease.spec.holder_identity

    async def host():
        election = {"leader_elect": True, "leader_election_id": "host", "leader_election_namespace": kube.namespace}
        settings = Settings(kubeconfig=embedded.kubeconfig, namespace=kube.namespace, **election)
        async with Manager(reconciler(), settings=settings):
            await asyncio.to_thread(kube.wait_until, holder)
            if ending is ConnectionError:
                raise ending
            asyncio.current_task().cancel()
            await asyncio.Event().wait()

    kube.install(Gadget)
    with pytest.raises(ending):
        asyncio.run(host())
    assert not holder()


async def leave(_):
    sys.exit(3)


async def leave_in_a_task(_):
    await asyncio.gather(leave(None))


async def leave_in_a_task_group(_):
    async with asyncio.TaskGroup() as group:
        group.create_task(leave(None))


@pytest.mark.parametrize("step", [leave, leave_in_a_task, leave_in_a_task_group])
def test_an_exit_in_an_async_step_is_that_steps_error(kube, step):
    kube.run(reconciler(steps=lambda ctx: [Step("work", step)] if ctx.custom_resource.name == "bad" else []))
    assert "SystemExit(3)" in kube.wait_for_condition(gadget(kube, "bad"), status=False).message
    kube.wait_for_ready(gadget(kube, "good"))


@pytest.mark.parametrize("where", ["steps", "resources", "mutator"])
def test_an_exit_in_a_declaration_is_reported_on_the_object(kube, where):
    def mutated(ctx):
        return [ResourceBuilder(ctx, ConfigMap).with_name("page").with_mutator(lambda _: sys.exit(3)).build()]

    kube.run(reconciler(**{"resources": mutated} if where == "mutator" else {where: lambda ctx: sys.exit(3)}))
    assert "SystemExit: 3" in kube.wait_for_condition(gadget(kube), status=False).message


def test_an_exit_in_a_listener_starts_it_again(kube):
    endings = [leave, leave_in_a_task]

    async def listen(enqueue):
        if endings:
            await endings.pop()(None)

    kube.run(reconciler(listen=listen))
    kube.wait_until(lambda: len(logged(kube, "listen failed: SystemExit: 3")) == 2)


def test_a_reconciler_keeps_to_its_own_concurrency(kube):
    running, peaks = set(), []

    async def work(ctx):
        running.add(ctx.custom_resource.name)
        peaks.append(len(running))
        await asyncio.sleep(0.05)
        running.remove(ctx.custom_resource.name)

    kube.install(Gadget)
    gadgets = [gadget(kube, f"g{number}") for number in range(6)]
    kube.run(reconciler(steps=lambda ctx: [Step("work", work)], max_concurrent_reconciles=2))
    for each in gadgets:
        kube.wait_for_ready(each)
    assert max(peaks) == 2
