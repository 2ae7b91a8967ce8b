"""Deletes a child that has been found to be ours."""

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.model import Json
from ctrlfwk._reconcile.state import ReconcileState
from ctrlfwk._runtime.log import log
from ctrlfwk._runtime.store import key_of


async def remove(run: ReconcileState, endpoint: Endpoint, wire: Json) -> bool:
    """True if this call deleted it, or began to."""
    metadata, key = wire["metadata"], key_of(wire)
    if metadata.get("deletionTimestamp"):
        return False
    await run.owner.confirm()
    # The UID keeps a stale cache from deleting a newer object of this name, and the version from deleting one that
    # has stopped being ours. A Job's pods would be orphaned by default.
    preconditions = {"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]}
    options = {"preconditions": preconditions, "propagationPolicy": "Background"}
    try:
        if not run.dry_run:
            await run.tracker.cache.delete(endpoint, key, options, author=run.tracker.reader)
            log.info("Deleted {} {}", endpoint.gvk.kind, key)
    except ApiError as error:
        if error.code == 404:
            return error._repeated
        if error.code != 409:
            raise
        fresh = await run.tracker.cache.get(endpoint, key)
        if fresh is None or fresh["metadata"]["uid"] != metadata["uid"] or fresh["metadata"].get("deletionTimestamp"):
            return error._repeated
        if any(fresh["metadata"].get(marks) != metadata.get(marks) for marks in ("labels", "ownerReferences")):
            raise
        # Only its status or spec moved, which a busy object's does all the time.
        del preconditions["resourceVersion"]
        await run.tracker.cache.delete(endpoint, key, options, author=run.tracker.reader)
        log.info("Deleted {} {}", endpoint.gvk.kind, key)
    return True
