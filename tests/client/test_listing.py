"""Lists that outlast their token, and kinds that cannot be watched."""

import asyncio
import json
from itertools import pairwise

import pytest

from ctrlfwk import GVK, UntypedDependencyBuilder
from ctrlfwk._client import endpoint
from ctrlfwk._client.api import connect
from ctrlfwk._client.auth.login import Login
from ctrlfwk._client.discovery import Discovery
from ctrlfwk._client.errors import ApiError
from ctrlfwk._runtime.cache import watcher
from ctrlfwk.kinds import Secret
from tests.support.clusters import OwnCluster
from tests.support.gadgets import gadget, reconciler
from tests.support.scenes import logged

EXPIRED = json.dumps({"kind": "Status", "code": 410, "reason": "Expired", "message": "the continue token is too old"})
SECRET = GVK("", "v1", "Secret")


def needing(gvk, name):
    return reconciler(
        dependencies=lambda ctx: [UntypedDependencyBuilder(ctx, gvk).with_name(name).with_watch().build()]
    )


async def test_a_list_whose_token_always_expires_starts_again_and_ends_with_each_object_once(proxy, kube):
    names = [kube.apply(Secret(), f"s{number:02}").name for number in range(12)]
    expired = proxy.answer("continue=", 410, body=EXPIRED)
    async with connect(Login(proxy.kubeconfig)) as api:
        items = await (await Discovery(api).find(SECRET)).items(kube.namespace, {}, whole=False)
    assert expired.hits == 1 and [item["metadata"]["name"] for item in items] == names

    kube.run(needing(SECRET, names[-1]), kubeconfig=proxy.kubeconfig)
    kube.wait_for_ready(gadget(kube))
    assert expired.hits == 2


@pytest.mark.usefixtures("embedded")  # The programs cannot be downloaded on a running loop.
async def test_a_list_that_outlasts_compaction_again_goes_on_where_it_was_under_its_first_version(monkeypatch):
    monkeypatch.setattr(endpoint, "_FIRST_PAGE", 1)
    monkeypatch.setattr(endpoint, "_FULL_PAGE", 1)
    monkeypatch.setattr(endpoint, "_GROWTH", 2)
    path, pages, restarts = "/api/v1/namespaces/default/secrets", [], []

    async def outlast(api, token):
        async with asyncio.timeout(30):
            while True:
                await api.request(
                    "POST", "/api/v1/namespaces/default/configmaps", body={"metadata": {"generateName": "x"}}
                )
                try:
                    await api.get(path, {"continue": token})
                except ApiError as error:
                    return error.code
                await asyncio.sleep(0.05)

    with OwnCluster(apiserver_args=["--etcd-compaction-interval=500ms", "--watch-cache=false"]) as cluster:
        async with connect(Login(cluster.kubeconfig)) as api:
            for name in "abcde":
                await api.request("POST", path, body={"metadata": {"name": name}})
            secrets = await Discovery(api).find(SECRET)
            async for page in secrets.pages("default", {}, whole=False, on_restart=lambda: restarts.append(len(pages))):
                pages.append(page)
                if token := page["metadata"].get("continue"):
                    assert await outlast(api, token) == 410
    assert restarts == [1]
    assert ["".join(item["metadata"]["name"] for item in page["items"]) for page in pages] == ["a", "ab", "cd", "e"]
    first, *later = (page["metadata"]["resourceVersion"] for page in pages)
    assert len(set(later)) == 1 and first not in later


def test_a_kind_with_no_watch_verb_is_listed_at_intervals(proxy, kube, monkeypatch):
    monkeypatch.setattr(watcher, "POLL_SECONDS", 0.5)
    refusal = {"kind": "Status", "code": 405, "reason": "MethodNotAllowed", "message": "watch is not supported"}
    proxy.answer(r"secrets\?watch=true", 405, body=json.dumps(refusal))
    kube.run(waiting := needing(SECRET, "late"), kubeconfig=proxy.kubeconfig)
    demo = gadget(kube)
    kube.wait_until(lambda: len(proxy.seen(r"secrets\?limit")) >= 3)
    assert len(waiting.passes) == 1
    kube.apply(Secret(), "late")
    kube.wait_for_ready(demo)  # Sooner than the requeue of 30 s: a list has woken it.
    assert all(after.at - before.at >= 0.5 for before, after in pairwise(proxy.seen(r"secrets\?limit")))
    assert len(logged(kube, "cannot be watched")) == 1
