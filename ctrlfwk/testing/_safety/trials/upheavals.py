"""What users and their tools do to whole objects, behind the operator's back."""

from collections.abc import Collection, Mapping

from ctrlfwk._client.api import MERGE, Api
from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.primary.metadata_keys import INVENTORY, MANAGED_BY
from ctrlfwk._model.model import Json
from ctrlfwk.testing._clusters.sweep import is_container, read, sweep
from ctrlfwk.testing._harness.sandbox import TESTER
from ctrlfwk.testing._safety.trials.environment import Environment, unless_changed
from ctrlfwk.testing._traffic.address import Address
from ctrlfwk.testing._traffic.write_log import WriteLog


class Upheavals:
    def __init__(self, api: Api, write_log: WriteLog, environment: Environment) -> None:
        self._api = api
        self._write_log = write_log
        self._environment = environment

    async def remake(self, addresses: list[Address]) -> None:
        """Delete each object, and create it again as its user once did."""
        for address in addresses:
            wire = await read(self._api, address)
            if wire and not (wire["metadata"].get("finalizers") or wire.get("status") or is_container(address)):
                annotations = wire["metadata"].get("annotations", {})
                wire["metadata"] = {
                    "name": address.name,
                    "labels": wire["metadata"].get("labels"),
                    "annotations": {name: text for name, text in annotations.items() if name != MANAGED_BY},
                }
                await self._api.request("DELETE", address.path)
                await self._create(address, wire)

    async def back_up(self, subject: Address) -> dict[Address, Json]:
        """The object, and all that the operator has created but for what holds other objects."""
        return {
            address: wire
            for address, wire in (await self._environment.read_objects()).items()
            if address == subject or (wire["metadata"]["uid"] in self._write_log.created and not is_container(address))
        }

    async def wipe(self, backup: Mapping[Address, Json]) -> bool:
        """True once all of it is gone."""
        await sweep(self._api, {wire["metadata"]["uid"]: address for address, wire in backup.items()})
        return backup.keys().isdisjoint(await self._environment.read_objects())

    async def restore(self, backup: Mapping[Address, Json]) -> None:
        """As Velero does by default: with new UIDs, and no status, owner references or managed fields."""
        for address, wire in backup.items():
            body = _with_only(wire, "labels", "annotations", "finalizers")
            if address.resource == "jobs" and not body["spec"].get("manualSelector"):
                _drop_generated_selector(body)
            await self._create(address, body | {"metadata": body["metadata"] | {"name": address.name}})
            # Or the scenario's next apply could not remove a field, as `kubectl apply` would.
            if managers := [each for each in wire["metadata"].get("managedFields", ()) if each["manager"] == TESTER]:
                patch = {"metadata": {"managedFields": managers}}
                await self._api.request("PATCH", address.path, body=patch, content_type=MERGE)

    async def replace(self, address: Address, wire: Json, annotations: Collection[str] | None) -> None:
        """`kubectl replace`, with a file that has these annotations. With `None`, it lacks only the record."""
        body = _with_only(wire, "name", "labels", "ownerReferences", "resourceVersion")
        body["metadata"]["annotations"] = {
            name: text
            for name, text in wire["metadata"].get("annotations", {}).items()
            if (not name.startswith(INVENTORY) if annotations is None else name in annotations)
        }
        try:
            await self._api.request("PUT", address.path, body=body)
        except ApiError as error:
            if not is_refusal(error):  # A webhook may guard what the file lacks.
                raise

    async def copy(self, address: Address, wire: Json) -> Address | None:
        """From its YAML, as `kubectl get` gives it. `None` if admission refuses a second one."""
        copy = address._replace(name=f"copy-{address.name}"[: max(len(address.name), 40)].rstrip("-."))
        body = _with_only(wire, "labels", "annotations", "finalizers")
        try:
            await self._create(copy, body | {"metadata": body["metadata"] | {"name": copy.name}})
        except ApiError as error:
            if not is_refusal(error):
                raise
            return None
        return copy

    async def delete(self, address: Address) -> None:
        await self._api.request("DELETE", address.path)

    async def delete_namespace(self, name: str) -> None:
        """Its controller would wait 5 s before it deletes what is inside."""
        await self.delete(Address("/api/v1", "namespaces", "", name))
        for address in await self._environment.read_objects():
            if address.namespace == name:
                with unless_changed():
                    await self.delete(address)

    async def _create(self, address: Address, body: Json) -> None:
        made = await self._api.request("POST", address._replace(name="").path, body=body)
        self._write_log.made_by_test[made["metadata"]["uid"]] = address
        self._write_log.written[address] = None


def is_refusal(error: ApiError) -> bool:
    """Whether the schema, a rule or a webhook does not admit the object."""
    return error.code in (400, 403, 422) or error._is_invalid


def _with_only(wire: Json, *names: str) -> Json:
    metadata = {name: wire["metadata"].get(name) for name in names}
    return {name: part for name, part in wire.items() if name != "status"} | {"metadata": metadata}


def _drop_generated_selector(job: Json) -> None:
    """The server refuses a Job whose selector names the UID of an earlier one."""
    del job["spec"]["selector"]
    for metadata in (job["metadata"], job["spec"]["template"]["metadata"]):
        for label in ("controller-uid", "batch.kubernetes.io/controller-uid"):
            (metadata["labels"] or {}).pop(label, None)
