"""Keeps what the API server knows of us right: the `caBundle`, and outside the cluster the whole configurations."""

import base64
import dataclasses
from functools import partial

from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt

from ctrlfwk._client.api import APPLY, JSON, MERGE, parse
from ctrlfwk._client.discovery import Discovery
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import CRD, GVK, ObjectKey, parse_gvk
from ctrlfwk._model.patches.merge import contains
from ctrlfwk._model.wire import Json, entries_of
from ctrlfwk._runtime.logs.log import log
from ctrlfwk._webhook.configuration import MUTATING, VALIDATING, Placement, build_configurations, path_of
from ctrlfwk._webhook.conversion.converter import Converter
from ctrlfwk._webhook.hooks import Hooks, crd_name

_INJECTOR = "ctrlfwk-ca-bundle"
_WHO_AM_I = GVK("authentication.k8s.io", "v1", "SelfSubjectReview")
# Every replica does this work, and the API server writes a new CRD's status meanwhile.
_RETRY_CONFLICTS = AsyncRetrying(
    retry=retry_if_exception(lambda error: isinstance(error, ApiError) and error.code == 409),
    stop=stop_after_attempt(5),
    reraise=True,
)


class Registrar:
    def __init__(self, discovery: Discovery, hooks: Hooks, placement: Placement) -> None:
        self.faults: list[str] = []
        """What the last `ensure` could not put right."""
        self._discovery = discovery
        self._hooks = hooks
        self._placement = placement
        self._applied: dict[str, Json] = {}

    async def ensure(self, bundle: bytes | None) -> bool:
        """Gives whether all was right already. One object that fails holds up no other."""
        trust = {"caBundle": base64.b64encode(bundle).decode()} if bundle else {}
        works = [partial(self._trust_in_crd, each) for each in self._hooks.converters]
        if self._placement.url:
            if not self._placement.user:
                reply = await (await self._discovery.find(_WHO_AM_I)).write("POST", ObjectKey(""), {}, JSON, {})
                user = parse(reply)["status"]["userInfo"]["username"]
                self._placement = dataclasses.replace(self._placement, user=user)
            works += [partial(self._register, each) for each in build_configurations(self._hooks, self._placement)]
        else:
            works += [partial(self._trust_in_configuration, gvk) for gvk in (MUTATING, VALIDATING)]
        faults, was_right = [], True
        for work in works:
            try:
                was_right &= await _RETRY_CONFLICTS.copy()(work, trust)
            except (ApiError, UsageError) as error:
                faults.append(str(error))
        self.faults = faults
        return was_right and not faults

    async def _register(self, configuration: Json, trust: Json) -> bool:
        for entry in configuration.get("webhooks", ()):
            entry["clientConfig"] |= trust
        kind, key = configuration["kind"], ObjectKey(self._placement.name)
        endpoint = await self._discovery.find(parse_gvk(configuration["apiVersion"], kind))
        was_right = contains(parse(await endpoint.get(key) or b"{}"), configuration)
        if not was_right or self._applied.get(kind) != configuration:  # An earlier release may have said more.
            await endpoint.write("PATCH", key, configuration, APPLY, {"fieldManager": "ctrlfwk", "force": "true"})
            self._applied[kind] = configuration
            log.debug("Registered the {} {}", kind, key)
        return was_right

    async def _trust_in_configuration(self, gvk: GVK, trust: Json) -> bool:
        endpoint, live = await self._read(gvk, self._placement.name)
        entries = live.get("webhooks") or []
        wanted = [entry | {"clientConfig": entry["clientConfig"] | trust} for entry in entries]
        return await _inject(endpoint, live, {} if wanted == entries else {"webhooks": wanted})

    async def _trust_in_crd(self, converter: Converter, trust: Json) -> bool:
        endpoint, live = await self._read(CRD, name := crd_name(converter.model))
        if not (webhook := live["spec"].get("conversion", {}).get("webhook")):
            raise UsageError(f"the CRD {name} has no conversion webhook; apply this release's")
        present = webhook["clientConfig"]
        if self._placement.url and "url" in present:
            trust = trust | self._placement.client_config(path_of("convert", converter))
        elif self._placement.url or present.get("service", {}).get("namespace") != self._placement.namespace:
            # Two installations would otherwise take turns in breaking each other.
            raise UsageError(f"the CRD {name} is converted by another installation, and is left as it is")
        change = {} if contains(present, trust) else {"spec": {"conversion": {"webhook": {"clientConfig": trust}}}}
        return await _inject(endpoint, live, change)

    async def _read(self, gvk: GVK, name: str) -> tuple[Endpoint, Json]:
        endpoint = await self._discovery.find(gvk)
        if (body := await endpoint.get(ObjectKey(name))) is None:
            raise UsageError(f"there is no {gvk.kind} {name}; apply what `ctrlfwk manifests` or `ctrlfwk crds` prints")
        return endpoint, parse(body)


async def _inject(endpoint: Endpoint, live: Json, change: Json) -> bool:
    """Make a change, and then own none of it. Gives whether there was none to make.

    A server-side apply that drops a webhook would leave an owned `caBundle` behind, and be refused for that stump.
    """
    if change:
        live = await _patch(endpoint, live, change)
        log.info("Set the caBundle of the {} {}", endpoint.gvk.kind, live["metadata"]["name"])
    entries = entries_of(live)
    if len(others := [entry for entry in entries if entry["manager"] != _INJECTOR]) < len(entries):
        await _patch(endpoint, live, {"metadata": {"managedFields": others}})
    return not change


async def _patch(endpoint: Endpoint, live: Json, change: Json) -> Json:
    metadata = change.get("metadata", {}) | {"resourceVersion": live["metadata"]["resourceVersion"]}
    key, params = ObjectKey(live["metadata"]["name"]), {"fieldManager": _INJECTOR}
    return parse(await endpoint.write("PATCH", key, change | {"metadata": metadata}, MERGE, params))
