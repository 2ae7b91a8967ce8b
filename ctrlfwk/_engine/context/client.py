"""The typed client that authors use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, overload

from ctrlfwk._client.api import APPLY, MERGE
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError, conflicts_only_with
from ctrlfwk._engine.context.desired import to_applicable
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey, short_digest
from ctrlfwk._model.objects.kube_object import KubeObject, gvk_of
from ctrlfwk._model.objects.status import RECORD_FIELD, authors_status
from ctrlfwk._model.objects.unstructured import Unstructured
from ctrlfwk._model.patches import field_set
from ctrlfwk._model.patches.merge import contains, merged
from ctrlfwk._model.selectors.selector import Selector, local_part
from ctrlfwk._model.wire import Json, entries_of, key_of
from ctrlfwk._runtime.controllers.controller import selector_params
from ctrlfwk._runtime.session import Session

_T = TypeVar("_T", bound=KubeObject)
_List = list
# The kinds that are posted to a part of another object.
_SUBRESOURCES = {
    GVK("policy", "v1", "Eviction"): (GVK("", "v1", "Pod"), "/eviction"),
    GVK("authentication.k8s.io", "v1", "TokenRequest"): (GVK("", "v1", "ServiceAccount"), "/token"),
}


@dataclass(eq=False, repr=False)
class Client:
    """Typed requests, as `ctx.client`. Reads go to the server and start no watch. Failures raise `ApiError`.

    A kind is a model class, or a `GVK` for `Unstructured` objects. The namespace defaults to the custom resource's.
    """

    _session: Session
    _namespace: str
    _manager: str
    _owner: ObjectKey | None = None
    _formers: Sequence[str] = ()

    @overload
    async def get(self, kind: type[_T], name: str, *, namespace: str | None = None) -> _T | None: ...
    @overload
    async def get(self, kind: GVK, name: str, *, namespace: str | None = None) -> Unstructured | None: ...
    async def get(self, kind: type[KubeObject] | GVK, name: str, *, namespace: str | None = None) -> KubeObject | None:
        """One object, or `None` if it does not exist."""
        endpoint, key = await self._session.locate(gvk_of(kind), ObjectKey(name, namespace or self._namespace))
        wire = await self._session.read(endpoint, key)
        return None if wire is None else load(model_of(kind), wire)

    @overload
    async def list(
        self, kind: type[_T], *, namespace: str | None = None, selector: Selector | str = "", everywhere: bool = False
    ) -> _List[_T]: ...
    @overload
    async def list(
        self, kind: GVK, *, namespace: str | None = None, selector: Selector | str = "", everywhere: bool = False
    ) -> _List[Unstructured]: ...
    async def list(
        self,
        kind: type[KubeObject] | GVK,
        *,
        namespace: str | None = None,
        selector: Selector | str = "",
        everywhere: bool = False,
    ) -> _List[Any]:
        """The objects that a selector finds, in one namespace or, with `everywhere`, in all."""
        endpoint = await self._session.discovery.find(gvk_of(kind))
        where = "" if everywhere else namespace or self._namespace
        selector = Selector() & selector
        found = await self._session.search(endpoint, where, selector_params(selector), whole=True)
        return [load(model_of(kind), wire) for wire in filter(local_part(selector).matches, found)]

    async def create(self, obj: _T) -> _T:
        """Create an object, and give it as the server made it. It gets no owner reference, and is never pruned.

        If the name is taken, that is a 409. With a `generate_name` in its place, each repeat of a step makes one more.
        An `Eviction` evicts the Pod of its name, a `TokenRequest` gives a token for the ServiceAccount of its name, and
        a review is answered.
        """
        gvk = gvk_of(obj)
        target, part = _SUBRESOURCES.get(gvk, (gvk, ""))
        if part and not obj.name:
            raise UsageError(f'The {gvk.kind} needs the name of its {target.kind}: metadata=ObjectMeta(name="web").')
        endpoint = await self._session.discovery.find(target)
        key = endpoint.key(obj.name, obj.namespace or self._namespace)
        reply = await self._session.post(endpoint, key, to_applicable(obj, gvk, key), self._manager, part)
        return obj if reply.get("kind") == "Status" else load(type(obj), reply)

    async def apply(self, obj: _T, *, force: bool = True, field_manager: str | None = None) -> _T:
        """Create or update an object by server-side apply. It gets no owner reference, and is never pruned.

        An apply removes the fields that its manager applied before and now leaves out. Each reconciled object has a
        manager of its own. Without `force`, a field that another manager owns gives a 409.
        """
        endpoint, key = await self._locate(obj)
        body, shared = to_applicable(obj, endpoint.gvk, key), self._manager
        manager = field_manager or (f"{shared}.{short_digest(str(self._owner))[:12]}" if self._owner else shared)
        params = {"fieldManager": manager, "force": "true" if force else "false"}
        try:
            wire = await self._patch(endpoint, key, body, APPLY, params)
        except ApiError as error:
            if field_manager or not conflicts_only_with(error, (shared, *self._formers)):
                raise
            wire = await self._patch(endpoint, key, body, APPLY, params | {"force": "true"})
        if self._owner and not field_manager:
            wire = await self._take_over(endpoint, wire, manager)
        return load(type(obj), wire)

    async def patch(self, obj: _T, patch: Mapping[str, Any], *, status: bool = False) -> _T:
        """Send a JSON merge patch, in wire names, to the object that `obj` names, or to its `status` subresource."""
        endpoint, key = await self._locate(obj)
        part = "/status" if status else ""
        wire = await self._patch(endpoint, key, dict(patch), MERGE, {"fieldManager": self._manager}, part)
        return load(type(obj), wire)

    async def delete(self, obj: KubeObject) -> None:
        """Delete an object, if it exists. If `obj` has a UID, a newer one of its name is spared."""
        endpoint, key = await self._locate(obj)
        uid = obj.metadata.uid
        if uid is None:
            live = await self._session.read(endpoint, key)
            if live is None:
                return
            uid = live["metadata"]["uid"]
        options = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
        try:
            await self._session.delete(endpoint, key, options)
        except ApiError as error:
            if error.code not in (404, 409):
                raise

    async def _take_over(self, endpoint: Endpoint, wire: Json, manager: str) -> Json:
        """Up to 1.1 all owners applied under one manager. While that shares a field, no apply can remove it."""
        entries = entries_of(wire)
        ours = field_set.owned(each for each in entries if field_set.is_applied_by(each, manager))
        kept = [
            each | {"fieldsV1": field_set.minus(each.get("fieldsV1") or {}, ours)}
            if any(field_set.is_applied_by(each, name) for name in (self._manager, *self._formers))
            else each
            for each in entries
        ]
        if kept == entries or self._session.dry_run:
            return wire
        patch = {"metadata": {"managedFields": kept, "resourceVersion": wire["metadata"]["resourceVersion"]}}
        try:
            return await self._patch(endpoint, key_of(wire), patch, MERGE, {"fieldManager": manager})
        except ApiError as error:
            if error.code != 409:  # The next apply sees to it.
                raise
            return wire

    async def _locate(self, obj: KubeObject) -> tuple[Endpoint, ObjectKey]:
        if not isinstance(obj, KubeObject) or not obj.name:
            raise UsageError('The client needs an object with a name, as in Pod(metadata=ObjectMeta(name="web")).')
        return await self._session.locate(gvk_of(obj), ObjectKey(obj.name, obj.namespace or self._namespace))

    async def _patch(
        self, endpoint: Endpoint, key: ObjectKey, body: Json, content_type: str, params: dict[str, str], part: str = ""
    ) -> Json:
        # A patch that changes nothing is answered with the version of someone else's change, which must wake us.
        known = self._session.peek(endpoint, key)
        wakes: Literal["all", "others"] = "all" if known and contains(known, body) else "others"
        return await self._session.patch(endpoint, key, body, content_type, params, part=part, wakes=wakes)


def model_of(kind: type[KubeObject] | GVK) -> type[KubeObject]:
    return Unstructured if isinstance(kind, GVK) else kind


def load(model: type[_T], wire: Json) -> _T:
    """A model of a live object, without the server's bookkeeping of who owns which field, or our record."""
    if isinstance(status := wire.get("status"), dict) and RECORD_FIELD in status:
        wire = {**wire, "status": authors_status(wire)}
    return model.from_wire(merged(wire, {"metadata": {"managedFields": None}}))
