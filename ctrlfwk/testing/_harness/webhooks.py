"""What `kube.run` does for webhooks. The operator registers them itself, as with `--webhook-url`."""

import asyncio
import contextlib

from ctrlfwk._client.api import Api
from ctrlfwk._client.errors import ApiError
from ctrlfwk._deploy.manifest.rbac import to_rules
from ctrlfwk._deploy.manifest.webhooks import authority_rights, hook_rights, migration_rights, trust_rights
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.model import Json
from ctrlfwk._webhook.conversion.conversion import Version
from ctrlfwk._webhook.hooks import Hooks
from ctrlfwk._webhook.local import COLLECTIONS, unregister

_PATIENCE_SECONDS = 60
_PROBE = "ctrlfwk.com/probe"


def webhook_rules(hooks: Hooks, operator: str, configuration: str) -> tuple[list[Json], list[Json]]:
    """Those for the whole cluster, and those for the operator's namespace."""
    everywhere = [*hook_rights(hooks, scoped=False), *trust_rights(hooks, configuration, registers=True)]
    return to_rules(everywhere), to_rules(authority_rights(operator, ""))


def migration_rules(models: list[Version]) -> list[Json]:
    return to_rules(migration_rights(models, scoped=False))


async def wait_until_called(api: Api, namespace: str) -> None:
    """Until the API server acts on the configurations that exist now, which it learns of through a watch.

    Nothing reports that. So one more of each kind is made, which refuses one marked object, and then removed.
    """
    name = f"probe.{namespace}.ctrlfwk.com"
    try:
        for collection in COLLECTIONS:
            mark = f"{namespace}-{COLLECTIONS.index(collection)}"
            await api.request("POST", collection, body={"metadata": {"name": name}, "webhooks": [_probe(name, mark)]})
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    while not await _is_refused(api, namespace, mark):  # noqa: ASYNC110
                        await asyncio.sleep(0.005)
                continue
            raise UsageError("This cluster calls no admission webhooks. Turn its two admission plugins for them on.")
    finally:
        await unregister(api, name)


async def remove_webhooks(api: Api, configuration: str, namespace: str) -> None:
    """With their operator gone, they would refuse the cleanup, and the next test's writes."""
    await unregister(api, configuration)
    await wait_until_called(api, namespace)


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
