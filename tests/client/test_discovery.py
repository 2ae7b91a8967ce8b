import asyncio

from ctrlfwk._client.api import connect
from ctrlfwk._client.discovery import Discovery
from ctrlfwk._client.login import Login
from ctrlfwk._model.identity import GVK
from tests.support.fault_proxy import FaultProxy

DEPLOYMENT = GVK("apps", "v1", "Deployment")


async def test_those_who_ask_together_share_one_answer_or_one_failure(embedded, tmp_path):
    with FaultProxy(embedded, tmp_path) as proxy:
        proxy.answer("/apis/apps/v1", 403, times=1)
        async with connect(Login(proxy.kubeconfig)) as api:
            discovery = Discovery(api)
            failures = await asyncio.gather(*(discovery.find(DEPLOYMENT) for _ in range(5)), return_exceptions=True)
            assert [failure.code for failure in failures] == [403] * 5
            endpoints = await asyncio.gather(*(discovery.find(DEPLOYMENT) for _ in range(5)))
            assert [endpoint.plural for endpoint in endpoints] == ["deployments"] * 5
        assert len(proxy.requests) == 2
