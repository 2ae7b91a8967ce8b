"""Finds where the cluster serves a kind, asking only about the groups in use."""

import asyncio
import copy
from collections import defaultdict

from ctrlfwk._client.api import Api, parse
from ctrlfwk._client.endpoint import Endpoint, group_path, segment
from ctrlfwk._client.errors import ApiError, UnknownKind
from ctrlfwk._model.identity import GVK


class Discovery:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._endpoints: dict[GVK, Endpoint] = {}
        self._asked_at: dict[str, float] = {}
        self._failures: dict[str, ApiError] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def find(self, gvk: GVK, *, max_age: float = 0) -> Endpoint:
        """Raises `UnknownKind`, on an answer that is at most `max_age` seconds old."""
        if known := self._endpoints.get(gvk):
            return known
        clock = asyncio.get_running_loop().time
        wanted_since = clock() - max_age
        earlier_failure = self._failures.get(gvk.api_version)
        async with self._locks[gvk.api_version]:
            if gvk not in self._endpoints and self._asked_at.get(gvk.api_version, -1e18) < wanted_since:
                # Those who waited share the failure, or each would sit through the timeouts of all before it.
                if (failure := self._failures.get(gvk.api_version)) and failure is not earlier_failure:
                    raise copy.copy(failure)
                started = clock()
                try:
                    await self._read(gvk.group, gvk.version)
                except ApiError as error:
                    self._failures[gvk.api_version] = copy.copy(error)
                    raise
                self._failures.pop(gvk.api_version, None)
                self._asked_at[gvk.api_version] = started
        if gvk not in self._endpoints:
            raise UnknownKind(gvk.api_version, gvk.kind)
        return self._endpoints[gvk]

    async def find_any_version(self, gvk: GVK) -> Endpoint:
        """For a kind that was recorded long ago, in a version that may be served no more."""
        try:
            return await self.find(gvk)
        except UnknownKind:
            if not gvk.group:
                raise
            for served in await self._get(f"/apis/{segment(gvk.group)}", "versions"):
                try:
                    return await self.find(gvk._replace(version=served["version"]), max_age=1)
                except UnknownKind:
                    continue
            raise

    def forget(self, gvk: GVK) -> None:
        """Its CRD was deleted, and may come back with another plural or scope."""
        self._endpoints.pop(gvk, None)
        self._asked_at.pop(gvk.api_version, None)

    async def _read(self, group: str, version: str) -> None:
        for resource in await self._get(group_path(group, version), "resources"):
            if "/" not in resource["name"]:
                gvk = GVK(group, version, resource["kind"])
                self._endpoints.setdefault(
                    gvk, Endpoint(self._api, gvk, resource["name"], bool(resource["namespaced"]))
                )

    async def _get(self, path: str, field: str) -> list[dict[str, str]]:
        try:
            return parse(await self._api.get(path)).get(field) or []
        except ApiError as error:
            if error.code != 404:
                raise
            return []
