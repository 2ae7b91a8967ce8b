"""A reconciler's lifespan, from before the first reconcile until after the last."""

import asyncio
import threading
from contextlib import asynccontextmanager

import pytest
from loguru import logger

from ctrlfwk import Step
from ctrlfwk._manager import engine
from ctrlfwk._runtime.tasks import overdue, supervisor
from ctrlfwk.kinds import Lease, Secret
from tests.support.gadgets import gadget, reconciler
from tests.support.replica import PORTS, Pages
from tests.support.scenes import logged


@pytest.fixture(autouse=True)
def short_pause(monkeypatch):
    monkeypatch.setattr(supervisor, "reconnect_delay", lambda failures: 0.05)


@pytest.mark.parametrize("decorate", [asynccontextmanager, lambda bare: bare])
def test_it_surrounds_the_selector_the_listener_and_every_reconcile(kube, decorate):
    story = []

    async def lifespan(client):
        story.append((await client.get(Secret, "dsn")).text("dsn"))
        yield
        story.append("closed")

    async def get_selector(client):
        story.append("selector")
        return ""

    async def listen(enqueue):
        try:
            await asyncio.Event().wait()
        finally:
            story.append("listener ended")

    async def work(ctx):
        story.append("began")
        await asyncio.sleep(0.3)
        story.append("ended")

    kube.apply(Secret(string_data={"dsn": "opened"}), "dsn")
    parts = {"lifespan": decorate(lifespan), "get_selector": get_selector, "listen": listen}
    operator = kube.run(reconciler(steps=lambda ctx: [Step("work", work)], **parts))
    gadget(kube)
    kube.wait_until(lambda: "began" in story)
    operator.stop()
    assert story == ["opened", "selector", "began", "ended", "listener ended", "closed"]


def test_while_it_fails_it_is_retried_readyz_fails_and_the_lease_is_left_to_others(kube):
    async def lifespan(client):
        dsn = (await client.get(Secret, "dsn")).text("dsn")
        if "wrong" in dsn:
            raise ConnectionError(f"cannot reach {dsn}")
        made.dsn = dsn
        yield

    def fail(ctx):
        raise ConnectionError(f"lost {made.dsn}")

    kube.apply(Secret(string_data={"dsn": "wrong-password"}), "dsn")
    made = reconciler(steps=lambda ctx: [Step("query", fail)], lifespan=lifespan)
    kube.run(made, leader_elect=True, **PORTS)
    pages, demo = Pages("\n".join(kube.log)), gadget(kube)
    kube.wait_until(lambda: len(logged(kube, "Made.lifespan failed: ConnectionError: cannot reach ***")) > 1)
    assert pages.get("/readyz") == (500, "Made.lifespan failed with ConnectionError, and will be tried again\n")
    assert not made.passes and not kube.list(Lease)

    kube.apply(Secret(string_data={"dsn": "right-password"}), "dsn")
    assert "lost ***" in kube.wait_for_condition(demo, status=False).message
    assert pages.get("/readyz")[0] == 200 and not logged(kube, "-password")


def test_one_whose_task_group_fails_pauses_the_reconciles_until_it_is_open_again(kube):
    state = {"broken": False}

    async def heartbeat():
        while not state["broken"]:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        raise ConnectionError

    async def lifespan(client):
        if state["broken"]:
            raise ConnectionRefusedError
        async with asyncio.TaskGroup() as group:
            beating = group.create_task(heartbeat())
            yield
            beating.cancel()

    made = reconciler(lifespan=lifespan)
    operator = kube.run(made)
    kube.wait_for_ready(gadget(kube, "first"))
    state["broken"] = True
    kube.wait_until(lambda: logged(kube, "failed: ConnectionRefusedError"))
    second = gadget(kube, "second")
    kube.wait_until(lambda: len(operator._engine.controllers[0].queue))
    assert "second" not in made.passes
    state["broken"] = False
    kube.wait_for_ready(second)


@pytest.mark.parametrize("stuck", ["entering", "leaving"])
def test_one_that_hangs_does_not_hold_up_the_exit(kube, monkeypatch, stuck):
    monkeypatch.setattr(engine, "_LIFESPAN_EXIT_SECONDS", 0.1)
    began = []

    async def lifespan(client):
        began.append(True)
        await asyncio.sleep(1000 * (stuck == "entering"))
        yield
        await asyncio.sleep(1000)

    operator = kube.run(reconciler(lifespan=lifespan), graceful_shutdown_timeout=0.1)
    kube.wait_until(lambda: began)
    operator.stop()
    assert bool(logged(kube, "Giving up on Made.lifespan")) == (stuck == "leaving")


@pytest.fixture
def impatience(monkeypatch):
    monkeypatch.setattr(overdue, "_FIRST_SECONDS", 0.05)


@pytest.mark.parametrize("holds_the_loop", [False, True])
@pytest.mark.parametrize(("part", "awaited"), [("lifespan", "lifespan to open"), ("get_selector", "selector of Made")])
def test_what_hangs_at_start_is_named_in_the_log_and_may_still_finish(kube, impatience, part, awaited, holds_the_loop):
    named = threading.Event()
    sink = logger.add(lambda line: named.set(), filter=lambda record: awaited in record["message"], level="WARNING")

    async def get_selector(client):
        named.wait(10) if holds_the_loop else await asyncio.to_thread(named.wait, 10)
        return ""

    async def lifespan(client):
        yield await get_selector(client)

    try:
        kube.run(reconciler(**{part: {"lifespan": lifespan, "get_selector": get_selector}[part]}))
        kube.wait_for_ready(gadget(kube))
    finally:
        logger.remove(sink)
    assert named.is_set()


def test_one_that_fails_and_then_hangs_as_it_closes_is_named_in_the_log_and_in_readyz(kube, impatience):
    async def heartbeat():
        await asyncio.sleep(0)
        raise ConnectionError

    async def lifespan(client):
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(heartbeat())
                yield
        finally:
            await asyncio.Event().wait()

    kube.run(reconciler(lifespan=lifespan), **PORTS)
    kube.wait_until(lambda: logged(kube, "Still waiting for Made.lifespan to close"))
    assert Pages("\n".join(kube.log)).get("/readyz") == (500, "Made.lifespan is closing\n")


def test_one_without_a_yield_is_told_what_to_be(kube):
    async def lifespan(client):
        """Its author took it for a start-up handler."""

    kube.run(reconciler(lifespan=lifespan))
    kube.wait_until(lambda: logged(kube, "Make it an `async def` with one `yield`"))
