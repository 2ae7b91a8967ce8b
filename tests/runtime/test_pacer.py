"""An author's slow, plain code leaves the event loop its turns, and is named."""

import asyncio
import itertools
import time

import pytest

from ctrlfwk import ResourceBuilder, steps
from ctrlfwk._runtime.controllers import pacer
from ctrlfwk.kinds import ConfigMap
from tests.support.gadgets import Gadget, gadget, reconciler


def children(mutator, concurrency=1):
    def resources(ctx):
        names = (f"{ctx.object.name}-{number}" for number in range(ctx.object.spec.count))
        return [ResourceBuilder(ctx, ConfigMap).with_name(name).with_mutator(mutator).build() for name in names]

    return reconciler(resources=resources, steps=lambda _: [steps.reconcile_resources(concurrency=concurrency)])


@pytest.mark.parametrize(("owners", "count", "concurrency"), [(4, 1, 1), (1, 4, 1), (1, 4, 4)])
def test_the_loop_turns_between_any_two_slow_mutators(kube, owners, count, concurrency):
    def slow(_):
        loop = asyncio.get_running_loop()
        story.append("mutator")
        loop.call_soon(story.append, "turn")
        time.sleep(1.5 * pacer.SLOW_SECONDS)
        return ConfigMap()

    story = []
    kube.install(Gadget)
    for number in range(owners):
        gadget(kube, f"g{number}", count=count)
    kube.run(children(slow, concurrency)).resync()
    assert story.count("mutator") >= 8 and ("mutator", "mutator") not in itertools.pairwise(story)


def test_the_function_that_holds_the_loop_is_named(kube, monkeypatch):
    def render(_):
        while not any("held up the whole operator" in line for line in kube.log) and time.monotonic() < deadline:
            time.sleep(0.01)
        return ConfigMap()

    deadline = time.monotonic() + 15
    monkeypatch.setattr(pacer, "_LOOK_SECONDS", 0.05)
    kube.run(children(render))
    kube.wait_for_ready(gadget(kube))
    assert sum(f"render ({__file__}:" in line for line in kube.log) == 1


async def test_work_that_is_cancelled_in_a_pause_unwinds():
    async def work():
        try:
            time.sleep(1.5 * pacer.SLOW_SECONDS)  # noqa: ASYNC251
            await asyncio.sleep(0)
        except asyncio.CancelledError:
            return "unwound"

    async def paced():
        return await pacer.Pacer().pace(work())

    task = asyncio.create_task(paced())
    for _ in range(2):
        await asyncio.sleep(0)
    task.cancel()
    assert await task == "unwound"
