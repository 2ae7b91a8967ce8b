"""Tells when the API server has learned of the webhook configurations."""

import asyncio

from ctrlfwk._client.api import Api
from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.wire import Json
from ctrlfwk._webhook.local import COLLECTIONS, unregister

_PATIENCE_SECONDS = 60
_PROBE = "ctrlfwk.com/probe"


async def wait_until_called(api: Api, namespace: str) -> None:
    """Until the API server acts on the configurations that exist now, which it learns of through a watch.

    Nothing reports that. So one more of each kind is made, which refuses one marked object, and then removed.
    """
    name = f"probe.{namespace}.ctrlfwk.com"
    try:
        for collection in COLLECTIONS:
            mark = f"{namespace}-{COLLECTIONS.index(collection)}"
            await api.request("POST", collection, body={"metadata": {"name": name}, "webhooks": [_probe(name, mark)]})
            async with asyncio.timeout(_PATIENCE_SECONDS):
                while not await _is_refused(api, namespace, mark):  # noqa: ASYNC110
                    await asyncio.sleep(0.005)
    except TimeoutError:
        raise UsageError(
            "This cluster calls no admission webhooks. Turn its two admission plugins for them on."
        ) from None
    finally:
        await unregister(api, name)


def _probe(name: str, mark: str) -> Json:
    """Its condition fails, which refuses the request with no call made."""
    return {
        "name": name,
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": "https://127.0.0.1:1"},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["podtemplates"], "operations": ["CREATE"]}],
        "objectSelector": {"matchLabels": {_PROBE: mark}},
        "matchConditions": [{"name": "fails", "expression": "object.probed == 0"}],
    }


async def _is_refused(api: Api, namespace: str, mark: str) -> bool:
    template = {"spec": {"containers": [{"name": "probe", "image": "probe"}]}}
    body = {"metadata": {"name": "probe", "labels": {_PROBE: mark}}, "template": template}
    try:
        await api.request("POST", f"/api/v1/namespaces/{namespace}/podtemplates", params={"dryRun": "All"}, body=body)
    except ApiError as error:
        if "probed" not in error.message:
            raise
        return True
    return False
