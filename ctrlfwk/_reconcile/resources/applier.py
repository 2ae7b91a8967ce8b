"""Brings one child to what its mutator wants, with no write if it is there already."""

import asyncio
import marshal
from collections.abc import Awaitable
from dataclasses import dataclass

from cachetools import LRUCache

from ctrlfwk._client.api import APPLY, MERGE
from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.kube_object import KubeObject
from ctrlfwk._model.merge import difference
from ctrlfwk._model.model import Json
from ctrlfwk._reconcile.client import load
from ctrlfwk._reconcile.declarations.resource import Resource
from ctrlfwk._reconcile.desired import to_applicable
from ctrlfwk._reconcile.ownership import DELETE, RETAIN, field_manager
from ctrlfwk._reconcile.plan_entry import State
from ctrlfwk._reconcile.resources import drift
from ctrlfwk._reconcile.state import ReconcileState
from ctrlfwk._runtime.log import log

# After a CRD is applied, the server checks its instances against the old schema for a moment more.
_SCHEMA_LAG_SECONDS = 10


@dataclass(slots=True)
class Child:
    """A declared resource, found in the cluster."""

    resource: Resource
    endpoint: Endpoint
    key: ObjectKey
    live: Json | None = None
    body: Json | None = None
    """What was last to be applied."""
    state: State = "unchanged"

    def __str__(self) -> str:
        return self.resource._describe(self.key)

    @property
    def deletion_policy(self) -> str | None:
        return RETAIN if self.resource._is_retained else DELETE if self.resource._delete_on_finalize else None

    def typed(self) -> KubeObject | None:
        return None if self.live is None else load(self.resource._model, self.live)


class Applier:
    def __init__(self) -> None:
        self._settled: LRUCache[str, str] = LRUCache(4096)
        """The versions of objects that look drifted even right after an apply, as when a webhook rewrites them."""
        self._schema_changed_at = float("-inf")

    @property
    def schemas_may_lag(self) -> bool:
        return asyncio.get_running_loop().time() - self._schema_changed_at < _SCHEMA_LAG_SECONDS

    async def create(self, run: ReconcileState, child: Child) -> None:
        """Raises a 409 if the object exists after all."""
        body = self._body(run, child, None)
        await run.owner.save_inventory()
        await run.owner.confirm()
        # No object has version 1, so this creates or fails: it cannot touch an object that we have not seen.
        await self._apply(run, child, body, {"resourceVersion": "1"}, force=False)
        child.state = "create"
        if not run.dry_run:
            log.info("Created {} {}", child.endpoint.gvk.kind, child.key)

    async def update(self, run: ReconcileState, child: Child, live: Json, *, adopting: bool, is_fresh: bool) -> None:
        """Raises a 409, or a 422 about the UID, if the object is no longer the one that was seen."""
        if adopting:  # If the owner is going, the garbage collector would take this along.
            await run.owner.confirm(afresh=True)
        if child.resource._create_only:
            await self._update_marks(run, child, live)
            return
        body = self._body(run, child, _detached(child.resource._model, live))
        metadata = live["metadata"]
        if drift.is_same_intent(body, live) and (
            self._settled.get(metadata["uid"]) == metadata["resourceVersion"]
            or drift.is_intact(body, live, run.owner.ownership.manager)
        ):
            return
        await run.owner.save_inventory()
        # With a UID an apply never creates. The version keeps it off an object that was claimed or orphaned since we
        # looked. One of ours that was just read goes without, or a child whose status never rests would starve.
        guard = {"uid": metadata["uid"]}
        if adopting or not is_fresh:
            guard["resourceVersion"] = metadata["resourceVersion"]
        after = await self._apply(run, child, body, guard, force=True)
        if drift.has_changed(live, after):
            child.state = "update"
            if not run.dry_run:
                log.info("{} {} {}", "Adopted" if adopting else "Updated", child.endpoint.gvk.kind, child.key)
        elif not run.dry_run:
            self._settled[metadata["uid"]] = after["metadata"]["resourceVersion"]

    async def withdraw(self, run: ReconcileState, child: Child, live: Json, reconciler: str) -> None:
        """Remove the fields that an earlier reconciler of the owner had applied, and that we do not want."""
        identity = {name: live["metadata"][name] for name in ("name", "uid")}
        nothing = {"apiVersion": live["apiVersion"], "kind": live["kind"], "metadata": identity}
        child.live = await self._patch(run, child, nothing, APPLY, {"fieldManager": field_manager(reconciler)})

    def _body(self, run: ReconcileState, child: Child, live: KubeObject | None) -> Json:
        resource = child.resource
        wanted = resource._mutator(live) if resource._mutator else resource._model.model_construct()
        if not isinstance(wanted, resource._model):
            raise UsageError(
                f"The mutator returned a {type(wanted).__name__}. Return a new {resource._model.__name__}."
            )
        if wanted is live or wanted.metadata.uid or wanted.metadata.resource_version:
            raise UsageError(
                "The mutator returned the live object, or a copy of one, which would make every field ours. "
                f"Return a new {resource._model.__name__} with just the fields that the operator should own."
            )
        child.body = body = to_applicable(wanted, child.endpoint.gvk, child.key)
        run.scope.redactor.learn(body)
        run.owner.ownership.mark(body["metadata"], child.deletion_policy)
        drift.stamp(body)
        return body

    async def _apply(self, run: ReconcileState, child: Child, body: Json, guard: Json, *, force: bool) -> Json:
        params = {"fieldManager": run.owner.ownership.manager} | ({"force": "true"} if force else {})
        child.live = await self._patch(run, child, {**body, "metadata": body["metadata"] | guard}, APPLY, params)
        if child.endpoint.gvk.kind == "CustomResourceDefinition":
            self._schema_changed_at = asyncio.get_running_loop().time()
        return child.live

    async def _update_marks(self, run: ReconcileState, child: Child, live: Json) -> None:
        """A create-only child is never applied again, but it can be adopted, or become retained."""
        ownership, metadata = run.owner.ownership, live["metadata"]
        old: Json = {"labels": metadata.get("labels") or {}, "ownerReferences": metadata.get("ownerReferences") or []}
        new: Json = {
            "namespace": child.key.namespace,
            "labels": old["labels"],
            "ownerReferences": [other for other in old["ownerReferences"] if other["uid"] != ownership.uid],
        }
        ownership.mark(new, child.deletion_policy)
        del new["namespace"]
        if {ref["uid"] for ref in new["ownerReferences"]} == {ref["uid"] for ref in old["ownerReferences"]}:
            new["ownerReferences"] = old["ownerReferences"]
        if changes := difference(old, new):
            await run.owner.save_inventory()
            patch = {"metadata": changes | {"resourceVersion": metadata["resourceVersion"]}}
            child.live = await self._patch(run, child, patch, MERGE, {"fieldManager": ownership.manager})
            child.state = "update"

    def _patch(
        self, run: ReconcileState, child: Child, body: Json, content_type: str, params: dict[str, str]
    ) -> Awaitable[Json]:
        tracker = run.tracker
        return tracker.cache.patch(child.endpoint, child.key, body, content_type, params, author=tracker.reader)


def _detached(model: type[KubeObject], live: Json) -> KubeObject:
    """A model shares its free-form parts with the wire form, so a mutator that edited one would hide the drift."""
    is_built_in = model.__module__.startswith("ctrlfwk.kinds")  # Validation copies all that is typed.
    return load(model, live if is_built_in else marshal.loads(marshal.dumps(live)))
