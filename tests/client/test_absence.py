"""Only the API server's own word makes an object absent."""

import json

import pytest

from ctrlfwk import ApiError, DependencyBuilder, ResourceBuilder
from ctrlfwk._client.api import JSON, MERGE, connect
from ctrlfwk._client.auth.login import Login
from ctrlfwk._client.discovery import Discovery
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._runtime import backoff
from ctrlfwk.kinds import ConfigMap, Secret
from tests.support.gadgets import gadget, reconciler

KEY = ObjectKey("none", "default")


def status(reason, message):
    return json.dumps({"kind": "Status", "code": 404, "reason": reason, "message": message})


@pytest.fixture
async def secrets(proxy):
    async with connect(Login(proxy.kubeconfig)) as api:
        yield await Discovery(api).find(GVK("", "v1", "Secret"))


async def code_of(request):
    with pytest.raises(ApiError) as caught:
        await request
    return caught.value.code


async def test_the_servers_own_status_says_that_an_object_is_absent(secrets):
    assert await secrets.get(KEY) is None
    assert await code_of(secrets.write("DELETE", KEY, {}, JSON, {})) == 404


@pytest.mark.parametrize("pattern", ["", "/secrets"])
@pytest.mark.parametrize(
    "body",
    [
        "404 page not found",
        '{"code": 404, "message": "no route"}',
        status("NotFound", "the server could not find the requested resource (get secrets none)"),
        status("NotFound", 'admission webhook "a.example.com" denied the request: no such team'),
        status("", "no route"),
    ],
)
async def test_no_other_404_reaches_a_caller_as_one(proxy, secrets, pattern, body):
    proxy.answer(pattern, 404, body=body)
    requests = (
        secrets.get(KEY),
        secrets.write("DELETE", KEY, {}, JSON, {}),
        secrets.write("PATCH", KEY, {}, MERGE, {}),
        secrets.items("default", {}, whole=False),
        anext(secrets.watch("default", {}, "1", whole=False, seconds=1, grace=1)),
    )
    assert [await code_of(request) for request in requests] == [502] * 5


async def test_another_services_json_is_not_taken_for_an_empty_list(proxy, secrets):
    proxy.answer("", 200, body='{"kind": "Status", "metadata": {}, "status": "Success"}')
    assert await code_of(secrets.items("default", {}, whole=False)) == 502


@pytest.mark.parametrize("watch", [False, True])
def test_a_gateways_404_does_not_cost_the_child_of_an_optional_dependency(proxy, kube, monkeypatch, watch):
    monkeypatch.setattr(backoff, "LONGEST_RECONNECT", 0.15)

    def dependencies(ctx):
        builder = DependencyBuilder(ctx, Secret).with_name("option").with_optional().with_watch(watch)
        return [builder.with_output("maybe").build()]

    def resources(ctx):
        builder = ResourceBuilder(ctx, ConfigMap).with_name("child").with_mutator(lambda _: ConfigMap())
        return [builder.with_skip_and_delete_on_condition(lambda: ctx.data.maybe is None).build()]

    kube.apply(Secret(), "option")
    operator = kube.run(reconciler(dependencies=dependencies, resources=resources), kubeconfig=proxy.kubeconfig)
    demo = kube.wait_for_ready(gadget(kube))
    uid = kube.get(ConfigMap, "child").metadata.uid
    # The outage ends just as the reconcile has drawn its conclusion: only the Secrets and discovery are hit.
    outage = proxy.answer("/secrets|/api(/v1)? ", 404, body="404 page not found")
    proxy.cut("/secrets")
    kube.wait_until(lambda: outage.hits >= 4 or not watch)
    gadget(kube, count=2)
    kube.wait_for(demo, lambda now: now.status.get_condition("Ready").observed_generation == 2)
    outage.lift()
    kube.wait_for_ready(demo)
    operator.settle()
    assert outage.hits and kube.get(ConfigMap, "child").metadata.uid == uid
