import asyncio
import json

import pytest

from ctrlfwk._client.api import connect
from ctrlfwk._client.auth.login import Login
from ctrlfwk._client.discovery import Discovery
from ctrlfwk._client.errors import ApiError, UnknownKind
from ctrlfwk._model.identity import GVK, ObjectKey

DEPLOYMENT = GVK("apps", "v1", "Deployment")
NO_GROUPS = json.dumps({"kind": "APIGroupList", "groups": []})


@pytest.fixture
async def discovery(proxy):
    async with connect(Login(proxy.kubeconfig)) as api:
        yield Discovery(api)


async def test_those_who_ask_together_share_one_answer_or_one_failure(proxy, discovery):
    proxy.answer("/apis/apps/v1", 403, times=1)
    failures = await asyncio.gather(*(discovery.find(DEPLOYMENT) for _ in range(5)), return_exceptions=True)
    assert [failure.code for failure in failures] == [403] * 5
    endpoints = await asyncio.gather(*(discovery.find(DEPLOYMENT) for _ in range(5)))
    assert [endpoint.plural for endpoint in endpoints] == ["deployments"] * 5
    assert len(proxy.requests) == 2


@pytest.mark.parametrize(
    "gvk", [GVK("no.example.com", "v1", "A"), GVK("apps", "v9", "A"), GVK("apps", "v1", "A"), GVK("", "v9", "A")]
)
async def test_a_kind_that_the_server_does_not_serve_is_unknown(discovery, gvk):
    with pytest.raises(UnknownKind):
        await discovery.find_any_version(gvk)


@pytest.mark.parametrize(
    ("pattern", "code", "body"),
    [("", 404, "404 page not found"), ("/apis/apps", 404, "404 page not found"), ("", 200, '{"status": "ok"}')],
    ids=["a gateway with no backend", "an aggregated server that is starting", "another service"],
)
async def test_no_other_answer_makes_a_kind_unknown(proxy, discovery, pattern, code, body):
    proxy.answer(pattern, code, body=body)
    with pytest.raises(ApiError) as caught:
        await discovery.find_any_version(DEPLOYMENT)
    assert caught.value.code in (502, 503)


async def test_a_server_that_is_starting_and_lists_no_group_yet_makes_no_kind_unknown(proxy, discovery):
    proxy.answer("/apis/apps/v1", 404, times=1)
    starting = proxy.answer("/apis ", 200, body=NO_GROUPS), proxy.answer("/apis/apps/v1", 503, times=1)
    assert (await discovery.find(DEPLOYMENT)).plural == "deployments"
    assert [rule.hits for rule in starting] == [1, 1]


async def test_of_a_kinds_two_resources_the_one_that_can_be_read_is_taken(proxy, discovery):
    verbs = {"processeddeployments": ["create"], "deployments": ["get", "list", "watch"], "reviews": None}
    resources = [{"name": name, "kind": "Deployment", "namespaced": True, "verbs": verbs[name]} for name in verbs]
    proxy.answer("/apis/apps/v1 ", 200, body=json.dumps({"kind": "APIResourceList", "resources": resources}))
    assert await (await discovery.find(DEPLOYMENT)).get(ObjectKey("none", "default")) is None
    assert proxy.requests[-1].target == "/apis/apps/v1/namespaces/default/deployments/none"
