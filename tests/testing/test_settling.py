"""`operator.settle()` waits for what an operator looks for by itself, outside any reconcile."""

import asyncio

import pytest

from ctrlfwk.kinds import ConfigMap, Deployment, Job
from tests.support.foreign import copier
from tests.support.gadgets import reconciler
from tests.support.wiretap import Wiretap


def is_unfiltered_list(target):
    return "/gadgets?" in target and "labelSelector" not in target


@pytest.mark.parametrize(
    ("make", "settings", "is_search"),
    [
        (lambda: copier(owns=(Deployment,)), {}, lambda target: target.startswith("/apis/apps/v1")),
        (lambda: reconciler(owns=(Job,)), {}, lambda target: target.startswith("/apis/batch/v1")),
        (lambda: reconciler(selector="mine"), {"watch_strategy": "server"}, is_unfiltered_list),
    ],
    ids=["children of foreign objects", "orphaned Jobs", "objects that left the selector"],
)
def test_an_operator_that_still_searches_has_not_settled(kube, make, settings, is_search):
    tap = Wiretap()
    tap.stall = lambda request: is_search(request.target)
    operator = kube._run([make()], settings, tap.wrap, rbac=False)
    kube.wait_until(lambda: tap.stalled and all(each.is_synced for each in informers_of(operator)))
    assert not operator._cluster.call(operator._is_settled())


def test_an_informer_that_starts_during_the_look_is_waited_for(kube):
    tap = Wiretap()
    operator = kube._run([reconciler()], {}, tap.wrap, rbac=False)
    operator.settle()
    tap.stall = lambda request: "/configmaps" in request.target

    async def look():
        cache = operator._engine.cache
        endpoint = await cache.discovery.find(ConfigMap.__kind__.gvk)
        looking = asyncio.create_task(operator._is_settled())
        await asyncio.sleep(0)
        cache.related_everywhere(endpoint)
        return await looking

    assert not operator._cluster.call(look())


def informers_of(operator):
    return list(operator._engine.cache.informers())
