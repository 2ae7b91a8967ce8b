"""Tells when the API server has learned of the webhook configurations."""

import asyncio

from ctrlfwk._client.api import Api
from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.errors import UsageError
from ctrlfwk._webhook.local import COLLECTIONS, unregister

_PATIENCE_SECONDS = 60
# Its condition fails, which refuses the request with no call made.
_PROBE = {
    "admissionReviewVersions": ["v1"],
    "sideEffects": "None",
    "clientConfig": {"url": "https://127.0.0.1:1"},
    "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["podtemplates"], "operations": ["CREATE"]}],
    "matchConditions": [{"name": "fails", "expression": "object.probed == 0"}],
}


async def wait_until_called(api: Api, namespace: str) -> None:
    """Until the API server acts on the configurations that exist now, which it learns of through a watch.

    Nothing reports that. So one more of each kind is made, which refuses one marked object, and then removed.
    """
    name = f"probe.{namespace}.ctrlfwk.com"
    try:
        for number, collection in enumerate(COLLECTIONS):
            labels = {"ctrlfwk.com/probe": f"{namespace}-{number}"}
            webhook = _PROBE | {"name": name, "objectSelector": {"matchLabels": labels}}
            await api.request("POST", collection, body={"metadata": {"name": name}, "webhooks": [webhook]})
            await _wait_until_refused(api, namespace, labels)
    finally:
        await unregister(api, name)


async def _wait_until_refused(api: Api, namespace: str, labels: dict[str, str]) -> None:
    path = f"/api/v1/namespaces/{namespace}/podtemplates"
    template = {"spec": {"containers": [{"name": "probe", "image": "probe"}]}}
    body = {"metadata": {"name": "probe", "labels": labels}, "template": template}
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while await api.request("POST", path, params={"dryRun": "All"}, body=body):  # noqa: ASYNC110
                await asyncio.sleep(0.005)
    except TimeoutError:
        raise UsageError("This cluster calls no admission webhooks. Turn on its two plugins for them.") from None
    except ApiError as error:
        if "probed" not in error.message:
            raise
