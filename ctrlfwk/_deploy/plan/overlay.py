"""The cluster as it would be: the real one, with the writes that were only tried laid over it."""

import uuid
from collections.abc import Mapping
from typing import Any, NamedTuple

from ctrlfwk._client.api import APPLY, Api
from ctrlfwk._client.discovery import Discovery
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError, UnknownKind
from ctrlfwk._engine.outcome.results import Action, ResourceResult
from ctrlfwk._engine.primary.ownership import field_manager
from ctrlfwk._engine.primary.tags import tags_of
from ctrlfwk._features.children.apply.drift import has_changed
from ctrlfwk._model.identity import CRD, GVK, ObjectKey, parse_gvk
from ctrlfwk._model.patches.merge import merged
from ctrlfwk._model.selectors.selector import Selector
from ctrlfwk._model.wire import Json, key_of
from ctrlfwk._runtime.cache.cache import Cache
from ctrlfwk._runtime.logs.log import log_scope

_ABSENT: Any = object()


class Identity(NamedTuple):
    """An object, in whichever version."""

    group: str
    kind: str
    key: ObjectKey


def identify(gvk: GVK, key: ObjectKey) -> Identity:
    return Identity(gvk.group, gvk.kind, key)


def identity_of(wire: Json) -> Identity:
    return identify(parse_gvk(wire["apiVersion"], wire["kind"]), key_of(wire))


class Staged(NamedTuple):
    live: Json | None
    planned: Json | None


class OverlayCache(Cache):
    def __init__(self, api: Api, parent: "OverlayCache | None" = None) -> None:
        """It starts from what `parent` has staged, and never changes that."""
        super().__init__(api, tags_of=tags_of)
        self.served: Discovery = parent.served if parent else self.discovery
        self.staged: dict[Identity, Staged] = dict(parent.staged) if parent else {}
        self.definitions: list[Json] = list(parent.definitions) if parent else []
        """The specs of the staged CRDs."""
        self.discovery = _StagedDiscovery(api, self)
        self.reads: dict[Identity, list[Json]] = {}
        """What was asked for, with its live and its staged version."""
        self.seen: list[Json] = []
        """Each version of each object that was read or sent."""
        self.unchecked: set[Identity] = set()
        """What the server cannot try out until something else in the plan exists."""
        self.client_writes: list[tuple[str, ResourceResult]] = []
        """Each with the name of the step that made it."""

    async def get(self, endpoint: Endpoint, key: ObjectKey) -> Json | None:
        identity = identify(endpoint.gvk, key)
        staged = self.staged.get(identity)
        if staged is None:
            wire = None if isinstance(endpoint, _PlannedEndpoint) else await super().get(endpoint, key)
            staged = Staged(None, wire)
        self.reads[identity] = [wire for wire in staged if wire]
        self.seen += self.reads[identity]
        return staged.planned

    async def search(self, endpoint: Endpoint, namespace: str, selector: Selector) -> set[ObjectKey]:
        found = set() if isinstance(endpoint, _PlannedEndpoint) else await super().search(endpoint, namespace, selector)
        for (group, kind, key), (_, planned) in self.staged.items():
            is_here = (group, kind) == (endpoint.gvk.group, endpoint.gvk.kind) and namespace in ("", key.namespace)
            if is_here and planned and selector.matches(planned):
                found.add(key)
        return found

    async def patch(
        self,
        endpoint: Endpoint,
        key: ObjectKey,
        patch: Json,
        content_type: str,
        params: Mapping[str, str],
        *,
        part: str = "",
        author: object,
    ) -> Json:
        before = await self.get(endpoint, key)
        staged = self.staged.get(identify(endpoint.gvk, key))
        live = staged.live if staged else before
        self.seen.append({**patch, "kind": endpoint.gvk.kind})
        if before and not live:
            after = self.presume(endpoint, key, merged(before, patch))
        else:
            try:
                after = await super().patch(endpoint, key, patch, content_type, params, part=part, author=None)
                after = _rebase(live, before, after, patch) if staged and before else after
            except ApiError as error:
                if not ((before or content_type == APPLY) and self.explains(endpoint, error)):
                    raise
                after = self.presume(endpoint, key, merged(before, patch))
        self.put(endpoint, key, live, after)
        if not _is_a_resources_manager(params.get("fieldManager", "")):
            is_change = before and (has_changed(before, after) or before.get("status") != after.get("status"))
            self._record(endpoint, key, "update" if is_change else "unchanged" if before else "create", before, after)
        return after

    async def post(self, endpoint: Endpoint, key: ObjectKey, body: Json, params: Mapping[str, str], part: str) -> Json:
        self.seen.append(body)
        before = await self.get(endpoint, key) if part else None
        try:
            reply = await super().post(endpoint, key, body, params, part)
        except ApiError as error:
            if part or not self.explains(endpoint, error):
                raise
            key = key._replace(name=key.name or body["metadata"].get("generateName", ""))
            reply = self.presume(endpoint, key, merged(body, {"metadata": {"name": key.name}}))
        if part:  # An eviction, since no other subresource that is posted has a dry run.
            self.put(endpoint, key, before, None)
            self._record(endpoint, key, "delete", before, None)
        elif reply["metadata"].get("uid"):  # A review is answered, and not stored.
            self.put(endpoint, key_of(reply), None, reply)
            self._record(endpoint, key_of(reply), "create", None, reply)
        return reply

    async def delete(self, endpoint: Endpoint, key: ObjectKey, options: Json, *, author: object) -> Json | None:
        """Only `ctx.client` gets here, since the framework sends no delete in a dry run."""
        before = await self.get(endpoint, key)
        staged = self.staged.get(identify(endpoint.gvk, key))
        live = staged.live if staged else before
        if before is None:
            raise ApiError(404, "NotFound", f'{endpoint.plural} "{key.name}" not found')
        lingering = await super().delete(endpoint, key, options, author=None) if live else None
        self.put(endpoint, key, live, lingering)
        self._record(endpoint, key, "delete", before, None)
        return lingering

    def put(self, endpoint: Endpoint, key: ObjectKey, live: Json | None, planned: Json | None) -> None:
        if planned:
            planned["metadata"].setdefault("resourceVersion", "0")  # A dry run's new object has none.
            self.seen.append(planned)
            if endpoint.gvk == CRD and planned["spec"] != (live or {}).get("spec"):
                self.definitions.append(planned["spec"])
        self.staged[identify(endpoint.gvk, key)] = Staged(live, planned)

    def explains(self, endpoint: Endpoint, error: ApiError) -> bool:
        """Whether the server refuses only for want of something that is staged: a CRD, a namespace, an account."""
        if isinstance(endpoint, _PlannedEndpoint):
            return error.code == 404
        if self.definition_of(endpoint.gvk):
            return any(sign in error.message for sign in ("field not declared in schema", "unknown field"))
        created = (identity.key.name for identity, staged in self.staged.items() if not staged.live)
        return error.code in (403, 404) and any(f'"{name}" not found' in error.message for name in created)

    def presume(self, endpoint: Endpoint, key: ObjectKey, wire: Json) -> Json:
        """The object, as a server with no defaults and no objections would store it."""
        self.unchecked.add(identify(endpoint.gvk, key))
        return {**wire, "metadata": {"uid": str(uuid.uuid4()), "generation": 1, **wire["metadata"]}}

    def definition_of(self, gvk: GVK | Identity) -> Json | None:
        matches = (spec for spec in self.definitions if (spec["group"], spec["names"]["kind"]) == (gvk.group, gvk.kind))
        return next(matches, None)

    def _record(
        self, endpoint: Endpoint, key: ObjectKey, action: Action, before: Json | None, after: Json | None
    ) -> None:
        scope = log_scope.get()
        step = str(scope.fields["step"]) if scope else ""
        self.client_writes.append((step, ResourceResult(endpoint.gvk, key, action, before, after)))


