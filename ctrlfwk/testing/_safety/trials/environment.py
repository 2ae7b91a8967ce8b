"""Does for a trial what the rest of a cluster would do in its own time: roll workloads out, and collect garbage."""

from collections.abc import Mapping

from ctrlfwk._client.api import MERGE
from ctrlfwk._features.readiness.rules import usual_rule
from ctrlfwk._model.identity import parse_gvk
from ctrlfwk._model.wire import Json, finalizers_of
from ctrlfwk.testing._clusters.address import Address
from ctrlfwk.testing._clusters.cluster import Cluster
from ctrlfwk.testing._clusters.sweep import a_few_at_once, ignoring, is_built_in, read, sweep
from ctrlfwk.testing._clusters.workloads import WORKLOADS, is_on_delete, play_stateful_set, rolled_out_status
from ctrlfwk.testing._harness.traffic import WriteLog


class Environment:
    def __init__(self, cluster: Cluster, write_log: WriteLog, namespace: str) -> None:
        self._cluster = cluster
        self._api = cluster.api
        self._write_log = write_log
        self._home = Address("/api/v1", "namespaces", "", namespace)
        self._ticks = 0
        self._templates: dict[Address, list[Json]] = {}
        self._broken: list[Json] = []
        self.breaks_rollouts = False
        """While it is set, a workload's new pod template is one whose pods never become ready."""
        self.is_seen_by_others = False
        """Whether the operator selects cluster-scoped objects, and so could find this trial's namespaces in another."""

    async def read_objects(self) -> dict[Address, Json]:
        """Each object that the trial or its operators have written, and that exists."""
        addresses = [address for address in self._write_log.written if address != self._home]
        # In the trial's own namespace, one list of a kind costs less than a read of each object.
        places = list({at._replace(name="") if at.namespace == self._home.name else at for at in addresses})
        found: dict[Address, Json] = {}
        for place, wire in zip(places, await a_few_at_once(read(self._api, at) for at in places), strict=True):
            if wire and place.name:
                found[place] = wire
            elif wire:
                kind = {"apiVersion": wire["apiVersion"], "kind": wire["kind"].removesuffix("List")}
                found |= {place._replace(name=item["metadata"]["name"]): kind | item for item in wire["items"] or ()}
        return {address: found[address] for address in addresses if address in found}

    async def now(self) -> str:
        """The cluster's present resourceVersion. Only a write is sure to get it: a list may come from a cache."""
        self._ticks += 1
        patch = {"metadata": {"annotations": {"ctrlfwk.com/tick": str(self._ticks)}}}
        written = await self._api.request("PATCH", self._home.path, body=patch, content_type=MERGE)
        return str(written["metadata"]["resourceVersion"])

    async def advance(self, objects: Mapping[Address, Json]) -> bool:
        """False if nothing is left for the cluster to do."""
        live = {wire["metadata"]["uid"] for wire in objects.values()}
        gone = self._write_log.made.keys() - live
        is_moving = False
        for address, wire in objects.items():
            metadata, version = wire["metadata"], {"resourceVersion": wire["metadata"]["resourceVersion"]}
            owners = {owner["uid"] for owner in metadata.get("ownerReferences", ())}
            self._note_template(address, wire)
            with ignoring(404, 409):  # The next look shows what became of it.
                if metadata.get("deletionTimestamp"):
                    is_moving |= all(map(is_built_in, finalizers_of(wire)))
                    await self._finish_namespace(address, wire)
                elif owners and owners <= gone:
                    is_moving = True
                    options = {"preconditions": version, "propagationPolicy": "Background"}
                    await self._api.request("DELETE", address.path, body=options)
                elif is_on_delete(wire) and not self._cluster.has_nodes:
                    is_moving |= await play_stateful_set(self._api, wire, self._broken)
                elif self._awaits_a_kubelet(wire):
                    is_broken = wire["spec"].get("template") in self._broken
                    status = rolled_out_status(wire, self._cluster.minor_version, hangs=is_broken)
                    if not (is_broken and wire["status"].get("observedGeneration") == metadata["generation"]):
                        is_moving, patch = True, {"metadata": version, "status": status}
                        await self._api.request("PATCH", f"{address.path}/status", body=patch, content_type=MERGE)
        return is_moving

    @property
    def has_rolled(self) -> bool:
        """Whether the pod template of a workload has changed."""
        return any(len(templates) > 1 for templates in self._templates.values())

    async def clear(self) -> bool:
        """Remove what the next trial could meet. True once it is all gone."""
        # Namespaces that are named after the trial's are its own, and so is all that they hold.
        shared = {uid: at for uid, at in self._write_log.made.items() if not self._is_private(at)}
        await sweep(self._api, shared)
        is_clear = True
        for uid, address in shared.items():
            if (wire := await read(self._api, address)) and wire["metadata"]["uid"] == uid:
                is_clear = False
                with ignoring(404, 409):
                    await self._finish_namespace(address, wire)
        return is_clear

    def is_shared(self) -> bool:
        """Whether the trial wrote anything that another could meet."""
        return not all(map(self._is_private, self._write_log.written))

    def _is_private(self, address: Address) -> bool:
        if self.is_seen_by_others and address.resource == "namespaces" and address != self._home:
            return False
        name = address.name if address.resource == "namespaces" else address.namespace
        return name.startswith(self._home.name)

    def _note_template(self, address: Address, wire: Json) -> None:
        if wire["apiVersion"] == "apps/v1" and ("apps", wire["kind"]) in WORKLOADS:
            templates, template = self._templates.setdefault(address, []), wire["spec"]["template"]
            if template not in templates:
                self._broken += [template] * bool(templates and self.breaks_rollouts)
                templates.append(template)

    def _awaits_a_kubelet(self, wire: Json) -> bool:
        gvk = parse_gvk(wire["apiVersion"], wire["kind"])
        is_workload = (gvk.group, gvk.kind) in WORKLOADS and not self._cluster.has_nodes
        verdict = usual_rule(gvk, wire, expects_ready=False) if is_workload else None
        return verdict is not None and not verdict.has_failed

    async def _finish_namespace(self, address: Address, wire: Json) -> None:
        """The namespace controller waits 5 s before it starts. Leftovers do no harm in a throwaway cluster."""
        if address.resource == "namespaces" and self._cluster.embedded:
            inside = {uid: at for uid, at in self._write_log.made.items() if at.namespace == address.name}
            await sweep(self._api, inside)
            await self._api.request("PUT", f"{address.path}/finalize", body=wire | {"spec": {}})
