"""ServiceAccounts that hold an operator's generated rules."""

import asyncio
import secrets
from collections.abc import Sequence
from pathlib import Path

import orjson

from ctrlfwk._client.api import Api
from ctrlfwk._client.auth.credentials import as_kubeconfig
from ctrlfwk._client.auth.kubeconfig import Cluster as Server
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.wire import Json
from ctrlfwk.testing._clusters.address import Address
from ctrlfwk.testing._clusters.embedded.embedded import write_private

_RBAC = "rbac.authorization.k8s.io"
_TOKEN_SECONDS = 24 * 3600
_BINDING_SECONDS = 60
# Where owner references are policed, the server learns of a new kind only every 30 s, and until then refuses each
# reference that blocks such an owner's deletion. It does not look the kind up for one who may block any owner's.
_ANY_OWNER = {"apiGroups": ["*"], "resources": ["*/finalizers"], "verbs": ["update"]}
# Webhooks know their operator by this. A test may run them apart from its reconcilers, as the safety check does.
_OPERATOR = {"apiGroups": ["ctrlfwk.com"], "resources": ["operators"], "verbs": ["act-as"]}


class Accounts:
    """An account serves every test that needs the same rules, so only the first waits for its binding."""

    def __init__(self, api: Api, server: Server, folder: Path) -> None:
        self.made: dict[str, Address] = {}
        """By UID."""
        self._api = api
        self._server = server
        self._folder = folder
        self._namespace = ""
        self._kubeconfigs: dict[bytes, Path] = {}
        self._lock = asyncio.Lock()

    async def kubeconfig(self, rules: Sequence[Json], lease_rules: Sequence[Json], lease_namespace: str) -> Path:
        """`rules` hold in the whole cluster, and `lease_rules` in one namespace, as in the generated manifest."""
        identity = orjson.dumps([rules, lease_rules, lease_rules and lease_namespace])
        async with self._lock:
            if identity not in self._kubeconfigs:
                self._kubeconfigs[identity] = await self._open(rules, lease_rules, lease_namespace)
        return self._kubeconfigs[identity]

    async def _open(self, rules: Sequence[Json], lease_rules: Sequence[Json], lease_namespace: str) -> Path:
        name = f"ctrlfwk-test-{secrets.token_hex(4)}"
        if not self._namespace:
            await self._create(Address("/api/v1", "namespaces", "", name), {})
            self._namespace = name
        account = Address("/api/v1", "serviceaccounts", self._namespace, name)
        await self._create(account, {})
        await self._grant(name, [*rules, _ANY_OWNER, _OPERATOR], "")
        if lease_rules:
            await self._grant(name, lease_rules, lease_namespace)
        request = {"spec": {"expirationSeconds": _TOKEN_SECONDS}}
        token = (await self._api.request("POST", f"{account.path}/token", body=request))["status"]["token"]
        cluster = self._server.model_dump(mode="json", by_alias=True, exclude={"extensions"})
        write_private(self._folder / name, orjson.dumps(as_kubeconfig(cluster, {"token": token})))
        return self._folder / name

    async def _grant(self, name: str, rules: Sequence[Json], namespace: str) -> None:
        root, kind = f"/apis/{_RBAC}/v1", "Role" if namespace else "ClusterRole"
        binding = {
            "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": self._namespace}],
        }
        await self._create(Address(root, f"{kind.lower()}s", namespace, name), {"rules": rules})
        await self._create(Address(root, f"{kind.lower()}bindings", namespace, name), binding)
        # The authorizer learns of both from a watch. Until it has, a refusal would look like a missing rule.
        rule = next(rule for rule in rules if "resources" in rule)
        resource, _, part = rule["resources"][0].partition("/")
        access = {"group": rule["apiGroups"][0], "resource": resource, "subresource": part, "verb": rule["verbs"][0]}
        access |= {"namespace": namespace, "name": rule.get("resourceNames", [""])[0]}
        review = {"spec": {"user": f"system:serviceaccount:{self._namespace}:{name}", "resourceAttributes": access}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        try:
            async with asyncio.timeout(_BINDING_SECONDS):
                while not (await self._api.request("POST", path, body=review))["status"]["allowed"]:  # noqa: ASYNC110
                    await asyncio.sleep(0.005)
        except TimeoutError:
            raise UsageError("This cluster honours no new role binding. Use kube.run(..., rbac=False).") from None

    async def _create(self, address: Address, content: Json) -> None:
        body = {"metadata": {"name": address.name}, **content}
        made = await self._api.request("POST", address._replace(name="").path, body=body)
        self.made[made["metadata"]["uid"]] = address