class _PlannedEndpoint(Endpoint):
    """A kind that only a staged CRD serves."""


class _StagedDiscovery(Discovery):
    def __init__(self, api: Api, overlay: OverlayCache) -> None:
        super().__init__(api)
        self._overlay = overlay

    async def find(self, gvk: GVK, *, max_age: float = 0) -> Endpoint:
        try:
            return await self._overlay.served.find(gvk, max_age=max_age)
        except UnknownKind:
            spec = self._overlay.definition_of(gvk)
            if not (spec and any(each["name"] == gvk.version and each.get("served") for each in spec["versions"])):
                raise
            plural, namespaced = spec["names"]["plural"], spec["scope"] == "Namespaced"
            return _PlannedEndpoint(self._api, gvk, plural, namespaced, self._overlay.served.find_anew)

    async def find_any_version(self, gvk: GVK) -> Endpoint:
        """This is asked in order to list, and a kind that is only planned has no objects."""
        return await self._overlay.served.find_any_version(gvk)


def _is_a_resources_manager(name: str) -> bool:
    """Any other write is by `ctx.client`, under `<manager>.client` or a name of the author's choice."""
    return name.startswith(field_manager("")) and "." not in name


def _rebase(live: Any, staged: Any, reply: Any, sent: Any) -> Any:
    """The server tried `sent` on the live object. Give what it would have made of the staged one."""
    if not (isinstance(staged, dict) and isinstance(reply, dict)):
        return staged if sent is _ABSENT and reply == live else reply
    parts = [each if isinstance(each, dict) else {} for each in (live, staged, reply, sent)]
    fields = {name: _rebase(*(each.get(name, _ABSENT) for each in parts)) for name in {**staged, **reply}}
    return {name: value for name, value in fields.items() if value is not _ABSENT}
