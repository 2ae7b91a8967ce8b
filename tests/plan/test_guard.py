"""A plan changes nothing, whatever the author's code asks for."""

import asyncio
import contextvars

import pytest

from ctrlfwk import ApiError, Manager, Settings, Step, UsageError
from ctrlfwk._client.api import connect
from ctrlfwk._client.auth.login import Login
from ctrlfwk._client.dry_run import as_dry_run
from ctrlfwk._client.http.transport import Request
from ctrlfwk.kinds import ConfigMap, Namespace, ObjectMeta, Secret
from samples.widget import WidgetReconciler
from tests.support.plans import entries, ready_widget, widget, widget_manifest
from tests.support.replica import PORTS


def with_api(embedded, work):
    async def main():
        login = Login(embedded.kubeconfig)
        async with connect(login) as api:
            result = await work(api)
        await login.close()
        return result

    return asyncio.run(main())


def versions(embedded, namespace):
    """The resourceVersion of every object of every kind that is in the namespace, or named after it."""

    async def collect(api):
        groups = (await api.request("GET", "/apis"))["groups"]
        found = {}
        for root in ["/api/v1", *(f"/apis/{group['preferredVersion']['groupVersion']}" for group in groups)]:
            for kind in (await api.request("GET", root))["resources"]:
                if "watch" in kind["verbs"]:
                    path = f"{root}/namespaces/{namespace}" if kind["namespaced"] else root
                    for item in (await api.request("GET", f"{path}/{kind['name']}")).get("items") or ():
                        if kind["namespaced"] or namespace in item["metadata"]["name"]:
                            found[root, kind["name"], item["metadata"]["name"]] = item["metadata"]["resourceVersion"]
        return found

    return with_api(embedded, collect)


def test_no_resource_version_moves_whatever_a_step_does(kube, plan, embedded):
    class Reckless(WidgetReconciler):
        def get_steps(self, ctx):
            return [*super().get_steps(ctx), Step("wreck", self.wreck, dry_run_safe=True)]

        async def wreck(self, ctx):
            ctx.event("Wrecked", "all of it")
            ctx.custom_resource.status.conditions = []
            await ctx.client.apply(ConfigMap(metadata=ObjectMeta(name="extra")))
            await ctx.client.apply(Namespace(metadata=ObjectMeta(name=f"{kube.namespace}-extra")))
            await ctx.client.patch(ctx.data.credentials, {"stringData": {"password": "wrecked-value"}})
            await ctx.client.patch(ctx.custom_resource, {"status": {"conditions": None}}, status=True)
            await ctx.client.delete(Secret(metadata=ObjectMeta(name="credentials")))
            assert await ctx.client.get(Secret, "credentials") is None
            with pytest.raises(UsageError):
                await ctx.kr8s()

    ready_widget(kube)
    kube.apply(widget(), "unserved")
    before = versions(embedded, kube.namespace)
    assert ("/api/v1", "configmaps", "demo-config") in before

    form = plan.json(Reckless(), "widget/demo", code=1)
    assert [entry["state"] for entry in entries(form) if entry["role"] == "client"] == [
        *("create", "create", "update", "update", "delete")
    ]
    assert "wrecked-value" not in str(form)
    plan.json(Reckless(), code=1)
    for config in ({"data": {"a": "b"}}, {"name": "renamed"}, {"enabled": False}):
        plan.json(Reckless(), file=[widget_manifest(**config), widget_manifest("new")], code=1)
    assert versions(embedded, kube.namespace) == before


def test_each_kind_of_write_reaches_the_server_as_a_dry_run(kube, embedded):
    kept = kube.apply(ConfigMap(data={"a": "b"}), "kept")
    path = f"/api/v1/namespaces/{kube.namespace}/configmaps"

    async def write(api):
        await api.request("POST", path, body={"metadata": {"name": "new"}})
        await api.request("PUT", f"{path}/kept", body={"metadata": {"name": "kept"}}, params={"dryRun": ""})
        await api.request("DELETE", f"{path}/kept")
        await api.request("DELETE", f"{path}/kept", body={"dryRun": []})
        await api.request("DELETE", path, body={})

    with_api(embedded, lambda api: write(api.dry()))
    assert kube.get(ConfigMap, "kept").metadata.resource_version == kept.metadata.resource_version
    assert kube.get(ConfigMap, "new") is None


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", "/api/v1/namespaces/a/pods/b/exec", None),
        ("POST", "/api/v1/namespaces/a/services/b/proxy/status", None),
        ("POST", "/api/v1/nodes/a/proxy", None),
        ("CONNECT", "/api/v1/namespaces/a/pods/b", None),
        ("DELETE", "/api/v1/namespaces/a/pods/b", b"kind: DeleteOptions"),
    ],
)
def test_a_request_with_no_dry_run_is_refused(method, path, body):
    with pytest.raises(ApiError, match="no dry run"):
        as_dry_run(Request(method, path, "application/json", 1, body))


class Remote(WidgetReconciler):
    """Lends its Manager's client."""

    async def lifespan(self, client):
        self.client = client
        self.opened.set()
        yield


class Reaching(WidgetReconciler):
    """Its step writes through a second Manager, as to another cluster."""

    def get_steps(self, ctx):
        return [*super().get_steps(ctx), Step("reach", self.reach, dry_run_safe=True)]

    async def reach(self, ctx):
        client, there = self.remote.client, ctx.object.namespace
        await client.apply(ConfigMap(metadata=ObjectMeta(name="extra", namespace=there)))
        secret = await client.get(Secret, "credentials", namespace=there)
        await client.patch(secret, {"stringData": {"username": "wrecked"}})
        await client.delete(secret)
        self.has_reached = True


def test_a_manager_that_is_started_in_a_plan_lends_its_client_but_writes_and_serves_nothing(kube, plan, embedded):
    class Starting(Reaching):
        async def lifespan(self, client):
            self.remote = Remote()
            self.remote.opened = asyncio.Event()
            where = {"namespace": [kube.namespace], "leader_election_namespace": kube.namespace}
            settings = Settings(kubeconfig=embedded.kubeconfig, leader_elect=True, **where, **PORTS)
            async with Manager(self.remote, settings=settings) as self.manager:
                await self.remote.opened.wait()
                yield

        async def reach(self, ctx):
            # As from a thread of the author's own, which has none of the plan's context.
            await asyncio.create_task(super().reach(ctx), context=contextvars.Context())
            assert not self.manager._engine.controllers

    ready_widget(kube)
    kube.apply(widget(), "unserved")
    before = versions(embedded, kube.namespace)
    result = plan(reconciler := Starting(), "widget/demo")
    assert versions(embedded, kube.namespace) == before
    assert result.returncode == 0 and reconciler.has_reached, result.output


def test_a_manager_that_was_running_before_a_plan_stores_and_caches_nothing_of_it(kube, plan, embedded):
    class Borrowing(Reaching):
        async def reach(self, ctx):
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(super().reach(ctx), kube._cluster._loop))

    ready_widget(kube)
    reconciler = Borrowing()
    reconciler.remote = Remote()
    reconciler.remote.opened = asyncio.Event()
    operator = kube.run(reconciler.remote)
    operator.settle()
    before = versions(embedded, kube.namespace)
    plan(reconciler, "widget/demo")
    operator.resync()
    assert reconciler.has_reached and versions(embedded, kube.namespace) == before
