"""Finds where the cluster serves a kind, asking only about the groups in use. Nothing else calls a kind absent."""

import asyncio
import copy
from collections import defaultdict
from contextlib import suppress
from typing import Any

from ctrlfwk._client.api import Api, parse
from ctrlfwk._client.endpoint import Endpoint, group_path
from ctrlfwk._client.errors import ApiError, NoSuchPath, UnknownKind, not_a
from ctrlfwk._client.retry import retry
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.wire import Json

_READS = frozenset(("get", "list", "watch"))


class _NotYetServed(ApiError):
    """The cluster lists an API version, and answers 404 for it. It does so for a moment when a CRD comes or goes."""


class Discovery:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._endpoints: dict[GVK, Endpoint] = {}
        self._asked_at: dict[str, float] = {}
        self._failures: dict[str, ApiError] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def find(self, gvk: GVK, *, max_age: float = 0) -> Endpoint:
        """Raises `UnknownKind`, on an answer that is at most `max_age` seconds old."""
        return self._endpoints.get(gvk) or await self.find_anew(gvk, max_age)

    async def find_anew(self, gvk: GVK, max_age: float = 0) -> Endpoint:
        """For a kind whose CRD may have been deleted, or have come back with another plural or scope."""
        clock = asyncio.get_running_loop().time
        wanted_since = clock() - max_age
        earlier_failure = self._failures.get(gvk.api_version)
        was_known = gvk in self._endpoints
        async with self._locks[gvk.api_version]:
            has_come = not was_known and gvk in self._endpoints
            if not has_come and self._asked_at.get(gvk.api_version, -1e18) < wanted_since:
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
            for version in await self._versions(gvk.group):
                with suppress(UnknownKind):
                    return await self.find(gvk._replace(version=version), max_age=1)
            raise

    async def _read(self, group: str, version: str) -> None:
        try:
            resources = await self._resources(group, version)
        except _NotYetServed as error:
            resources = await retry("GET", error, lambda: self._resources(group, version))
        served: dict[GVK, Endpoint] = {}
        # A kind can have two resources: OpenShift's Template has `processedtemplates`, which can only be created.
        for resource in sorted(resources, key=lambda each: -len(_READS.intersection(each.get("verbs") or ()))):
            gvk, name, namespaced = GVK(group, version, resource["kind"]), resource["name"], resource["namespaced"]
            if "/" not in name and gvk not in served:
                known = self._endpoints.get(gvk)
                is_same = known and (known.plural, known.namespaced) == (name, namespaced)
                served[gvk] = known if known and is_same else Endpoint(self._api, gvk, name, namespaced, self.find_anew)
        self._endpoints = {gvk: each for gvk, each in self._endpoints.items() if gvk[:2] != (group, version)} | served

    async def _resources(self, group: str, version: str) -> list[Json]:
        path = group_path(group, version)
        with suppress(NoSuchPath):
            return await self._get(path, "APIResourceList", "resources")
        # The server's 404 for an unserved group is plain text, like a gateway's. Its list of groups tells them apart.
        if version in await self._versions(group):
            raise _NotYetServed(503, "", f"the cluster lists {path}, but a request for it is answered with 404")
        # A server that is starting leaves custom groups out of that list, and answers 503 for each of them.
        with suppress(NoSuchPath):
            return await self._get(path, "APIResourceList", "resources")
        return []

    async def _versions(self, group: str) -> list[str]:
        if not group:
            return await self._get("/api", "APIVersions", "versions")
        groups = await self._get("/apis", "APIGroupList", "groups")
        return [served["version"] for each in groups if each["name"] == group for served in each["versions"]]

    async def _get(self, path: str, kind: str, field: str) -> list[Any]:
        reply = parse(await self._api.get(path))
        if reply.get("kind") != kind and field not in reply:
            raise not_a(kind)
        return reply.get(field) or []
