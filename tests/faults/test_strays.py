"""An object has left the selector, so a filtered watch shows it no more, and its first reconcile does not let it go."""

import asyncio

import pytest

from ctrlfwk import steps
from tests.support.gadgets import gadget, live, reconciler
from tests.support.wiretap import Wiretap

pytestmark = pytest.mark.usefixtures("quick_reconnect")
LEAVE = {"metadata": {"labels": {"mine": None}}}


def with_cleanup(cleanup=lambda ctx: None):
    return reconciler(steps=lambda _: [steps.finalizer("outside", cleanup)], selector="mine")


def test_a_cleanup_that_takes_several_passes_is_seen_through(proxy, kube):
    is_done = False
    operator = kube.run(with_cleanup(lambda ctx: is_done), kubeconfig=proxy.kubeconfig)
    demo = kube.wait_for_ready(gadget(kube, labels={"mine": ""}))
    kube.delete(demo)
    kube.patch(demo, LEAVE)
    operator.settle()
    # A list, like any bookmark, ends what the cache had learnt from replies.
    proxy.expire(r"gadgets\?.*watch=true")
    proxy.cut("watch=true")
    kube.wait_until(lambda: not any(each.store.overlay() for each in operator._engine.cache.informers()))
    is_done = True
    operator.advance(30)
    assert live(kube, demo) is None


def test_an_edit_during_the_release_does_not_end_it(kube):
    edits = []

    async def edit_first(request):
        if request.method == "PATCH" and edits:
            await asyncio.to_thread(kube.patch, demo, edits.pop())

    operator = kube._run([with_cleanup()], {}, Wiretap(edit_first).wrap)
    demo = kube.wait_for_ready(gadget(kube, labels={"mine": ""}))
    edits.append({"spec": {"count": 2}})
    kube.patch(demo, LEAVE)
    operator.advance(30)
    assert not edits and not live(kube, demo).metadata.finalizers
    operator.advance(30)
    operator.clear()
    operator.advance(30)
    assert not operator.calls and not operator._engine.controllers[0]._strays


@pytest.mark.parametrize("strategy", ["server", "client"])
def test_a_release_whose_retry_falls_into_an_outage_is_made_after_it(proxy, kube, strategy):
    operator = kube.run(with_cleanup(), kubeconfig=proxy.kubeconfig, watch_strategy=strategy)
    demo = kube.wait_for_ready(gadget(kube, labels={"mine": ""}))
    no_writes = proxy.answer("^PATCH", 403)
    kube.patch(demo, LEAVE)
    kube.wait_until(lambda: no_writes.hits)
    no_watch = proxy.answer(r"gadgets\?", 403)
    proxy.cut("watch=true")
    kube.wait_until(lambda: not operator._engine.controllers[0].is_synced)
    operator.advance(30)
    no_writes.lift()
    no_watch.lift()
    operator.settle()
    kube.wait_until(lambda: not live(kube, demo).metadata.finalizers, "the release")
